"""Opening and closing a ledger, and the way in to its writer."""

import atexit
import getpass
import os
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Self, TypeVar
from weakref import WeakSet

import sqlalchemy as sa

from ...domain import presets
from ...domain.errors import NotAllowed
from ...domain.names import checked_name
from ...domain.policy import Policy
from ...scheduler.batch import Batch
from ...scheduler.clock import Clock
from ...scheduler.codebook import Codebook
from ...scheduler.flows import checked_policy
from ...scheduler.hooks import Hooks
from ...scheduler.inbox import InboxFirst, absorb_inbox
from ...scheduler.node import CommitListener, Node
from ...scheduler.presence import checked_lease
from ..django_connections import django_connections
from ..sql.opening import open_database
from ..sql.store import SqlStore

T = TypeVar("T")

DEFAULT_MAX_BATCH_BYTES = 64 * 1024 * 1024


class Core:
    def __init__(
        self,
        url_or_engine: str | sa.URL | sa.Engine,
        clock: Clock | None = None,
        default_policy: Policy | None = None,
        read_only: bool = False,
        *,
        schema: str | None = None,
        create: bool = True,
        lease: float | timedelta | str = 30,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
    ) -> None:
        """Opens the ledger, creating it unless `read_only` or not `create`.

        clock: without one, PostgreSQL's clock or this machine's.
        default_policy: for flows that have none; `presets.default()` if not given.
        schema: a PostgreSQL schema for its tables; also `?schema=` in the URL.
        lease: how long after its last heartbeat this process counts as lost. Lower recovers its
            attempts sooner after a crash, and mistakes a shorter pause for one.
        max_batch_bytes: the limit on the inputs of one `start_many`.
        """
        self.default_policy = presets.default() if default_policy is None else checked_policy(default_policy)
        self.max_batch_bytes, self.read_only = max_batch_bytes, read_only
        self._clock, self._lease = clock, checked_lease(lease)
        self._codebook, self._hooks = Codebook(), Hooks(django_connections)
        self._commit_listeners: list[CommitListener] = []
        self._open_store = SqlStore(open_database(url_or_engine, schema, read_only, create), clock)
        self._own_node: Node | None = None
        self._making_node = threading.Lock()
        self._closed = False
        _open_ledgers().add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Ledger({self._open_store.database.where!r})"

    def close(self) -> None:
        """Stops its workers gracefully, and lets go of the database."""
        if self._own_node and not self._closed:
            self._own_node.close()
        self._closed = True
        self._open_store.database.close()

    def now(self) -> datetime:
        """By the ledger's clock."""
        return self._store.now()

    @property
    def _store(self) -> SqlStore:
        if self._closed:
            raise NotAllowed("This Ledger is closed. Open another.")
        return self._open_store

    @property
    def _node(self) -> Node:
        store = self._store
        if refusal := store.database.refusal_to_write:
            raise NotAllowed(refusal)
        with self._making_node:
            if self._own_node is None:
                parts = self._codebook, self._hooks, self._commit_listeners
                self._own_node = Node(store, self._clock, self._lease, *parts)
            return self._own_node

    def _write(self, command: Callable[[Batch], T], by: str | None) -> T:
        """Without `by`, the actor is the operating system's user."""
        actor = system_user() if by is None else checked_name(by, "by")
        while True:
            try:
                return self._node.writer.submit(command, actor)
            except InboxFirst:
                self._absorb_inbox()

    def _rehearse(self, command: Callable[[Batch], T]) -> T:
        """A dry run: the same command in a unit of work that is never committed."""
        batch = Batch(self._store)
        while True:
            try:
                return command(batch)
            except InboxFirst:
                absorb_inbox(batch)

    def _absorb_inbox(self) -> None:
        """Moves the starts that hosts have committed by now into the log, where this ledger may write."""
        store = self._store
        if not store.database.refusal_to_write and store.in_inbox():
            oldest, newest = store.inbox_span()
            while oldest is not None and newest is not None and oldest <= newest:
                self._node.writer.submit(absorb_inbox, system_user())
                oldest, _ = store.inbox_span()

    def _after_fork(self) -> None:
        self._own_node, self._making_node = None, threading.Lock()
        self._open_store.database.after_fork()


@cache
def system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


@cache
def _open_ledgers() -> WeakSet[Core]:
    ledgers: WeakSet[Core] = WeakSet()

    def for_each(act: Callable[[Core], None]) -> None:
        for ledger in list(ledgers):
            act(ledger)

    atexit.register(for_each, Core.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: for_each(Core._after_fork))
    return ledgers
