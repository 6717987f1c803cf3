"""Keeps several worker processes running. It imports none of the user's code, and opens no ledger."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

from ....domain.times import short_duration
from ..exits import Exit
from ..options import DB_VARIABLE, shared
from .logs import log, start_logging
from .process import STOP_SIGNALS, WorkerOptions

_POLL_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30.0
_HEALTHY_AFTER_SECONDS = 10.0
_EXIT_SECONDS = 8.0
"""Beyond the grace period, for handing attempts back and sending alerts. A process that is still there is killed."""


@dataclass
class _Place:
    """One of the N, through all the processes that fill it."""

    process: subprocess.Popen[bytes] | None = None
    lifeline: socket.socket | None = None
    start_at: float = 0.0
    pause: float = 0.0


class Supervisor:
    def __init__(self, worker: WorkerOptions, count: int) -> None:
        self._worker, self._places = worker, [_Place() for _ in range(count)]
        self._stopping = self._hurried = False

    def run(self) -> int:
        start_logging(self._worker.quiet)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        try:
            if failure := self._try_first():
                return failure
            while self._places and not self._stopping:
                self._places = [place for place in self._places if self._tend(place)]
                time.sleep(_POLL_SECONDS)
        finally:
            self._stop_all()
        return Exit.INTERRUPTED if self._hurried else Exit.OK

    def _on_signal(self, number: int, frame: object) -> None:
        self._hurried |= self._stopping and number == signal.SIGINT
        self._stopping = True

    def _try_first(self) -> int:
        """A mistake in the command is reported once, and ends it."""
        process, lifeline = self._start(self._places[0])
        while not self._stopping:
            if select.select([lifeline], [], [], _POLL_SECONDS)[0]:
                return Exit.OK if lifeline.recv(1) else max(process.wait(), Exit.REFUSED)
        return Exit.OK

    def _tend(self, place: _Place) -> bool:
        """Says whether the place is still to be kept filled."""
        now = time.monotonic()
        if place.process is None or place.lifeline is None:
            if now >= place.start_at:
                self._start(place)
            return True
        code = place.process.poll()
        if code is None:
            return True
        place.lifeline.close()
        if code == Exit.OK and self._worker.drain:
            return False
        healthy = now - place.start_at > _HEALTHY_AFTER_SECONDS
        place.pause = 0.25 if healthy else min(max(place.pause * 2, 0.25), _LONGEST_PAUSE_SECONDS)
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        log.warning("Process %d %s. Another starts in %g s.", place.process.pid, ended, place.pause)
        place.process, place.start_at = None, now + place.pause
        return True

    def _start(self, place: _Place) -> tuple[subprocess.Popen[bytes], socket.socket]:
        place.lifeline, theirs = socket.socketpair()
        environment = {} if shared.db is None else {DB_VARIABLE: shared.db}  # `ps` shows arguments.
        with theirs:
            place.process = subprocess.Popen(
                self._command(theirs.fileno()),
                env=os.environ | (shared.project.environment if shared.project else environment),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the supervisor alone.
            )
        place.start_at = time.monotonic()
        return place.process, place.lifeline

    def _command(self, lifeline: int) -> list[str]:
        worker = self._worker
        values = {
            "concurrency": worker.concurrency,
            "threads": worker.threads,
            "grace": short_duration(worker.grace),
            "lease": None if worker.lease is None else short_duration(worker.lease),
            "archive-to": worker.archiving and worker.archiving.location,
            "archive-after": worker.archiving and short_duration(worker.archiving.age),
            "zone": shared.zone,
            "lifeline": lifeline,
        }
        options = [f"--{name}={value}" for name, value in values.items() if value is not None]
        flags = [
            f"--{name}" for name, on in (("drain", worker.drain), ("quiet", worker.quiet), ("json", shared.json)) if on
        ]
        program = (
            shared.project.command() if shared.project else [sys.executable, "-P", "-m", "rerun_ledger.adapters.cli"]
        )
        return [*program, "worker", *options, *flags, *(() if worker.target is None else ("--", worker.target))]

    def _stop_all(self) -> None:
        processes = [place.process for place in self._places if place.process]
        for process in processes:
            process.terminate()
        give_up_at = time.monotonic() + self._worker.grace.total_seconds() + _EXIT_SECONDS
        for process in processes:
            while process.poll() is None and not self._hurried and time.monotonic() < give_up_at:
                time.sleep(_POLL_SECONDS / 4)
            process.kill()
            process.wait()
