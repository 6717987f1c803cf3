"""Where an executor other than the ledger's own worker claims attempts and reports on them.

Each claim has a lease of its own in the roster. So a claim that nobody received, or that its executor
forgot, runs out however busy and healthy the rest of that executor is.
"""

import secrets
import time
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ..domain import attempts
from ..domain.outcomes import Outcome, Report
from ..domain.times import EPOCH, to_micros
from .assignments import Assignment
from .batch import Batch
from .claims import LANES_PER_LOOK, Claimant, Claims, claim_due
from .inbox import absorb_inbox
from .presence import Presence
from .store import WorkerRow
from .sweeper import Sweeper

_SWEEP_SECONDS = 0.25
_SPARE_LOOKS = 8  # Looks that only did chores or recorded holds; it bounds the time under the lock.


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

    @classmethod
    def of(cls, assignment: Assignment, worker: str, lease: timedelta) -> "Held":
        move = assignment.move
        claim = assignment.execution_id, assignment.claim, worker, lease
        return cls(Ticket(*claim, move.step.name, move.visit, move.item), assignment)


class Upkeep:
    """What a worker's tick does besides claiming, for a ledger that may have no such worker."""

    def __init__(self, presence: Presence) -> None:
        self.presence, self._sweeper = presence, Sweeper(presence)
        self._swept_at = 0.0, 0.0
        presence.enter()  # Its heartbeat tells the sweeper a lost engine from an outage of the database.

    def __call__(self, batch: Batch) -> None:
        times = time.monotonic(), batch.now.timestamp()
        if any(abs(now - then) >= _SWEEP_SECONDS for now, then in zip(times, self._swept_at, strict=True)):
            self._swept_at = times
            batch.projector.write_listing()
            # What this process's own worker holds is for that worker to judge.
            self._sweeper.sweep(batch, {each.id for each in batch.transaction.listing.running()})
        absorb_inbox(batch)


def claim(batch: Batch, claimant: Claimant, name: str, lease: timedelta) -> list[Held]:
    held: list[Held] = []
    claimant, wanted = replace(claimant, room=1), claimant.room
    for _ in range(wanted + _SPARE_LOOKS):
        batch.by = worker = f"{name}/{secrets.token_hex(6)}"
        claims = _look(batch, claimant)
        for assignment in claims.assignments:
            keep_lease(batch, worker, lease)
            held.append(Held.of(assignment, worker, lease))
            claimant.may_run_apart &= not assignment.runs_apart
        if len(held) == wanted or not (claims.assignments or claims.more):
            break
    return held


def count_claimable(batch: Batch, claimant: Claimant) -> int:
    """How many attempts it could claim, up to its room. It claims none, but does chores and records holds."""
    most, onlooker = claimant.room, replace(claimant, room=0)
    for _ in range(_SPARE_LOOKS):
        if not _look(batch, onlooker).more:
            break
    batch.projector.write_due()
    claimant.skip_lanes, lanes = onlooker.skip_lanes, batch.transaction.lanes
    keys = [row.key for row in lanes.due(batch.micros, LANES_PER_LOOK, claimant.skip_lanes)]
    due = sum(row.due_at <= batch.micros for row in lanes.heads(keys, most))
    # A lane whose rows are gone stays due, and hides others, until someone with room has looked at it.
    return min(max(due, bool(keys)), most)


def _look(batch: Batch, claimant: Claimant) -> Claims:
    """The claimant remembers which lanes it has no code for, so that they cannot hide the others."""
    claims = claim_due(batch, claimant)
    claimant.skip_lanes = {*claimant.skip_lanes, *claims.foreign_lanes}
    return claims


def report(batch: Batch, ticket: Ticket, outcome: Outcome) -> Held | None:
    """Returns the claim's next move; None once the claim is over."""
    execution = batch.execution(ticket.execution_id)
    flow, batch.by = batch.flow(execution.flow), ticket.worker
    move = attempts.report(
        batch, execution, flow, Report(ticket.claim, ticket.step, ticket.visit, ticket.item, outcome)
    )
    assignment = Assignment.of(execution, flow, move)
    return Held.of(assignment, ticket.worker, ticket.lease) if renew(batch, ticket) and assignment else None


def renew(batch: Batch, ticket: Ticket) -> bool:
    """Says whether the claim still stands."""
    stands = batch.execution(ticket.execution_id).claim == ticket.claim
    if stands:
        keep_lease(batch, ticket.worker, ticket.lease)
    else:
        batch.transaction.roster.remove([ticket.worker])
    return stands


def hand_back(batch: Batch, ticket: Ticket) -> None:
    execution, batch.by = batch.execution(ticket.execution_id), ticket.worker
    attempts.hand_back(batch, execution, batch.flow(execution.flow), ticket.claim)
    batch.transaction.roster.remove([ticket.worker])


def keep_lease(batch: Batch, worker: str, lease: timedelta, place: str = "") -> None:
    """A row without a place is a claim's. No count of beats is kept here, and any new number is a sign of life."""
    row = WorkerRow(worker, place, True, to_micros(batch.now + lease), to_micros(EPOCH + lease), secrets.randbits(62))
    batch.transaction.roster.renew(row)
