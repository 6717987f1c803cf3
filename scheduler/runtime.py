"""One process's moving parts for one ledger. A forked child makes its own."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from ..domain import events as e
from .claiming.external_claims import ExternalClaims
from .clock import Clock, ManualClock
from .failures.tracebacks import log_error
from .ports import Store
from .steps.registry import StepRegistry
from .worker.blocked_steps import BlockedSteps
from .worker.hooks import Hooks
from .worker.lease import WorkerLease
from .worker.loop import WorkerLoop
from .worker.runner import Runner
from .worker.tick import Ticker
from .writing.commit_log import CommitLog
from .writing.unit_of_work import UnitOfWork
from .writing.writer import Command, T, Writer

CommitListener = Callable[[Sequence[e.Recorded]], None]


class Runtime:
    def __init__(
        self,
        store: Store,
        clock: Clock | None,
        lease: timedelta,
        registry: StepRegistry,
        hooks: Hooks,
        listeners: Sequence[CommitListener],
    ) -> None:
        self.pid = os.getpid()
        self._wakeup, self._listeners = threading.Event(), listeners
        self._commit_log = CommitLog()
        self.writer = Writer(store, self._committed)
        self.worker_lease = WorkerLease(self.writer, registry, lease, isinstance(clock, ManualClock))
        self.runner = Runner(registry, hooks, store.ledger_id, clock, self._wake, BlockedSteps())
        self.ticker = Ticker(self.writer, self.worker_lease, self.runner, registry)
        self.loop = WorkerLoop(store, self.ticker, self.runner, self._wakeup)
        self.external_claims = ExternalClaims(self.writer, self.worker_lease)
        self._watchers: dict[threading.Event, str] = {}
        if isinstance(clock, ManualClock):
            clock.watch(self)

    def start(self, command: Command[T], by: str) -> T:
        """A quiet worker of this process claims what the command makes due, in the same commit."""
        return self.writer.submit(command, by, self.loop.invite if self.loop.is_quiet else None)

    def look_afresh(self) -> None:
        self.ticker.sweep_at = 0.0  # The sweep forgets which lanes needed code that was not here.
        self._wake()

    @property
    def watchers(self) -> int:
        return len(self._watchers)

    @contextmanager
    def watching(self, stream: str, rested: threading.Event) -> Iterator[None]:
        """Sets `rested` when a commit of this process brings the execution to rest."""
        self._watchers[rested] = stream
        try:
            yield
        finally:
            del self._watchers[rested]

    def close(self) -> None:
        if self.pid == os.getpid():
            self.loop.stop()
            self.runner.close()
            self.worker_lease.leave()

    def before_jump(self, to: datetime) -> None:
        if self.pid == os.getpid():
            self.worker_lease.before_jump(to)

    def after_jump(self) -> None:
        self.look_afresh()

    def _wake(self) -> None:
        if not self._wakeup.is_set():
            self._wakeup.set()

    def _committed(self, work: UnitOfWork) -> None:
        if work.made_work_due:
            self.loop.expect_work()
        if self._watchers:
            ended = {recorded.originator_id for recorded in work.records if type(recorded.event) in e.ENDINGS}
            for rested, stream in list(self._watchers.items()):
                if stream in ended:
                    rested.set()
        self._commit_log.write(work.records, work.outlines)
        for listener in self._listeners:
            try:
                listener(work.records)
            except Exception as error:
                log_error(error, "A commit listener failed. The commit stands.")
