"""Writes starts and signals inside the host's own transaction, without the log's lock.

Every statement goes through the host's connection, unless an id is archived: another would block an async host's event
loop. The usual start is one statement, which inserts only if the flow is as it was last read here and the id is free.
"""

import secrets
import time
from collections.abc import Collection, Sequence
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from ....domain.errors import Conflict, InvalidArgument
from ....domain.events import Recorded
from ....domain.execution import starts as start_rules
from ....domain.execution.state import ExecutionState
from ....domain.execution.waiting import Sent, checked_signal, is_repeat, step_for
from ....domain.flow.state import FlowState, LedgerState
from ....domain.work import unknown_execution, unknown_flow
from ....scheduler.commands.starts import StartExecutions
from ....scheduler.maintenance.inbox_rows import signal_text, start_text
from ....scheduler.ports import InboxRow
from ..dialects.database import packed
from ..store import SqlStore
from .inbox_reader import encrypted_columns, opened

Starts = Sequence[tuple[str, bytes]]
_CHECKED = "rerun_ledger.ledger_id"
_p = sa.bindparam


class Inbox:
    def __init__(self, store: SqlStore) -> None:
        self._store, self._database, self._table = store, store.database, store.database.tables.inbox
        self._flows: dict[str, FlowState] = {}
        self._ledger = LedgerState("")  # As it was when a flow was last read.

    def post(self, within: Any, command: StartExecutions, by: str) -> None:
        """A refusal leaves the host's transaction as it was, and usable."""
        flow_name, starts, ignores = command.flow, command.inputs, command.options.ignores_other_input
        connection, size = self._prepared(within), sum(len(input) for _, input in starts)
        shared = {"flow": flow_name, "labels": start_text(command.labels, command.options), "actor": by}
        own = {id: {"labels": start_text(its, command.options)} for id, its in (command.labels_by_id or {}).items()}
        known = self._flows.get(flow_name)
        if known and len(starts) == 1 and not known.deleted and size <= (known.policy.max_batch_bytes or size):
            [(id, input)] = starts
            row = {
                "id": id,
                "input": input,
                "stream": ExecutionState.prefix + id,
                "now": _micros(),
                **shared,
                **own.get(id, {}),
            }
            row |= {"flow_stream": known.stream, "version": known.version}
            if self._is_posted(connection, row):
                return
        start_rules.check_startable(self._read_flow(connection, flow_name), size)
        fresh = self._fresh_starts(connection, flow_name, starts, ignores)
        posted = self._post_many(connection, fresh, shared, own) if fresh else set()
        if not posted:
            _wait_for_sync(connection)
        if overtaken := [(id, input) for id, input in fresh.items() if id not in posted]:
            try:  # Another transaction committed these ids meanwhile.
                self._fresh_starts(connection, flow_name, overtaken, ignores)
            except Conflict:
                connection.execute(self._table.delete().where(self._among_ids), {"ids": packed(posted)})
                raise

    def post_signal(self, within: Any, id: str, sent: Sent, by: str) -> bool:
        """False for one that repeats a key. The execution may have been started in the same transaction."""
        connection, c = self._prepared(within), self._table.c
        flow_name = connection.scalar(sa.select(c.flow).where(c.id == id))
        [history] = self._histories(connection, self._store.histories.whole, [ExecutionState.prefix + id])
        if execution := ExecutionState.fold(None, history):
            if is_repeat(execution, sent):
                _wait_for_sync(connection)
                return False
            flow = self._read_flow(connection, execution.flow)
            name = checked_signal(execution, flow, sent)
        elif flow_name:
            flow = self._read_flow(connection, flow_name)
            name = step_for(flow, flow.current.number, sent.name)
        else:
            raise unknown_execution(id)
        sent = sent._replace(name=name, at=self._store.local_now())
        shared = {"flow": flow.id, "labels": signal_text(id, sent), "actor": by}
        # No execution's id has that character. One key makes one id, so a repeat inserts nothing.
        row_id = "\x1fsignal " + (
            sha256(f"{id}\n{sent.key}".encode()).hexdigest() if sent.key else secrets.token_hex(16)
        )
        if not (posted := self._post_many(connection, {row_id: sent.payload}, shared, {})):
            _wait_for_sync(connection)
        return bool(posted)

    def _is_posted(self, connection: sa.Connection, row: dict[str, Any]) -> bool:
        """False if something has changed. A ledger that is encrypted meanwhile adds an event to every flow."""
        ledger, keyring = self._ledger, self._database.keyring
        if not (ledger.encryption.keys or keyring):
            return bool(connection.scalar(self._post_one, row))
        if not (keyring and (key := ledger.encryption.key_for_writing(keyring.ids))):
            return False
        row = {**encrypted_columns(keyring, key, row), "ledger_version": ledger.version}
        return bool(connection.scalar(self._post_one_encrypted, row))

    def _encrypted(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        keyring = self._database.keyring
        return [encrypted_columns(keyring, key, row) for row in rows] if (key := self._key()) and keyring else rows

    def _key(self) -> str | None:
        """None for a ledger that is not encrypted."""
        encryption, held = self._ledger.encryption, self._store.key_ids
        if (key := encryption.key_for_writing(held)) is None and (encryption.keys or held):
            raise encryption.refusal(held, "it may write no input or signal")
        return key

    def _prepared(self, within: Any) -> sa.Connection:
        connection = _connection_of(within)
        self._check_same_ledger(connection)
        self._database.prepare_host(connection)
        return connection

    @cached_property
    def _insert(self) -> Any:
        """A failed insert would cost the host its whole transaction, so an id that is taken inserts nothing."""
        insert = import_module(f"sqlalchemy.dialects.{self._database.engine.name}").insert(self._table)
        return insert.on_conflict_do_nothing().returning(self._table.c.id)

    @cached_property
    def _post_one(self) -> sa.Executable:
        return self._post_if()

    @cached_property
    def _post_one_encrypted(self) -> sa.Executable:
        return self._post_if(self._version_of(LedgerState.prefix) == _p("ledger_version"))

    def _version_of(self, stream: object) -> sa.ColumnElement[int]:
        events = self._database.tables.events.c
        return sa.select(sa.func.max(events.version)).where(events.stream == stream).scalar_subquery()

    def _post_if(self, *conditions: sa.ColumnElement[bool]) -> sa.Executable:
        c, events = self._table.c, self._database.tables.events.c
        values = [
            self._next_time if each is c.at else sa.cast(_p(each.name, type_=each.type), _plain(each)) for each in c
        ]
        row = sa.select(*values).where(
            self._version_of(_p("flow_stream")) == _p("version"),
            ~sa.exists().where(events.stream == _p("stream")),
            ~sa.exists().where(self._database.tables.archived.c.stream == _p("stream")),
            *conditions,
        )
        statement: sa.Executable = self._insert.from_select(list(c), row)
        return statement

    @cached_property
    def _next_time(self) -> sa.ColumnElement[int]:
        """After every earlier start, whatever the clocks of the hosts say."""
        latest, now = sa.select(sa.func.max(self._table.c.at)).scalar_subquery(), _p("now", type_=sa.BigInteger)
        return sa.case((latest >= now, latest + 1), else_=now)

    @cached_property
    def _among_ids(self) -> sa.ColumnElement[bool]:
        return self._database.among(self._table.c.id, "ids")

    def _post_many(
        self,
        connection: sa.Connection,
        starts: dict[str, bytes],
        shared: dict[str, Any],
        own: dict[str, dict[str, Any]],
    ) -> set[str]:
        """Returns the ids that were free."""
        first = connection.execute(sa.select(self._next_time), {"now": _micros()}).scalar_one()
        rows = [
            {"id": id, "input": input, "at": first + n, **shared, **own.get(id, {})}
            for n, (id, input) in enumerate(starts.items())
        ]
        return set(connection.scalars(self._insert, self._encrypted(rows)))

    def _read_flow(self, connection: sa.Connection, name: str) -> FlowState:
        streams = [FlowState.prefix + name, LedgerState.prefix]
        history, of_ledger = self._histories(connection, self._store.histories.whole, streams)
        ledger = LedgerState.fold(LedgerState(""), of_ledger)
        if ledger and ledger.version >= self._ledger.version:  # Another host transaction may see an earlier moment.
            self._ledger = ledger
        self._key()
        if flow := FlowState.fold(None, history):
            self._flows[name] = flow
            return flow
        raise unknown_flow(name, self._store.flow_names(connection))

    def _fresh_starts(
        self, connection: sa.Connection, flow_name: str, starts: Starts, ignores: bool
    ) -> dict[str, bytes]:
        """The inbox first: a start that moves to the log between the two reads is then seen twice, not never."""
        ids = [id for id, _ in starts]
        posted = connection.execute(self._table.select().where(self._among_ids), {"ids": packed(ids)})
        rows = (opened(self._database.keyring, InboxRow(*row)) for row in posted)
        taken: dict[str, tuple[str, bytes | None]] = {row.id: (row.flow, row.input) for row in rows}
        firsts = self._store.histories.whole.where(self._database.tables.events.c.version == 1)
        for history in self._histories(connection, firsts, [ExecutionState.prefix + id for id in ids]):
            if started := ExecutionState.fold(None, history):
                taken[started.id] = started.flow, started.input
        return start_rules.fresh_starts(flow_name, starts, taken.get, ignores)

    def _histories(
        self, connection: sa.Connection, query: sa.Executable, streams: list[str]
    ) -> Collection[list[Recorded]]:
        rows = connection.execute(query, {"streams": packed(streams)}).all()
        found = self._store.histories.decode(streams, rows)
        missing = [stream for stream, history in found.events.items() if not history]
        if self._store.archive.locate(missing, lambda query, given: connection.execute(query, given).all()):
            self._store.histories.add_archived(found)
        return found.all_readable().values()

    def _check_same_ledger(self, connection: sa.Connection) -> None:
        database, ledger_id = self._database, self._store.ledger_id
        database.check_writable()
        if connection.dialect.name == database.engine.dialect.name and connection.info.get(_CHECKED) != ledger_id:
            meta = database.tables.meta
            has_one = sa.inspect(connection).has_table(meta.name, meta.schema)
            connection.info[_CHECKED] = has_one and connection.scalar(sa.select(meta.c.ledger_id))
        if connection.info.get(_CHECKED) != ledger_id:
            raise InvalidArgument(
                f"within= is on another database than the ledger, {database.where}. They must share one."
            )


def vouch_for(connection: sa.Connection, ledger_id: str) -> None:
    """For a connection that has the very settings with which the ledger was opened, and so needs no check."""
    connection.info[_CHECKED] = ledger_id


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


def _wait_for_sync(connection: sa.Connection) -> None:
    """What it repeats may not be synced yet, and only a transaction that has written waits for that."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SELECT pg_logical_emit_message(true, 'rerun_ledger', '')::text")


def _plain(column: sa.Column[Any]) -> Any:
    """Its type without a collation, which a cast cannot have."""
    return sa.LargeBinary if column.type.python_type is bytes else sa.Text


def _micros() -> int:
    return time.time_ns() // 1000
