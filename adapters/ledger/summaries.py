"""Rows of the list, with what a row cannot know: an edit of its flow's policy, and the loss of its worker."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from ...domain.enums import Edit, Status
from ...domain.errors import DamagedLog
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.times import to_micros
from ...projections.tables.listing import ListingRow
from ...projections.views.records import Summary
from ...projections.views.rerun_count import RerunCount, rerun_count
from ..sql.dialects.database import packed
from .core import Core

_STATES_AT_ONCE = 500


def summaries(core: Core, rows: list[ListingRow]) -> list[Summary]:
    lost = lost_among(core, [row.position for row in rows if row.status == Status.RUNNING])
    found = {row.id: replace(Summary.of(row), lost=True) if row.position in lost else Summary.of(row) for row in rows}
    with suppress(DamagedLog):  # The list is how such executions are found. They keep the count of their grant.
        for id, (number, limit) in _recounted(core, [row for row in rows if row.reruns]):
            found[id] = replace(found[id], rerun=number, reruns=limit)
    return list(found.values())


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
    """It reads the history only of those that started before their flow's last edit."""
    flows = core.store.states(FlowState, {row.flow for row in rows}) if rows else {}
    edited = {name: flow.defined_at for name, flow in flows.items() if Edit.POLICY in flow.last_edit}
    ids = [row.id for row in rows if row.position < edited.get(row.flow, 0)]
    for first in range(0, len(ids), _STATES_AT_ONCE):
        for id, execution in core.store.states(ExecutionState, ids[first : first + _STATES_AT_ONCE]).items():
            if count := rerun_count(execution, flows[execution.flow]):
                yield id, count
