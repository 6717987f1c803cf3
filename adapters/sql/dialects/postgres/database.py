"""PostgreSQL: a commit is one call of a stored procedure, which takes the log's lock and lets go before it syncs."""

import logging
import os
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import orjson
import psycopg
import sqlalchemy as sa

from .....domain.errors import ConnectionLost, StoreUnavailable
from .....scheduler.writing.changes import Changes, Head, StaleRead
from ...log.mapper import LogRow
from ...queries.scheduler_queries import Query
from ..database import LOCK_WAIT_SECONDS, Compiled, Database, DuplicateKey, Rows, T, once_more_if_disconnected
from .arrays import event_columns
from .connections import NO_TIMEOUTS, POOL_WAIT_SECONDS, Connections
from .driver import call, driver_of, in_one_message
from .routines import LOCK_CLASS, Routines
from .server_clock import ServerClock

log = logging.getLogger("rerun_ledger")

FROZEN_SECONDS = 20
"""The server ends a session that holds the log's lock and sends nothing for this long. Writers wait longer."""

MOST_SNAPSHOTS = 8
"""Fewer than the pool's connections, so that commits and heartbeats never queue behind long reads."""

_PING_SECONDS = 5.0
_INSERT_BYTES = 1024 * 1024
_FROM_JSON = {int: "({})::bigint", str: "{}", bytes: "decode({}, 'hex')", bool: "({})::boolean"}
_NO_TIMEOUTS = NO_TIMEOUTS.format(local="true")
_MIGRATE = "Run `rerun-ledger migrate` as the owner of the ledger's tables."
_SYNCED = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"


class _LockBusy(StoreUnavailable):
    """One try's wait for the log's lock ran out."""


class Postgres(Database):
    is_server = True

    def __init__(self, source: sa.URL | sa.Engine, schema: str | None, where: str, read_only: bool) -> None:
        self._connections = connections = Connections(source, where, read_only)
        super().__init__(connections.engine, schema, where, read_only)
        self._snapshots = threading.Semaphore(MOST_SNAPSHOTS)
        self._token, self._clock = secrets.token_hex(4), ServerClock()
        try:
            found = self._schema_on_search_path()
        except BaseException:
            self.close()
            raise
        self.schema = schema or found
        self.wakes_workers = not connections.through_pooler  # There, a LISTEN would pass to other clients.
        self.use_format(self.tables.format)
        self._lock_id = zlib.crc32((self.schema or "").encode()) >> 1
        self._channel = f"rerun_ledger_{self._lock_id}"

    def _schema_on_search_path(self) -> str | None:
        """By its name, so that processes share one lock however each of them finds the ledger."""
        holder = f"SELECT relnamespace FROM pg_class WHERE oid = to_regclass('{self.tables.meta.name}')"
        query = f"SELECT coalesce((SELECT nspname FROM pg_namespace WHERE oid = ({holder})), current_schema())"
        schema: str | None = self.rows(sa.text(query))[0][0]
        return schema

    @cached_property
    def routines(self) -> Routines:
        schema = self.engine.dialect.identifier_preparer.quote_schema(self.schema or "public")
        return Routines(schema, self.table_names(), self._lock_id, self._channel)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        self._connections.return_kept()
        with super().connect() as connection:
            try:
                yield connection
            except psycopg.Error as error:  # From the statements that go straight to the driver.
                if broken := driver_of(connection).closed:
                    connection.invalidate()
                raise self.explain(error, broken) from error

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        snapshots = self._snapshots
        if not snapshots.acquire(timeout=POOL_WAIT_SECONDS):
            raise StoreUnavailable(f"{MOST_SNAPSHOTS} long reads of {self.where} are under way. Let one finish.")
        try:
            with super().snapshot() as connection:
                yield connection
        finally:
            snapshots.release()

    def close(self) -> None:
        self._connections.return_kept()
        super().close()

    def after_fork(self) -> None:
        self._connections.return_kept()  # Outside a transaction, that sends nothing on the parent's socket.
        super().after_fork()
        self._snapshots = threading.Semaphore(MOST_SNAPSHOTS)

    def explain(self, error: BaseException, disconnected: bool) -> Exception:
        text = " ".join(str(error).partition("\nDETAIL")[0].partition("\nCONTEXT")[0].split())
        state = getattr(error, "sqlstate", None) or ""
        if isinstance(error, psycopg.IntegrityError | psycopg.DataError | psycopg.errors.ProgramLimitExceeded):
            return DuplicateKey(f"{self.where} refused a row: {text}")
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return _LockBusy(
                f"The log's lock in {self.where} was not free for {LOCK_WAIT_SECONDS:g} s. Only a migration or an "
                "import holds it for long; look for the holder in pg_locks."
            )
        if isinstance(error, psycopg.errors.UndefinedFunction) and "rerun_" in text:
            return StoreUnavailable(f"Cannot use {self.where}: {text}. {_MIGRATE}")
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            self._connections.retire_all()
            return ConnectionLost(f"Cannot write to {self.where}: {text}. Check that the URL leads to the primary.")
        if disconnected or (isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "57")):
            self._connections.retire_all()
            return ConnectionLost(f"Cannot reach {self.where}: {text}. Check the server and the URL.")
        return StoreUnavailable(f"Cannot use {self.where}: {text}. Nothing was half-written.")

    def now(self) -> datetime:
        while (seconds := self._clock.read()) is None:
            sent_at = time.monotonic()
            self._clock.note(self._time_of("clock_timestamp"), sent_at)
        return datetime.fromtimestamp(seconds, UTC)

    def up_since(self) -> datetime:
        return datetime.fromtimestamp(self._time_of("pg_postmaster_start_time"), UTC)

    def _time_of(self, function: str) -> float:
        """As a number, which no `DateStyle` changes."""
        return float(self.rows(sa.text(f"SELECT extract(epoch FROM {function}())"))[0][0])

    def has_ledger(self) -> bool:
        return self.rows(sa.select(sa.func.to_regclass(self.name_of(self.tables.meta))))[0][0] is not None

    def prepare_for_ledger(self, shared: bool) -> None:
        if self.schema:
            with self.exclusive() as connection:
                if not sa.inspect(connection).has_schema(self.schema):
                    connection.execute(sa.schema.CreateSchema(self.schema))

    def prepare_for_commits(self) -> None:
        exists = sa.select(sa.func.to_regproc(self.routines.commit).is_not(None))
        if self.rows(exists)[0][0]:
            return
        with self.exclusive() as connection:
            try:
                for definition in () if connection.scalar(exists) else self.routines.definitions:
                    driver_of(connection).execute(definition)
            except psycopg.errors.InsufficientPrivilege as error:
                raise StoreUnavailable(
                    f"{self.where} lacks this release's stored routines, and this role may not create them. {_MIGRATE}"
                ) from error

    def commit(self, events: Sequence[LogRow], changes: Changes) -> Head:
        self.check_writable()
        parameters = [self.ledger_id.encode(), _as_json(changes, self._sender), *event_columns(events)]
        statement = f"CALL {self.routines.commit}($1, $2, $3, $4, $5, $6, $7, NULL)"
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                position, hash, stale = self._call(statement, parameters)
                break
            except _LockBusy:
                if time.monotonic() > give_up_at:
                    raise
        if stale:
            raise StaleRead(set(stale))
        return Head(position, bytes.fromhex(hash))

    def apply(self, connection: sa.Connection, changes: Changes) -> None:
        given = _as_json(changes, self._sender).decode()
        in_one_message(connection, f"SELECT {self.routines.apply}('', %s::jsonb, NULL, NULL, NULL, NULL, NULL)", given)

    def query(self, query: Query, *calls: Mapping[str, Any]) -> Rows:
        statement, given = f"CALL {self.routines.query}($1, $2, NULL)", [query.name.encode(), orjson.dumps(calls)]
        [found] = once_more_if_disconnected(lambda: self._call(statement, given))
        return [tuple(row.values()) for rows in found or () for row in rows or ()]

    def fetch(self, read: Compiled, parameters: Mapping[str, Any]) -> Rows:
        def rows(driver: psycopg.Connection[Any]) -> Rows:
            return driver.execute(read.sql, {**read.constants, **parameters}, binary=True).fetchall()

        return once_more_if_disconnected(lambda: self._on_driver(rows))

    def _call(self, statement: str, parameters: list[bytes]) -> list[Any]:
        def timed(driver: psycopg.Connection[Any]) -> tuple[float, bytes]:
            return time.monotonic(), call(driver, statement, parameters)

        sent_at, reply = self._on_driver(timed)
        values: list[Any] = orjson.loads(reply)
        self._clock.note(values[0], sent_at)
        return values[1:]

    def _on_driver(self, exchange: Callable[[psycopg.Connection[Any]], T]) -> T:
        pooled = None
        try:
            pooled = self._connections.take()
            result = exchange(pooled.dbapi_connection)  # type: ignore[arg-type]
        except sa.exc.TimeoutError:
            raise self.pool_exhausted() from None
        except BaseException as error:
            is_refusal = isinstance(error, psycopg.Error)
            lost = pooled is not None and (not is_refusal or pooled.closed)
            if pooled is not None:  # After an interrupt it may be anywhere in the exchange.
                pooled.invalidate() if lost else pooled.close()
            if is_refusal:
                raise self.explain(error, lost) from error
            raise
        self._connections.keep(pooled)
        return result

    def wait_until_durable(self) -> None:
        """A commit shows before it is synced. A standby shows only what its primary has synced."""
        mark = "SELECT pg_logical_emit_message(true, 'rerun_ledger', '') WHERE NOT pg_is_in_recovery()"
        with self.connect() as connection:
            connection.exec_driver_sql(f"SET LOCAL client_min_messages = warning; {_SYNCED}; {mark}")

    def announce_reader(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock_shared({LOCK_CLASS + 1}, {self._lock_id})")

    def outlast_readers(self, patience: float) -> bool:
        give_up_at = time.monotonic() + patience
        while not self.rows(sa.text(f"SELECT pg_try_advisory_xact_lock({LOCK_CLASS + 1}, {self._lock_id})"))[0][0]:
            if time.monotonic() >= give_up_at:
                return False
            time.sleep(0.01)
        return True

    def compact(self) -> str:
        """Analyzing an empty inbox keeps its sampled values. Setting a column's type drops them."""
        events, inbox, labels = map(self.name_of, (self.tables.events, self.tables.inbox, self.tables.labels))
        return (
            "PostgreSQL's files keep the old rows until you stop the workers and, as the database's owner, run: "
            f'ALTER TABLE {inbox} ALTER input TYPE bytea, ALTER labels TYPE text COLLATE "C"; '
            f"VACUUM (FULL, ANALYZE) {events}, {inbox}, {labels}; VACUUM FULL pg_statistic;"
        )

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Rows) -> None:
        """Not by COPY, in the middle of which a frozen process would keep the lock."""
        fields = (_FROM_JSON[c.type.python_type].format(f"fields ->> {place}") for place, c in enumerate(table.c))
        source = f"SELECT {', '.join(fields)} FROM jsonb_array_elements(%s::jsonb) AS fields"
        for piece in _json_arrays(rows):
            in_one_message(connection, f"INSERT INTO {self.name_of(table)} {source}", piece)

    def begin_exclusive(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {_NO_TIMEOUTS}; {_SYNCED};"
            f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS:g}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS:g}s';"
            f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, {self._lock_id})"
        )

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_NO_TIMEOUTS}")

    def among(self, column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
        value = "value::bigint" if column.type.python_type is int else "value"
        values = f"SELECT {value} FROM json_array_elements_text(CAST(:{parameter} AS json))"
        return column.bool_op("=")(sa.func.any(sa.text(f"ARRAY({values})")))  # 2.0 negates `==` here as `!= any`.

    @property
    def _sender(self) -> str:
        return f"{self._token}-{os.getpid()}"

    @contextmanager
    def listening(self, wake: Callable[[], None]) -> Iterator[None]:
        stop = threading.Event()
        if self.wakes_workers:
            threading.Thread(target=self._listen, args=(wake, stop), name="rerun-ledger-listen", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _listen(self, wake: Callable[[], None], stop: threading.Event) -> None:
        pause = 0.05  # A short drain is over before it needs a connection for this.
        while not stop.wait(pause):
            pause = 1.0
            try:
                with self.connect() as connection:
                    driver = driver_of(connection)
                    connection.detach()  # Never back to the pool: it would go on listening.
                    ping_at = 0.0
                    while not stop.is_set():
                        if time.monotonic() > ping_at:  # Only a statement shows that a connection has gone silent.
                            driver.execute(f"LISTEN {self._channel}")
                            ping_at = time.monotonic() + _PING_SECONDS
                            wake()
                        for notice in driver.notifies(timeout=0.25):
                            if notice.payload != self._sender:
                                wake()
            except StoreUnavailable as error:
                log.debug("Wake-ups are down; polling goes on. %s", error)


def _json_arrays(rows: Rows) -> Iterator[str]:
    piece, size = [], 0
    for count, row in enumerate(rows, 1):
        piece.append(orjson.dumps(row, default=_jsonable).decode())
        size += len(piece[-1])
        if size > _INSERT_BYTES or count == len(rows):
            yield f"[{','.join(piece)}]"
            piece, size = [], 0


def _as_json(changes: Changes, sender: str) -> bytes:
    given: dict[str, Any] = {name: rows for name, rows in vars(changes).items() if rows and name != "records"}
    return orjson.dumps(given | {"sender": sender}, default=_jsonable)


def _jsonable(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else tuple(value)
