"""A flow's maintenance, a bounded piece at a time. Each kind has a lane, so one cut short is taken up again."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from ...domain.enums import LIVE, Status
from ...domain.errors import UnreadableArchive
from ...domain.execution import attempts, children
from ...domain.execution.owed_decisions import record_decisions
from ...domain.execution.setting_aside import set_aside_if_unreadable
from ...domain.execution.shares import update_shares
from ...domain.flow import upkeep
from ...domain.flow.retention import purge_if_expired
from ...domain.flow.state import FlowState
from ...domain.times import from_micros, to_micros
from ...projections.tables.due import SET_ASIDE, lane_with
from ..writing.changes import NEVER, LaneRow
from ..writing.guards import endings_guard
from ..writing.projector import CHILDREN, DEADLINE, RECHECK_MICROS, RETENTION, REVIEW, SCHEDULE, deadline_lane
from ..writing.unit_of_work import UnitOfWork

log = logging.getLogger("rerun_ledger")

PIECE = 500
"""Executions handled in one commit. Higher stalls other writers for longer; lower syncs more often."""

_RETRY_PURGE_MICROS = 60_000_000


def maintain(work: UnitOfWork, row: LaneRow) -> bool:
    """Does one piece, and says whether another is due at once."""
    tables, work.is_divisible = work.tables, False
    if row.key in (*tables.lanes_removed, *(each[0] for each in (*tables.lanes_set, *tables.lanes_done))):
        return True  # Another command of this commit has done this piece.
    try:
        next_row = MAINTENANCE[lane_with(row.key).track](work, work.flow(row.flow), row)
    except UnreadableArchive as error:  # It must stop no other work.
        work.after_commit(partial(log.error, "The upkeep of flow %r waits for the archive. %s", row.flow, error))
        next_row = row._replace(wake_at=work.micros + RECHECK_MICROS)
    if next_row:
        tables.lanes_set.append(next_row)
    elif lane_with(row.key).track == CHILDREN:  # One may be coming to rest at this moment.
        tables.lanes_done.append((row.key, endings_guard(row.key), work.begin_guarded_reads()))
    else:
        tables.lanes_removed.append(row.key)
    return next_row is not None and next_row.wake_at <= work.micros


def _review(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow | None:
    """Calls off what an edit or a deletion no longer allows, and counts the rest by the labels that now apply."""
    # An edit resets the cursor. Reading it after the flow makes a later edit conflict with this piece.
    cursor = (work.store.find_lane(row.key) or row).cursor
    statuses = {Status.SCHEDULED, Status.QUEUED} if flow.deleted else {Status.SCHEDULED}
    if flow.has_changed_shares:
        statuses |= LIVE | {Status.FAILED} if flow.policy.concurrency.failed_blocks else LIVE
    found = work.store.oldest(flow.id, statuses, cursor, PIECE)
    done = _loadable(work, found)
    for _, id in done:
        if not set_aside_if_unreadable(work, execution := work.execution(id)):
            record_decisions(work, execution, flow)
            update_shares(work, execution, flow)
            if lane := deadline_lane(execution, flow):
                work.tables.lanes_woken.append(lane)
    return row._replace(wake_at=work.micros, cursor=done[-1][0]) if done != found or len(found) == PIECE else None


def _call_off_if_late(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow | None:
    execution = work.execution(lane_with(row.key).detail)
    if execution.unreadable:
        return None
    record_decisions(work, execution, flow)
    lane = deadline_lane(execution, flow)
    return lane if lane and lane.wake_at > work.micros else None


def _take_back(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow:
    """Its lane stays, since another execution may be being set aside at this moment."""
    found = work.histories.set_aside(flow.id, row.cursor, PIECE)
    done = _loadable(work, found)
    for _, id in done:
        if not (execution := work.execution(id)).unreadable:
            attempts.take_back(work, execution, flow)
    if done != found or len(found) == PIECE:
        return row._replace(wake_at=work.micros, cursor=done[-1][0])
    return row._replace(wake_at=work.micros + RECHECK_MICROS * (1 if found or row.cursor else 60), cursor=0)


def _advance_children(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow | None:
    """Two workers that do this at once choose the same children, so one conflicts and no more than `parallel` run."""
    _, _, batch, parent_id, _ = lane_with(row.key)
    work.begin_guarded_reads()
    parent = work.find_execution(parent_id)
    if parent is None or parent.unreadable or parent.set_aside or not work.readable_flow(parent.flow):
        return row._replace(wake_at=work.micros + RECHECK_MICROS) if parent else None
    if (call := parent.children.get(batch)) is None:
        return None
    found = work.store.batch(batch, min(call.parallel, PIECE))
    turns = found.next[: max(call.parallel - found.active, 0)]
    children.give_turns(work, turns)
    if not (found.active or found.next):
        children.note_rest(work, parent, call, all_succeeded=not found.has_unsuccessful)
    return row._replace(wake_at=work.micros) if len(turns) == PIECE else None


def _loadable(work: UnitOfWork, found: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """As many from the front as one commit should load, and at least one."""
    loaded = set(work.preload_some([id for _, id in found]))
    return found[:1] + list(takewhile(lambda each: each[1] in loaded, found[1:]))


def _fire_schedule(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow | None:
    following = upkeep.fire_schedule(work, flow)
    return row._replace(wake_at=to_micros(following)) if following else None


def _apply_retention(work: UnitOfWork, flow: FlowState, row: LaneRow) -> LaneRow | None:
    retention = flow.policy.retention
    if retention is None:
        return None
    deferral = flow.deferral_at(work.now)
    since = max(to_micros(deferral.rested_by) if deferral else -NEVER, row.cursor or -NEVER)
    found = work.store.longest_at_rest(flow.id, since, PIECE)
    cutoff, recorded = to_micros(work.now - retention), len(work.records)
    expired = [(rested_at, id) for rested_at, id in found if rested_at <= cutoff]
    done = _loadable(work, expired)
    for _, id in done:
        purge_if_expired(work, work.execution(id), flow)
    has_purged = len(work.records) > recorded
    if done != expired or len(expired) == PIECE:
        # The cursor passes those that must wait, or they would block the rest.
        has_ties_left = has_purged or done[0][0] < done[-1][0]
        return row._replace(wake_at=work.micros, cursor=done[-1][0] - has_ties_left)
    if expired or row.cursor:
        wake_at = work.micros + (0 if has_purged else _RETRY_PURGE_MICROS)
    elif found:
        wake_at = to_micros(from_micros(found[0][0]) + retention)
    else:  # The lane stays, since one may be coming to rest at this moment, and its wake-up would go with the lane.
        wake_at = max(to_micros(work.now + retention), work.micros + _RETRY_PURGE_MICROS)
    return row._replace(wake_at=min(wake_at, to_micros(deferral.until)) if deferral else wake_at, cursor=0)


MAINTENANCE: dict[str, Callable[[UnitOfWork, FlowState, LaneRow], LaneRow | None]] = {
    REVIEW: _review,
    CHILDREN: _advance_children,
    DEADLINE: _call_off_if_late,
    SET_ASIDE: _take_back,
    SCHEDULE: _fire_schedule,
    RETENTION: _apply_retention,
}
