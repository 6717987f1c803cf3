"""Writes starts inside the host's own transaction, without the ledger's write lock."""

from collections.abc import Sequence

import orjson
import sqlalchemy as sa

from ...domain import requests
from ...domain.errors import InvalidArgument, NotAllowed
from ...domain.execution import ExecutionState
from ...domain.flow import FlowState
from ...domain.times import to_micros
from ...domain.work import unknown_flow
from .database import packed
from .store import SqlStore

_CHECKED = "rerun_ledger.ledger_id"


def post_to_inbox(
    store: SqlStore,
    connection: sa.Connection,
    flow_name: str,
    starts: Sequence[tuple[str, bytes]],
    labels: dict[str, str] | None,
    by: str,
) -> None:
    """Every check comes before the first write, so a refusal leaves the host's transaction as it was."""
    database, inbox = store.database, store.database.tables.inbox
    _check_same_ledger(store, connection)
    flow = store.application.state(FlowState, flow_name)
    if flow is None:
        raise unknown_flow(flow_name, store.flow_names())
    requests.check_startable(flow, sum(len(input) for _, input in starts))
    ids = [id for id, _ in starts]
    # The inbox first: a start that moves to the log between the two reads is then seen twice, not never.
    posted = sa.select(inbox.c.id, inbox.c.flow, inbox.c.input).where(database.among(inbox.c.id, "ids"))
    taken = {id: (flow, input) for id, flow, input in connection.execute(posted, {"ids": packed(ids)})}
    streams = packed([ExecutionState.prefix + id for id in ids])
    firsts = store.statements.read.where(database.tables.events.c.version == 1)
    for first in store.application.mapper.unseal_rows(database.rows(firsts, {"streams": streams})):
        if started := ExecutionState.fold(None, [first]):
            taken[started.id] = started.flow, started.input
    fresh = requests.fresh_starts(flow_name, starts, taken.get)
    if fresh:
        database.prepare_host(connection)
        shared = {"flow": flow_name, "labels": orjson.dumps(labels).decode() if labels else None, "actor": by}
        now = to_micros(store.now())
        rows = [{"id": id, "input": input, "at": now + n, **shared} for n, (id, input) in enumerate(fresh.items())]
        connection.execute(inbox.insert(), rows)


def _check_same_ledger(store: SqlStore, connection: sa.Connection) -> None:
    database, meta = store.database, store.database.tables.meta
    if database.refusal_to_write:
        raise NotAllowed(database.refusal_to_write)
    if connection.dialect.name == database.engine.dialect.name and connection.info.get(_CHECKED) != store.ledger_id:
        has_one = sa.inspect(connection).has_table(meta.name, meta.schema)
        connection.info[_CHECKED] = has_one and connection.scalar(sa.select(meta.c.ledger_id))
    if connection.info.get(_CHECKED) != store.ledger_id:
        raise InvalidArgument(f"within= is on another database than the ledger, {database.where}. They must share one.")
