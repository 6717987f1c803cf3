"""Looks after Django's database connections around steps, as Django does around requests.

Django is never imported from here unless the host has done so, and has configured it.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary


def django_connections() -> "DjangoConnections | None":
    if "django.db" not in sys.modules:
        return None
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return _CONNECTIONS if settings is not None and settings.configured else None


class DjangoConnections:
    """Async steps all reach the ORM through the one thread of `sync_to_async`, and so share its connections."""

    def __init__(self) -> None:
        self._async_steps = 0
        self._queued: WeakKeyDictionary[asyncio.AbstractEventLoop, _Cleanup] = WeakKeyDictionary()
        self._guard = threading.Lock()

    @contextmanager
    def around_sync_step(self) -> Iterator[None]:
        _close_old()
        try:
            yield
        finally:
            _close_old()

    @asynccontextmanager
    async def around_async_step(self) -> AsyncIterator[None]:
        with self._guard:
            self._queue_cleanup()
            self._async_steps += 1
        try:
            await asyncio.sleep(0)  # Lets the clean-up get in line for the thread before the step's own calls.
            yield
        finally:
            with self._guard:
                self._async_steps -= 1
                if not self._async_steps:
                    self._queue_cleanup()

    def _queue_cleanup(self) -> None:
        """Nobody awaits it: a step that never uses the ORM must not wait behind one that does."""
        loop = asyncio.get_running_loop()
        cleanup = self._queued.get(loop)
        if cleanup is None or cleanup.has_begun:
            cleanup = self._queued[loop] = _Cleanup()
        cleanup.in_use = bool(self._async_steps) and cleanup.in_use


class _Cleanup:
    has_begun = False
    in_use = True  # Another step may be part of the way through a cursor, so only a broken connection is closed.

    def __init__(self) -> None:
        from asgiref.sync import sync_to_async

        self._task: asyncio.Task[None] | None = asyncio.create_task(sync_to_async(self._run)())
        self._task.add_done_callback(self._done)

    def _run(self) -> None:
        self.has_begun = True
        _close_old(only_broken=self.in_use)

    def _done(self, _: object) -> None:
        self.has_begun, self._task = True, None


def _close_old(only_broken: bool = False) -> None:
    """On the calling thread. A connection that fails to close must not fail a step whose work is done."""
    db: Any = import_module("django.db")
    for connection in db.connections.all(initialized_only=True):
        if connection.connection is None or connection.in_atomic_block:
            continue
        with suppress(db.Error):
            if not only_broken:
                # One that is kept may be dropped while idle. Django then tests it when a step first uses it.
                connection.health_check_enabled = True
                connection.close_if_unusable_or_obsolete()
            elif not connection.is_usable():
                connection.close()


def _after_fork() -> None:
    """asgiref would queue calls for a thread that only the parent has, and they would never run."""
    global _CONNECTIONS
    _CONNECTIONS = DjangoConnections()
    if asgiref := sys.modules.get("asgiref.sync"):
        asgiref.SyncToAsync.single_thread_executor = ThreadPoolExecutor(max_workers=1)


_CONNECTIONS = DjangoConnections()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
