"""The connections on which a `TestCase` has its transaction, and lending them to steps so that they see its rows."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.db import connections

_known: WeakSet[Any] = WeakSet()
_in_memory: dict[str, Any] = {}  # The main thread's, by alias.
_guard = threading.Lock()


def track(connection: Any) -> None:
    """Django's own list shows each thread only its own, and the ledger is also called from others."""
    with _guard:
        _known.add(connection)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and connection.vendor == "sqlite" and connection.is_in_memory_db():
            _in_memory[connection.alias] = connection


def blocks_of_test(connection: Any) -> tuple[object, ...]:
    """The class's atomic block, and the test's inside it."""
    return tuple(block for block in list(connection.atomic_blocks) if block._from_testcase)


def connections_of_test() -> dict[str, Any]:
    with _guard:
        return {each.alias: each for each in _known if blocks_of_test(each)}


def connections_to_lend() -> dict[str, Any]:
    """Also those to databases in memory, where a second connection does not wait for a lock but fails."""
    return _in_memory | connections_of_test()


def is_broken(connection: Any) -> bool:
    """Whether its transaction takes no statement but a rollback."""
    is_aborted = connection.vendor == "postgresql" and connection.connection.info.transaction_status.name == "INERROR"
    return bool(connection.needs_rollback or is_aborted)


class Lender(threading.local):
    """For `Hooks.connections`. Its state is each thread's own."""

    def __init__(self) -> None:
        self._steps = 0  # Async ones share a thread.
        self._replaced: dict[str, Any] = {}

    @contextmanager
    def around_sync_step(self) -> Iterator[None]:
        savepoints = self._lend()
        try:
            yield
        finally:
            self._take_back(savepoints)

    @asynccontextmanager
    async def around_async_step(self) -> AsyncIterator[None]:
        savepoints = await sync_to_async(self._lend)()
        try:
            yield
        finally:
            await sync_to_async(self._take_back)(savepoints)

    def _lend(self) -> list[tuple[Any, str]]:
        lent = connections_to_lend()
        for alias, connection in lent.items():
            self._replaced.setdefault(alias, connections[alias])
            connection.inc_thread_sharing()
            connections[alias] = connection
        self._steps += 1
        return [(each, "" if is_broken(each) else each.savepoint()) for each in lent.values()]

    def _take_back(self, savepoints: list[tuple[Any, str]]) -> None:
        """A failed statement must not cost the test its transaction: outside tests a step runs in none."""
        for connection, savepoint in savepoints:
            if savepoint and connection.in_atomic_block and is_broken(connection):
                connection.needs_rollback = False
                with suppress(Exception):  # It was given up on, and its test is over.
                    connection.savepoint_rollback(savepoint)
            connection.dec_thread_sharing()
        self._steps -= 1
        while self._replaced and not self._steps:
            alias, own = self._replaced.popitem()
            connections[alias] = own
