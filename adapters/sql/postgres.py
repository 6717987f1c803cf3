"""PostgreSQL: an advisory lock for the one writer, COPY for the log, LISTEN and NOTIFY for wake-ups."""

import logging
import os
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import orjson
import psycopg
import sqlalchemy as sa

from ...domain.errors import ConnectionLost, StoreUnavailable
from ...scheduler.store import Head
from .database import EMPTY, LOCK_WAIT_SECONDS, Database, Delete, DuplicateKey, Insert, Locked, Rows, Writes
from .schema import tables_in

log = logging.getLogger("rerun_ledger")

FROZEN_SECONDS = 4
"""A holder of the write lock that sends nothing for this long is ended by a waiter.

Lower ends writers that are only slow; higher stalls every worker for longer behind a frozen one.
"""

_LOCK_CLASS = 0x52524C47  # Keeps our advisory locks apart from the host's.
_OWN_CONNECTION = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_EVENT_TYPES = ("int8", "text", "int8", "text", "bytea", "bytea", "bytea")


class Postgres(Database):
    poll_interval = 1.0
    failures = (*Database.failures, psycopg.Error)

    def __init__(self, source: sa.URL | sa.Engine, schema: str | None, where: str, read_only: bool) -> None:
        self._borrowed = isinstance(source, sa.Engine)
        if isinstance(source, sa.Engine):
            engine: sa.Engine = source.execution_options(isolation_level="AUTOCOMMIT")
        else:
            engine = sa.create_engine(
                source.set(drivername="postgresql+psycopg"),
                connect_args={key: value for key, value in _OWN_CONNECTION.items() if key not in source.query},
                isolation_level="AUTOCOMMIT",
                pool_use_lifo=True,
                hide_parameters=True,
            )
        super().__init__(engine, tables_in("postgresql", schema), where, read_only)
        self._schema, self._token = schema, secrets.token_hex(4)
        self._lock_id = zlib.crc32((schema or "public").encode()) >> 1
        self._combinations: dict[tuple[Insert | Delete, ...], str] = {}
        self._channel = f"rerun_ledger_{self._lock_id}"
        self._take_lock = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            # A queue's tables swing between empty and huge, so their statistics mislead the planner.
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"
            "SET LOCAL lock_timeout = '1s';"
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {self._lock_id});"
        )
        self._read_head = (
            "SELECT clock_timestamp(), pg_postmaster_start_time(), last.* FROM (SELECT) AS one LEFT JOIN "
            f"(SELECT position, hash FROM {self.name_of(self.tables.events)} ORDER BY position DESC LIMIT 1) "
            "AS last ON true"
        )

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with super().connect() as connection:
            try:
                yield connection
            except psycopg.Error as error:  # From the statements that go straight to the driver.
                if broken := _driver(connection).broken:
                    connection.invalidate()
                raise self.explain(error, broken) from error

    def explain(self, error: BaseException, disconnected: bool) -> Exception:
        text = " ".join(str(error).partition("\nDETAIL")[0].partition("\nCONTEXT")[0].split())
        state = getattr(error, "sqlstate", None) or ""
        if isinstance(error, psycopg.IntegrityError):
            return DuplicateKey(f"{self.where} refused a row: {text}")
        if disconnected or (isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "57")):
            return ConnectionLost(f"Cannot reach {self.where}: {text}. Check the server and the URL.")
        return StoreUnavailable(f"Cannot use {self.where}: {text}. Nothing was half-written.")

    def now(self) -> datetime:
        moment: datetime = self.rows(sa.select(sa.func.clock_timestamp()))[0][0]
        return moment.astimezone(UTC)

    def has_ledger(self) -> bool:
        return self.rows(sa.select(sa.func.to_regclass(self.name_of(self.tables.meta))))[0][0] is not None

    def prepare_for_ledger(self, shared: bool) -> None:
        if self._schema:
            with self.locked(creating=True) as locked:
                if not sa.inspect(locked.connection).has_schema(self._schema):
                    locked.connection.execute(sa.schema.CreateSchema(self._schema))
                self.commit(locked)

    def lock(self, connection: sa.Connection, creating: bool) -> Locked:
        give_up_at, driver = time.monotonic() + LOCK_WAIT_SECONDS, _driver(connection)
        while True:
            try:
                # One round trip. Each statement has its own snapshot, so the head is read after the wait.
                cursor = driver.execute(self._take_lock + ("" if creating else self._read_head), prepare=False)
                break
            except psycopg.errors.LockNotAvailable:
                driver.execute("ROLLBACK", prepare=False)
                self._end_frozen_holder(driver)
                if time.monotonic() > give_up_at:
                    raise StoreUnavailable(
                        f"The write lock of {self.where} was not free for {LOCK_WAIT_SECONDS:g} s. "
                        "Look for its holder in pg_locks."
                    ) from None
        if creating:
            return Locked(self, connection, EMPTY)
        while cursor.nextset():
            pass
        now, up_since, position, hash = cursor.fetchall()[0]
        locked = Locked(self, connection, Head(position, hash) if position else EMPTY)
        locked.server_time, locked.up_since = now.astimezone(UTC), up_since
        return locked

    def _end_frozen_holder(self, driver: psycopg.Connection[Any]) -> None:
        """The server's own timeouts do not free the lock from a client that is stopped in mid-COPY."""
        ended = driver.execute(
            "SELECT pid, pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"WHERE locktype = 'advisory' AND granted AND classid = {_LOCK_CLASS} AND objid = {self._lock_id} "
            "AND datname = current_database() AND wait_event_type = 'Client' "
            f"AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS} s'",
            prepare=False,
        )
        for pid, _ in ended:
            log.warning("Ended PostgreSQL backend %d, which held the write lock and had gone silent.", pid)

    def commit(self, locked: Locked, wake_workers: bool = False) -> None:
        notify = f"NOTIFY {self._channel}, '{self._sender}';" if wake_workers else ""
        locked.connection.exec_driver_sql(notify + "COMMIT")

    @property
    def _sender(self) -> str:
        return f"{self._token}-{os.getpid()}"

    def prepare_host(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"NOTIFY {self._channel}")

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def write(self, connection: sa.Connection, writes: Writes) -> None:
        """One round trip, or two where the log's rows are worth a COPY."""
        statements, parameters = [], []
        for statement, rows in writes:
            if statement.table is self.tables.events and _is_bulky(rows):
                self._copy_events(connection, rows)
            else:
                statements.append(statement)
                parameters.append(orjson.dumps(rows, default=_jsonable).decode())
        if statements:
            connection.exec_driver_sql(self._combined(tuple(statements)), tuple(parameters))

    def _copy_events(self, connection: sa.Connection, rows: Rows) -> None:
        statement = f"COPY {self.name_of(self.tables.events)} FROM STDIN (FORMAT BINARY)"
        with _driver(connection).cursor().copy(statement) as copy:
            copy.set_types(_EVENT_TYPES)
            for row in rows:
                copy.write_row(row)

    def _combined(self, statements: tuple[Insert | Delete, ...]) -> str:
        if statements not in self._combinations:
            parts = (f"write{n} AS ({_from_json(each, self.name_of(each.table))})" for n, each in enumerate(statements))
            self._combinations[statements] = f"WITH {', '.join(parts)} SELECT 1"
        return self._combinations[statements]

    def among(self, column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
        values = f"SELECT {_typed(column, 'value')} FROM json_array_elements_text(CAST(:{parameter} AS json))"
        return column == sa.func.any(sa.text(f"ARRAY({values})"))

    def lane_heads(self) -> sa.Executable:
        return sa.text(
            "SELECT due.* FROM json_array_elements_text(CAST(:keys AS json)) AS lanes (key), LATERAL "
            f"(SELECT * FROM {self.name_of(self.tables.due)} WHERE lane = lanes.key "
            "ORDER BY hold, due_at, position LIMIT :limit) AS due ORDER BY due.hold, due.due_at, due.position"
        )

    @contextmanager
    def listening(self, wake: Callable[[], None]) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._listen, args=(wake, stop), name="rerun-ledger-listen", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _listen(self, wake: Callable[[], None], stop: threading.Event) -> None:
        pause = 0.05  # A short drain is over before it needs a connection for this.
        while not stop.wait(pause):
            pause = self.poll_interval
            try:
                with self.connect() as connection:
                    driver = _driver(connection)
                    connection.detach()  # Never back to the pool: it would go on listening.
                    driver.execute(f"LISTEN {self._channel}")
                    wake()
                    while not stop.is_set():
                        for notice in driver.notifies(timeout=0.25):
                            if notice.payload != self._sender:
                                wake()
            except StoreUnavailable as error:
                log.debug("Wake-ups are down; polling goes on. %s", error)

    def close(self) -> None:
        if not self._borrowed:
            super().close()


def _driver(connection: sa.Connection) -> psycopg.Connection[Any]:
    return connection.connection.dbapi_connection  # type: ignore[return-value]


def _is_bulky(events: Rows) -> bool:
    return len(events) > 16 or sum(len(row[-1] or b"") for row in events) > 16_000


def _jsonable(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else tuple(value)


def _from_json(statement: Insert | Delete, name: str) -> str:
    """All the rows travel as one JSON parameter, which is much quicker to build than arrays."""
    if isinstance(statement, Delete):
        keys = f"SELECT {_typed(statement.key, 'value')} FROM jsonb_array_elements_text(%s::jsonb)"
        return f'DELETE FROM {name} WHERE "{statement.key.name}" = ANY(ARRAY({keys}))'
    columns = ", ".join(_typed(column, f"fields ->> {place}") for place, column in enumerate(statement.table.c))
    rows = "jsonb_array_elements(%s::jsonb) AS given (fields)"
    return f"INSERT INTO {name} SELECT {columns} FROM {rows} {statement.on_conflict}"


def _typed(column: sa.ColumnElement[Any], text: str) -> str:
    forms = {int: "({})::bigint", bool: "({})::boolean", bytes: "decode({}, 'hex')", str: "{}"}
    return forms[column.type.python_type].format(text)
