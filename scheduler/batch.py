"""One transaction's worth of commands: the aggregates they load and the events they record."""

import random
from collections.abc import Collection, Iterable
from typing import TypeVar

from ..domain.aggregate import Aggregate
from ..domain.events import Event, ExecutionPurged, Recorded
from ..domain.execution import ExecutionState
from ..domain.flow import FlowState, LedgerState
from ..domain.times import from_micros, to_micros
from ..domain.work import Gauge, Work
from ..projections.listing import UNLISTED
from .memory import Memory
from .projector import Projector
from .store import Transaction

A = TypeVar("A", bound=Aggregate)

APPEND_EVERY = 4096
"""A long batch writes as it goes, which bounds its memory and shows waiters that it is not frozen."""

_random = random.SystemRandom()  # Unlike a seeded one, it differs between forked workers.


class Batch(Work):
    def __init__(self, transaction: Transaction, memory: Memory) -> None:
        memory.catch_up(transaction)
        self.transaction, self._memory, self._aggregates = transaction, memory, memory.aggregates
        self.now, self.by = transaction.now, ""
        self.micros = to_micros(self.now)
        self.position = self.began_after = transaction.log.head.position
        self.payload_bytes = 0
        self.records: list[Recorded] = []
        self.projector = Projector(transaction, self.flow)
        self._appended = 0
        self._executions: dict[str, None] = {}  # Those it loaded or changed, in order.
        self._gauges: dict[str, Gauge] = {}
        self._erasures: list[tuple[str, int]] = []

    def record(self, aggregate: Aggregate, event: Event, payload: bytes | None = None) -> None:
        self.position += 1
        recorded = Recorded(aggregate.stream, aggregate.version + 1, self.position, self.now, self.by, event, payload)
        if payload is not None:
            self.payload_bytes += len(payload)
        if type(event) in UNLISTED:
            aggregate.apply(recorded)
        elif type(aggregate) is ExecutionState:
            self.projector.before_change(aggregate)
            aggregate.apply(recorded)
            self._aggregates[aggregate.stream] = aggregate
            self._executions[aggregate.stream] = None
            if type(event) is ExecutionPurged:
                self.erase(aggregate, recorded.originator_version)
        else:
            aggregate.apply(recorded)
            self._aggregates[aggregate.stream] = aggregate
            self.projector.note(aggregate, event)
        self.records.append(recorded)
        if not self.position % APPEND_EVERY:
            self._append()

    def erase(self, aggregate: Aggregate, before_version: int) -> None:
        """Erases the payloads of its earlier events, as the batch is finished."""
        self._erasures.append((aggregate.stream, before_version))

    def preload(self, ids: Iterable[str]) -> None:
        """Loads many executions in one query."""
        streams = [stream for id in ids if (stream := ExecutionState.prefix + id) not in self._aggregates]
        if streams:
            self._executions.update(dict.fromkeys(streams))
            self._load(ExecutionState, streams)

    def expect_new(self, ids: Iterable[str]) -> None:
        """Ids that the ledger has just made up need no look-up."""
        self._aggregates.update(dict.fromkeys(ExecutionState.prefix + id for id in ids))

    def preload_flows(self, names: Iterable[str]) -> None:
        if streams := {stream for name in names if (stream := FlowState.prefix + name) not in self._aggregates}:
            self._load(FlowState, streams)

    def find_execution(self, id: str) -> ExecutionState | None:
        stream = ExecutionState.prefix + id
        if stream not in self._aggregates:
            self.preload([id])
        return self._aggregates[stream]  # type: ignore[return-value]

    def find_flow(self, name: str) -> FlowState | None:
        return self._find(FlowState, FlowState.prefix + name)

    def ledger(self) -> LedgerState:
        return self._find(LedgerState, LedgerState.prefix) or LedgerState("")

    def flow_names(self) -> Iterable[str]:
        return self.transaction.log.flow_names()

    def gauge(self, flow: str) -> Gauge:
        if flow not in self._gauges:
            failures, next_at = self.transaction.lanes.gauge(flow) or (0, None)
            self._gauges[flow] = Gauge(failures, None if next_at is None else from_micros(next_at))
        return self._gauges[flow]

    def draw(self) -> float:
        return round(_random.random(), 4)

    def finish(self) -> None:
        """Writes all that is left. The transaction is then ready to commit."""
        self._append()
        for stream, before_version in self._erasures:
            self.transaction.log.erase(stream, before_version)
        self.projector.write_all()
        self.transaction.lanes.save_gauges(
            [(flow, g.failures, to_micros(g.next_at) if g.next_at else None) for flow, g in self._gauges.items()]
        )
        self._memory.head = self.transaction.log.head
        self._memory.keep_or_drop(self._executions, self.now)

    def _append(self) -> None:
        self.transaction.log.append(self.records[self._appended :])
        self._appended = len(self.records)

    def _find(self, kind: type[A], stream: str) -> A | None:
        if stream not in self._aggregates:
            self._load(kind, [stream])
        return self._aggregates[stream]  # type: ignore[return-value]

    def _load(self, kind: type[Aggregate], streams: Collection[str]) -> None:
        loaded: dict[str, Aggregate | None] = dict.fromkeys(streams)
        for recorded in self.transaction.log.read(streams):
            stream = recorded.originator_id
            aggregate = loaded[stream] = loaded[stream] or kind(stream.removeprefix(kind.prefix))
            aggregate.apply(recorded)
        self._aggregates.update(loaded)
