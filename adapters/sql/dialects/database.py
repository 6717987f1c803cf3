"""What the two databases have in common: connections, commits, snapshots, clear errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import orjson
import sqlalchemy as sa

from ....domain.chain import GENESIS
from ....domain.errors import ConnectionLost, NotAllowed, StoreUnavailable
from ....scheduler.writing.changes import Changes, Head
from ..log.keyring import Keyring
from ..log.mapper import LogRow
from ..queries.scheduler_queries import Query
from ..schema import FORMAT, Tables, tables_in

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


class Compiled(NamedTuple):
    """A read in the driver's own terms. Its parameters and columns are numbers, text and bytes."""

    sql: str
    constants: dict[str, Any]


class DuplicateKey(StoreUnavailable):
    """A row with that key is already there."""


class Database(ABC):
    poll_interval = 0.1
    is_server = False
    wakes_workers = False  # Of other processes.
    needs_scrubs = False
    ledger_id = ""
    keyring: Keyring | None = None
    tables: Tables

    def __init__(self, engine: sa.Engine, schema: str | None, where: str, read_only: bool) -> None:
        """`engine` is in autocommit mode. `where` names the database in messages, without any password."""
        self.engine, self.schema, self.where = engine, schema, where
        self.refusal_to_write = f"{where} was opened read-only. Open it without read_only." if read_only else None
        self.use_format(FORMAT)

    def use_format(self, format: int) -> None:
        self.tables = tables_in(self.engine.dialect.name, self.schema, format)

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
            raise self.pool_exhausted() from None

    def pool_exhausted(self) -> StoreUnavailable:
        return StoreUnavailable(f"All of the ledger's connections to {self.where} stayed busy. Look for slow queries.")

    def rows(self, statement: sa.Executable, parameters: Mapping[str, Any] | None = None) -> Rows:
        """One read, outside any lock."""

        def read() -> Rows:
            with self.connect() as connection:
                return self.patiently(lambda: connection.execute(statement, parameters).all())

        return once_more_if_disconnected(read)

    def compile(self, statement: sa.Select[Any]) -> Compiled:
        compiled = statement.compile(dialect=self._dialect_with_names())
        return Compiled(str(compiled), compiled.params)

    def _dialect_with_names(self) -> sa.Dialect:
        """For parameters."""
        return self.engine.dialect

    @contextmanager
    def exclusive(self) -> Iterator[sa.Connection]:
        """A transaction that holds the log's lock throughout, for creating, migrating and importing a ledger."""
        self.check_writable()
        with self.connect() as connection:
            self.begin_exclusive(connection)
            yield connection
            self.end_exclusive(connection)

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Several reads that see one moment of the ledger, and hold up no writer."""
        with self.connect() as connection:
            try:
                self.begin_snapshot(connection)
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                connection.rollback()  # The pool held a dead connection. The next statement gets a new one.
                self.begin_snapshot(connection)
            yield connection

    def check_writable(self) -> None:
        if self.refusal_to_write:
            raise NotAllowed(self.refusal_to_write)

    def now(self) -> datetime:
        return datetime.now(UTC)

    def up_since(self) -> datetime | None:
        return None

    def name_of(self, table: sa.Table) -> str:
        return self.engine.dialect.identifier_preparer.format_table(table)

    def table_names(self) -> dict[str, str]:
        """For the braces of a statement."""
        return {short: self.name_of(table) for short, table in vars(self.tables).items() if isinstance(table, sa.Table)}

    def contains(self, column: sa.ColumnElement[Any], part: bytes) -> sa.ColumnElement[bool]:
        return self.place_in(column, part) > 0

    def place_in(self, column: sa.ColumnElement[Any], part: bytes) -> sa.ColumnElement[int]:
        """Where it first stands, from 1; or else 0."""
        find = sa.func.instr if self.engine.dialect.name == "sqlite" else sa.func.pg_catalog.position
        return find(column, sa.literal(part, sa.LargeBinary))

    def patiently(self, action: Callable[[], T]) -> T:
        """Runs it again while the database says it is busy."""
        return action()

    def wait_until_durable(self) -> None:
        """Returns once no crash can lose what has been read so far."""
        return

    def prepare_for_commits(self) -> None:
        return

    def listening(self, wake: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def scrub(self, patience: float) -> bool:
        """Clears erased payloads out of the database's files, where that is in our hands."""
        return True

    def announce_reader(self, connection: sa.Connection) -> None:
        """For `outlast_readers`, as the first statement of a snapshot."""
        return

    def outlast_readers(self, patience: float) -> bool:
        """Whether the long reads that began before now have ended. SQLite's log cannot be scrubbed until they have."""
        return self.scrub(patience)

    @abstractmethod
    def compact(self) -> str | None:
        """Rewrites the files that may keep old rows, if that is quick. Otherwise says how an operator does it."""

    def prepare_host(self, connection: sa.Connection) -> None:
        """Readies the host's own transaction, in which a start is about to be written."""
        return

    def end_exclusive(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("COMMIT")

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
    def commit(self, events: Sequence[LogRow], changes: Changes) -> Head:
        """Returns the log's new head once that is durable. Raises `StaleRead` if a check fails."""

    @abstractmethod
    def apply(self, connection: sa.Connection, changes: Changes) -> None:
        """Makes a commit's writes within an `exclusive` transaction."""

    @abstractmethod
    def query(self, query: Query, *calls: Mapping[str, Any]) -> Rows:
        """The rows for each set of parameters, one after another."""

    @abstractmethod
    def fetch(self, read: Compiled, parameters: Mapping[str, Any]) -> Rows:
        """As `rows`, for the reads of every command, which SQLAlchemy's own work would make twice as slow."""

    @abstractmethod
    def insert(self, connection: sa.Connection, table: sa.Table, rows: Rows) -> None: ...

    @abstractmethod
    def begin_exclusive(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def begin_snapshot(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def among(self, column: sa.ColumnElement[Any], parameter: str) -> sa.ColumnElement[bool]:
        """`column IN (…)`, with the values as one parameter from `packed`, so the statement never varies."""


def once_more_if_disconnected(read: Callable[[], T]) -> T:
    try:
        return read()
    except ConnectionLost:
        return read()  # The pool held a connection from before a restart.
