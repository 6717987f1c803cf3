"""The thin loop around the tick. It runs on a thread of its own while anyone drains or works."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..domain.errors import LedgerError, NotAllowed
from .runner import Runner
from .store import Store
from .tasks import inside_step
from .tick import Ticker

log = logging.getLogger("rerun_ledger")

INTERRUPT_GRACE_SECONDS = 2.0
"""After Ctrl-C in `drain`, how long steps under way get to finish."""

_BUSY_POLL_SECONDS = 0.02
_FAILURES_THAT_END_A_DRAIN = 4


@dataclass(eq=False)
class Shift:
    """One caller's use of the loop: a `drain`, or a `worker` block."""

    concurrency: int
    grace: float
    drains: bool
    over: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the worker stops by itself, which only an interrupt in a step makes it do."""
        return self.over.wait(timeout)


class Loop:
    def __init__(self, store: Store, ticker: Ticker, runner: Runner, alarm: threading.Event) -> None:
        self._store, self._ticker, self._runner, self._alarm = store, ticker, runner, alarm
        self._shifts: tuple[Shift, ...] = ()
        self._thread: threading.Thread | None = None
        self._changing = threading.Lock()
        self._stop_by = 0.0

    @property
    def is_idle(self) -> bool:
        """Whether a worker is waiting for something to do."""
        return bool(self._shifts) and not self._runner.load

    def drain(self, concurrency: int, over: threading.Event) -> None:
        if getattr(inside_step, "active", False) and self._shifts:
            raise NotAllowed("drain() inside a step would wait for that very step. Use wait(id) instead.")
        with self.shift(Shift(concurrency, INTERRUPT_GRACE_SECONDS, drains=True, over=over)) as shift:
            shift.wait()

    @contextmanager
    def shift(self, shift: Shift) -> Iterator[Shift]:
        try:
            with self._changing:
                self._shifts += (shift,)
                if self._thread is None or not self._thread.is_alive():
                    self._thread = threading.Thread(target=self._run, name="rerun-ledger-scheduler", daemon=True)
                    self._thread.start()
            self._alarm.set()
            yield shift
        finally:
            self._leave(shift)
        if shift.error:
            raise shift.error

    def stop(self) -> None:
        for shift in self._shifts:
            self._leave(shift)

    def _leave(self, shift: Shift) -> None:
        with self._changing:
            self._stop_by = time.monotonic() + shift.grace
            self._shifts = tuple(each for each in self._shifts if each is not shift)
            shift.over.set()
            if not self._shifts and self._thread:
                self._alarm.set()
                self._thread.join()

    def _run(self) -> None:
        self._ticker.begin()
        with self._store.listening(self._alarm.set):
            self._work()
        self._wind_down()

    def _work(self) -> None:
        failures = 0
        while True:
            self._alarm.clear()
            shifts = self._shifts
            if not shifts:
                return
            drains = [shift for shift in shifts if shift.drains and not shift.over.is_set()]
            active = [shift.concurrency for shift in shifts if not shift.over.is_set()]
            try:
                report = self._ticker.tick(max(active, default=0), stopping=not active, check_rest=bool(drains))
                failures = 0
                if interrupt := self._runner.interrupt:
                    self._runner.interrupt = None
                    _finish(shifts, interrupt)
                elif report.at_rest and drains:
                    _finish(drains)
                elif not report.more:
                    self._sleep(eager=bool(drains))
            except Exception as error:
                failures += 1
                _log_failure(error)
                if failures >= _FAILURES_THAT_END_A_DRAIN:
                    _finish(drains, error)
                self._alarm.wait(min(0.01 * 4 ** min(failures, 5), 2))

    def _sleep(self, eager: bool) -> None:
        """Until a step ends, work comes due, or a timeout or the sweep needs a tick."""
        alarm, poll = self._alarm, self._store.poll_interval
        until = min(self._ticker.sweep_at, time.monotonic() + self._runner.seconds_to_next_timeout())
        # Whoever waited for the last commit goes first.
        if alarm.wait(min(_BUSY_POLL_SECONDS if self._runner.load or eager else 0.002, until - time.monotonic())):
            return
        if eager and not self._runner.load:
            return  # A drain is waiting for other workers' attempts.
        first = True
        while (left := until - time.monotonic()) > 0:
            wait = self._store.seconds_until_work(self._ticker.foreign_lanes)
            if wait <= 0 and not first:
                return
            # Work that the last tick could not take must not make the loop spin.
            if alarm.wait(min(wait if wait > 0 else _BUSY_POLL_SECONDS, poll, left)):
                return
            first = False

    def _wind_down(self) -> None:
        """Lets steps under way finish within the grace period, and hands their attempts back."""
        runner = self._runner
        try:
            while runner.runs:
                self._alarm.clear()
                runner.gather()
                left = self._stop_by - time.monotonic()
                if left <= 0:
                    runner.give_up_waiting()
                if runner.turns:
                    self._ticker.tick(0, stopping=True)
                else:
                    self._alarm.wait(min(left, runner.seconds_to_next_timeout()))
        except Exception as error:
            _log_failure(error)
        try:
            runner.interrupt = None
            self._ticker.end()
        except Exception as error:
            _log_failure(error)


def _finish(shifts: Sequence[Shift], error: BaseException | None = None) -> None:
    for shift in shifts:
        shift.error = error
        shift.over.set()


def _log_failure(error: Exception) -> None:
    if isinstance(error, LedgerError):
        log.warning("The worker could not use the ledger, and will try again. %s", error)
    else:
        log.error("The worker's tick failed, and will be tried again.", exc_info=error)
