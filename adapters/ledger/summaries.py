"""Rows of the list, with what a row cannot know: an edit of its flow's policy, the loss of its worker, a cancel."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from ...domain.enums import Status
from ...domain.errors import DamagedLog
from ...domain.events import CancelRequested
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.times import to_micros
from ...projections.tables.listing import ListingRow
from ...projections.views.records import Summary
from ...projections.views.rerun_count import RerunCount, has_changed_count, rerun_count
from ..sql.dialects.database import packed
from .core import Core

_STATES_AT_ONCE = 500
_EVENTS_AFTER_A_CANCEL = 1000
"""As far back as one is looked for, so that a long loop costs no more. Only what was under way ends after it."""


def summaries(core: Core, rows: list[ListingRow]) -> list[Summary]:
    running = [row.position for row in rows if row.status == Status.RUNNING]
    lost = lost_among(core, running)
    found = {row.id: replace(Summary.of(row), lost=True) if row.position in lost else Summary.of(row) for row in rows}
    with suppress(DamagedLog):  # The list is how such executions are found. They keep the count of their grant.
        for id, (number, limit) in _recounted(core, [row for row in rows if row.reruns]):
            found[id] = replace(found[id], rerun=number, reruns=limit)
    with suppress(DamagedLog):
        for id in _stopping(core, running):
            found[id] = replace(found[id], stopping=True)
    return list(found.values())


def _stopping(core: Core, running: list[int]) -> list[str]:
    """It reads the history only of those that were cancelled lately, perhaps in an earlier attempt."""
    if not running:
        return []
    database = core.store.database
    row, event, own = database.tables.executions.c, database.tables.events.c, database.tables.events.alias().c
    stream = ExecutionState.prefix + row.id
    last = sa.select(sa.func.max(own.version)).where(own.stream == stream).correlate_except(own.stream.table)
    is_late = event.version > last.scalar_subquery() - _EVENTS_AFTER_A_CANCEL
    cancels = sa.select(sa.func.count()).where(event.stream == stream, is_late, event.name == CancelRequested.__name__)
    query = sa.select(row.id).where(database.among(row.position, "positions"), cancels.scalar_subquery() > 0)
    ids = [id for (id,) in database.rows(query, {"positions": packed(running)})]
    return [execution.id for execution in _states(core, ids) if execution.claim and execution.closing]


def lost_among(core: Core, positions: list[int]) -> set[int]:
    """Those that are running on a worker without a lease. In one statement, since a lease may end with its attempt."""
    if not positions or core.staged:
        return set()
    database = core.store.database
    row, worker = database.tables.executions.c, database.tables.workers.c
    lease = sa.exists().where(worker.id == row.worker, worker.working, worker.expires_at > to_micros(core.now()))
    query = sa.select(row.position).where(database.among(row.position, "positions"), row.worker.is_not(None), ~lease)
    return {position for (position,) in database.rows(query, {"positions": packed(positions)})}


def _recounted(core: Core, rows: list[ListingRow]) -> Iterator[tuple[str, RerunCount]]:
    """It reads the history only of those that started before their flow's last edit, if any edit changed the count."""
    flows = core.store.states(FlowState, {row.flow for row in rows}) if rows else {}
    edited = {name: flow.defined_at for name, flow in flows.items() if has_changed_count(flow)}
    ids = [row.id for row in rows if row.position < edited.get(row.flow, 0)]
    for execution in _states(core, ids):
        if count := rerun_count(execution, flows[execution.flow]):
            yield execution.id, count


def _states(core: Core, ids: list[str]) -> Iterator[ExecutionState]:
    for first in range(0, len(ids), _STATES_AT_ONCE):
        yield from core.store.states(ExecutionState, ids[first : first + _STATES_AT_ONCE]).values()
