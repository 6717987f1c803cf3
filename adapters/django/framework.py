"""An open ledger's view of Django: the calling thread's transaction, and the project's code."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import sqlalchemy as sa
from django.db import connections

from ..ledger.core import Core
from ..ledger.framework import Framework
from .options import options
from .setups import Setup, Setups
from .transactions import in_transaction, joined

_SQLITE_IS_LOCKED = (
    "SQLite has one writer at a time, and this thread's transaction is that writer. Inside atomic() the ledger can "
    "only start, signal and read. Make this call after the block, or in transaction.on_commit()."
)


class DjangoFramework(Framework):
    """Only a process that runs steps records a change to a flow, so a shell or a stale web process edits none."""

    def __init__(self, core: Core, setups: Iterable[Setup]) -> None:
        self._core, self._alias = core, options().alias
        self._is_sqlite = self._connection.vendor == "sqlite"
        self._unregistered: Setups = {}
        self._works = False
        self.is_behind = False  # It has a flow that may not be on record.
        self._registering = threading.RLock()
        for setup in setups:
            self.install(setup)

    @property
    def _connection(self) -> Any:
        return connections[self._alias]

    def install(self, setup: Setup) -> None:
        with self._registering:
            setup.install(self._core)
            if setup.register:
                self._unregistered[setup.key], self.is_behind = setup, True

    def register(self, setup: Setup, by: str | None = None) -> None:
        with self._registering:
            setup.register(self._core, by) if setup.register else setup.install(self._core)
            self._unregistered.pop(setup.key, None)

    def catch_up(self, by: str | None = None) -> None:
        """Before each use. Any process registers a flow that the ledger has never had, so that it can be started."""
        if self.is_behind and not self.refusal_to_write():
            with self._registering:
                known = {None, *self._core.store.flow_names()}
                for setup in [each for each in self._unregistered.values() if self._works or each.flow not in known]:
                    self.register(setup, by)
                self.is_behind = False

    def after_fork(self) -> None:
        self._registering = threading.RLock()

    def prepare_to_work(self, by: str | None = None) -> None:
        if not self._works:
            self._works = self.is_behind = True
        self.catch_up(by)

    def transaction(self) -> AbstractContextManager[sa.Connection] | None:
        return self._join(connection) if in_transaction(connection := self._connection) else None

    @contextmanager
    def _join(self, connection: Any) -> Iterator[sa.Connection]:
        with joined(self._alias, self._core.store.database) as borrowed:
            yield borrowed
        if self._is_sqlite and connection.in_atomic_block:
            # A later transaction could not move it into the log, and so would not find it.
            connection.on_commit(self._core.absorb_inbox, robust=True)

    def refusal_to_write(self) -> str | None:
        return _SQLITE_IS_LOCKED if self._is_sqlite and in_transaction(self._connection) else None

    def alert_urls(self) -> list[str]:
        return super().alert_urls() or options().alert_urls
