"""A flow's upkeep, a bounded piece at a time. Each chore has a lane, so one cut short is taken up again."""

from collections.abc import Callable

import orjson

from ..domain import requests
from ..domain.execution import ExecutionState
from ..domain.flow import FlowState
from ..domain.settling import settle, started_event
from ..domain.times import from_micros, to_micros
from ..domain.vocabulary import LIVE, Status
from ..projections.due import Lane, lane_with
from .batch import Batch
from .projector import RETENTION, REVIEW, SCHEDULE
from .store import LaneRow

PIECE = 500
"""Executions handled in one transaction. Higher stalls other writers for longer; lower syncs more often."""

_RETRY_PURGE_MICROS = 60_000_000


def do_chore(batch: Batch, row: LaneRow) -> bool:
    """Does one piece, and says whether another is due at once."""
    next_row = CHORES[lane_with(row.key).track](batch, batch.flow(row.flow), row._replace(turn=batch.position))
    batch.transaction.lanes.set([next_row] if next_row else [], [] if next_row else [row.key])
    return next_row is not None and next_row.look_at <= batch.micros


def review_piece(batch: Batch, flow: str) -> bool:
    """For the caller of an edit, who waits until it has reached every pending rerun."""
    batch.projector.write_due()
    row = batch.transaction.lanes.find(Lane(flow, REVIEW).key)
    return row is not None and do_chore(batch, row)


def _review(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    """Calls off what an edit or a deletion no longer allows."""
    batch.projector.write_listing()
    statuses = (Status.SCHEDULED, Status.QUEUED) if flow.deleted else (Status.SCHEDULED,)
    found = batch.transaction.listing.oldest(flow.id, statuses, row.cursor, PIECE)
    batch.preload(id for _, id in found)
    for _, id in found:
        settle(batch, batch.execution(id), flow)
    return row._replace(look_at=batch.micros, cursor=found[-1][0]) if len(found) == PIECE else None


def _fire_schedule(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    """A tick's execution is named after its time, so it starts once however many workers look."""
    schedule = flow.current.definition.schedule
    if schedule is None or flow.deleted or not flow.switched_on:
        return None
    tick = schedule.latest_tick(batch.now, flow.schedule_since)
    # A pause counts as downtime: ticks do not pile up, and resuming wakes this lane for the latest.
    if tick and not flow.was_off_at(tick) and not batch.ledger().paused:
        id = f"{flow.id}@{tick:%Y-%m-%dT%H:%M:%SZ}"
        if not batch.find_execution(id):
            batch.record(ExecutionState(id), started_event(flow, None), orjson.dumps({"scheduled_at": tick}))
    following = schedule.tick_after(batch.now, flow.schedule_since)
    return row._replace(look_at=to_micros(following)) if following else None


def _apply_retention(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    retention = flow.policy.retention
    if retention is None:
        return None
    batch.projector.write_listing()
    found = batch.transaction.listing.longest_at_rest(flow.id, PIECE)
    cutoff, position = to_micros(batch.now - retention), batch.position
    expired = [id for rested_at, id in found if rested_at <= cutoff]
    batch.preload(expired)
    for id in expired:
        execution = batch.execution(id)
        # A purge would call off an error handler that still has work to do.
        if not any(holder.status in LIVE for holder in requests.copy_holders(batch, execution)):
            requests.purge(batch, execution)
    if expired:
        return row._replace(look_at=batch.micros + (0 if batch.position > position else _RETRY_PURGE_MICROS))
    return row._replace(look_at=to_micros(from_micros(found[0][0]) + retention)) if found else None


CHORES: dict[str, Callable[[Batch, FlowState, LaneRow], LaneRow | None]] = {
    REVIEW: _review,
    SCHEDULE: _fire_schedule,
    RETENTION: _apply_retention,
}
