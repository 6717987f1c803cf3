"""Where an executor other than the ledger's own worker claims attempts and reports on them.

Each claim has a lease of its own in the workers table. So a claim that nobody received, or that its executor
forgot, runs out however busy and healthy the rest of that executor is.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from ...domain.errors import StoreUnavailable
from ...domain.execution import attempts
from ...domain.execution.outcomes import Outcome
from ...domain.execution.state import ExecutionState
from ...domain.times import EPOCH, ZERO, to_micros
from ..failures.classify import timeout_failure
from ..maintenance.inbox import absorb_inbox
from ..maintenance.sweeper import Sweeper
from ..worker.lease import WorkerLease
from ..writing.changes import Holding, WorkerRow
from ..writing.unit_of_work import UnitOfWork
from ..writing.writer import Writer
from .assignments import Assignment
from .claimants import MOST_LANES_PER_LOOK, Claimant, Claims, lanes_for
from .claims import claim_due, claim_each
from .look_ahead import LookAhead
from .reports import ReportOutcome

_SWEEP_SECONDS = 0.5
_SPARE_LOOKS = 8  # Looks that only did maintenance or recorded holds; it bounds the time of one call.


class Ticket(NamedTuple):
    """Names one move under one claim. It is all that a report needs."""

    execution_id: str
    claim: int
    worker: str
    lease: timedelta
    step: str
    visit: int
    item: int | None


class Held(NamedTuple):
    ticket: Ticket
    assignment: Assignment
    since: datetime

    @classmethod
    def of(cls, assignment: Assignment, worker: str, lease: timedelta, now: datetime) -> "Held":
        move = assignment.move
        claim = assignment.execution_id, assignment.claim, worker, lease
        return cls(Ticket(*claim, move.step.name, move.visit, move.item), assignment, now)


class Executor(NamedTuple):
    """Whose claims they are. Its `entry` in the workers table says what it runs, so workers do not hold that."""

    name: str
    lease: timedelta
    entry: str | None = None
    holdings: Callable[[UnitOfWork], list[Holding]] = lambda work: []

    def new_actor(self) -> str:
        return f"{self.name}/{secrets.token_hex(6)}"


class ExternalClaims:
    """One process's. It also does what a worker's tick does besides claiming, since there may be no worker."""

    def __init__(self, writer: Writer, worker_lease: WorkerLease) -> None:
        self._writer, self._worker_lease, self._sweeper = writer, worker_lease, Sweeper(worker_lease)
        self._swept_at = 0.0, 0.0
        self._look_aheads: dict[str, LookAhead] = defaultdict(LookAhead)
        self._announced_at: dict[str, tuple[float, float]] = {}

    def claim(self, executor: Executor, claimant: Claimant) -> list[Held]:
        held: list[Held] = []
        wanted, absorbs, claimant = claimant.room, False, _for_first_look(claimant)
        for _ in range(_SPARE_LOOKS):
            try:
                claims, new = self._writer.submit(partial(self._claim, executor, claimant, absorbs), executor.name)
            except StoreUnavailable:
                if held:
                    break
                raise
            held += new
            if len(held) >= wanted:
                break
            claimant = _after(claimant, claims)
            absorbs = not claims.more and self._writer.store.in_inbox()
            if not (claims.more or absorbs):
                break
        return held

    def count_claimable(self, claimant: Claimant) -> tuple[int, Claimant]:
        """How many attempts it could claim, up to its room. It claims none, but does maintenance and records holds."""
        store, most, onlooker = self._writer.store, claimant.room, replace(claimant, room=0)
        executor = Executor(self._worker_lease.id, self._worker_lease.lease)
        for _ in range(_SPARE_LOOKS):
            claims, _ = self._writer.submit(partial(self._claim, executor, onlooker, store.in_inbox()), executor.name)
            onlooker = _after(onlooker, claims)
            if not claims.more:
                break
        now = to_micros(store.now())
        keys = [row.key for row in store.due_lanes(now, onlooker.lanes_per_look, onlooker.skip_lanes)]
        due = len(store.due_rows(dict.fromkeys(keys, most), now)) if keys else 0
        # A lane whose rows are gone stays due, and hides others, until someone with room has looked at it.
        return min(max(due, bool(keys)), most), onlooker

    def report(
        self,
        ticket: Ticket,
        outcome: Outcome | None,
        can_run: Callable[[Assignment], bool] | None = None,
        then_claim: tuple[Executor, Claimant] | None = None,
    ) -> Held | None:
        """Returns the claim's next move. Without an outcome the attempt is handed back.

        Once the claim is over it returns None or, with `then_claim`, a new claim, made in the same commit if it can
        be. A repeated report makes none, since nobody may be waiting for its answer.
        """

        def command(work: UnitOfWork) -> tuple[Held | None, Claims | None]:
            stood = then_claim and _stands(work.execution(ticket.execution_id), ticket)
            held = _report(ticket, outcome, can_run, work)
            if held or not (stood and then_claim):
                return held, None
            executor, claimant = then_claim
            claims, new = self._claim(executor, _for_first_look(claimant), False, work)
            return next(iter(new), None), claims

        held, claims = self._writer.submit(command, ticket.worker)
        if then_claim and not held and claims and claims.more:  # Such as a lane that this commit has woken.
            with suppress(StoreUnavailable):  # The report stands.
                return next(iter(self.claim(*then_claim)), None)
        return held

    def open_items(self, ticket: Ticket) -> list[Held]:
        """A move for each item that the claim's parallel loop has open. It records nothing."""

        def command(work: UnitOfWork) -> list[Held]:
            execution = work.execution(ticket.execution_id)
            if not _stands(execution, ticket):
                return []
            flow = work.flow(execution.flow)
            move = attempts.current_move(execution, flow)
            assignments = (Assignment.of(execution, flow, move.for_item(item)) for item in move.open or ())
            return [Held.of(each, ticket.worker, ticket.lease, work.now) for each in assignments if each]

        return self._writer.submit(command, ticket.worker)

    def renew(self, executor: Executor, deadlines: Sequence[tuple[Ticket, datetime | None]]) -> list[bool]:
        """Says of each claim whether it still stands. One that is past its move's deadline has timed out."""

        def command(work: UnitOfWork) -> list[bool]:
            self._announce(work, executor)
            work.preload(ticket.execution_id for ticket, _ in deadlines)
            return [not _times_out(work, ticket, deadline) and _renew(work, ticket) for ticket, deadline in deadlines]

        return self._writer.submit(command, executor.name)

    def _claim(
        self, executor: Executor, claimant: Claimant, absorbs: bool, work: UnitOfWork
    ) -> tuple[Claims, list[Held]]:
        work.by = executor.name
        self._announce(work, executor)
        if _has_passed(_SWEEP_SECONDS, self._swept_at, work):
            self._worker_lease.enter()  # Its heartbeat tells the sweeper a lost engine from an outage of the database.
            self._sweeper.sweep(work, held_here=None)
            work.after_commit(partial(setattr, self, "_swept_at", _times(work)))
            absorbs = absorbs or work.store.in_inbox()
        if absorbs:
            absorb_inbox(work)
        claims = self._look(executor, claimant, work)
        held = []
        for assignment in claims.assignments:
            worker = work.execution(assignment.execution_id).attempts[-1].worker
            _keep_lease(work, worker, executor.lease)
            held.append(Held.of(assignment, worker, executor.lease, work.now))
        return claims, held

    def _look(self, executor: Executor, claimant: Claimant, work: UnitOfWork) -> Claims:
        """Reads the lanes only if neither a report in this commit nor an earlier look has left it something."""
        if not claimant.room:
            return claim_due(work, claimant)
        ahead = self._look_aheads[executor.entry or executor.name]
        claimant = replace(claimant, look_ahead=ahead.size(), new_actor=executor.new_actor)
        first_reruns = [each.id for each in work.projector.newly_due(work.now) if len(each.attempts) == 1]
        ids = first_reruns[: claimant.room] or ahead.next_ids(claimant.room)
        claims = claim_each(work, claimant, ids) if ids else claim_due(work, claimant)
        work.after_commit(lambda: ahead.note(ids, claims.reserved, found_work=bool(ids or claims.assignments)))
        return claims

    def _announce(self, work: UnitOfWork, executor: Executor) -> None:
        entry, interval = executor.entry, min(executor.lease.total_seconds() / 10, _SWEEP_SECONDS)
        if entry and _has_passed(interval, self._announced_at.get(entry, (0, 0)), work):
            _keep_lease(work, entry, executor.lease, "engine", executor.holdings(work))
            work.after_commit(partial(self._announced_at.__setitem__, entry, _times(work)))


def _times(work: UnitOfWork) -> tuple[float, float]:
    return time.monotonic(), work.now.timestamp()


def _has_passed(seconds: float, since: tuple[float, float], work: UnitOfWork) -> bool:
    """By real time, or by the ledger's clock."""
    return any(abs(now - then) >= seconds for now, then in zip(_times(work), since, strict=True))


def _for_first_look(claimant: Claimant) -> Claimant:
    return replace(claimant, lanes_per_look=lanes_for(claimant.room))


def _after(claimant: Claimant, claims: Claims) -> Claimant:
    """It remembers which lanes it has no code for, so that they cannot hide the others."""
    return replace(
        claimant,
        room=claimant.room - len(claims.assignments),
        lanes_per_look=MOST_LANES_PER_LOOK,
        skip_lanes={*claimant.skip_lanes, *claims.foreign_lanes},
        may_run_apart=claimant.may_run_apart and not any(each.runs_apart for each in claims.assignments),
    )


def _report(
    ticket: Ticket, outcome: Outcome | None, can_run: Callable[[Assignment], bool] | None, work: UnitOfWork
) -> Held | None:
    work.by = ticket.worker
    report = ReportOutcome(ticket.execution_id, ticket.claim, ticket.step, ticket.visit, ticket.item, outcome)
    assignment = report(work)
    if assignment and can_run and not can_run(assignment):
        assignment = replace(report, outcome=None)(work)
    return Held.of(assignment, ticket.worker, ticket.lease, work.now) if _renew(work, ticket) and assignment else None


def _times_out(work: UnitOfWork, ticket: Ticket, deadline: datetime | None) -> bool:
    execution = work.execution(ticket.execution_id)
    if deadline is None or work.now < deadline or not _stands(execution, ticket):
        return False
    move = attempts.current_move(execution, work.flow(execution.flow))
    if not move.is_for(ticket.step, ticket.visit, ticket.item) or not move.step.timeout:
        return False
    _report(ticket, timeout_failure(move.step.timeout), lambda _: False, work)
    return True


def _stands(execution: ExecutionState, ticket: Ticket) -> bool:
    """After a failover that lost a claim, another executor's can have its number."""
    return execution.claim == ticket.claim and execution.attempts[-1].worker == ticket.worker


def _renew(work: UnitOfWork, ticket: Ticket) -> bool:
    """Says whether the claim still stands."""
    execution = work.execution(ticket.execution_id)
    if not (stands := _stands(execution, ticket)):
        work.leases.end(ticket.worker)
    elif not ZERO < work.now - execution.changed_at < ticket.lease / 100:  # Its claim has only just taken the lease.
        _keep_lease(work, ticket.worker, ticket.lease)
    return stands


def _keep_lease(
    work: UnitOfWork, worker: str, lease: timedelta, place: str = "", holdings: Sequence[Holding] = ()
) -> None:
    """`place` is empty for the lease of one claim. Any new number of heartbeats is a sign of life."""
    row = WorkerRow(worker, place, True, to_micros(work.now + lease), to_micros(EPOCH + lease), secrets.randbits(52))
    work.leases.renew(row, holdings)
