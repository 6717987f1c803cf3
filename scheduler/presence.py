"""This process's entry in the roster: its lease, and the code it holds. Heartbeats are not events."""

import logging
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from datetime import datetime, timedelta

import orjson

from ..domain import flow_requests
from ..domain.definition import Definition, StepSpec
from ..domain.errors import InvalidArgument, LedgerError
from ..domain.times import EPOCH, seconds_or_duration, to_micros
from .assignments import Term
from .batch import Batch
from .codebook import STEP_TYPES, Codebook, Registration, covers, holding
from .flows import StepCode
from .store import WorkerRow
from .writer import Writer

log = logging.getLogger("rerun_ledger")


def checked_lease(lease: float | timedelta | str) -> timedelta:
    span = seconds_or_duration(lease)
    if span < timedelta(seconds=0.1):
        raise InvalidArgument(f"lease must be at least 0.1 seconds, got {lease!r}.")
    return span


class Presence:
    def __init__(self, writer: Writer, codebook: Codebook, lease: timedelta) -> None:
        self.id = f"worker:{secrets.token_hex(4)}"
        self.working = False
        self.lease = lease
        self._writer, self._codebook = writer, codebook
        self.term = Term()
        self._beats = 0
        self._jump_to = self._renewed_at = EPOCH
        self._last_beat = time.monotonic()
        self._shaken_until = 0.0
        self._stop = threading.Event()
        self._entered = threading.Lock()  # Held from entering the roster until leaving it.

    @property
    def shaken(self) -> bool:
        """Its own heartbeat was held up lately, so others' may have been too: they get a lease's time."""
        overdue = time.monotonic() - self._last_beat > 0.8 * self.lease.total_seconds()
        return overdue or time.monotonic() < self._shaken_until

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
                self._writer.submit(lambda batch: batch.transaction.roster.remove([self.id]), self.id)
            except LedgerError as error:
                log.warning("Could not leave the roster; the lease will run out by itself. %s", error)

    def renew(self, batch: Batch) -> None:
        if self._stop.is_set():
            return
        self._beats += 1
        self._renewed_at = batch.now
        if self.term.is_over:
            self.term = Term()
        self.term.ends_at = time.monotonic() + self.lease.total_seconds()
        expires_at = to_micros(max(batch.now, self._jump_to) + self.lease)
        place, lease = f"{socket.gethostname()}:{os.getpid()}", to_micros(EPOCH + self.lease)
        if not batch.transaction.roster.renew(WorkerRow(self.id, place, self.working, expires_at, lease, self._beats)):
            batch.transaction.roster.hold(self._codebook.holdings(self.id))

    def is_stale(self, now: datetime) -> bool:
        """A claim must not be made under a lease that is about to run out."""
        return now - self._renewed_at > self.lease / 2 or self.term.is_over

    def before_jump(self, to: datetime) -> None:
        self._jump_to = to
        if self._entered.locked() and not self._stop.is_set():
            self._writer.submit(self.renew, self.id)

    def register(self, name: str, definition: Definition, settings: bytes, code: dict[str, StepCode], by: str) -> None:
        def command(batch: Batch) -> Registration:
            self.renew(batch)
            registration = Registration(definition, settings, self._offer(batch, name, definition, settings), code)
            batch.transaction.roster.hold([holding(self.id, name, registration)])
            return registration

        self.enter()
        self._codebook.flows[name] = self._writer.submit(command, by)

    def register_step_type(self, name: str, code: StepCode) -> None:
        def command(batch: Batch) -> None:
            self.renew(batch)
            batch.transaction.roster.hold([self._codebook.step_type_holding(self.id)])

        self.enter()
        self._codebook.step_types[name] = code
        self._writer.submit(command, self.id)

    def take_back_flows(self, batch: Batch) -> None:
        """After a rollback: this process's definitions become current once nobody holds the newer ones."""
        registered = list(self._codebook.flows.items())
        batch.preload_flows(name for name, _ in registered)
        for name, mine in registered:
            flow = batch.flow(name)
            if mine.origin != flow.current.origin and flow.defined_in_code:
                self._offer(batch, name, mine.definition, mine.settings)

    def _offer(self, batch: Batch, name: str, definition: Definition, settings: bytes) -> int:
        def held_elsewhere(origin: int) -> bool:
            roster = batch.transaction.roster
            others = {row.id for row in roster.workers() if row.expires_at > batch.micros} - {self.id}
            return any(each.origin == origin and each.worker in others for each in roster.holdings([name]))

        return flow_requests.register(batch, name, definition, settings, held_elsewhere)

    def _beat(self) -> None:
        def command(batch: Batch) -> None:
            self.renew(batch)
            if self.working and not self.shaken:
                self.take_back_flows(batch)

        try:
            self._writer.submit(command, self.id)
        except LedgerError as error:
            log.warning("Could not renew the lease. %s", error)
            return
        now, lease = time.monotonic(), self.lease.total_seconds()
        if now - self._last_beat > 0.6 * lease:
            self._shaken_until = now + lease
        self._last_beat = now


def _keep(beat: "weakref.WeakMethod[Callable[[], None]]", stop: threading.Event, interval: float) -> None:
    while not stop.wait(interval) and (method := beat()):
        method()
        del method


def someone_holds(batch: Batch, flow: str, steps: list[StepSpec]) -> bool:
    """Whether any running worker has the code for these steps."""
    roster = batch.transaction.roster
    held: dict[str, set[str]] = {
        row.id: set() for row in roster.workers() if row.working and row.expires_at > batch.micros
    }
    for each in roster.holdings([flow, STEP_TYPES]):
        if each.worker in held:
            held[each.worker].update(orjson.loads(each.signatures))
    return any(covers(signatures, steps) for signatures in held.values())
