"""Moves starts that hosts committed in their own transactions into the log."""

import logging
from collections.abc import Collection
from functools import partial

from ...domain.errors import Conflict, NotAllowed
from ...domain.events import ExecutionStarted
from ...domain.execution.owed_decisions import settle, started_event
from ...domain.execution.own_ids import free_id
from ...domain.execution.requests import fresh_starts
from ...domain.execution.state import ExecutionState
from ...domain.names import MAX_NAME_LENGTH
from ...domain.values.payloads import decode
from ..writing.unit_of_work import Batch
from .lanes import PIECE

log = logging.getLogger("rerun_ledger")

_TAKEN = "The id %r was taken while its start was uncommitted. It runs as %r."


class InboxFirst(NotAllowed):
    """The command concerns starts that are still in the inbox. Its caller moves them in, and submits it again."""


def require_in_log(batch: Batch, ids: Collection[str]) -> None:
    """Of those that the log does not have, none may be in the inbox."""
    batch.preload(ids)
    if (missing := [id for id in ids if not batch.find_execution(id)]) and batch.store.in_inbox(missing):
        raise InboxFirst


def absorb_inbox(batch: Batch) -> bool:
    """Says whether more may be waiting. These starts were acknowledged, so none is refused."""
    taken = batch.tables.inbox_removed  # By an earlier command of this unit of work.
    rows, actor = batch.store.inbox(len(taken) + PIECE), batch.by
    rows = [row for row in rows if row.id not in taken] if taken else rows
    batch.preload(row.id for row in rows)
    for row in rows:
        batch.is_divisible = False
        batch.tables.inbox_read.append((row.id, row.at))
        batch.tables.inbox_removed.append(row.id)
        id, flow = row.id, batch.readable_flow(row.flow)
        try:
            if not fresh_starts(row.flow, [(id, row.input)], batch.started_as):
                continue
        except Conflict:
            suffix = f"~{row.at}"
            id = free_id(batch, id[: MAX_NAME_LENGTH - len(suffix)] + suffix)
            batch.after_commit(partial(log.error, _TAKEN, row.id, id))
        execution, batch.by = ExecutionState(id), row.by
        labels = decode(row.labels.encode()) if row.labels else None
        if flow is None:  # Left in the inbox, it would hold up the starts of other flows.
            batch.record(execution, ExecutionStarted(flow=row.flow, flow_version=0, labels=labels), row.input)
            continue
        batch.record(execution, started_event(flow, labels), row.input)
        settle(batch, execution, flow)
    batch.by = actor
    return bool(rows)
