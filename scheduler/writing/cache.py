"""The aggregates that a writer keeps between commits, so that most commands read nothing.

Any of them may be out of date. Each commit checks the versions of those that it used, and that the log still has
the anchors: after a failover to a replica that lagged, the same version can be another event.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from ...domain.aggregate import Aggregate
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import LedgerState
from ..ports import Loaded
from .changes import NEVER, Head

_MOST_KEPT, _MOST_ANCHORS = 20_000, 100
_MOST_UNCLAIMED, _MOST_WAITING = 10_000, 1000
_SMALL_BYTES, _SMALL_EVENTS = 4096, 50


@dataclass
class AggregateCache:
    """Flows, and executions that are running, due, or lately began to wait. None is a stream that did not exist."""

    aggregates: dict[str, Aggregate | None] = field(default_factory=dict)
    anchors: list[Head] = field(default_factory=list)  # The last commit, and the newest event of each read since.
    unclaimed: set[str] = field(default_factory=set)
    waiting: deque[str] = field(default_factory=deque)  # For a signal, oldest first. Some have gone on since.
    claims_work: bool = False  # A process that only starts executions will not need them again.
    # Until a commit has shown that it is not. Encrypting it adds an event to every flow, so that each is read again.
    may_be_encrypted: bool = True
    time_bound: int = -NEVER  # The latest that this process has written to the projection of that name.

    def clear(self) -> None:
        self.aggregates.clear()
        self.anchors.clear()
        self.unclaimed.clear()
        self.waiting.clear()
        self.may_be_encrypted, self.time_bound = True, -NEVER

    def clear_if_full(self) -> None:
        """Executions that other processes went on with are never seen to end."""
        if len(self.aggregates) > _MOST_KEPT or len(self.anchors) > _MOST_ANCHORS:
            self.clear()

    def adopt(self, found: Loaded) -> list[str]:
        """Those that could be read and that it lacks. Returns their streams."""
        new = [each for each, state in found.states.items() if state and each not in self.aggregates]
        self.aggregates.update((each, found.states[each]) for each in new if each not in found.unreadable)
        self.anchors += found.anchors
        return new

    def evict(self, streams: Iterable[str]) -> None:
        for stream in streams:
            self.aggregates.pop(stream, None)
            self.unclaimed.discard(stream)

    def keep_or_evict(self, streams: set[str], now: datetime) -> None:
        self.unclaimed -= streams
        for stream in streams:
            aggregate = self.aggregates.get(stream)
            if type(aggregate) is not ExecutionState:
                if aggregate is None and stream != LedgerState.prefix:
                    self.aggregates.pop(stream, None)
            elif not aggregate.claim:
                may_stay = self.claims_work and aggregate.pending is not None and _is_small(aggregate)
                if may_stay and len(self.unclaimed) < _MOST_UNCLAIMED and _is_due(aggregate, now):
                    self.unclaimed.add(stream)
                elif may_stay and _awaits_signal(aggregate):
                    self.waiting.append(stream)
                else:
                    del self.aggregates[stream]
        while len(self.waiting) > _MOST_WAITING:
            if _awaits_signal(self.aggregates.get(stream := self.waiting.popleft())):
                self.evict([stream])


def _is_small(execution: ExecutionState) -> bool:
    if execution.progress.loops or execution.version > _SMALL_EVENTS:
        return False
    kept_signals = execution.signals.size if execution.signals else 0
    return len(execution.input or b"") + execution.progress.size + kept_signals < _SMALL_BYTES


def _is_due(execution: ExecutionState, now: datetime) -> bool:
    pending = execution.pending
    return pending is not None and not pending.hold and pending.due_at <= now


def _awaits_signal(aggregate: Aggregate | None) -> bool:
    return type(aggregate) is ExecutionState and aggregate.wait is not None and not aggregate.wait.children
