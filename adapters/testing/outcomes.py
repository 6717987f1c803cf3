"""The outcomes that simulated workers report, each with the event that should come of it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ...domain import events as e
from ...domain.execution.outcomes import Failed, Listed, Outcome, RetryAfter, Succeeded, error_detail
from ...domain.execution.results import END
from ...domain.execution.walk import Action, Move
from ...domain.flow.steps import UNDO
from .oracle import Violation
from .oracle.executions import ExecutionModel
from .scenario import Error

RETRY_AFTER: dict[RetryAfter | None, float | None] = {
    None: None,
    "120": 120,
    0.503: 0.503,
    "1m0s": 60,
    "9999999999": 9_999_999_999,
    "-1": -1,
}
"""What a service may send, and the seconds that it stands for."""

DETAIL = error_detail("StepError", "simulated")


class Expected(NamedTuple):
    event: type[e.Event]
    facts: dict[str, object]

    @classmethod
    def of(cls, move: Move, event: type[e.Event], **facts: object) -> "Expected":
        return cls(event, {"step": move.step.name, "visit": move.visit, "item": move.item, **facts})


def success(
    move: Move, model: ExecutionModel, now: datetime, goto: str | None = None, items: int = 2
) -> tuple[Outcome, Expected]:
    step = move.step
    if move.action is Action.LIST_ITEMS:
        listed, loop = Listed(str(list(range(items))).encode(), items), model.results.loops.get((step.name, move.visit))
        if step.calls:
            return listed, Expected.of(move, e.ChildrenStarted, children=items)
        if loop and not loop.finished.issubset(range(items)):  # A correction took away an item that has run.
            return listed, Expected.of(move, e.StepFailed, retryable=False)
        return listed, Expected.of(move, e.LoopStarted, items=items)
    if move.undoes:
        return Succeeded(b"{}"), Expected.of(move, e.StepUndone, step=step.name.removeprefix(UNDO))
    if step.calls:
        return Succeeded(b"{}"), Expected.of(move, e.ChildrenStarted, children=1)
    if step.is_delay:
        return Succeeded(b'"3m"'), Expected.of(move, e.DelayStarted, until=now + timedelta(minutes=3))
    succeeded = Expected.of(move, e.StepSucceeded, goto=goto or None, finishes=goto == END or None)
    return Succeeded(None if step.background else b"{}", goto), succeeded


def failure(move: Move, error: Error, retry_after: RetryAfter | None = None) -> tuple[Outcome, Expected]:
    facts = {"retry_after": RETRY_AFTER.get(retry_after, retry_after), "retryable": None if error.retryable else False}
    failed = Failed(error.kind, DETAIL, error.status, retry_after, error.retryable)
    return failed, Expected.of(move, e.StepFailed, error=error.kind, status=error.status, **facts)


def check_recorded(recorded: Sequence[e.Recorded], expected: Sequence[Expected]) -> None:
    """They are the first events of the commit."""
    for place, (kind, facts) in enumerate(expected):
        event = recorded[place].event if place < len(recorded) else None
        if type(event) is not kind or any(getattr(event, fact) != value for fact, value in facts.items()):
            raise Violation(f"What the worker did should be on record as {kind.__name__} with {facts}.")
