"""The audit timeline: each event as a line that a person can read."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

from ...domain import events as e
from ...domain.enums import LIVE, Ending
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.times import plural, spoken_moment
from ...domain.values.payloads import decode
from ...domain.wording.decisions import explain, how_it_failed

_STOPPED = {
    Ending.CANCELLED: 'stopped before step "{}", as it was cancelled',
    Ending.LOOP_GUARD: 'stopped at step "{}" by the loop guard',
    Ending.PASSED_OVER: 'reached the end, having passed over step "{}"',
}
_SAVED = {None: "", "rerun": " A checkpoint is saved.", "recovery": " A checkpoint is saved, for recoveries only."}
_REPORTED = {"filtered": "filtered out", "listed": "having listed its items"}
_PLAIN: dict[type[e.Event], str] = {
    e.ExecutionSucceeded: "The execution succeeded.",
    e.ManualRerunRequested: "A manual rerun was requested.",
    e.CancelRequested: "A cancellation was requested.",
    e.ExecutionResolved: "The execution was resolved.",
    e.ExecutionPurged: "Its input, outputs, error text and notes were erased.",
    e.ExecutionSetAside: "It was set aside, since an event of it or of its flow cannot be read: `rerun-ledger verify` "
    "names the event. It goes on by itself after an upgrade or a restore, and can be cancelled or purged.",
    e.ExecutionTakenBack: "It can be read again, and is no longer set aside.",
    e.FlowCreated: "The flow was created.",
    e.FlowSwitchedOn: "The flow was switched on.",
    e.FlowDeleted: "The flow was deleted.",
    e.WorkersPaused: "Workers were paused for the whole ledger.",
    e.WorkersResumed: "Workers were resumed.",
}


@dataclass(frozen=True)
class Entry:
    """One event. It belongs to `execution_id` or to `flow`; with neither, to the whole ledger."""

    position: int
    at: datetime
    event: str
    by: str
    text: str
    execution_id: str | None
    flow: str | None
    flow_version: int | None
    facts: dict[str, Any]
    payload: Any  # The input, output, error, note or config; None if there is none, or it was erased.

    @classmethod
    def of(cls, recorded: e.Recorded, zone: tzinfo = UTC, flow_version: int | None = None) -> "Entry":
        stream, event = recorded.originator_id, recorded.event
        return cls(
            position=recorded.position,
            at=recorded.at,
            event=type(event).__name__,
            by=recorded.by,
            text=describe(event, recorded.at, zone),
            execution_id=ExecutionState.id_in(stream),
            flow=FlowState.id_in(stream),
            flow_version=getattr(event, "flow_version", flow_version),
            facts=event.model_dump(mode="json", exclude_none=True),
            payload=decode(recorded.payload),
        )


def timeline(own: list[e.Recorded], around: Iterable[e.Recorded], zone: tzinfo = UTC) -> list[Entry]:
    """An execution's events, with those of its flow and of the ledger that fell within its life."""
    state = ExecutionState.fold(None, own)
    assert state is not None

    def touched(recorded: e.Recorded) -> bool:
        during = recorded.position < own[-1].position or state.status in LIVE
        caused = getattr(recorded.event, "execution", None) == state.id
        return caused or (during and recorded.position > state.position)

    entries, version = [], state.origin.flow_version
    for recorded in sorted([*own, *filter(touched, around)], key=lambda each: each.position):
        if isinstance(recorded.event, e.AttemptStarted):
            version = recorded.event.flow_version
        is_own = recorded.originator_id == state.stream
        entries.append(Entry.of(recorded, zone, version if is_own else None))
    return entries


def describe(event: e.Event, at: datetime, zone: tzinfo = UTC) -> str:
    match event:
        case e.Decision():
            return explain(event, at, zone)
        case e.StepEvent():
            return _describe_step(event, at, zone)
        case e.AttemptEvent():
            return f"Attempt {event.attempt} {_describe_attempt(event)}."
        case e.ExecutionStarted():
            handles = f', to handle the failure of "{event.handles}"' if event.handles else ""
            return f'The execution was accepted for flow "{event.flow}"{handles}.'
        case e.FlowEdited():
            edits = ", ".join(event.edits) or "no change to what is in force"
            return f"The flow was edited ({edits}) and is at version {event.flow_version}."
        case e.FlowSwitchedOff():
            cause = f', since "{event.execution}" spent its budget of reruns' if event.execution else ""
            return f"The flow was switched off{cause}."
        case e.FlowPurged():
            return f"The config of the flow's versions up to {event.flow_version} was erased."
        case e.BreakerOpened():
            return f"The outage breaker opened after {plural(event.failures, 'retryable failure')} in a row."
        case e.BreakerClosed():
            cause = f'"{event.execution}" succeeded' if event.execution else "the policy no longer has one"
            return f"The outage breaker closed, since {cause}."
    return _PLAIN[type(event)]


def _describe_attempt(event: e.AttemptEvent) -> str:
    match event:
        case e.AttemptStarted():
            reuses = f", reusing {plural(event.reuses, 'recorded result')}" if event.reuses else ""
            return f"({event.kind}) started on version {event.flow_version}{reuses}"
        case e.AttemptHandedBack():
            return f'was handed back at step "{event.step}", for a worker to go on with; nothing is spent'
        case e.AttemptLost():
            return f'was lost at step "{event.step}": the lease of {event.worker} ran out'
        case e.AttemptStopped():
            return _STOPPED[event.ending].format(event.step)
        case e.InputCompleted():
            return "recorded the defaults that the input's type made up"
    return "resumed"


def _describe_step(event: e.StepEvent, at: datetime, zone: tzinfo) -> str:
    places = [f"visit {event.visit}"] if event.visit > 1 else []
    places += [] if event.item is None else [f"item {event.item + 1}"]
    where = f" ({', '.join(places)})" if places else ""
    step = f'Step "{event.step}"{where}'
    match event:
        case e.StepSucceeded():
            routed = f' and routed to "{event.goto}"' if event.goto else ""
            routed += " in the background; its result is not stored" if event.background else ""
            return f"{step} succeeded{routed}." + _SAVED[event.checkpoint]
        case e.StepFailed():
            passed = "; its rule says to continue" if event.passed_over else ""
            return f"{step} {how_it_failed(event.error, event.status)}{passed}."
        case e.StepSkipped():
            cause = f'it needs "{event.needs}", which has no output' if event.needs else "its filter said no"
            return f"{step} was skipped: {cause}."
        case e.LoopStarted():
            return f"{step} has {plural(event.items, 'item')}."
        case e.DelayStarted():
            return f"{step} waits until {spoken_moment(event.until, at, zone)}."
    assert isinstance(event, e.LateReportNoted)
    outcome = _REPORTED.get(event.outcome, event.outcome)
    return f"{step} was reported as {outcome} by a worker that no longer held attempt {event.attempt}; ignored."
