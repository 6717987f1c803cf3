"""The execution-list projection: one row for each execution, and the counts kept beside the rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import orjson

from ...domain import events as e
from ...domain.enums import LIVE, Ending, Reason, Status
from ...domain.execution.state import ExecutionState
from ...domain.policy.admission import limit_key_of
from ...domain.times import to_micros

UNLISTED = frozenset(
    {e.StepSucceeded, e.StepSkipped, e.LoopStarted, e.LateReportNoted, e.InputCompleted, e.StepUndone, e.OutputStoodIn}
)
"""Events that by themselves change no row of any projection."""

MICROS_PER_HOUR = 3_600_000_000
_UNCOUNTED = (Ending.CANCELLED, Ending.UNDONE)
_RUNNING, _SCHEDULED = Status.RUNNING, Status.SCHEDULED


class ListingRow(NamedTuple):
    """Times are microseconds since 1970. Nothing here is erasable data."""

    position: int
    id: str
    flow: str
    status: str
    started_at: int
    changed_at: int
    attempts: int
    labels: str | None
    rested_at: int | None  # While it is at rest with payloads that retention may erase.
    # While scheduled
    next_rerun_at: int | None
    rerun: int | None
    reruns: int | None
    # While it has an unmended failure, or is held
    reason: str | None
    step: str | None
    error: str | None
    error_status: int | None
    # While running
    limit_key: str | None
    kind: str | None
    worker: str | None


_new_row = partial(tuple.__new__, ListingRow)  # In half the time of the constructor.

Tally = tuple[str, str, str, str, int]
"""What executions are counted by: flow, status, failed step, error, HTTP status. Blank where there is none."""


def listing_row(execution: ExecutionState) -> ListingRow:
    status, labels, pending = execution.status, execution.labels, execution.pending
    changed_at = to_micros(execution.changed_at)
    next_rerun_at = rerun = reruns = reason = step = error = error_status = limit_key = kind = worker = None
    if status is _RUNNING:
        attempt = execution.attempts[-1]
        limit_key = limit_key_of(execution.flow, execution.group, execution.share)
        kind, worker = attempt.kind, attempt.worker
    elif execution.set_aside:
        reason = Reason.SET_ASIDE
    elif execution.decision:
        reason = execution.decision.reason
        if failure := execution.failure:
            step, error, error_status = failure.step, failure.error or failure.ending, failure.status
        if status is _SCHEDULED and pending and pending.grant:
            next_rerun_at, reruns = to_micros(pending.due_at), pending.grant.limit
            rerun = (pending.grant.number or 0) + pending.dropped
        elif status is Status.QUEUED and pending and pending.grant and pending.due_at > execution.changed_at:
            next_rerun_at = to_micros(pending.due_at)  # A manual one that a pace has put off.
    rested_at = changed_at if status not in LIVE and execution.has_payloads and not execution.preserved else None
    return _new_row(
        (
            execution.position,
            execution.id,
            execution.flow,
            status,
            to_micros(execution.started_at),
            changed_at,
            len(execution.attempts),
            orjson.dumps(labels).decode() if labels else None,
            rested_at,
            next_rerun_at,
            rerun,
            reruns,
            reason,
            step,
            error,
            error_status,
            limit_key,
            kind,
            worker,
        )
    )


def tally_of(execution: ExecutionState) -> Tally:
    failure = execution.failure
    if failure is None or execution.decision is None or execution.set_aside:
        return execution.flow, execution.status, "", "", 0
    return (
        execution.flow,
        execution.status,
        failure.step,
        failure.error or failure.ending,
        failure.status or 0,
    )


def ended_attempts(execution: ExecutionState) -> int:
    attempts = execution.attempts
    return len(attempts) - 1 if attempts and attempts[-1].ended_at is None else len(attempts)


def activity_of(execution: ExecutionState, skip: int = 0) -> Iterator[tuple[int, str]]:
    """The hour and outcome ("failed" or "recovered") of each ended attempt past the first `skip`."""
    for attempt in execution.attempts[skip:]:
        if attempt.ended_at and attempt.ending not in _UNCOUNTED and (attempt.ending or _has_failed(execution)):
            yield to_micros(attempt.ended_at) // MICROS_PER_HOUR, "failed" if attempt.ending else "recovered"


def activity_only_in_format_1(execution: ExecutionState) -> Iterator[tuple[int, str]]:
    """It counted the success of any rerun as a recovery, even where the attempts before were only cancelled."""
    if execution.status is Status.SUCCEEDED and len(execution.attempts) > 1 and not _has_failed(execution):
        yield to_micros(execution.attempts[-1].ended_at or execution.changed_at) // MICROS_PER_HOUR, "recovered"


def _has_failed(execution: ExecutionState) -> bool:
    attempts = execution.attempts
    return len(attempts) > 1 and any(each.ending and each.ending not in _UNCOUNTED for each in attempts)
