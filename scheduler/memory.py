"""The aggregates that a writer keeps between transactions, so that most commands read nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from ..domain.aggregate import Aggregate
from ..domain.execution import ExecutionState
from .store import Head, Transaction

_MOST_TO_CATCH_UP = 20_000
_MOST_KEPT = 20_000
_MOST_NEXT_UP, _MOST_BYTES_NEXT_UP = 2048, 8192


@dataclass
class Memory:
    """Flows, and executions that are running or about to."""

    head: Head | None = None
    aggregates: dict[str, Aggregate | None] = field(default_factory=dict)
    next_up: set[str] = field(default_factory=set)  # The streams of those that are not running.

    def catch_up(self, transaction: Transaction) -> None:
        """Forgets whatever another process has written to."""
        known, log = self.head, transaction.log
        if known == log.head:
            return
        behind = log.head.position - known.position if known else 0
        # Either read what was added or look through the streams held here, whichever has fewer events.
        held = sum(each.version if each else 1 for each in self.aggregates.values()) if behind > 100 else behind
        if known and behind > 0 and min(behind, held) <= _MOST_TO_CATCH_UP and len(self.aggregates) <= _MOST_KEPT:
            for stream in log.streams_after(known.position, among=self.aggregates if held < behind else None):
                self.aggregates.pop(stream, None)
                self.next_up.discard(stream)
        else:
            self.forget()
        self.head = log.head

    def forget(self) -> None:
        self.head = None
        self.aggregates.clear()
        self.next_up.clear()

    def keep_or_drop(self, streams: Iterable[str], now: datetime) -> None:
        for stream in streams:
            execution = self.aggregates.get(stream)
            self.next_up.discard(stream)
            if type(execution) is not ExecutionState:
                self.aggregates.pop(stream, None)
            elif not execution.claim:
                if len(self.next_up) < _MOST_NEXT_UP and _is_small_and_due(execution, now):
                    self.next_up.add(stream)
                else:
                    del self.aggregates[stream]


def _is_small_and_due(execution: ExecutionState, now: datetime) -> bool:
    pending, progress = execution.pending, execution.progress
    if pending is None or pending.hold or pending.due_at > now or progress.loops or execution.version > 50:
        return False
    outputs = sum(len(result.output or b"") for result in progress.results.values())
    return len(execution.input or b"") + outputs < _MOST_BYTES_NEXT_UP
