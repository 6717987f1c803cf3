"""A person's requests of executions. One call, a bulk call and its dry run all use the same request."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

from ...domain.enums import LIVE, Reason, Status
from ...domain.errors import NotAllowed
from ...domain.events import RerunScheduled
from ...domain.execution import requests
from ...domain.execution.state import ExecutionState
from ...domain.wording.decisions import explain
from ...domain.work import Work, unknown_execution
from ..maintenance.inbox import require_in_log
from ..writing.unit_of_work import UnitOfWork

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


Request = Callable[[Work, ExecutionState], BulkResult]


@dataclass(frozen=True)
class Rerun:
    note: bytes | None
    command_id: str | None = None
    zone: tzinfo = UTC

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        answer = requests.rerun(work, execution, self.note, self.command_id)
        text = explain(answer, work.now, self.zone)
        if isinstance(answer, RerunScheduled):
            return BulkResult(execution.id, True, answer.reason, text, answer.repeats or ())
        return BulkResult(execution.id, False, answer.reason, text)


@dataclass(frozen=True)
class Cancel:
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        already = execution.status is Status.CANCELLED
        requests.cancel(work, execution, self.note)
        stopped = execution.status is Status.CANCELLED
        text = "It is cancelled." if stopped else "It stops before its next step; the step under way finishes."
        return BulkResult(execution.id, True, Reason.CANCELLED, "It was already cancelled." if already else text)


@dataclass(frozen=True)
class Resolve:
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        text = "It was already resolved." if execution.status is Status.RESOLVED else "It is resolved."
        requests.resolve(work, execution, self.note)
        return BulkResult(execution.id, True, Reason.RESOLVED, text)


@dataclass(frozen=True)
class Purge:
    ended_by: datetime | None = None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if self.ended_by and (execution.status in LIVE or execution.changed_at > self.ended_by):
            return BulkResult(execution.id, False, NO_LONGER_MATCHES, "It did not end that long ago. It is left alone.")
        had_data, was_live = execution.has_payloads, execution.status in LIVE
        requests.purge(work, execution)
        text = "Its data is erased" + (", and what was pending is called off." if was_live else ".")
        return BulkResult(execution.id, True, Reason.DATA_PURGED, text if had_data else "It was already purged.")


@dataclass(frozen=True)
class RequestOfOne:
    id: str
    request: Request

    def __call__(self, work: UnitOfWork) -> BulkResult:
        if not isinstance(self.id, str) or not self.id.isprintable():
            raise unknown_execution(self.id)
        require_in_log(work, [self.id])
        return self.request(work, work.execution(self.id))


@dataclass(frozen=True)
class RequestOfEach:
    """What would be an error for one execution is its result here."""

    ids: list[str]
    request: Request
    matches: Callable[[ExecutionState], bool]

    def __call__(self, work: UnitOfWork) -> list[BulkResult]:
        require_in_log(work, [id for id in self.ids if id.isprintable()])
        return [self._result(work, id) for id in self.ids]

    def _result(self, work: Work, id: str) -> BulkResult:
        execution = work.find_execution(id) if id.isprintable() else None
        if execution is None:
            return BulkResult(id, False, UNKNOWN_EXECUTION, str(unknown_execution(id)))
        if not self.matches(execution):
            text = f"It is now {execution.status} and does not match the filter, so it is left alone."
            return BulkResult(id, False, NO_LONGER_MATCHES, text)
        try:
            return self.request(work, execution)
        except NotAllowed as refusal:
            return BulkResult(id, False, WRONG_STATUS, str(refusal))
