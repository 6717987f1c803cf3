"""The small values that an execution's state is made of."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from .. import events as e
from ..enums import AttemptKind, Ending, ErrorKind, Reason, Status


@dataclass(slots=True)
class Attempt:
    """One pass through the flow. `ending` stays None while it runs, and when it succeeds."""

    number: int
    kind: AttemptKind
    flow_version: int
    started_at: datetime
    worker: str
    ended_at: datetime | None = None
    ending: Ending | None = None


class Failure(NamedTuple):
    ending: Ending
    step: str
    at: datetime
    error: ErrorKind | None = None
    status: int | None = None
    retry_after: float | None = None
    detail: bytes | None = None
    retryable: bool = True
    visit: int = 1
    item: int | None = None

    @classmethod
    def of(cls, event: e.StepFailed, at: datetime, detail: bytes | None = None) -> Failure:
        error = event.error, event.status, event.retry_after, detail, event.retryable is None
        return cls(Ending.ERROR, event.step, at, *error, event.visit, event.item)


@dataclass(slots=True)
class Pending:
    """What a worker should pick up next. Without a kind, it is the rest of the present attempt."""

    kind: AttemptKind | None
    due_at: datetime
    grant: e.RerunScheduled | None = None
    hold: Reason | None = None
    dropped: int = 0  # Slots dropped since the grant.
    step: str | None = None  # Where the present attempt stands.


class Suspended(NamedTuple):
    """How an unfinished execution stood when it was set aside."""

    status: Status
    pending: Pending | None
    claim: int
    decision: e.Decision | None
    closing: Reason | None
