"""Makes a ledger in a file of its own follow the transactions of the test's database.

A start is checked by the real inbox, in a transaction that is rolled back. Its rows wait here, and a mark for them goes
into a temporary table in Django's transaction. Those whose marks survive that transaction are written for good.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from secrets import token_hex
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....scheduler.steps.context import Context
from ....scheduler.worker.hooks import Connections
from ...django_connections import django_connections
from ...ledger.core import Core
from ..framework import DjangoFramework
from ..setups import Setup
from ..transactions import in_transaction
from .connections import Lender, blocks_of_test, connections_of_test, connections_to_lend, is_broken

Row = dict[str, Any]

_MARKS = "rerun_ledger_test_marks"


class _Uncommitted(NamedTuple):
    transaction: object
    rows: dict[str, list[Row]]  # By mark.


class FrameworkInTests(DjangoFramework):
    def __init__(self, core: Core, setups: Iterable[Setup]) -> None:
        self._uncommitted: dict[Any, _Uncommitted] = {}  # By connection.
        self._lender, self._own_work = Lender(), threading.local()
        core.hooks.connections = self._connections_for_steps
        core.hooks.around_steps.append(self._commit_after_step)
        super().__init__(core, setups)

    def catch_up(self, by: str | None = None) -> None:
        with self._unrefused():
            super().catch_up(by)
        for connection in {self._connection, connections_of_test().get(self._alias)}:
            if (waiting := self._uncommitted.get(connection)) and waiting.transaction != _transaction_on(connection):
                self.commit(connection)

    def commit(self, connection: Any) -> None:
        """Writes the starts and signals that were not rolled back."""
        if connection in self._uncommitted and not (connection.connection and is_broken(connection)):
            with self._registering, self._unrefused():
                with self._core.store.database.exclusive() as own:
                    self._insert_surviving(own, connection)
                self._uncommitted.pop(connection, None)
                self._core.absorb_inbox()

    def refusal_to_write(self) -> str | None:
        """As outside tests, so that a test does not pass where the project would fail."""
        return None if getattr(self._own_work, "is_under_way", False) else super().refusal_to_write()

    def most_at_once(self, wanted: int) -> int:
        """Steps that share a connection would end each other's atomic blocks."""
        return 1 if connections_to_lend() else wanted

    def alert_urls(self) -> list[str]:
        return []

    @contextmanager
    def _join(self, connection: Any) -> Iterator[sa.Connection]:
        connection.validate_no_broken_transaction()
        database, mark = self._core.store.database, token_hex(8)
        inbox = database.tables.inbox
        with database.connect() as own:
            database.begin_exclusive(own)
            try:
                self._insert_surviving(own, connection)
                last = own.scalar(sa.select(sa.func.max(inbox.c.at))) or 0
                yield own
                rows = [dict(row) for row in own.execute(inbox.select().where(inbox.c.at > last)).mappings()]
            finally:
                own.exec_driver_sql("ROLLBACK")
        with self._registering, _marks_cursor(connection) as cursor:
            cursor.execute(f"INSERT INTO {_MARKS} VALUES ('{mark}')")
            self._uncommitted.setdefault(connection, _Uncommitted(_transaction_on(connection), {})).rows[mark] = rows
        if connection.in_atomic_block and not blocks_of_test(connection):
            connection.on_commit(lambda: self.commit(connection))

    def _insert_surviving(self, own: sa.Connection, connection: Any) -> None:
        if (waiting := self._uncommitted.get(connection)) and connection.connection:
            with _marks_cursor(connection) as cursor:
                marks = {mark for (mark,) in cursor.execute(f"SELECT mark FROM {_MARKS}")}
            if rows := [row for mark, its in waiting.rows.items() if mark in marks for row in its]:
                own.execute(self._core.store.database.tables.inbox.insert().prefix_with("OR IGNORE"), rows)

    @contextmanager
    def _unrefused(self) -> Iterator[None]:
        before, self._own_work.is_under_way = getattr(self._own_work, "is_under_way", False), True
        try:
            yield
        finally:
            self._own_work.is_under_way = before

    def _connections_for_steps(self) -> Connections | None:
        return self._lender if connections_to_lend() else django_connections()

    @contextmanager
    def _commit_after_step(self, ctx: Context[Any]) -> Iterator[None]:
        """So that a drain runs what its steps have started."""
        try:
            yield
        finally:
            self.catch_up()


def _transaction_on(connection: Any) -> object:
    """Tells the transactions of the code under test apart. Inside a `TestCase`, each is a savepoint."""
    depth = len(blocks_of_test(connection))
    return in_transaction(connection) and (connection.atomic_blocks[depth:][:1], connection.savepoint_ids[:depth])


@contextmanager
def _marks_cursor(connection: Any) -> Iterator[Any]:
    """The driver's, which any thread may use and `assertNumQueries` does not count."""
    if connection.connection is None:
        connection.ensure_connection()
    with connection.wrap_database_errors, closing(connection.connection.cursor()) as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE IF NOT EXISTS {_MARKS} (mark text)")
        yield cursor
