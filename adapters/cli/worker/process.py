"""One worker process, from start-up to a graceful stop."""

import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from ....domain.errors import InvalidArgument
from ....domain.times import short_duration
from ...following.targets import targets_of
from ...ledger import Ledger, core_of
from ...ledger.archiving import Archiving
from ...ledger.framework import Framework
from ..exits import Exit
from ..ledgers import database_url, open_for_writing
from ..options import DB_VARIABLE, shared
from .logs import log, start_logging
from .target import ledger_for

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class WorkerOptions:
    target: str | None  # None for the project's flows alone.
    concurrency: int
    threads: int
    grace: timedelta
    lease: timedelta | None
    drain: bool
    quiet: bool
    archiving: Archiving | None


class _Stop(BaseException):
    """Raised in the main thread, which only ever waits."""


def work(options: WorkerOptions, supervisor_fd: int | None) -> int:
    """`supervisor_fd` is a socket to the supervisor: a byte on it says "ready", and its closing says "stop"."""
    stopping = starting = False
    to, age = (options.archiving.location, options.archiving.age) if options.archiving else (None, None)

    def on_signal(number: int, frame: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            if not starting:
                raise _Stop
        elif number == signal.SIGINT and supervisor_fd is None:
            os._exit(Exit.INTERRUPTED)  # Its attempts are recovered when the lease runs out.

    def listen() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        if stopping:
            raise _Stop

    with suppress(_Stop):
        listen()
        if supervisor_fd is not None:
            _stop_when_closed(supervisor_fd)
        with _open(options) as ledger:
            listen()  # The user's module may have set handlers of its own, or swallowed a stop.
            starting = True  # Steps begin before the block below is entered, so a stop waits until it is.
            with ledger.worker(
                options.concurrency, options.grace, threads=options.threads, archive_to=to, archive_after=age
            ) as worker:
                try:
                    starting = False
                    if stopping:
                        raise _Stop
                    log.info("Working for %s on %r.", options.target or "the project", ledger)
                    if supervisor_fd is not None:
                        with suppress(ConnectionError):
                            os.write(supervisor_fd, b"!")
                    if options.drain:
                        ledger.drain(options.concurrency, threads=options.threads)
                        log.info("Nothing is running or due.")
                    else:
                        worker.wait()
                    stopping = True
                except _Stop:
                    log.info("Stopping. Steps under way get %s to finish.", short_duration(options.grace))
        log.info("Stopped.")
    return Exit.OK


def _open(options: WorkerOptions) -> Ledger:
    targets_of(Framework().alert_urls())  # A bad one is refused before anything is created or registered.
    if project := shared.project:
        ledger = project.ledger if options.target is None else ledger_for(options.target, lambda: project.ledger)
    else:
        ledger = _open_target(str(options.target), options.lease)
    start_logging(options.quiet)
    core_of(ledger).framework.prepare_to_work(shared.by)
    return ledger


def _open_target(target: str, lease: timedelta | None) -> Ledger:
    if shared.db is not None:
        os.environ[DB_VARIABLE] = database_url()  # For a module that opens its own ledger.
    opened: list[Ledger] = []

    def open_ledger() -> Ledger:
        opened.append(open_for_writing(create=True, lease=lease))
        return opened[0]

    ledger = ledger_for(target, open_ledger)
    if lease is not None and ledger not in opened:
        raise InvalidArgument(f"{target} opens its own Ledger, so --lease cannot apply. Pass lease= to it.")
    return ledger


def _stop_when_closed(supervisor_fd: int) -> None:
    os.set_inheritable(supervisor_fd, False)
    main = threading.get_ident()

    def watch() -> None:
        with suppress(ConnectionError):
            os.read(supervisor_fd, 1)
        signal.pthread_kill(main, signal.SIGTERM)

    threading.Thread(target=watch, name="rerun-ledger-supervised", daemon=True).start()
