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
class _Child:
    """One of the N workers, through all its restarts."""

    process: subprocess.Popen[bytes] | None = None
    connection: socket.socket | None = None
    start_at: float = 0.0
    pause: float = 0.0


class Supervisor:
    def __init__(self, worker: WorkerOptions, count: int) -> None:
        self._worker, self._children = worker, [_Child() for _ in range(count)]
        self._stopping = self._hurried = False

    def run(self) -> int:
        start_logging(self._worker.quiet)
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        try:
            if failure := self._try_first():
                return failure
            while self._children and not self._stopping:
                self._children = [child for child in self._children if self._keep_running(child)]
                time.sleep(_POLL_SECONDS)
        finally:
            self._stop_all()
        return Exit.INTERRUPTED if self._hurried else Exit.OK

    def _on_signal(self, number: int, frame: object) -> None:
        self._hurried |= self._stopping and number == signal.SIGINT
        self._stopping = True

    def _try_first(self) -> int:
        """A mistake in the command is reported once, and ends it."""
        process, connection = self._start(self._children[0])
        while not self._stopping:
            if select.select([connection], [], [], _POLL_SECONDS)[0]:
                return Exit.OK if connection.recv(1) else max(process.wait(), Exit.REFUSED)
        return Exit.OK

    def _keep_running(self, child: _Child) -> bool:
        """Says whether it is still needed."""
        now = time.monotonic()
        if child.process is None or child.connection is None:
            if now >= child.start_at:
                self._start(child)
            return True
        code = child.process.poll()
        if code is None:
            return True
        child.connection.close()
        if code == Exit.OK and self._worker.drain:
            return False
        healthy = now - child.start_at > _HEALTHY_AFTER_SECONDS
        child.pause = 0.25 if healthy else min(max(child.pause * 2, 0.25), _LONGEST_PAUSE_SECONDS)
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        log.warning("Process %d %s. Another starts in %g s.", child.process.pid, ended, child.pause)
        child.process, child.start_at = None, now + child.pause
        return True

    def _start(self, child: _Child) -> tuple[subprocess.Popen[bytes], socket.socket]:
        child.connection, theirs = socket.socketpair()
        environment = {} if shared.db is None else {DB_VARIABLE: shared.db}  # `ps` shows arguments.
        with theirs:
            child.process = subprocess.Popen(
                self._command(theirs.fileno()),
                env=os.environ | (shared.project.environment if shared.project else environment),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the supervisor alone.
            )
        child.start_at = time.monotonic()
        return child.process, child.connection

    def _command(self, supervisor_fd: int) -> list[str]:
        worker = self._worker
        values = {
            "concurrency": worker.concurrency,
            "threads": worker.threads,
            "grace": short_duration(worker.grace),
            "lease": None if worker.lease is None else short_duration(worker.lease),
            "archive-to": worker.archiving and worker.archiving.location,
            "archive-after": worker.archiving and short_duration(worker.archiving.age),
            "zone": shared.zone,
            "by": shared.by,
            "supervisor-fd": supervisor_fd,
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
        processes = [child.process for child in self._children if child.process]
        for process in processes:
            process.terminate()
        give_up_at = time.monotonic() + self._worker.grace.total_seconds() + _EXIT_SECONDS
        for process in processes:
            while process.poll() is None and not self._hurried and time.monotonic() < give_up_at:
                time.sleep(_POLL_SECONDS / 4)
            process.kill()
            process.wait()
