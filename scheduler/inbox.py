"""Moves starts that hosts committed in their own transactions into the log."""

import logging

from ..domain.errors import Conflict
from ..domain.execution import ExecutionState
from ..domain.names import MAX_NAME_LENGTH
from ..domain.requests import fresh_starts
from ..domain.settling import settle, started_event
from ..domain.values import decode
from .batch import Batch
from .chores import PIECE

log = logging.getLogger("rerun_ledger")


def absorb_inbox(batch: Batch) -> bool:
    """Says whether more may be waiting. These starts were acknowledged, so none is refused."""
    rows, actor = batch.transaction.take_inbox(PIECE), batch.by
    batch.preload(row.id for row in rows)
    for row in rows:
        id, flow = row.id, batch.flow(row.flow)
        try:
            if not fresh_starts(row.flow, [(id, row.input)], batch.started_as):
                continue
        except Conflict:
            suffix = f"~{batch.position}"
            id = id[: MAX_NAME_LENGTH - len(suffix)] + suffix
            log.error("The id %r was taken while its start was uncommitted. It runs as %r.", row.id, id)
        execution, batch.by = ExecutionState(id), row.by
        labels = decode(row.labels.encode()) if row.labels else None
        batch.record(execution, started_event(flow, labels), row.input)
        settle(batch, execution, flow)
    batch.by = actor
    return bool(rows)
