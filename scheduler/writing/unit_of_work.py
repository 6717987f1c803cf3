"""The unit of work: the commands of one commit, what they read, and the events that they record.

It holds no lock and writes nothing. `changes` is all of it as data, for the store to check and then write; a dry
run is a unit of work whose changes nobody commits.
"""

import random
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from ...domain.aggregate import Aggregate
from ...domain.errors import Conflict, DamagedLog
from ...domain.events import Event, ExecutionPurged, Recorded, new_recorded
from ...domain.execution.loops import Loop
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState, LedgerState
from ...domain.times import to_micros
from ...domain.work import BreakerState
from ...projections.tables.listing import UNLISTED
from ...projections.tables.tags import debounce_tag
from ..ports import Loaded, Store
from .breaker_states import BreakerStates
from .cache import AggregateCache
from .changes import Changes, Head, WorkerRow
from .commit_log import log_once
from .encrypting import KeyedWork, encrypt
from .guards import debounce_guard, resumptions_guard
from .leases import Leases
from .projector import Projector
from .rate_windows import RateWindows

A = TypeVar("A", bound=Aggregate)

_READ_AT_ONCE = 1000
_random = random.SystemRandom()  # Unlike a seeded one, it differs between forked workers.


class UnitOfWork(KeyedWork):
    def __init__(self, store: Store, cache: AggregateCache | None = None, conflicts: Collection[str] = ()) -> None:
        """`conflicts` is what earlier tries of these commands found changed."""
        self.store, self.conflicts = store, conflicts
        self.histories = store.strict_histories
        self._cache = cache or AggregateCache()
        self._aggregates = self._cache.aggregates
        self.by, self._time_bound = "", self._cache.time_bound
        self._read_clock()
        self.records: list[Recorded] = []
        self.payload_bytes = 0
        self.outlines: dict[bytes | None, str] = {}  # Of its failures, by payload, for the Python log.
        self.used: list[str] = []  # The streams that the present command has used.
        self.tables = Changes()  # What commands check and write that does not follow from their events.
        self.projector = Projector()
        self.is_divisible = True  # What it does to one execution does not rest on what it does to another.
        self.withdrawn: set[str] = set()
        self.made_work_due = self.has_read_inbox = False
        self._versions: dict[str, int] = {}  # As they were when first used.
        self._loaded: set[str] = set()
        self._unreadable: dict[str, Exception] = {}
        self._breakers: BreakerStates | None = None
        self._rates: RateWindows | None = None
        self._leases: Leases | None = None
        self._flows: dict[str, FlowState] = {}
        self._guards_read_at: int | None = None
        self._callbacks: list[Callable[[], object]] = []

    # What the domain asks

    def record(self, aggregate: Aggregate, event: Event, payload: bytes | None = None) -> None:
        stream, version, at = aggregate.stream, aggregate.version + 1, self.now  # A read would move the clock on.
        if payload is not None:
            if self._cache.may_be_encrypted:
                self._check_payload_of(event)
            self.payload_bytes += len(payload)
        if version == 1:
            self._begin_stream(aggregate)
        recorded = new_recorded((stream, version, -len(self.records) - 1, at, self.by, event, payload))
        self.records.append(recorded)
        if type(event) in UNLISTED:
            aggregate.apply(recorded)
        elif type(aggregate) is ExecutionState:
            self.projector.before_change(aggregate)
            aggregate.apply(recorded)
            if type(event) is ExecutionPurged:
                self.erase(aggregate, version)
        else:
            aggregate.apply(recorded)
            self.projector.note(aggregate, event)
            self.is_divisible = False

    def find_execution(self, id: str) -> ExecutionState | None:
        return self._find(ExecutionState, ExecutionState.prefix + id)

    def execution(self, id: str) -> ExecutionState:
        return self._find(ExecutionState, ExecutionState.prefix + id) or super().execution(id)

    def is_taken(self, id: str) -> bool:
        self.is_divisible = False
        return super().is_taken(id) or self.store.in_inbox([id])

    def read_outputs(self, execution: ExecutionState, loop: Loop, visit: int) -> None:
        if loop.has_unread_items:
            self.histories.read_outputs(execution, loop, visit)

    def related(self, ids: Sequence[str]) -> list[ExecutionState]:
        self.is_divisible = False
        for start in range(0, len(ids), _READ_AT_ONCE):
            self.preload(ids[start : start + _READ_AT_ONCE])
        return super().related(ids)

    def debounced(self, key: str) -> list[ExecutionState]:
        self.check_guards(debounce_guard(key))
        self.tables.move_guards(debounce_guard(key))
        own = [each.id for each in self.projector.changed if each.origin.debounce == key]
        return self.related(list({*self.store.tagged(debounce_tag(key)), *own}))

    def new_token(self) -> str:
        return secrets.token_hex(5)

    def find_flow(self, name: str) -> FlowState | None:
        return self._find(FlowState, FlowState.prefix + name)

    def flow(self, name: str) -> FlowState:
        return self._flows.get(name) or self._flows.setdefault(name, super().flow(name))

    def readable_flow(self, name: str) -> FlowState | None:
        """For a command that serves many flows, which one that cannot be read must not stop."""
        try:
            return self.flow(name)
        except DamagedLog as error:
            log_once(f"Nothing of flow {name!r} runs here. {error}")
            return None

    def ledger(self) -> LedgerState:
        return self._find(LedgerState, LedgerState.prefix) or LedgerState("")

    def flow_names(self) -> Iterable[str]:
        return self.store.flow_names()

    def breaker_state(self, flow: str) -> BreakerState:
        self._breakers = self._breakers or BreakerStates(self.store, self.begin_guarded_reads())
        return self._breakers.of(flow)

    @property
    def rates(self) -> RateWindows:
        self._rates, self.is_divisible = self._rates or RateWindows(self.store), False
        return self._rates

    def rate_free_at(self, key: str, limit: int) -> datetime | None:
        return self.rates.free_at(key, limit, self.now)

    def take_rate_place(self, key: str, until: datetime) -> int:
        return self.rates.take(key, until)

    def count_at_rest(self, flow: str, rested_by: datetime) -> int:
        return self.store.count_at_rest(flow, to_micros(rested_by))

    def draw(self) -> float:
        return round(_random.random(), 4)

    # Loading

    def preload(self, ids: Iterable[str]) -> None:
        """Loads many executions in one query."""
        self._load(ExecutionState, [ExecutionState.prefix + id for id in ids])

    def preload_some(self, ids: Sequence[str]) -> list[str]:
        """Loads as many as fit a limit of events and bytes, and returns their ids."""
        self._load(ExecutionState, [ExecutionState.prefix + id for id in ids], bounded=True)
        return [
            id for id in ids if (stream := ExecutionState.prefix + id) in self._aggregates or stream in self._unreadable
        ]

    def adopt(self, found: Loaded) -> None:
        """Executions that were read just before this began."""
        self._loaded.update(self._cache.adopt(found))

    def preload_flows(self, names: Iterable[str]) -> None:
        self._load(FlowState, list({FlowState.prefix + name for name in names}))

    def assume_new(self, ids: Collection[str]) -> None:
        """Spares the look-up. If one exists after all, the commit's check says so, and the next try reads them."""
        streams = [ExecutionState.prefix + id for id in ids]
        if self.conflicts and any(stream in self.conflicts for stream in streams):
            return self._load(ExecutionState, streams)
        self._loaded.update(streams)
        for stream in streams:
            self._aggregates.setdefault(stream, None)
        return None

    def evict_if(self, id: str, is_outdated: Callable[[ExecutionState], bool]) -> None:
        """Spares a conflict where a row that was just read shows that the cache is behind."""
        stream = ExecutionState.prefix + id
        cached = self._aggregates.get(stream)
        if type(cached) is ExecutionState and stream not in self._versions and is_outdated(cached):
            self._cache.evict([stream])

    def keep_unclaimed(self) -> None:
        """From now on the cache keeps executions that are due, since this process may claim them."""
        self._cache.claims_work = True

    def evict_unclaimed(self) -> None:
        if self._cache.unclaimed:
            self._cache.evict(self._cache.unclaimed - self._versions.keys() - self._loaded)

    # Beside the events

    def erase(self, aggregate: Aggregate, before_version: int) -> None:
        """Erases the payloads of its earlier events."""
        self.tables.erasures.append((aggregate.stream, before_version))
        if type(aggregate) is FlowState:  # An attempt that resumed while they were looked for may have been missed.
            self.check_guards(resumptions_guard(aggregate.id))
        self.is_divisible = False

    def begin_guarded_reads(self) -> int:
        """Call it before reading what a guard protects. Returns the position that guards are compared with."""
        if self._guards_read_at is None:
            head = self.store.head()
            self._guards_read_at, self.is_divisible = head.position, False
            self.anchor(head)  # A log that a failover has cut back moves its guards to earlier positions.
        return self._guards_read_at

    def anchor(self, head: Head) -> None:
        """The commit stands only if the log still has that event."""
        if head.position and head not in self._cache.anchors[-1:]:
            self._cache.anchors.append(head)

    def check_guards(self, *guards: int) -> None:
        self.tables.guards_read += [(guard, self.begin_guarded_reads()) for guard in guards]

    def check_lease(self, worker: str, as_read: WorkerRow | None) -> None:
        self.tables.leases_read.append((worker, as_read.heartbeats if as_read else -1))

    @property
    def leases(self) -> Leases:
        self._leases = self._leases or Leases()
        return self._leases

    def set_memo(self, name: str, position: int = 0, value: str = "") -> None:
        self.tables.memos = [*(each for each in self.tables.memos if each[0] != name), (name, position, value)]

    def after_commit(self, callback: Callable[[], object]) -> None:
        """The only way for a command to change this process's state, since it may run more than once."""
        self._callbacks.append(callback)

    # For the writer

    def changes(self) -> Changes:
        changes = Changes(**{name: list(rows) for name, rows in vars(self.tables).items() if rows})
        self.projector.project(changes, self.micros, self.readable_flow)
        if self._breakers:
            self._breakers.add_to(changes, lambda flow: self.flow(flow).breaker_open)
        if self._rates:
            self._rates.add_to(changes, self.now)
        if self._leases:
            self._leases.add_to(changes)
        changes.records = self.records
        if self._time_bound > self._cache.time_bound and self.records:
            changes.time_bounds = [(-1, self._time_bound)]
        if self._cache.may_be_encrypted and not changes.is_empty and (encryption := self.ledger().encryption).keys:
            encrypt(changes, encryption, self.store.key_ids)
        self.made_work_due = changes.makes_work_due(self.micros)
        return self._with_checks(changes)

    def checks(self) -> Changes:
        """Only whether what it read still stands."""
        return self._with_checks(Changes())

    def withdraw(self, streams: set[str]) -> None:
        """Takes these executions out of a divisible unit of work."""
        self.withdrawn |= streams
        self._cache.evict(streams)
        self.records = [each for each in self.records if each.originator_id not in streams]
        self._versions = {stream: version for stream, version in self._versions.items() if stream not in streams}
        changed = self.projector.changed
        self.projector.changed = {each: changed[each] for each in changed if each.stream not in streams}
        for place, recorded in enumerate(self.records, 1):
            if recorded.originator_version == 1:
                self._aggregates[recorded.originator_id].position = -place  # type: ignore[union-attr]

    def committed(self, head: Head | None) -> None:
        """Without a `head` there was nothing to commit."""
        if head:
            self._cache.anchors[:] = [head] if head.position else []
            if self.records:
                self._cache.time_bound = self._time_bound
            if self._cache.may_be_encrypted and LedgerState.prefix in self._versions:
                self._cache.may_be_encrypted = bool(self.store.key_ids or self.ledger().encryption.keys)
            for execution in self.projector.changed:
                if execution.position < 0:
                    execution.position = head.position - len(self.records) - execution.position
            for flow in self.projector.flows:
                if flow.defined_at < 0:
                    flow.defined_at = head.position - len(self.records) - flow.defined_at
        self._trim_cache()
        while self._callbacks:  # Each refers to this object, which would otherwise wait for the cycle collector.
            self._callbacks.pop(0)()

    def discard(self) -> None:
        """The cache forgets what was changed in it."""
        self._cache.evict({each.originator_id for each in self.records})
        self._cache.may_be_encrypted = True
        self._trim_cache()

    def _trim_cache(self) -> None:
        if self._has_sealed:
            self._cache.clear()
        self._cache.evict(self._unreadable)
        self._cache.keep_or_evict(self._loaded.union(self._versions), self.now)

    def _with_checks(self, changes: Changes) -> Changes:
        changes.versions = list(self._versions.items())
        if not changes.is_empty:  # Even with nothing from the cache, since its head becomes the anchor of all of it.
            changes.anchors = list(self._cache.anchors)
        return changes

    def _begin_stream(self, aggregate: Aggregate) -> None:
        stream = aggregate.stream
        if stream not in self._versions:  # The ledger made the id, and nobody has looked it up.
            self.is_divisible = False
            if self._find(type(aggregate), stream) if stream in self.conflicts else self._aggregates.get(stream):
                raise Conflict(f"The id {aggregate.id!r} is taken.")
            self._versions[stream] = 0
        self._aggregates[stream] = aggregate

    def _find(self, kind: type[A], stream: str) -> A | None:
        self.used.append(stream)
        if stream not in self._versions:
            if stream not in self._aggregates:
                self._load(kind, [stream])
                if stream not in self._aggregates:
                    raise self._unreadable[stream]
            aggregate = self._aggregates[stream]
            self._versions[stream] = aggregate.version if aggregate else 0
        return self._aggregates[stream]  # type: ignore[return-value]

    def _load(self, kind: type[Aggregate], streams: list[str], bounded: bool = False) -> None:
        if missing := [each for each in streams if each not in self._aggregates and each not in self._unreadable]:
            found = self._read(kind, missing, bounded)
            self._unreadable |= found.unreadable
            self._aggregates.update(found.states)
            self._loaded.update(found.states)
            self._cache.anchors += found.anchors
            self._read_clock()  # So that no event is recorded as earlier than one that it follows.

    def _read_clock(self) -> None:
        self.now = self.store.now()
        self.micros = to_micros(self.now)
        if self.micros > self._time_bound:  # Rounded up, so that a process writes one a second at most.
            self._time_bound = self.micros + -self.micros % 1_000_000
