"""What people and programs ask of an execution. A request that is already met records nothing."""

from datetime import UTC, timedelta, tzinfo

from .. import events as e
from ..enums import LIVE, Status
from ..errors import NotAllowed
from ..flow.state import FlowState
from ..names import MAX_LABELS
from ..work import Work
from .keeping import check_not_kept
from .owed_decisions import record_decisions
from .own_ids import handler_of
from .setting_aside import set_aside_if_unreadable
from .state import ExecutionState

_RESOLVABLE = (Status.FAILED, Status.PARTIAL, Status.SCHEDULED)
_LONGEST_CAUSE = 1000


def set_label(work: Work, execution: ExecutionState, name: str, value: str | None, note: bytes | None = None) -> None:
    """Without a `value` it is removed."""
    labels = execution.labels or {}
    if labels.get(name) != value:
        if execution.unreadable:
            raise execution.unreadable
        if name not in labels and len(labels) >= MAX_LABELS:
            raise NotAllowed(f"{execution.id!r} has {MAX_LABELS} labels, which is the limit. Remove one first.")
        work.record(execution, e.LabelSet(name=name, value=value), note)


def check_cancellable(execution: ExecutionState) -> None:
    if execution.status not in (*LIVE, Status.CANCELLED, Status.UNDONE):
        way_out = " Resolve it instead." if execution.status in _RESOLVABLE else ""
        raise NotAllowed(f"{execution.id!r} is {execution.status}, so there is nothing to cancel.{way_out}")


def cancel(work: Work, execution: ExecutionState, note: bytes | None = None, by_parent: bool = False) -> None:
    """A step under way finishes and is recorded; it is cancelled before its next one, and so are its children.

    It does not stop undo steps, or a cancel that is sent twice would.
    """
    check_cancellable(execution)
    if execution.status in LIVE and not (execution.closing or execution.is_undoing):
        set_aside_if_unreadable(work, execution)
        work.record(execution, e.CancelRequested(by_parent=by_parent or None), note)
        record_decisions(work, execution, work.flow(execution.flow))
        for call in execution.progress.calls.values():
            for child in work.related(call.ids):
                if child.status in LIVE:
                    cancel(work, child, by_parent=True)


def check_resolvable(execution: ExecutionState) -> None:
    if execution.status not in (*_RESOLVABLE, Status.RESOLVED):
        way_out = " Cancel it instead." if execution.status in LIVE else ""
        raise NotAllowed(
            f"{execution.id!r} is {execution.status}; only a failed, partial or scheduled execution can be "
            f"resolved.{way_out}"
        )


def resolve(work: Work, execution: ExecutionState, note: bytes | None = None) -> None:
    check_resolvable(execution)
    if execution.status is not Status.RESOLVED:
        set_aside_if_unreadable(work, execution)
        work.record(execution, e.ExecutionResolved(), note)
        record_decisions(work, execution, work.flow(execution.flow))


def set_preserved(work: Work, execution: ExecutionState, preserved: bool, note: bytes | None = None) -> None:
    if execution.preserved != preserved:
        set_aside_if_unreadable(work, execution)
        work.record(execution, e.ExecutionPreserved() if preserved else e.ExecutionReleased(), note)


def record_refusal(work: Work, of: ExecutionState | FlowState, act: e.Act, cause: str, note: bytes | None) -> None:
    if isinstance(of, ExecutionState):
        set_aside_if_unreadable(work, of)
    work.record(of, e.ActRefused(act=act, cause=cause[:_LONGEST_CAUSE]), note)


def copy_holders(work: Work, execution: ExecutionState) -> list[ExecutionState]:
    """The execution, its children, and the error handlers that were given a copy of an input; and so on."""
    holders = [execution]
    for holder in holders:
        if handler := handler_of(work, holder):
            holders.append(handler)
        for call in holder.children.values():
            holders += work.related(call.ids)
    return holders


def is_erasable(execution: ExecutionState, note: bytes | None = None) -> bool:
    """The note of its last purge goes with a purge that has none, so that a repeat of the first changes nothing."""
    return execution.has_payloads or (execution.has_purge_note and note is None)


def purge(work: Work, execution: ExecutionState, note: bytes | None = None, zone: tzinfo = UTC) -> None:
    """Erases its payloads, and those of its children and error handlers: all of them, or none."""
    holders = copy_holders(work, execution)
    for holder in holders:
        relative = "child" if holder.origin.parent else "error handler"
        who = repr(holder.id) if holder is execution else f"Its {relative} {holder.id!r}"
        if is_erasable(holder, note):
            check_not_kept(holder, work.flow(holder.flow).policy, work.now, who, zone)
        if holder.mid_attempt and not holder.set_aside:
            raise NotAllowed(f"{who} is in the middle of an attempt. Let it end, or cancel it, then purge.")
    erase(work, execution, [holder for holder in holders if is_erasable(holder, note)], None, note)


def erase(
    work: Work, first: ExecutionState, holders: list[ExecutionState], retention: timedelta | None, note: bytes | None
) -> None:
    """Without a `retention`, someone asked."""
    for holder in holders:
        set_aside_if_unreadable(work, holder)
        purged = e.ExecutionPurged(
            reason="request" if retention is None else "retention",
            retention=None if retention is None else retention.total_seconds(),
            along_with=None if holder is first else first.id,
        )
        work.record(holder, purged, note)
        record_decisions(work, holder, work.flow(holder.flow))
