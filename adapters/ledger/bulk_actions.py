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
        if not _still_matches(execution, filter):
            text = f"It has moved on since it was selected, and is now {execution.status}. It is left alone."
            return BulkResult(id, False, NO_LONGER_MATCHES, text)
        try:
            return action(work, execution, note, zone)
        except NotAllowed as refusal:
            return BulkResult(id, False, WRONG_STATUS, str(refusal))

    return [act(id) for id in ids]


def _still_matches(execution: ExecutionState, filter: Filter) -> bool:
    """Of what a filter names, only these can change."""
    status, step, error = filter.get("status"), filter.get("step"), filter.get("error")
    if status and execution.status not in ([status] if isinstance(status, str) else status):
        return False
    if step is None and error is None:
        return True
    row = listing_row(execution)
    return step in (None, row.step) and (error is None or str(error) in (row.error, str(row.error_status)))
