"""A person's request of each of several executions, with a refusal as a result and not an error."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import tzinfo

from ...domain import requests
from ...domain.errors import NotAllowed
from ...domain.events import RerunScheduled
from ...domain.execution import ExecutionState
from ...domain.explain import explain
from ...domain.vocabulary import Reason, Status
from ...domain.work import Work, unknown_execution
from ...projections.listing import listing_row
from ..sql.finding import Filter

UNKNOWN_EXECUTION = "unknown_execution"
WRONG_STATUS = "wrong_status"
NO_LONGER_MATCHES = "no_longer_matches"


@dataclass(frozen=True, slots=True)
class BulkResult:
    """What became of one execution or, in a dry run, what would."""

    id: str
    done: bool
    reason: str  # A `Reason`, or one of the three words above.
    text: str
    repeats: tuple[str, ...] = ()  # Steps that succeeded and that the rerun runs again.


Action = Callable[[Work, ExecutionState, bytes | None, tzinfo], BulkResult]


def rerun(work: Work, execution: ExecutionState, note: bytes | None, zone: tzinfo) -> BulkResult:
    answer = requests.rerun(work, execution, note)
    text = explain(answer, work.now, zone)
    if isinstance(answer, RerunScheduled):
        return BulkResult(execution.id, True, answer.reason, text, answer.repeats or ())
    return BulkResult(execution.id, False, answer.reason, text)


def cancel(work: Work, execution: ExecutionState, note: bytes | None, zone: tzinfo) -> BulkResult:
    already = execution.status is Status.CANCELLED
    requests.cancel(work, execution, note)
    stopped = execution.status is Status.CANCELLED
    text = "It is cancelled." if stopped else "It stops before its next step; the step under way finishes."
    return BulkResult(execution.id, True, Reason.CANCELLED, "It was already cancelled." if already else text)


def resolve(work: Work, execution: ExecutionState, note: bytes | None, zone: tzinfo) -> BulkResult:
    text = "It was already resolved." if execution.status is Status.RESOLVED else "It is resolved."
    requests.resolve(work, execution, note)
    return BulkResult(execution.id, True, Reason.RESOLVED, text)


def act_on_each(
    action: Action, note: bytes | None, filter: Filter, zone: tzinfo, work: Work, ids: list[str]
) -> list[BulkResult]:
    def act(id: str) -> BulkResult:
        execution = work.find_execution(id) if id.isprintable() else None
        if execution is None:
            return BulkResult(id, False, UNKNOWN_EXECUTION, str(unknown_execution(id)))
        if not _matches(execution, filter):
            text = f"It is now {execution.status} and does not match the filter, so it is left alone."
            return BulkResult(id, False, NO_LONGER_MATCHES, text)
        try:
            return action(work, execution, note, zone)
        except NotAllowed as refusal:
            return BulkResult(id, False, WRONG_STATUS, str(refusal))

    return [act(id) for id in ids]


def _matches(execution: ExecutionState, filter: Filter) -> bool:
    row, started_at = listing_row(execution), execution.started_at
    status, error = filter.get("status"), filter.get("error")
    since, until = filter.get("since"), filter.get("until")
    return (
        filter.get("flow") in (None, row.flow)
        and (not status or row.status in ([status] if isinstance(status, str) else status))
        and filter.get("step") in (None, row.step)
        and (error is None or str(error) in (row.error, str(row.error_status)))
        and (filter.get("labels") or {}).items() <= (execution.origin.labels or {}).items()
        and (since is None or since <= started_at)
        and (until is None or started_at < until)
    )
