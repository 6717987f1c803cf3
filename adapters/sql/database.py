"""What the two databases have in common: connections, the write lock, bulk statements, clear errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import orjson
import sqlalchemy as sa

from ...domain.chain import GENESIS
from ...domain.errors import ConnectionLost, NotAllowed, StoreUnavailable
from ...scheduler.store import Head
from .schema import Tables

LOCK_WAIT_SECONDS = 30.0
EMPTY = Head(0, GENESIS)
T = TypeVar("T")
Rows = Sequence[Sequence[Any]]


def packed(values: Collection[str] | Collection[int]) -> str:
    """A parameter for `Database.among`."""
    return orjson.dumps(list(values)).decode()


def unindexed(number: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """The same value, in a form that tempts no planner to use the column's index."""
    return number + sa.literal_column("0", sa.Integer)


class DuplicateKey(StoreUnavailable):
    """A row with that key is already there."""


@dataclass(frozen=True, eq=False)
class Insert:
    """A statement that takes any number of whole rows."""

    table: sa.Table
    on_conflict: str = ""

    @classmethod
    def updating(cls, table: sa.Table, *columns: str, to: str = "excluded.{0}", where: str = "") -> "Insert":
        """On a key that is there, sets these columns, or all. `{0}` is the column and `{1}` the table."""
        keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
        names = columns or [column.name for column in table.columns if not column.primary_key]
        changes = ", ".join(f'"{name}" = ' + to.format(f'"{name}"', table.name) for name in names)
        return cls(table, f"ON CONFLICT ({keys}) DO UPDATE SET {changes} {where}")


@dataclass(frozen=True, eq=False)
class Delete:
    """A statement that takes any number of keys of a table whose key is one column."""

    table: sa.Table

    @property
    def key(self) -> sa.Column[Any]:
        return next(iter(self.table.primary_key))


Writes = Sequence[tuple[Insert | Delete, Sequence[Any]]]
"""Each on another table, so their order does not matter."""


class Locked:
    """A transaction that holds the write lock. Its writes are gathered, to be sent together."""

    server_time: datetime | None = None
    up_since: datetime | None = None

    def __init__(self, database: "Database", connection: sa.Connection, head: Head) -> None:
        self._database, self._connection, self.head = database, connection, head
        self._gathered: dict[sa.Table, tuple[Insert | Delete, Sequence[Any]]] = {}

    @property
    def connection(self) -> sa.Connection:
        """With every write so far made."""
        self.flush()
        return self._connection

    def write(self, statement: Insert | Delete, rows: Sequence[Any]) -> None:
        if rows:
            if statement.table in self._gathered:
                self.flush()
            self._gathered[statement.table] = statement, rows

    def flush(self) -> None:
        if self._gathered:
            writes, self._gathered = list(self._gathered.values()), {}
            self._database.write(self._connection, writes)


class Database(ABC):
    poll_interval: float
    failures: tuple[type[Exception], ...] = (sa.exc.DBAPIError, StoreUnavailable)
    ledger_id = ""

    def __init__(self, engine: sa.Engine, tables: Tables, where: str, read_only: bool) -> None:
        """`engine` is in autocommit mode. `where` names the database in messages, without any password."""
        self.engine, self.tables, self.where = engine, tables, where
        self.refusal_to_write = f"{where} was opened read-only. Open it without read_only." if read_only else None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Leaving it rolls back whatever was begun and not committed."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.IntegrityError as error:
            raise DuplicateKey(f"{self.where} refused a row: {error.orig}") from error.orig
        except sa.exc.DBAPIError as error:
            raise self.explain(error.orig or error, error.connection_invalidated) from error.orig
        except sa.exc.TimeoutError:
            raise StoreUnavailable(f"No connection to {self.where} came free. Pass a larger pool.") from None

    def rows(self, statement: sa.Executable, parameters: Mapping[str, Any] | None = None) -> Rows:
        """One read, outside any lock."""

        def read() -> Rows:
            with self.connect() as connection:
                return self.patiently(lambda: connection.execute(statement, parameters).all())

        try:
            return read()
        except ConnectionLost:
            return read()  # The pool held a connection from before a restart.

    @contextmanager
    def locked(self, creating: bool = False) -> Iterator[Locked]:
        if self.refusal_to_write:
            raise NotAllowed(self.refusal_to_write)
        with self.connect() as connection:
            yield self.lock(connection, creating)

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Several reads that see one moment of the ledger, and hold up no writer."""
        with self.connect() as connection:
            self.begin_snapshot(connection)
            yield connection

    def insert(self, connection: sa.Connection, insert: Insert, rows: Rows) -> None:
        if rows:
            self.write(connection, [(insert, rows)])

    def now(self) -> datetime:
        return datetime.now(UTC)

    def name_of(self, table: sa.Table) -> str:
        return self.engine.dialect.identifier_preparer.format_table(table)

    def patiently(self, action: Callable[[], T]) -> T:
        """Runs it again while the database says it is busy."""
        return action()

    def listening(self, wake: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def scrub(self, patience: float) -> bool:
        """Clears erased payloads out of the database's files, where that is in our hands."""
        return True

    def prepare_host(self, connection: sa.Connection) -> None:
        """Readies the host's own transaction, in which a start is about to be written."""
        return

    def after_fork(self) -> None:
        self.engine.dispose(close=False)

    def close(self) -> None:
        self.engine.dispose()

    @abstractmethod
    def explain(self, error: BaseException, disconnected: bool) -> Exception:
        """The ledger's own error for a driver's."""

    @abstractmethod
    def has_ledger(self) -> bool: ...

    @abstractmethod
    def prepare_for_ledger(self, shared: bool) -> None:
        """`shared` allows a database that has other tables."""

    @abstractmethod
    def lock(self, connection: sa.Connection, creating: bool) -> Locked: ...

    @abstractmethod
    def commit(self, locked: Locked, wake_workers: bool = False) -> None: ...

    @abstractmethod
    def begin_snapshot(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def write(self, connection: sa.Connection, writes: Writes) -> None: ...

    @abstractmethod
    def among(self, column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
        """`column IN (…)`, with the values as one parameter from `packed`, so the statement never varies."""

    @abstractmethod
    def lane_heads(self) -> sa.Executable:
        """The first `:limit` due rows of each of the lanes `:keys`, in one statement."""
