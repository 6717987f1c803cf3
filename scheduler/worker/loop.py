"""The thin loop around the tick. It runs on a thread of its own while anyone drains or works."""

import contextvars
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...domain.errors import LedgerError, NotAllowed
from ..failures.tracebacks import log_error
from ..garbage import CollectionThreshold
from ..ports import Store
from .event_loops import StepLoop
from .runner import Runner
from .tasks import calling_task
from .tick import Ticker, TickReport

log = logging.getLogger("rerun_ledger")

INTERRUPT_GRACE_SECONDS = 2.0
"""After Ctrl-C in `drain`, how long steps under way get to finish."""

HUNG_PATIENCE_SECONDS = 2.0
"""How long a drain waits for steps that were given up on, when only they keep due work from starting."""

_FIRST_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.005, 0.02
_OS_SIGNAL_POLL_SECONDS = 0.5
_FAILURES_THAT_END_A_DRAIN = 4
_FEW_MOVES = 4


@dataclass(eq=False)
class Worker:
    """One caller's use of the loop: a `drain`, or a `worker` block."""

    concurrency: int
    threads: int
    grace: float
    drains: bool
    event_loop: StepLoop | None = None  # The caller's, for async steps.
    over: threading.Event = field(default_factory=threading.Event)
    variables: contextvars.Context = field(default_factory=contextvars.Context)  # As they were on entering.
    error: BaseException | None = None

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the worker stops by itself, which only an interrupt in a step makes it do."""
        # An OS signal that reaches another thread, or comes just as the wait begins, is handled only once a wait ends.
        while timeout is None and not self.over.wait(_OS_SIGNAL_POLL_SECONDS):
            pass
        return self.over.wait(timeout)


class WorkerLoop:
    def __init__(self, store: Store, ticker: Ticker, runner: Runner, wakeup: threading.Event) -> None:
        self._store, self._ticker, self._runner, self._wakeup = store, ticker, runner, wakeup
        self._workers: tuple[Worker, ...] = ()
        self._thread: threading.Thread | None = None
        self._changing = threading.Lock()
        self._stop_by, self._last_moves = 0.0, 0
        self._held_since: float | None = None

    @property
    def is_quiet(self) -> bool:
        """Whether there is a worker whose next tick would be short."""
        return bool(self._workers) and (not self._runner.runs or self._last_moves <= _FEW_MOVES)

    def invite(self) -> bool:
        """Wakes a quiet worker, and says whether there was one."""
        if is_quiet := self.is_quiet:
            self._wakeup.set()
        return is_quiet

    def expect_work(self) -> None:
        self._ticker.expects_work = True
        if not self._wakeup.is_set():
            self._wakeup.set()

    def drain(self, worker: Worker) -> None:
        if calling_task() and self._workers:
            raise NotAllowed("drain() inside a step would wait for that very step. Use wait(id) instead.")
        with self.working(worker):
            worker.wait()

    @contextmanager
    def working(self, worker: Worker) -> Iterator[Worker]:
        worker.variables = contextvars.copy_context()
        try:
            with self._changing:
                self._workers += (worker,)
                if self._thread is None or not self._thread.is_alive():
                    self._thread = threading.Thread(target=self._run, name="rerun-ledger-scheduler", daemon=True)
                    self._thread.start()
            self._wakeup.set()
            yield worker
        finally:
            self._leave(worker)
        if worker.error:
            raise worker.error

    def stop(self) -> None:
        for worker in self._workers:
            self._leave(worker)

    def _leave(self, worker: Worker) -> None:
        with self._changing:
            self._stop_by = time.monotonic() + worker.grace
            self._workers = tuple(each for each in self._workers if each is not worker)
            worker.over.set()
            if not self._workers and self._thread:
                self._wakeup.set()
                self._thread.join()

    def _run(self) -> None:
        self._ticker.begin()
        with self._store.listening(self.expect_work), CollectionThreshold() as threshold:
            self._work(threshold)
        self._wind_down()

    def _work(self, threshold: CollectionThreshold) -> None:
        failures = 0
        while True:
            self._runner.let_quick_steps_finish()
            self._wakeup.clear()
            workers = self._workers
            if not workers:
                return
            drains = [worker for worker in workers if worker.drains and not worker.over.is_set()]
            active = [worker for worker in workers if not worker.over.is_set()]
            if active:  # Of several at once, the highest limits hold, and the first one's context and event loop.
                event_loop = next((each.event_loop for each in active if each.event_loop), None)
                self._runner.configure(max(each.threads for each in active), active[0].variables, event_loop)
            capacity = max((each.concurrency for each in active), default=0)
            try:
                threshold.suit(len(self._runner.runs))
                report = self._ticker.tick(capacity, stopping=not active, check_rest=bool(drains))
                threshold.suit(report.moves)
                self._last_moves = report.moves
                failures = 0
                if interrupt := self._runner.interrupt:
                    self._runner.interrupt = None
                    _finish(workers, interrupt)
                elif self._is_drained(report, bool(drains)):
                    self._held_since = None
                    _finish(drains)
                elif not report.more:
                    self._sleep(eager=bool(drains))
            except Exception as error:
                failures += 1
                _log_failure(error)
                if failures >= _FAILURES_THAT_END_A_DRAIN:
                    _finish(drains, error)
                self._wakeup.wait(min(0.01 * 4 ** min(failures, 5), 2))

    def _is_drained(self, report: TickReport, draining: bool) -> bool:
        if not (draining and report.awaits_hung_steps) or self._runner.runs:
            self._held_since = None
            return draining and report.at_rest
        self._held_since = self._held_since or time.monotonic()
        return report.at_rest and time.monotonic() >= self._held_since + HUNG_PATIENCE_SECONDS

    def _sleep(self, eager: bool) -> None:
        """Until a step ends, work comes due, or a timeout or the sweep needs a tick."""
        wakeup, ticker = self._wakeup, self._ticker
        until = min(ticker.sweep_at, time.monotonic() + self._runner.seconds_to_next_timeout())
        if wakeup.wait(
            min(_BUSY_POLL_SECONDS if self._runner.runs or eager else _FIRST_POLL_SECONDS, until - time.monotonic())
        ):
            return
        if eager and not self._runner.runs:
            return  # A drain is waiting for other workers' attempts.
        position = None
        while (left := until - time.monotonic()) > 0:
            backlog = ticker.poll()
            wait = ticker.seconds_until_work(backlog)
            if wait <= 0:
                return
            if not backlog.will_wake:
                # While the log moves, every commit would wake every idle worker. They poll until it stands still.
                if backlog.position == position:
                    ticker.ask_to_be_woken()
                    continue
                wait = min(wait, ticker.deference or (_FIRST_POLL_SECONDS if position is None else _BUSY_POLL_SECONDS))
            position = backlog.position
            if wakeup.wait(min(wait, self._store.poll_interval, left)):
                return

    def _wind_down(self) -> None:
        """Lets steps under way finish within the grace period, and hands their attempts back."""
        runner = self._runner
        runner.stopping = True
        try:
            while runner.runs:
                self._wakeup.clear()
                runner.gather()
                left = self._stop_by - time.monotonic()
                if left <= 0:
                    runner.give_up_waiting()
                if runner.results:
                    self._ticker.tick(0, stopping=True)
                else:
                    self._wakeup.wait(min(left, runner.seconds_to_next_timeout()))
        except Exception as error:
            _log_failure(error)
        try:
            runner.interrupt = None
            self._ticker.end()
        except Exception as error:
            _log_failure(error)


def _finish(workers: Sequence[Worker], error: BaseException | None = None) -> None:
    for worker in workers:
        worker.error = error
        worker.over.set()


def _log_failure(error: Exception) -> None:
    if isinstance(error, LedgerError):
        log.warning("The worker could not use the ledger, and will try again. %s", error)
    else:
        log_error(error, "The worker's tick failed, and will be tried again.")
