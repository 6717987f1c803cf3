"""Lanes are hints of where and when workers should look. One may be early; it must never be late or absent."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from ...domain.enums import Reason
from ...domain.events import Recorded
from ...domain.flow.state import FlowState
from ...domain.times import to_micros
from ...projections.tables.due import NOT_HELD, Lane, lane_with
from ...projections.verification.past import Past
from ...scheduler.maintenance.lanes import MAINTENANCE
from ...scheduler.writing.changes import Changes
from ...scheduler.writing.projector import RETENTION, SCHEDULE, Projector
from .log import LAST, Log

_RETENTION_SLACK = timedelta(minutes=5)  # A purge that had to wait is tried again a little later.


def is_usable(row: Sequence[Any], flow_named: Callable[[str], FlowState | None]) -> bool:
    """Whether a worker could make sense of a row of the lanes' table."""
    if tuple(map(type, row)) != (str, str, int, int, str, int):
        return False
    key, name, *_ = row
    try:
        lane = lane_with(key)
        flow = flow_named(name) if lane.key == key and lane.flow == name else None
        return flow is not None and bool(lane.kind or lane.track in MAINTENANCE or lane.version in flow.versions)
    except (TypeError, ValueError):
        return False


def maintenance_lanes(histories: Iterable[list[Recorded]], now: datetime) -> Changes:
    """As if each of the flows' events had only just been recorded."""
    flows: dict[str, FlowState] = {}
    projector, changes = Projector(), Changes()
    for history in histories:
        if flow := FlowState.fold(None, history):
            flows[flow.id] = flow
            for recorded in history:
                projector.note(flow, recorded.event)
    projector.project(changes, to_micros(now), flows.get)
    return changes


def unfindable_work(log: Log, past: Past, now: datetime) -> Iterator[tuple[int, str]]:
    """The position and a description of work that no worker would find when it is due."""
    due, lanes, c = log.tables.due, log.tables.lanes, log.tables.lanes.c
    firsts = sa.select(due.c.lane, due.c.hold, sa.func.min(due.c.due_at).label("due_at"), sa.func.min(due.c.position))
    heads = firsts.group_by(due.c.lane, due.c.hold).subquery()
    late = c.key.is_(None) | ((c.wake_at > heads.c.due_at) & (c.wake_at > to_micros(now)))
    query = (
        sa.select(heads, c.flow, c.limit_key).join_from(heads, lanes, c.key == heads.c.lane, isouter=True).where(late)
    )
    for _, hold, _, position, name, limit_key in log.connection.execute(query):
        flow = past.flow(name).before(LAST) if isinstance(name, str) else None
        if flow is None or not _would_be_woken(hold, limit_key, flow, past):
            yield position, "no lane would lead a worker to this execution when it is due"


def _would_be_woken(hold: str, limit_key: str, flow: FlowState, past: Past) -> bool:
    """A lane may sleep past its due work while something holds that work, and wakes it on letting go."""
    if hold == Reason.PAUSED:
        return past.ledger_before(LAST).paused
    if hold == Reason.FLOW_PAUSED:
        return flow.pause is not None
    if hold == Reason.FLOW_SWITCHED_OFF:
        return not flow.switched_on
    return hold not in (NOT_HELD, Reason.CODE_MISSING, Reason.KEY_MISSING) and bool(limit_key)


def unfindable_maintenance(log: Log, flow: FlowState, now: datetime) -> Iterator[str]:
    needed, schedule, c = {}, flow.current.definition.schedule, log.tables.executions.c
    if schedule and flow.switched_on and not flow.deleted and (tick := schedule.tick_after(now, flow.schedule_since)):
        needed[SCHEDULE] = to_micros(tick)
    if flow.policy.retention is not None:
        deferral = flow.deferral_at(now)
        since = to_micros(deferral.rested_by) if deferral else -LAST
        query = sa.select(sa.func.min(c.rested_at)).where(c.flow == flow.id, c.rested_at > since)
        if isinstance(rested_at := log.read(query)[0][0], int):
            expires_at = rested_at + flow.policy.retention // timedelta(microseconds=1)
            needed[RETENTION] = min(max(expires_at, to_micros(now + _RETENTION_SLACK)), LAST)
    lanes = log.tables.lanes.c
    for track, by in needed.items():
        if not log.read(sa.select(lanes.key).where(lanes.key == Lane(flow.id, track).key, lanes.wake_at <= by)):
            yield f"no lane would lead a worker to the {track} of flow {flow.id!r} in time"
