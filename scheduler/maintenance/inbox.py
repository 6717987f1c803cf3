"""Moves starts that hosts committed in their own transactions into the log."""

import logging
from collections.abc import Collection
from functools import partial

from ...domain.errors import Conflict, NotAllowed
from ...domain.events import ExecutionStarted
from ...domain.execution.owed_decisions import record_decisions, started_event
from ...domain.execution.own_ids import free_id
from ...domain.execution.requests import fresh_starts
from ...domain.execution.state import ExecutionState
from ...domain.names import MAX_NAME_LENGTH
from ...domain.values.payloads import decode
from ..writing.unit_of_work import UnitOfWork
from .lanes import PIECE

log = logging.getLogger("rerun_ledger")

_TAKEN = "The id %r was taken while its start was uncommitted. It runs as %r."


class InboxFirst(NotAllowed):
    """The command concerns starts that are still in the inbox. Its caller moves them in, and submits it again."""


def require_in_log(work: UnitOfWork, ids: Collection[str]) -> None:
    """Of those that the log does not have, none may be in the inbox."""
    work.preload(ids)
    if (missing := [id for id in ids if not work.find_execution(id)]) and work.store.in_inbox(missing):
        raise InboxFirst


def absorb_inbox(work: UnitOfWork) -> bool:
    """Says whether more may be waiting. These starts were acknowledged, so none is refused."""
    taken = work.tables.inbox_removed  # By an earlier command of this unit of work.
    rows, actor = work.store.inbox(len(taken) + PIECE), work.by
    rows = [row for row in rows if row.id not in taken] if taken else rows
    work.preload(row.id for row in rows)
    for row in rows:
        work.is_divisible = False
        work.tables.inbox_read.append((row.id, row.at))
        work.tables.inbox_removed.append(row.id)
        id, flow = row.id, work.readable_flow(row.flow)
        try:
            if not fresh_starts(row.flow, [(id, row.input)], work.started_as):
                continue
        except Conflict:
            suffix = f"~{row.at}"
            id = free_id(work, id[: MAX_NAME_LENGTH - len(suffix)] + suffix)
            work.after_commit(partial(log.error, _TAKEN, row.id, id))
        execution, work.by = ExecutionState(id), row.by
        labels = decode(row.labels.encode()) if row.labels else None
        if flow is None:  # Left in the inbox, it would hold up the starts of other flows.
            work.record(execution, ExecutionStarted(flow=row.flow, flow_version=0, labels=labels), row.input)
            continue
        work.record(execution, started_event(flow, labels), row.input)
        record_decisions(work, execution, flow)
    work.by = actor
    return bool(rows)
