"""SQLite: a WAL file that syncs every commit, shared safely by threads, processes and forks."""

import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ....domain.chain import event_hash
from ....domain.enums import AttemptKind, Status
from ....domain.errors import NotALedger, StoreUnavailable
from ....scheduler.writing.changes import Changes, Head, StaleRead
from ..log.commit_statements import CHECKS, WRITES, Position, Statement
from ..log.mapper import LogRow
from ..queries.scheduler_queries import Query
from ..schema import PREFIX
from .database import EMPTY, LOCK_WAIT_SECONDS, Compiled, Database, DuplicateKey, Rows, T, packed
from .fork_gate import forks
from .sqlite_statements import WORDS, in_pieces, placeholders, query_sql, with_given

log = logging.getLogger("rerun_ledger")

WAL_BYTES = 4 * 1024 * 1024
"""The log is checkpointed past this size. Lower copies hot pages more often; higher takes longer
to reach the point where the file is overwritten, which syncs faster than growing it."""

OLDEST_VERSION = (3, 35)  # For RETURNING.

_BUSY_SECONDS = 0.01  # SQLite backs off to 100 ms, and would seldom find a busy worker's gaps; we ask again.
_MOST_BYTES_VACUUMED = 128 * 1024 * 1024  # That takes as much memory, and holds the write lock throughout.
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {WAL_BYTES}",
    "cache_size = -16000",
    "temp_store = MEMORY",
)
# sqlite3 looks for an adapter for every value that is not exactly an int, a float, a str or a bytearray, which takes
# five times as long as binding it. SQLite stores NaN as NULL.
_NULL = math.nan
_PLAIN: dict[object, object] = {None: _NULL, **{each: each.value for each in (*Status, *AttemptKind)}}


class Sqlite(Database):
    needs_scrubs = True

    def __init__(self, path: Path, read_only: bool, may_create: bool) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise StoreUnavailable(
                "This Python has SQLite {}.{}, and the ledger needs {}.{} or later. Use a Python with a newer SQLite, "
                "or PostgreSQL.".format(*sqlite3.sqlite_version_info[:2], *OLDEST_VERSION)
            )
        self._path, self._wal = path, f"{path}-wal"
        self._uri = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc' if may_create else 'rw'}"
        self._cannot_add_files = read_only and not os.access(path.parent, os.W_OK)
        pooling: dict[str, Any] = {"poolclass": sa.QueuePool, "pool_use_lifo": True, "max_overflow": -1}
        engine = sa.create_engine(
            "sqlite://",
            creator=lambda: self.patiently(self._open),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            **({"poolclass": sa.NullPool} if self._cannot_add_files else pooling),
        )
        super().__init__(engine, None, str(path), read_only)
        self._head_query = f"SELECT position, hash FROM {self.tables.events.name} ORDER BY position DESC LIMIT 1"
        forks.watch(self)

    def _open(self) -> sqlite3.Connection:
        # A WAL database that nobody has open can be read without creating files only as an immutable one.
        # Such a connection would never see a later write, so it is not pooled.
        frozen = self._cannot_add_files and not os.path.exists(self._wal)
        uri = self._uri + "&immutable=1" * frozen
        connection = sqlite3.connect(
            uri, uri=True, timeout=_BUSY_SECONDS, check_same_thread=False, cached_statements=256
        )
        try:
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with forks, super().connect() as connection:
            try:
                yield connection
            except sqlite3.IntegrityError as error:  # From the statements that go straight to the driver.
                raise DuplicateKey(f"{self.where} refused a row: {error}") from error
            except sqlite3.Error as error:
                raise self.explain(error, False) from error

    def patiently(self, action: Callable[[], T]) -> T:
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                return action()
            except (sa.exc.OperationalError, sqlite3.OperationalError) as error:
                if _code(getattr(error, "orig", error)) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.0005)

    def explain(self, error: BaseException, disconnected: bool) -> Exception:
        code, path = _code(error), self._path
        if code == sqlite3.SQLITE_NOTADB:
            return NotALedger(f"{path} is not a ledger, nor any SQLite database. Check the path.")
        if code == sqlite3.SQLITE_CANTOPEN and not path.parent.is_dir():
            return StoreUnavailable(f"Cannot open {path}: the folder {path.parent} does not exist. Create it.")
        permissions = "Check that it is a file, and that you may write to it and to its folder."
        way_out = {
            sqlite3.SQLITE_BUSY: f"Another process has held its write lock for {LOCK_WAIT_SECONDS:g} s and may be "
            "frozen. End that process; SQLite's lock cannot be broken.",
            sqlite3.SQLITE_FULL: "Free some disk space; nothing was half-written.",
            sqlite3.SQLITE_CANTOPEN: permissions,
            sqlite3.SQLITE_READONLY: permissions,
            sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
        }.get(code, "Nothing was half-written.")
        return StoreUnavailable(f"Cannot use {path}: {error}. {way_out}")

    def has_ledger(self) -> bool:
        return self._path.exists() and self.tables.meta.name in self._table_names()

    def _table_names(self) -> list[str]:
        return [name for (name,) in self.rows(sa.text("SELECT name FROM sqlite_master WHERE type = 'table'"))]

    def prepare_for_ledger(self, shared: bool) -> None:
        names = self._table_names()
        if names and not shared and self.tables.meta.name not in names:
            raise NotALedger(
                f"{self._path} is a database, but not a ledger. Check the path; or, to add a ledger to it, "
                "pass its Engine or run `rerun-ledger migrate`."
            )
        self.prepare_for_commits()

    def prepare_for_commits(self) -> None:
        """A backup made by `VACUUM INTO` has lost the setting."""
        with self.connect() as connection:
            self.patiently(lambda: connection.exec_driver_sql("PRAGMA journal_mode = WAL").all())

    @cached_property
    def _words(self) -> tuple[tuple[str, str], ...]:
        return (*self.table_names().items(), *WORDS.items())

    def commit(self, events: Sequence[LogRow], changes: Changes) -> Head:
        with self.exclusive() as connection:
            stale = {
                key
                for check in CHECKS
                if (rows := vars(changes).get(check.name))
                for (key,) in self._run(connection, check, rows)
            }
            if stale:
                raise StaleRead(stale)
            before = self._head(connection)
            (position, hash), ledger_id, rows = before, self.ledger_id.encode(), []
            for event in events:
                stream, version, name, state = event.originator_id, event.originator_version, event.topic, event.state
                position += 1
                hash = event_hash(hash, ledger_id, position, stream, version, name, state)
                payload = _NULL if event.payload is None else bytearray(event.payload)
                rows.append((position, stream, version, name, bytearray(state), bytearray(hash), payload))
            self.insert(connection, self.tables.events, rows)
            self._write(connection, changes, before.position)
        return Head(position, hash)

    def apply(self, connection: sa.Connection, changes: Changes) -> None:
        self._write(connection, changes, 0)

    def _head(self, connection: sa.Connection) -> Head:
        return Head(*next(iter(_execute(connection, self._head_query)), EMPTY))

    def _write(self, connection: sa.Connection, changes: Changes, base: int) -> None:
        """`base` is the position before the commit's first event."""
        given = vars(changes)
        for statement in WRITES:
            if rows := given.get(statement.name):
                for place, kind in enumerate(statement.given.values()):
                    if kind is Position:
                        rows = [r if r[place] > 0 else (*r[:place], base - r[place], *r[place + 1 :]) for r in rows]
                self._run(connection, statement, rows)

    def _run(self, connection: sa.Connection, statement: Statement, rows: Sequence[Any]) -> Rows:
        found: list[Sequence[Any]] = []
        for count, values in in_pieces(rows if len(statement.given) > 1 else [(each,) for each in rows]):
            plain = tuple(map(_PLAIN.get, values, values))
            found += _execute(connection, with_given(statement, count, self._words), plain)
        return found

    def query(self, query: Query, *calls: Mapping[str, Any]) -> Rows:
        sql = query_sql(query, self._words)

        def run(connection: sa.Connection) -> Rows:
            given = ({**call, "keys": packed(call.get("keys", ()))} for call in calls)
            return [row for each in given for row in _execute(connection, sql, each)]

        with self.connect() as connection:
            if not query.writes:
                return self.patiently(lambda: run(connection))
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            try:
                self.begin_exclusive(connection)
                rows = run(connection)
                connection.exec_driver_sql("COMMIT")
                connection.exec_driver_sql("PRAGMA synchronous = FULL")
            except BaseException:
                connection.invalidate()  # It must not make a commit without the sync.
                raise
            return rows

    def fetch(self, read: Compiled, parameters: Mapping[str, Any]) -> Rows:
        with self.connect() as connection:
            return self.patiently(lambda: _execute(connection, read.sql, {**read.constants, **parameters}))

    def _dialect_with_names(self) -> sa.Dialect:
        return type(self.engine.dialect)(paramstyle="named")  # type: ignore[call-arg]

    def begin_exclusive(self, connection: sa.Connection) -> None:
        self.patiently(lambda: _execute(connection, "BEGIN IMMEDIATE"))

    def end_exclusive(self, connection: sa.Connection) -> None:
        _execute(connection, "COMMIT")
        if self._wal_size() > WAL_BYTES:
            try:
                self._checkpoint(connection)
            except (sa.exc.DBAPIError, StoreUnavailable) as error:
                log.warning("Could not checkpoint %s; the commit stands. %s", self._path, error)

    def _wal_size(self) -> int:
        try:
            return os.stat(self._wal).st_size
        except FileNotFoundError:
            return 0

    def _checkpoint(self, connection: sa.Connection) -> None:
        """Checkpoints only while holding the write lock.

        SQLite before 3.51.3 can corrupt a database when one connection writes while another
        checkpoints (the "WAL-reset bug"). With automatic checkpoints off, this rules it out.
        """
        self.begin_exclusive(connection)
        try:
            with self.connect() as other:
                other.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
        finally:
            connection.exec_driver_sql("ROLLBACK")

    def scrub(self, patience: float) -> bool:
        """After a whole checkpoint, the next write starts the WAL afresh and cuts off its old pages."""
        give_up_at, meta = time.monotonic() + patience, self.tables.meta
        with self.connect() as connection:
            one_page = connection.exec_driver_sql("PRAGMA page_size").scalar_one() + 56
            connection.exec_driver_sql("PRAGMA journal_size_limit = 0").all()
            try:
                while True:
                    self._checkpoint(connection)
                    self.patiently(lambda: connection.execute(meta.update().values(scrubs=meta.c.scrubs + 1)))
                    if self._wal_size() <= one_page:
                        return True
                    if time.monotonic() >= give_up_at:
                        return False
                    time.sleep(0.01)
            finally:
                connection.exec_driver_sql(f"PRAGMA journal_size_limit = {WAL_BYTES}").all()

    def compact(self) -> str | None:
        """`secure_delete` misses the copies that a page keeps of rows that have moved out of it."""
        is_shared = any(not name.startswith((PREFIX, "sqlite_")) for name in self._table_names())
        if is_shared or self._path.stat().st_size > _MOST_BYTES_VACUUMED:
            return "SQLite's file may keep traces of old rows until you stop its writers and run: VACUUM;"
        with self.connect() as connection:
            self.patiently(lambda: connection.exec_driver_sql("VACUUM"))
        return None

    def prepare_host(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("PRAGMA wal_autocheckpoint = 0").all()
        connection.exec_driver_sql("PRAGMA secure_delete = ON").all()

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")
        self.patiently(lambda: self._head(connection))

    def insert(self, connection: sa.Connection, table: sa.Table, rows: Rows, on_conflict: str = "FAIL") -> None:
        """FAIL spares the statement journal; after a failure the whole transaction is rolled back anyway."""
        for count, values in in_pieces(rows):
            sql = f"INSERT OR {on_conflict} INTO {table.name} VALUES {placeholders(len(table.c), count)}"
            _execute(connection, sql, values)

    def among(self, column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(sa.bindparam(parameter))))


def share_file_with(host: sa.Engine) -> None:
    if not sa.event.contains(host, "checkout", stop_checkpointing):
        sa.event.listen(host, "checkout", stop_checkpointing)


def stop_checkpointing(connection: sqlite3.Connection, *_: object) -> None:
    """The host's connections must leave checkpoints to ours: see `Sqlite._checkpoint`."""
    if sqlite3.sqlite_version_info < (3, 51, 3):
        connection.cursor().execute("PRAGMA wal_autocheckpoint = 0")


def _execute(connection: sa.Connection, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
    """Straight to the driver, since SQLAlchemy's result object costs more than a small statement."""
    driver: sqlite3.Connection = connection.connection.dbapi_connection  # type: ignore[assignment]
    return driver.execute(sql, values).fetchall()


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
