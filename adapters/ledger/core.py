"""The parts of an open ledger, which its methods and the other adapters work on."""

import atexit
import getpass
import os
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import TypeVar
from weakref import WeakSet

from ...domain.aggregate import Aggregate
from ...domain.errors import NotAllowed
from ...domain.events import Recorded
from ...domain.names import checked_name
from ...domain.policy.model import Policy
from ...domain.scope import Scope
from ...scheduler.clock import Clock
from ...scheduler.maintenance.inbox import InboxFirst, absorb_inbox
from ...scheduler.runtime import CommitListener, Runtime
from ...scheduler.steps.registry import StepRegistry
from ...scheduler.worker.hooks import Hooks
from ...scheduler.writing.unit_of_work import UnitOfWork
from ...scheduler.writing.writer import Command
from ..audit.log import Log
from ..audit.staging import Staged
from ..django_connections import django_connections
from ..following import Subscription
from ..sql.dialects.database import Database
from ..sql.log.inbox import Inbox
from ..sql.queries.list_queries import Finder
from ..sql.store import SqlStore
from .framework import Framework

T = TypeVar("T")


class Core:
    """What a scope limits is reached through `finder`, `log`, `history`, `flow_names` and `limited`, not the store."""

    scope: Scope | None = None

    def __init__(
        self, database: Database, clock: Clock | None, default_policy: Policy, lease: timedelta, max_batch_bytes: int
    ) -> None:
        self.clock, self.default_policy = clock, default_policy
        self.lease, self.max_batch_bytes = lease, max_batch_bytes
        self.where = database.where
        self.registry, self.hooks = StepRegistry(), Hooks(django_connections)
        self.framework = Framework()
        self.commit_listeners: list[CommitListener] = []
        self.subscriptions: WeakSet[Subscription] = WeakSet()  # Each is kept alive by its thread.
        self.staged: Staged | None = None  # Where this ledger is an opened export.
        self.own_runtime: Runtime | None = None  # Made at the first write.
        self._store, self._making_runtime, self._closed = SqlStore(database, clock), threading.Lock(), False
        self.inbox = Inbox(self._store)
        _open_ledgers().add(self)
        self._store.resume_scrub()

    @property
    def store(self) -> SqlStore:
        if self._closed:
            raise NotAllowed("This Ledger is closed. Open another.")
        return self._store

    @property
    def runtime(self) -> Runtime:
        store = self.store
        store.database.check_writable()
        if refusal := self.framework.refusal_to_write():
            raise NotAllowed(refusal)
        with self._making_runtime:
            if self.own_runtime is None:
                self.own_runtime = Runtime(
                    store, self.clock, self.lease, self.registry, self.hooks, self.commit_listeners
                )
            return self.own_runtime

    @property
    def has_payloads(self) -> bool:
        return self.staged is None or self.staged.header.payloads

    @property
    def lacks_keys(self) -> bool:
        return self.store.ledger().encryption.is_beyond(self.store.key_ids)

    def now(self) -> datetime:
        """By the ledger's clock."""
        return self.store.now()

    @property
    def finder(self) -> Finder:
        return Finder(self.store.database, self.scope)

    def log(self) -> Log:
        return Log(self.store.database)

    def history(self, kind: type[Aggregate], id: str) -> list[Recorded]:
        return self.store.application.history(kind, id)

    def flow_names(self) -> list[str]:
        return self.store.flow_names()

    def limited(self, command: Command[T]) -> Command[T]:
        return command

    def submit(self, command: Command[T], by: str | None, makes_work_due: bool = False) -> T:
        """Without `by`, the actor is the operating system's user."""
        actor = system_user() if by is None else checked_name(by, "by")
        command = self.limited(command)
        while True:
            try:
                runtime = self.runtime
                return runtime.start(command, actor) if makes_work_due else runtime.writer.submit(command, actor)
            except InboxFirst:
                self.check_reads_inbox()
                self.absorb_inbox()

    def rehearse(self, command: Command[T]) -> T:
        """A dry run: the same command in a unit of work that is never committed."""
        self.store.archive.exists()  # No commit will say that an id is archived.
        work = UnitOfWork(self.store)
        while True:
            try:
                return self.limited(command)(work)
            except InboxFirst:
                self.check_reads_inbox()
                absorb_inbox(work)

    def check_reads_inbox(self) -> None:
        if self.lacks_keys:
            consequence = "it cannot move the starts that hosts have committed into the log"
            raise self.store.ledger().encryption.refusal(self.store.key_ids, consequence)

    def absorb_inbox(self) -> None:
        """Moves the starts that hosts have committed by now into the log, where this ledger may write."""
        store = self.store
        if not (store.database.refusal_to_write or self.framework.refusal_to_write()) and store.in_inbox():
            oldest, newest = store.inbox_span()
            while oldest is not None and newest is not None and oldest <= newest:
                if not self.runtime.writer.submit(absorb_inbox, system_user()) and self.lacks_keys:
                    return
                oldest, _ = store.inbox_span()

    def close(self) -> None:
        """Stops its workers gracefully, delivers outstanding alerts, and lets go of the database."""
        runtime = None if self._closed else self.own_runtime
        if runtime and self.subscriptions:
            runtime.loop.stop()  # The last steps may still cause alerts.
        for subscription in list(self.subscriptions):
            subscription.stop()
        if runtime:
            runtime.close()
        if not self._closed:
            self._store.scrubber.close()
        self._closed = True
        self._store.database.close()
        if self.staged:
            self.staged.close()

    def after_fork(self) -> None:
        self.own_runtime, self._making_runtime = None, threading.Lock()
        self._store.database.after_fork()
        self._store.scrubber.after_fork()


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
        os.register_at_fork(after_in_child=lambda: for_each(Core.after_fork))
    return ledgers
