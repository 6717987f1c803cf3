"""What a hint's task does: claims an attempt, runs its steps as any worker would, and reports each."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from celery.exceptions import SoftTimeLimitExceeded

from ...domain.errors import StoreUnavailable
from ...domain.outcomes import Failed, Outcome, error_detail
from ...domain.vocabulary import ErrorKind
from ...scheduler import desk
from ...scheduler.batch import Batch
from ...scheduler.claims import Claimant
from ...scheduler.runner import Runner
from ..ledger import Ledger

log = logging.getLogger("rerun_ledger")
T = TypeVar("T")

TURN_SECONDS = 0.5
"""A task claims nothing more after this long. Higher needs fewer messages; lower lets the host's tasks in sooner."""

_ACTOR = "celery"
_OUT_OF_TIME = Failed(ErrorKind.TIMEOUT, error_detail("SoftTimeLimitExceeded", "Celery's soft time limit ran out."))


class Slots:
    """One process's. A slot is used again, so that async steps keep their event loop from task to task."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._all: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._claiming = threading.Lock()

    def take_turn(self) -> int:
        """Returns how many claims it worked on."""
        with self._claiming:
            if self._idle:
                slot = self._idle.pop()
            else:
                self._all.append(slot := _Slot(self._ledger))
        claims, stop_at = 0, time.monotonic() + TURN_SECONDS
        try:
            while time.monotonic() < stop_at and self._claim(slot):
                claims += 1
                slot.work()
        finally:
            self._idle.append(slot)
        return claims

    def _claim(self, slot: "_Slot") -> bool:
        ledger = self._ledger
        with self._claiming:
            for idle in (slot, *self._idle):
                idle.prune()
            claimant = Claimant(
                room=1,
                has_code=ledger._codebook.has_all,
                skip_ids={id for each in self._all for id in each.unclaimable},
                may_run_apart=not any(each.held and each.held.assignment.runs_apart for each in self._all),
            )
            claimed = ledger._write(lambda batch: desk.claim(batch, claimant, _ACTOR, ledger._lease), _ACTOR)
            slot.held = claimed[0] if claimed else None
        return bool(claimed)


class _Slot:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._alarm = ledger, threading.Event()
        self._runner = Runner(ledger._codebook, ledger._hooks, ledger._store.ledger_id, ledger._clock, self._alarm.set)
        self.held: desk.Held | None = None
        self.unclaimable: set[str] = set()  # Their steps ran out of time here, and have not returned yet.

    def prune(self) -> None:
        self._runner.gather()
        self.unclaimable = self._runner.unclaimable(())

    def work(self) -> None:
        assert self.held is not None
        self._runner.carry_on([(None, self.held.assignment)])
        try:
            while self.held:
                self._wait_for_turn(self.held.ticket)
                if self.held:
                    run, outcome = self._runner.turns.pop()
                    self._record(self.held.ticket, outcome)
                    self._runner.carry_on([(run, self.held and self.held.assignment)])
        except SoftTimeLimitExceeded:
            if self.held:
                self._record(self.held.ticket, _OUT_OF_TIME)
            raise
        finally:
            self.clear()

    def clear(self) -> None:
        """Gives back whatever it still holds; if that fails, the lease runs out."""
        held, self.held = self.held, None
        if self._runner.runs:
            self._runner.forget_runs()
        self.prune()
        if held:
            with suppress(StoreUnavailable):
                self._record(held.ticket, None)

    def _wait_for_turn(self, ticket: desk.Ticket) -> None:
        """Keeps the lease until the step has an outcome, or until the claim turns out to be lost."""
        runner, interval = self._runner, ticket.lease.total_seconds() / 3
        renew_at = time.monotonic() + interval
        while True:
            self._alarm.clear()
            runner.gather()
            if runner.turns:
                return
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + interval
                if not self._persist(partial(desk.renew, ticket=ticket)):
                    self.held = None
                    return
            self._alarm.wait(min(renew_at - time.monotonic(), runner.seconds_to_next_timeout()))

    def _record(self, ticket: desk.Ticket, outcome: Outcome | None) -> None:
        if outcome is None:
            self.held = None
            self._ledger._write(partial(desk.hand_back, ticket=ticket), _ACTOR)
        else:
            self.held = self._persist(partial(desk.report, ticket=ticket, outcome=outcome))

    def _persist(self, command: Callable[[Batch], T]) -> T:
        """An outage of the database must not cost a step its result."""
        while True:
            try:
                return self._ledger._write(command, _ACTOR)
            except StoreUnavailable as error:
                log.warning("The task could not use the ledger, and will try again. %s", error)
                time.sleep(1)
