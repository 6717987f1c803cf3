"""A deadline on every wait of a psycopg connection.

It is a deadline on silence: a statement may take any time while bytes move, or while the server, asked over another
connection, says that it is working on it.
"""

import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any

import psycopg

from ..database import LOCK_WAIT_SECONDS, T

SILENCE_SECONDS = 3.0
"""After this long without a byte, the server is asked."""

STANDBY_SECONDS = 10.0
"""How long a commit waits for a synchronous standby."""

_BUFFERED_BYTES = 8 * 1024 * 1024  # What sockets and proxies may have taken from us, where we cannot see it move.
_SLOWEST_BYTES_PER_SECOND = 250_000
_LAST_CHANCE_SECONDS = 1.0  # For a reply that left the server just before it was asked.
_NO_ROOM = ("too many", "connection slots", "no more connections")  # A refusal to connect has no SQLSTATE.

_IS_WORKING = """CASE
    WHEN wait_event = 'SyncRep' THEN now() - query_start < '{standby} s'
    WHEN wait_event_type = 'Lock' THEN now() - query_start < '{lock} s'
    ELSE wait_event_type IS DISTINCT FROM 'Client'
END"""


class Deadline:
    """Takes the place of the connection's `wait`, through which psycopg does all of its I/O."""

    def __init__(self, connection: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]]) -> None:
        """`connect` makes another connection to the same address."""
        self.backend: str | None = None  # A condition that finds it in pg_stat_activity.
        self.sending = 0  # About how many bytes the next statement has.
        self._connection, self._connect, self._wait = connection, connect, connection.wait
        self._unconfirmed = False
        connection.add_notice_handler(self._note)
        connection.wait = self  # type: ignore[method-assign, assignment]

    def __call__(self, operation: Generator[Any, Any, T], *args: Any, **options: Any) -> T:
        try:
            result = self._wait(self._watch(operation), *args, **options)
            if self._unconfirmed:
                raise psycopg.OperationalError("the wait for a synchronous standby was cancelled")
        except BaseException:
            if self._unconfirmed or self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self._connection.pgconn.finish()
            raise
        finally:
            self.sending = 0
        return result

    def _note(self, notice: psycopg.errors.Diagnostic) -> None:
        """PostgreSQL reports such a commit as a success, with only this warning."""
        self._unconfirmed |= notice.source_function == "SyncRepWaitForLSN"

    def _watch(self, operation: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """An operation yields what it waits for. It is sent what became ready, or ten times a second nothing."""
        ask_at = None
        try:
            wanted = next(operation)
            while True:
                if ready := (yield wanted):
                    ask_at = None
                elif ask_at is None:
                    in_transit = min(self.sending, _BUFFERED_BYTES) / _SLOWEST_BYTES_PER_SECOND
                    ask_at = time.monotonic() + SILENCE_SECONDS + in_transit
                elif time.monotonic() > ask_at:
                    ready, ask_at = (yield from self._ask_server(wanted)), None
                wanted = operation.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result

    def _ask_server(self, wanted: Any) -> Generator[Any, Any, Any]:
        """Returns if there is reason to wait on."""
        working, waits_for = self._activity()
        give_up_at = time.monotonic() + _LAST_CHANCE_SECONDS
        while not (ready := (yield wanted)) and not working:
            if time.monotonic() > give_up_at:
                self._connection.pgconn.finish()
                if waits_for:  # Or it would keep its locks and its connection slot.
                    with suppress(psycopg.Error):
                        self._select("pg_terminate_backend(pid)")
                causes = {"IPC": "no synchronous standby confirmed the commit", "Lock": "a lock did not come free"}
                raise psycopg.OperationalError(causes.get(waits_for or "", "the connection went silent"))
        return ready

    def _activity(self) -> tuple[bool, str | None]:
        """Whether the backend is at work, and the kind of thing that it waits for."""
        is_working = _IS_WORKING.format(standby=STANDBY_SECONDS, lock=LOCK_WAIT_SECONDS + SILENCE_SECONDS)
        try:
            return (self.backend and self._select(f"{is_working}, wait_event_type")) or (False, None)
        except psycopg.Error as error:
            return any(words in str(error) for words in _NO_ROOM), None

    def _select(self, columns: str) -> Any:
        """Only the role that logged in may see and end its backends."""
        with closing(self._connect()) as other:
            Deadline(other, self._connect)
            other.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL ROLE NONE")
            row = other.execute(f"SELECT {columns} FROM pg_stat_activity WHERE {self.backend}").fetchone()
            other.execute("ROLLBACK")
            return row


def deadline_of(connection: psycopg.Connection[Any]) -> Deadline:
    return connection.wait  # type: ignore[return-value]
