"""Writes starts inside the host's own transaction, without the ledger's write lock.

Every statement goes through the host's connection. Another would block an async host's event loop, and
could wait for ever on a pool that such hosts have emptied.
"""

import time
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import orjson
import sqlalchemy as sa

from ...domain import requests
from ...domain.errors import Conflict, InvalidArgument, NotAllowed
from ...domain.execution import ExecutionState
from ...domain.flow import FlowState
from ...domain.work import unknown_flow
from .database import packed
from .store import SqlStore

Starts = Sequence[tuple[str, bytes]]

_CHECKED = "rerun_ledger.ledger_id"


def post_to_inbox(
    store: SqlStore, within: Any, flow_name: str, starts: Starts, labels: dict[str, str] | None, by: str
) -> None:
    """A refusal leaves the host's transaction as it was, and usable."""
    host = _Host(store, _connection_of(within))
    requests.check_startable(host.flow(flow_name), sum(len(input) for _, input in starts))
    fresh = host.fresh_starts(flow_name, starts)
    if not fresh:
        return
    shared = {"flow": flow_name, "labels": orjson.dumps(labels).decode() if labels else None, "actor": by}
    posted = host.post(fresh, shared)
    if overtaken := [(id, input) for id, input in fresh.items() if id not in posted]:
        try:  # Another transaction committed these ids meanwhile.
            host.fresh_starts(flow_name, overtaken)
        except Conflict:
            host.take_back(posted)
            raise


def _connection_of(within: Any) -> sa.Connection:
    if isinstance(within, sa.Connection):
        return within
    from sqlalchemy.orm import Session, scoped_session

    if isinstance(within, Session | scoped_session):
        return within.connection()
    raise InvalidArgument(
        f"within= must be a SQLAlchemy Session or Connection, got {type(within).__name__}. "
        "For their async forms, use AsyncLedger."
    )


class _Host:
    def __init__(self, store: SqlStore, connection: sa.Connection) -> None:
        self._store, self._connection, self._inbox = store, connection, store.database.tables.inbox
        self._unseal = store.application.mapper.unseal_rows
        self._check_same_ledger()

    def flow(self, name: str) -> FlowState:
        statements, execute = self._store.statements, self._connection.execute
        history = self._unseal(execute(statements.read, {"streams": packed([FlowState.prefix + name])}))
        if flow := FlowState.fold(None, history):
            return flow
        raise unknown_flow(name, [row[0].removeprefix(FlowState.prefix) for row in execute(statements.flow_streams)])

    def fresh_starts(self, flow_name: str, starts: Starts) -> dict[str, bytes]:
        """The inbox first: a start that moves to the log between the two reads is then seen twice, not never."""
        database, c, execute = self._store.database, self._inbox.c, self._connection.execute
        ids = [id for id, _ in starts]
        posted = sa.select(c.id, c.flow, c.input).where(database.among(c.id, "ids"))
        taken = {id: (flow, input) for id, flow, input in execute(posted, {"ids": packed(ids)})}
        firsts = self._store.statements.read.where(database.tables.events.c.version == 1)
        for first in self._unseal(execute(firsts, {"streams": packed([ExecutionState.prefix + id for id in ids])})):
            if started := ExecutionState.fold(None, [first]):
                taken[started.id] = started.flow, started.input
        return requests.fresh_starts(flow_name, starts, taken.get)

    def post(self, starts: dict[str, bytes], shared: dict[str, Any]) -> set[str]:
        """Returns the ids that were free. A failed insert would have cost the host its whole transaction."""
        connection, inbox = self._connection, self._inbox
        self._store.database.prepare_host(connection)
        # After every earlier start, whatever the clocks of the hosts say.
        first = max(time.time_ns() // 1000, (connection.scalar(sa.select(sa.func.max(inbox.c.at))) or 0) + 1)
        rows = [{"id": id, "input": input, "at": first + n, **shared} for n, (id, input) in enumerate(starts.items())]
        insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(inbox)
        return set(connection.scalars(insert.on_conflict_do_nothing().returning(inbox.c.id), rows))

    def take_back(self, ids: set[str]) -> None:
        self._connection.execute(self._store.statements.clear_inbox, {"ids": packed(ids)})

    def _check_same_ledger(self) -> None:
        connection, database, ledger_id = self._connection, self._store.database, self._store.ledger_id
        if database.refusal_to_write:
            raise NotAllowed(database.refusal_to_write)
        if connection.dialect.name == database.engine.dialect.name and connection.info.get(_CHECKED) != ledger_id:
            meta = database.tables.meta
            has_one = sa.inspect(connection).has_table(meta.name, meta.schema)
            connection.info[_CHECKED] = has_one and connection.scalar(sa.select(meta.c.ledger_id))
        if connection.info.get(_CHECKED) != ledger_id:
            raise InvalidArgument(
                f"within= is on another database than the ledger, {database.where}. They must share one."
            )
