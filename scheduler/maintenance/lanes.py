"""A flow's upkeep, a bounded piece at a time. Each chore has a lane, so one cut short is taken up again."""

from collections.abc import Callable
from itertools import takewhile

from ...domain.enums import Status
from ...domain.execution import attempts
from ...domain.execution.owed_decisions import settle
from ...domain.execution.setting_aside import set_aside_if_unreadable
from ...domain.flow import upkeep
from ...domain.flow.state import FlowState
from ...domain.times import from_micros, to_micros
from ...projections.tables.due import SET_ASIDE, lane_with
from ..writing.changes import LaneRow
from ..writing.projector import DEADLINE, RECHECK_MICROS, RETENTION, REVIEW, SCHEDULE, deadline_lane
from ..writing.unit_of_work import Batch

PIECE = 500
"""Executions handled in one commit. Higher stalls other writers for longer; lower syncs more often."""

_RETRY_PURGE_MICROS = 60_000_000


def do_chore(batch: Batch, row: LaneRow) -> bool:
    """Does one piece, and says whether another is due at once."""
    tables, batch.is_divisible = batch.tables, False
    if row.key in (*tables.lanes_removed, *(each.key for each in tables.lanes_set)):
        return True  # Another command of this commit has done this piece.
    next_row = CHORES[lane_with(row.key).track](batch, batch.flow(row.flow), row)
    tables.lanes_set.append(next_row) if next_row else tables.lanes_removed.append(row.key)
    return next_row is not None and next_row.wake_at <= batch.micros


def _review(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    """Calls off what an edit or a deletion no longer allows."""
    # An edit resets the cursor. Reading it after the flow makes a later edit conflict with this piece.
    cursor = (batch.store.find_lane(row.key) or row).cursor
    statuses = (Status.SCHEDULED, Status.QUEUED) if flow.deleted else (Status.SCHEDULED,)
    found = batch.store.oldest(flow.id, statuses, cursor, PIECE)
    done = _loadable(batch, found)
    for _, id in done:
        if not set_aside_if_unreadable(batch, execution := batch.execution(id)):
            settle(batch, execution, flow)
            if lane := deadline_lane(execution, flow):
                batch.tables.lanes_woken.append(lane)
    return row._replace(wake_at=batch.micros, cursor=done[-1][0]) if done != found or len(found) == PIECE else None


def _call_off_if_late(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    execution = batch.execution(lane_with(row.key).detail)
    if execution.unreadable:
        return None
    settle(batch, execution, flow)
    lane = deadline_lane(execution, flow)
    return lane if lane and lane.wake_at > batch.micros else None


def _take_back(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow:
    """Its lane stays, since another execution may be being set aside at this moment."""
    found = batch.histories.set_aside(flow.id, row.cursor, PIECE)
    done = _loadable(batch, found)
    for _, id in done:
        if not (execution := batch.execution(id)).unreadable:
            attempts.take_back(batch, execution, flow)
    if done != found or len(found) == PIECE:
        return row._replace(wake_at=batch.micros, cursor=done[-1][0])
    return row._replace(wake_at=batch.micros + RECHECK_MICROS * (1 if found or row.cursor else 60), cursor=0)


def _loadable(batch: Batch, found: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """As many from the front as one commit should load, and at least one."""
    loaded = set(batch.preload_some([id for _, id in found]))
    return found[:1] + list(takewhile(lambda each: each[1] in loaded, found[1:]))


def _fire_schedule(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    following = upkeep.fire_schedule(batch, flow)
    return row._replace(wake_at=to_micros(following)) if following else None


def _apply_retention(batch: Batch, flow: FlowState, row: LaneRow) -> LaneRow | None:
    retention = flow.policy.retention
    if retention is None:
        return None
    found = batch.store.longest_at_rest(flow.id, PIECE)
    cutoff, recorded = to_micros(batch.now - retention), len(batch.records)
    expired = _loadable(batch, [(rested_at, id) for rested_at, id in found if rested_at <= cutoff])
    for _, id in expired:
        upkeep.purge_if_expired(batch, batch.execution(id), retention)
    if expired:
        return row._replace(wake_at=batch.micros + (0 if len(batch.records) > recorded else _RETRY_PURGE_MICROS))
    if found:
        return row._replace(wake_at=to_micros(from_micros(found[0][0]) + retention))
    # The lane stays, since one may be coming to rest at this moment, and its wake-up would go with the lane.
    return row._replace(wake_at=max(to_micros(batch.now + retention), batch.micros + _RETRY_PURGE_MICROS))


CHORES: dict[str, Callable[[Batch, FlowState, LaneRow], LaneRow | None]] = {
    REVIEW: _review,
    DEADLINE: _call_off_if_late,
    SET_ASIDE: _take_back,
    SCHEDULE: _fire_schedule,
    RETENTION: _apply_retention,
}
