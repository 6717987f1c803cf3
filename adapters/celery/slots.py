"""What a hint's task does: claims an attempt, runs its steps as any worker would, and reports each."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from celery.exceptions import SoftTimeLimitExceeded

from ...domain.enums import ErrorKind
from ...domain.errors import StoreUnavailable
from ...domain.execution.outcomes import Failed, Outcome, error_detail
from ...scheduler.claiming import external_claims
from ...scheduler.claiming.claimants import Claimant
from ...scheduler.worker.blocked_steps import BlockedSteps
from ...scheduler.worker.pools import DEFAULT_THREADS
from ...scheduler.worker.runner import Runner
from ..ledger.core import Core

log = logging.getLogger("rerun_ledger")
T = TypeVar("T")

TURN_SECONDS = 0.5
"""A task claims nothing more after this long. Higher needs fewer messages; lower lets the host's tasks in sooner."""

_SUBSTITUTE_POLL_SECONDS = 0.1
_ACTOR = "celery"
_OUT_OF_TIME = Failed(ErrorKind.TIMEOUT, error_detail("SoftTimeLimitExceeded", "Celery's soft time limit ran out."))


class Slots:
    """One process's. A slot is used again, so that async steps keep their event loop from task to task."""

    def __init__(self, core: Core) -> None:
        self.core, self.blocked = core, BlockedSteps()
        self.executor = external_claims.Executor(_ACTOR, core.lease)
        self._all: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._claiming = threading.Lock()

    def take_turn(self, is_wanted: Callable[[], bool] | None = None) -> int:
        """Returns how many claims it worked on. `is_wanted` is for a turn in the place of a step that waits."""
        with self._claiming:
            if self._idle:
                slot = self._idle.pop()
            else:
                self._all.append(slot := _Slot(self))
        claims, stop_at = 0, time.monotonic() + TURN_SECONDS

        def next_claimant() -> Claimant | None:
            goes_on = time.monotonic() < stop_at and (not is_wanted or is_wanted())
            return self._claimant(is_substitute=bool(is_wanted)) if goes_on else None

        try:
            while self._claim(slot, next_claimant):
                claims += slot.work(next_claimant)
        finally:
            self._idle.append(slot)
        return claims

    def _claim(self, slot: "_Slot", next_claimant: Callable[[], Claimant | None]) -> bool:
        with self._claiming:
            claimant = next_claimant()
            claimed = self.core.runtime.external_claims.claim(self.executor, claimant) if claimant else []
            slot.held = claimed[0] if claimed else None
        return bool(claimed)

    def _claimant(self, is_substitute: bool) -> Claimant:
        blocked = self.blocked
        blocked.log_hung()
        holders = [held for each in self._all if (held := each.held) and not each.is_waiting()]
        return Claimant(
            room=1,
            has_code=self.core.registry.has_all,
            skip_ids=blocked.execution_ids(),
            may_run_apart=not any(held.assignment.runs_apart for held in holders),
            skip_flows=blocked.crowded_flows(1) if is_substitute else (),
            hung=blocked.hung(),
        )


class _Slot:
    def __init__(self, slots: Slots) -> None:
        core = slots.core
        self._claims = core.runtime.external_claims
        self._slots, self._wakeup = slots, threading.Event()
        self._runner = Runner(
            core.registry, core.hooks, core.store.ledger_id, core.clock, self._wakeup.set, slots.blocked
        )
        self._variables = contextvars.Context()
        self._substitute: threading.Thread | None = None
        self.held: external_claims.Held | None = None

    def is_waiting(self) -> bool:
        return not self._slots.blocked.waiting_runs().isdisjoint(list(self._runner.runs.values()))

    def work(self, next_claimant: Callable[[], Claimant | None]) -> int:
        """Returns how many claims it worked on: the report that ends one may bring the next."""
        claims = 1
        assert self.held is not None
        self._variables = contextvars.copy_context()
        self._runner.configure(DEFAULT_THREADS, self._variables)
        self._runner.carry_on([(None, self.held.assignment)])
        try:
            while self.held:
                self._wait_for_result(self.held.ticket)
                if self.held:
                    run, outcome = self._runner.results.pop()
                    ticket = self.held.ticket
                    if claimant := next_claimant():  # Made outside `Slots`' lock, so nothing that runs apart.
                        claimant.may_run_apart, claimant.skip_ids = False, self._runner.unclaimable([run])
                    self._record(ticket, outcome, claimant)
                    if self.held and self.held.ticket.worker != ticket.worker:
                        claims += 1
                        self._runner.carry_on([(run, None), (None, self.held.assignment)])
                    else:
                        self._runner.carry_on([(run, self.held and self.held.assignment)])
        except SoftTimeLimitExceeded:
            if self.held:
                self._record(self.held.ticket, _OUT_OF_TIME)
            raise
        finally:
            self.clear()
        return claims

    def clear(self) -> None:
        """Gives back whatever it still holds; if that fails, the lease runs out."""
        held, self.held = self.held, None
        if self._runner.runs:
            self._runner.forget_runs()
        if held:
            with suppress(StoreUnavailable):
                self._record(held.ticket, None)
        if self._substitute:
            self._substitute.join()  # Celery may end the process once its task has returned.

    def _wait_for_result(self, ticket: external_claims.Ticket) -> None:
        """Keeps the lease until the step has an outcome, or until the claim turns out to be lost."""
        runner, interval = self._runner, ticket.lease.total_seconds() / 3
        renew_at = time.monotonic() + interval
        while True:
            self._wakeup.clear()
            runner.gather()
            if runner.results:
                return
            if self.is_waiting() and not (self._substitute and self._substitute.is_alive()):
                self._substitute = threading.Thread(
                    target=self._variables.copy().run,
                    args=[self._work_meanwhile],
                    name="rerun-ledger-slot",
                    daemon=True,
                )
                self._substitute.start()
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + interval
                if not self._persist(partial(self._claims.renew, self._slots.executor, [(ticket, None)]))[0]:
                    self.held = None
                    return
            self._wakeup.wait(min(renew_at - time.monotonic(), runner.seconds_to_next_timeout(), TURN_SECONDS))

    def _work_meanwhile(self) -> None:
        """Works while this slot's step waits, or parents could fill every Celery worker and starve their children."""
        while self.is_waiting():
            with suppress(StoreUnavailable):
                if self._slots.take_turn(self.is_waiting):
                    continue
            time.sleep(_SUBSTITUTE_POLL_SECONDS)

    def _record(self, ticket: external_claims.Ticket, outcome: Outcome | None, then: Claimant | None = None) -> None:
        if outcome is None:
            self.held = None
            self._claims.report(ticket, None)
        else:
            then_claim = (self._slots.executor, then) if then else None
            self.held = self._persist(partial(self._claims.report, ticket, outcome, None, then_claim))

    def _persist(self, call: Callable[[], T]) -> T:
        """An outage of the database must not cost a step its result."""
        while True:
            try:
                return call()
            except StoreUnavailable as error:
                log.warning("The task could not use the ledger, and will try again. %s", error)
                time.sleep(1)
