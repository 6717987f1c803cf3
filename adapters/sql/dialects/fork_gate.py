"""Closes every SQLite connection before a fork.

A child that inherits one believes that it holds the parent's file locks, and can lose commits.
"""

import os
import threading
from weakref import WeakSet

from .database import LOCK_WAIT_SECONDS, Database


class ForkGate:
    """Entered around each use of a connection."""

    def __init__(self) -> None:
        self._databases: WeakSet[Database] = WeakSet()
        self._lock = threading.Lock()
        self._quiet = threading.Condition(self._lock)
        self._in_use = self._forking = 0
        self._registered = False

    def watch(self, database: Database) -> None:
        with self._lock:
            self._databases.add(database)
            if not self._registered and hasattr(os, "register_at_fork"):
                os.register_at_fork(before=self._shut, after_in_parent=self._reopen, after_in_child=self._reset)
            self._registered = True

    def __enter__(self) -> None:
        with self._lock:
            if self._forking and not self._in_use:
                self._quiet.wait_for(lambda: not self._forking)
            self._in_use += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._in_use -= 1
            if self._forking:
                self._quiet.notify_all()

    def _shut(self) -> None:
        self._lock.acquire()
        self._forking += 1
        self._quiet.wait_for(lambda: not self._in_use, LOCK_WAIT_SECONDS)
        for database in self._databases:
            database.engine.dispose()

    def _reopen(self) -> None:
        self._forking -= 1
        self._quiet.notify_all()
        self._lock.release()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._quiet = threading.Condition(self._lock)
        self._in_use = self._forking = 0


forks = ForkGate()
