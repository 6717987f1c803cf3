"""A person's requests of executions. One call, a bulk call and its dry run all use the same request."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

from ...domain.enums import LIVE, Reason, Status
from ...domain.errors import NotAllowed, OutsideScope
from ...domain.events import Act, Decision, Planned
from ...domain.execution import repairs, requests, waiting
from ...domain.execution.keeping import Kept, is_too_recent
from ...domain.execution.repairs import Asking, Repair
from ...domain.execution.state import ExecutionState
from ...domain.execution.waiting import Sent
from ...domain.times import plural
from ...domain.wording.decisions import explain
from ...domain.wording.plans import named
from ...domain.work import Work, unknown_execution
from ..maintenance.inbox import require_in_log
from ..writing.unit_of_work import UnitOfWork

UNKNOWN_EXECUTION = "unknown_execution"
WRONG_STATUS = "wrong_status"
NO_LONGER_MATCHES = "no_longer_matches"
CHANGED_SINCE = "changed_since"
ALREADY_DONE = "already_done"
INVALID_CORRECTION = "invalid_correction"
OUTSIDE_SCOPE = "outside_scope"


@dataclass(frozen=True, slots=True)
class BulkResult:
    """What became of one execution or, in a dry run, what would."""

    id: str
    done: bool
    reason: str  # A `Reason`, or one of the words above.
    text: str
    # Of a rerun or a replay that is granted. See `Plan`.
    repeats: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    reuses: tuple[str, ...] = ()
    due_at: datetime | None = None
    new_id: str | None = None  # Of a replay. A dry run makes none.
    given: tuple[str, ...] = ()
    conditional: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    correction: str | None = None  # A digest of its corrected input, given results and new keys.
    along: tuple[str, ...] = ()  # The children and error handlers that a cancel or a purge takes with it.
    forecast: str | None = None  # For a preview, where `text` says that it is done: the same in the future tense.
    as_of: int | None = field(default=None, compare=False)  # The log's position when a dry run began.


def _done(execution: ExecutionState, reason: str, text: str, forecast: str, along: Iterable[str] = ()) -> BulkResult:
    return BulkResult(execution.id, True, reason, text, along=tuple(along), forecast=forecast)


Request = Callable[[Work, ExecutionState], BulkResult]


@dataclass(slots=True)
class Rerun:
    repair: Repair
    asking: Asking
    zone: tzinfo = UTC

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        answer = repairs.rerun(work, execution, self.repair, self.asking)
        return _answered(execution, answer, work.now, self.zone, self.repair.digest)


@dataclass(slots=True)
class Replay:
    repair: Repair
    asking: Asking
    new_id: str | None
    zone: tzinfo = UTC

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        answer = repairs.replay(work, execution, self.repair, self.asking, self.new_id)
        return _answered(execution, answer, work.now, self.zone, self.repair.digest)


@dataclass(slots=True)
class Undo:
    asking: Asking
    zone: tzinfo = UTC

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        return _answered(execution, repairs.undo(work, execution, self.asking), work.now, self.zone)


@dataclass(slots=True)
class Signal:
    sent: Sent

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if waiting.send(work, execution, self.sent):
            return BulkResult(execution.id, True, "signalled", "It has the signal.")
        return BulkResult(execution.id, False, ALREADY_DONE, "It has had a signal with that key.")


_sentence = lru_cache(16)(explain)  # Most of a bulk action's answers are equal.


def _answered(
    execution: ExecutionState, answer: Decision, now: datetime, zone: tzinfo, correction: str | None = None
) -> BulkResult:
    text = _sentence(answer, now, zone)
    if not isinstance(answer, Planned):
        return BulkResult(execution.id, False, answer.reason, text)
    plan = answer.repeats or (), answer.runs or (), answer.reused or ()
    marked = answer.given or (), answer.conditional or (), answer.removed or (), answer.added or ()
    new_id = vars(answer).get("replay")
    return BulkResult(execution.id, True, answer.reason, text, *plan, answer.due_at, new_id, *marked, correction)


def _check_reach(work: Work, relatives: Iterable[ExecutionState]) -> None:
    if work.scope and not all(map(work.reaches, relatives)):
        raise OutsideScope("This would also change a child or an error handler of it that is outside your scope.")


def _live_descendants(work: Work, execution: ExecutionState) -> Iterator[ExecutionState]:
    for call in execution.progress.calls.values():
        for child in (each for each in work.related(call.ids) if each.status in LIVE):
            yield child
            yield from _live_descendants(work, child)


@dataclass(frozen=True)
class Cancel:
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        _check_reach(work, descendants := list(_live_descendants(work, execution)))
        versions = [each.version for each in descendants]
        version, was_undoing = execution.version, execution.is_undoing
        requests.cancel(work, execution, self.note)
        along = [each.id for each, before in zip(descendants, versions, strict=True) if each.version != before]
        if was_undoing:
            return BulkResult(
                execution.id, False, ALREADY_DONE, "Its undo steps have begun; a cancel does not stop them."
            )
        if execution.is_undoing:
            texts = "It is cancelled, and its undo steps follow.", "It would stop, and its undo steps would follow."
            return _done(execution, Reason.CANCELLED, *texts, along)
        stopped = execution.status is Status.CANCELLED
        if execution.version == version:
            text = "It was already cancelled." if stopped else "It was already told to stop before its next step."
            return BulkResult(execution.id, False, ALREADY_DONE, text)
        if stopped:
            return _done(execution, Reason.CANCELLED, "It is cancelled.", "It would stop at once.", along)
        return _done(
            execution,
            Reason.CANCELLED,
            "It stops before its next step; the step under way finishes.",
            "It would stop before its next step; the step under way would finish.",
            along,
        )


@dataclass(frozen=True)
class Resolve:
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if execution.status is Status.RESOLVED:
            return BulkResult(execution.id, False, ALREADY_DONE, "It was already resolved.")
        requests.resolve(work, execution, self.note)
        return _done(execution, Reason.RESOLVED, "It is resolved.", "It would be closed for good.")


@dataclass(frozen=True)
class SetLabel:
    name: str
    value: str | None
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if (execution.labels or {}).get(self.name) == self.value:
            return BulkResult(execution.id, False, ALREADY_DONE, "Its label is like that already.")
        requests.set_label(work, execution, self.name, self.value, self.note)
        return BulkResult(execution.id, True, "label_set", "Its label is set.")


@dataclass(frozen=True)
class SetPreserved:
    preserved: bool
    note: bytes | None

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if execution.preserved == self.preserved:
            text = "It is under a legal hold already." if self.preserved else "It is under no legal hold."
            return BulkResult(execution.id, False, ALREADY_DONE, text)
        requests.set_preserved(work, execution, self.preserved, self.note)
        if not self.preserved:
            return _done(execution, "released", "Its legal hold has ended.", "Its legal hold would end.")
        too_late = " Its data was erased earlier." if execution.purged else ""
        texts = f"It is under a legal hold.{too_late}", f"It would be under a legal hold.{too_late}"
        return _done(execution, "preserved", *texts)


@dataclass(frozen=True)
class Refusable:
    """Puts a refusal of the request on record, and makes it the result."""

    act: Act
    note: bytes | None
    request: Request

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        try:
            return self.request(work, execution)
        except NotAllowed as refusal:
            requests.record_refusal(work, execution, self.act, str(refusal), self.note)
            otherwise = OUTSIDE_SCOPE if isinstance(refusal, OutsideScope) else WRONG_STATUS
            reason = refusal.reason if isinstance(refusal, Kept) else otherwise
            return BulkResult(execution.id, False, reason, str(refusal))


@dataclass(frozen=True)
class Purge:
    note: bytes | None
    ended_by: datetime | None = None
    zone: tzinfo = UTC
    at: datetime | None = None  # Its `min_retention` must have passed by then.

    def __call__(self, work: Work, execution: ExecutionState) -> BulkResult:
        if self.ended_by and (execution.status in LIVE or execution.changed_at > self.ended_by):
            return BulkResult(execution.id, False, NO_LONGER_MATCHES, "It did not end that long ago. It is left alone.")
        _check_reach(work, holders := requests.copy_holders(work, execution))
        with_data, had_note = [it for it in holders if it.has_payloads], any(it.has_purge_note for it in holders)
        if self.at and _is_kept(work, with_data, self.at) and not _is_kept(work, with_data, work.now):
            return BulkResult(
                execution.id,
                False,
                CHANGED_SINCE,
                "Its min_retention had not passed at the preview, so it is left alone.",
            )
        was_live = execution.status in LIVE
        requests.purge(work, execution, self.note, self.zone)
        if had_note and not (with_data or self.note):
            texts = "The note of its earlier purge is erased.", "The note of its earlier purge would be erased."
            return _done(execution, Reason.DATA_PURGED, *texts)
        if not with_data:
            return BulkResult(execution.id, False, ALREADY_DONE, "It was already purged.")
        shown = [id for id in execution.replays if not work.scope or work.find_in_scope(id)]
        replays = named(shown) if shown else None
        copies = f" Its replays keep their own copies until they are purged: {replays}." if replays else ""
        along = f", with that of {plural(len(holders) - 1, 'child or handler', 'children or handlers')}"
        return _done(
            execution,
            Reason.DATA_PURGED,
            f"Its data is erased{', and what was pending is called off' * was_live}.{copies}",
            f"Its data would be erased{along * (len(holders) > 1)}"
            f"{', and what is pending would be called off' * was_live}.{copies}",
            [it.id for it in with_data if it is not execution],
        )


def _is_kept(work: Work, executions: list[ExecutionState], at: datetime) -> bool:
    return any(is_too_recent(each, work.flow(each.flow).policy, at) for each in executions)


@dataclass(frozen=True)
class RequestOfOne:
    id: str
    request: Request

    def __call__(self, work: UnitOfWork) -> BulkResult:
        if not isinstance(self.id, str) or not self.id.isprintable():
            raise unknown_execution(self.id)
        require_in_log(work, [self.id])
        if (execution := work.find_in_scope(self.id)) is None:
            raise unknown_execution(self.id)
        return self.request(work, execution)
