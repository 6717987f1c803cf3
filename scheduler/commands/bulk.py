"""One request of many executions, held to what its preview showed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from ...domain.errors import InvalidArgument, NotAllowed
from ...domain.execution.requests import copy_holders
from ...domain.execution.state import ExecutionState
from ...domain.work import Work, unknown_execution
from ..maintenance.inbox import require_in_log
from ..writing.unit_of_work import UnitOfWork
from .executions import (
    ALREADY_DONE,
    CHANGED_SINCE,
    INVALID_CORRECTION,
    NO_LONGER_MATCHES,
    UNKNOWN_EXECUTION,
    WRONG_STATUS,
    BulkResult,
    Request,
)

OtherChange = Callable[[UnitOfWork, ExecutionState, int], str | None]
"""Names a change since a position that bears on a request, outside the execution's own events."""


def flow_edit(work: UnitOfWork, execution: ExecutionState, since: int) -> str | None:
    return None if 0 <= work.flow(execution.flow).defined_at <= since else "Its flow was edited since the preview"


def change_under_purge(work: UnitOfWork, execution: ExecutionState, since: int) -> str | None:
    """A purge takes children and handlers too, and what kept any of them at the preview may be gone."""
    holders = [each for each in copy_holders(work, execution) if each.has_payloads]
    unplaced = [each.stream for each in holders if each.last_position < 0]  # This process wrote them last.
    stored = work.store.histories.load(ExecutionState, unplaced, False).states if unplaced else {}
    for holder in holders:
        read = stored.get(holder.stream) or holder
        if read.version != holder.version or not 0 <= read.last_position <= since:
            return "A child or an error handler of it has changed since the preview"
        if (edit := flow_edit(work, holder, since)) and _has_had_min_retention(work, holder.flow):
            return edit
    return None


def _has_had_min_retention(work: Work, flow: str) -> bool:
    return any(version.definition.policy.min_retention for version in work.flow(flow).versions.values())


def taken_along(result: BulkResult) -> dict[str, BulkResult]:
    """The results of the relatives that one result includes."""
    texts = f"It was done along with {result.id!r}.", f"It would be done along with {result.id!r}."
    return {id: BulkResult(id, True, result.reason, texts[0], forecast=texts[1]) for id in result.along}


_substance = attrgetter("reason", "runs", "reuses", "given", "correction")


def _check_as_previewed(result: BulkResult, previewed: BulkResult) -> None:
    """A dry run's results do not carry its options, which are easily forgotten."""
    if _substance(result) != _substance(previewed):
        raise InvalidArgument(
            f"This would do something else to {result.id!r} than the dry run says. "
            "Give the dry run's action, options and corrections again."
        )


@dataclass(frozen=True)
class RequestOfEach:
    """What would be an error for one execution is its result here."""

    ids: list[str]
    request_for: Callable[[ExecutionState, int], Request | BulkResult]  # Given how many of them have been done.
    matches: Callable[[ExecutionState], bool] | None
    unchanged_since: int | None = None
    other_change: OtherChange | None = None
    new_ids: Collection[str] = ()  # That the ledger has made up for these requests.
    previewed: Mapping[str, BulkResult] | None = None  # By a dry run, which each must then agree with.
    along: Mapping[str, BulkResult] = field(default_factory=dict)  # Of those that earlier commits took along.

    def __call__(self, work: UnitOfWork) -> list[BulkResult]:
        for id in self.ids if self.unchanged_since is not None else ():
            work.evict_if(id, lambda cached: cached.last_position < 0)
        require_in_log(work, [id for id in self.ids if id.isprintable()])
        work.assume_new(self.new_ids)
        # Before any is acted on, since what is done to a parent changes its children too.
        changes = {id: self._change(work, id) for id in self.ids}
        results, done, along = [], 0, dict(self.along)
        for id in self.ids:
            results.append(along.get(id) or self._result(work, id, done, changes[id]))
            if results[-1].along:
                along |= taken_along(results[-1])
            done += results[-1].done
            if self.previewed and results[-1].done:
                _check_as_previewed(results[-1], self.previewed[id])
        return results

    def _result(self, work: Work, id: str, done: int, change: str | None) -> BulkResult:
        execution = work.find_in_scope(id)
        if execution is None:
            return BulkResult(id, False, UNKNOWN_EXECUTION, str(unknown_execution(id)))
        request = self.request_for(execution, done)
        if isinstance(request, BulkResult) and request.reason == ALREADY_DONE:
            return request  # It has changed too, but through this very request.
        if change:
            return BulkResult(id, False, CHANGED_SINCE, f"{change}, so it is left alone.")
        if self.matches and not self.matches(execution):
            text = f"It is now {execution.status} and does not match the filter, so it is left alone."
            return BulkResult(id, False, NO_LONGER_MATCHES, text)
        try:
            return request if isinstance(request, BulkResult) else request(work, execution)
        except NotAllowed as refusal:
            return BulkResult(id, False, WRONG_STATUS, str(refusal))
        except InvalidArgument as refusal:
            return BulkResult(id, False, INVALID_CORRECTION, str(refusal))

    def _change(self, work: UnitOfWork, id: str) -> str | None:
        if (since := self.unchanged_since) is None or not (execution := work.find_in_scope(id)):
            return None
        if not 0 <= execution.last_position <= since:
            return f"It has changed since the preview (it is {execution.status})"
        return self.other_change(work, execution, since) if self.other_change else None
