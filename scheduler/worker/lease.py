"""This process's row in the workers table: its lease, and the code it holds. Heartbeats are not events."""

import logging
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import count

from ...domain.errors import InvalidArgument, LedgerError
from ...domain.flow import requests as flow_requests
from ...domain.flow.definition import Definition
from ...domain.names import WORKER_PREFIX
from ...domain.times import EPOCH, seconds_or_duration, to_micros
from ..claiming.assignments import Term
from ..steps.code import StepCode
from ..steps.registry import Registration, StepRegistry, holding
from ..writing.changes import Holding, WorkerRow
from ..writing.unit_of_work import UnitOfWork
from ..writing.writer import Writer

log = logging.getLogger("rerun_ledger")

_STEP_BACK_SECONDS = 2.0


def checked_lease(lease: float | timedelta | str) -> timedelta:
    span = seconds_or_duration(lease)
    if span < timedelta(seconds=0.1):
        raise InvalidArgument(f"lease must be at least 0.1 seconds, got {lease!r}.")
    return span


class WorkerLease:
    def __init__(self, writer: Writer, registry: StepRegistry, lease: timedelta, clock_is_manual: bool) -> None:
        self.id = f"{WORKER_PREFIX}{secrets.token_hex(4)}"
        self.working = False
        self.lease = lease
        self._writer, self._registry = writer, registry
        self.term = Term()
        self._clock_is_manual = clock_is_manual
        self._clock_offset: float | None = None  # From the monotonic clock.
        self._heartbeats = count(1)
        self._jump_to = self._renewed_at = EPOCH
        self._last_beat = time.monotonic()
        self._delayed_until = 0.0
        self._stop = threading.Event()
        self._entered = threading.Lock()  # Held from `enter` on.

    @property
    def was_delayed(self) -> bool:
        """Its own heartbeat was held up lately, so others' may have been too: they get a lease's time."""
        overdue = time.monotonic() - self._last_beat > 0.8 * self.lease.total_seconds()
        return overdue or time.monotonic() < self._delayed_until

    def enter(self) -> None:
        """Keeps the lease from now on."""
        if self._entered.acquire(blocking=False):
            self._last_beat = time.monotonic()
            beat = weakref.WeakMethod(self._beat)  # So that a ledger nobody closed can still be collected.
            interval = self.lease.total_seconds() / 3
            threading.Thread(
                target=_keep, args=(beat, self._stop, interval), name="rerun-ledger-lease", daemon=True
            ).start()

    def leave(self) -> None:
        if self._entered.locked() and not self._stop.is_set():
            self._stop.set()
            try:
                self._writer.submit(lambda work: work.leases.end(self.id), self.id)
            except LedgerError as error:
                log.warning("Could not end the lease; it will run out by itself. %s", error)

    def renew(self, work: UnitOfWork, holdings: Iterable[Holding] = ()) -> None:
        if self._stop.is_set():
            return
        own = next((row for row in work.store.workers() if row.id == self.id), None)
        work.check_lease(self.id, own)
        now, ends_at = work.now, time.monotonic() + self.lease.total_seconds()
        expires_at = to_micros(max(now, self._jump_to) + self.lease)
        place, lease = f"{socket.gethostname()}:{os.getpid()}", to_micros(EPOCH + self.lease)
        row = WorkerRow(self.id, place, self.working, expires_at, lease, next(self._heartbeats))
        work.leases.renew(row, [*(() if own else self._registry.holdings(self.id)), *holdings])

        def extend_term() -> None:
            self._renewed_at = now
            if self.term.is_over or own is None:
                self.term.ends_at, self.term = 0, Term()
            self.term.ends_at = ends_at

        work.after_commit(extend_term)

    def watch_clock(self, work: UnitOfWork) -> None:
        """A step forward ends live leases, and one back leaves lanes asleep until a time that is far off again."""
        offset, before = work.store.now().timestamp() - time.monotonic(), self._clock_offset
        if not self._clock_is_manual:
            if before is None:  # It may have stepped back while no process was watching.
                work.tables.lanes_rechecked = [work.micros]
            elif offset - before > self.lease.total_seconds() / 3:
                self._delayed_until = time.monotonic() + self.lease.total_seconds()
            elif before - offset > _STEP_BACK_SECONDS:
                work.tables.all_woken = [work.micros]
        work.after_commit(lambda: setattr(self, "_clock_offset", offset))

    def is_stale(self, now: datetime) -> bool:
        """A claim must not be made under a lease that is about to run out."""
        return now - self._renewed_at > self.lease / 2 or self.term.is_over

    def before_jump(self, to: datetime) -> None:
        self._jump_to = to
        if self._entered.locked() and not self._stop.is_set():
            self._writer.submit(self.renew, self.id)

    def register(
        self, name: str, definition: Definition, settings: bytes, code: dict[str, StepCode], by: str, note: bytes | None
    ) -> None:
        def command(work: UnitOfWork) -> Registration:
            if work.lacks_keys and work.find_flow(name):
                refusal = work.missing_key(f"it neither runs flow {name!r} nor records a change to it")
                work.after_commit(lambda: log.warning("%s", refusal))
            with flow_requests.noting(work, name, note):
                registration = Registration(definition, settings, self._offer(work, name, definition, settings), code)
            self.renew(work, [holding(self.id, name, registration)])
            return registration

        self.enter()
        self._registry.add_flow(name, self._writer.submit(command, by))

    def register_step_type(self, name: str, code: StepCode) -> None:
        self.enter()
        self._registry.add_step_type(name, code)
        self._writer.submit(lambda work: self.renew(work, [self._registry.step_type_holding(self.id)]), self.id)

    def take_back_flows(self, work: UnitOfWork) -> None:
        """After a rollback: this process's definitions become current once nobody holds the newer ones."""
        registered = list(self._registry.flows.items())
        work.preload_flows(name for name, _ in registered)
        for name, mine in registered:
            flow = work.readable_flow(name)
            is_replaced = flow and mine.origin != flow.current.origin and flow.defined_in_code
            # A version whose config was purged is known no more, and offering it would record that config again.
            if flow and is_replaced and flow_requests.known_version(flow, mine.definition, mine.settings):
                self._offer(work, name, mine.definition, mine.settings)

    def _offer(self, work: UnitOfWork, name: str, definition: Definition, settings: bytes) -> int:
        def held_elsewhere(origin: int) -> bool:
            others = {row.id for row in work.store.workers() if row.expires_at > work.micros} - {self.id}
            return any(each.origin == origin and each.worker in others for each in work.store.holdings([name]))

        if work.find_flow(name) and work.lacks_keys:
            return 0  # It may be unable to compare the config, and holds no version.
        return flow_requests.register(work, name, definition, settings, held_elsewhere)

    def _beat(self) -> None:
        def command(work: UnitOfWork) -> None:
            self.renew(work)
            if self.working and not self.was_delayed:
                self.take_back_flows(work)

        try:
            self._writer.submit(command, self.id)
        except LedgerError as error:
            log.warning("Could not renew the lease. %s", error)
            return
        now, lease = time.monotonic(), self.lease.total_seconds()
        if now - self._last_beat > 0.6 * lease:
            self._delayed_until = now + lease
        self._last_beat = now
        self._writer.store.resume_scrub()


def _keep(beat: "weakref.WeakMethod[Callable[[], None]]", stop: threading.Event, interval: float) -> None:
    while not stop.wait(interval) and (method := beat()):
        method()
        del method
