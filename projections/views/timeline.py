"""The audit timeline: each event as a line that a person can read."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from itertools import accumulate
from typing import Any

from ...domain import events as e
from ...domain.enums import LIVE
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.values.noted import value_in
from ...domain.values.payloads import ENCRYPTED, decode
from .changes import Change, differences
from .event_texts import describe

_NOTED = (e.InputCorrected, e.OutputGiven, e.SignalReceived)
_NOTES = (
    *(e.Request, e.CancelRequested, e.ExecutionResolved, e.LabelSet, e.ExecutionPurged, e.ActRefused),
    *(e.ExecutionPreserved, e.ExecutionReleased, e.EditNoted, e.FlowSwitchedOff, e.FlowSwitchedOn, e.FlowDeleted),
    *(e.FlowPurged, e.RetentionConfirmed, e.WorkersPaused, e.WorkersResumed, e.DefaultPolicySet),
    *(e.EncryptionRequested, e.Exported, e.ArchivingStarted, e.FlowPaused, e.FlowResumed),
)
_TOUCH_NO_EXECUTION = (e.ActRefused, e.EditNoted, e.Exported, e.ArchivingStarted)
_MOST_CHANGES_IN_TEXT = 5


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
    note: str | None = None
    changes: tuple[Change, ...] = ()  # What a correction changed. Only a timeline has them, and a purge erases them.
    encrypted: bool = False  # It has a payload whose key this process lacks, which reads as `ENCRYPTED`.
    refused: bool = False

    @classmethod
    def of(cls, recorded: e.Recorded, zone: tzinfo = UTC, flow_version: int | None = None) -> "Entry":
        stream, event = recorded.originator_id, recorded.event
        payload = None if type(event) is e.KeyAdded else decode(recorded.payload)  # That one is a secret.
        note = payload if isinstance(event, _NOTES) else None
        if isinstance(event, _NOTED) and isinstance(noted := payload, dict):
            note, payload = noted.get("note"), noted.get("value")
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
            payload=payload,
            note=note,
            encrypted=payload is ENCRYPTED,
            refused=isinstance(event, e.Refused | e.ActRefused),
        )


def timeline(own: list[e.Recorded], around: list[e.Recorded], zone: tzinfo = UTC) -> list[Entry]:
    """An execution's events, with those of its flow and of the ledger that fell within its life."""
    state = ExecutionState.of(own)

    def touched(recorded: e.Recorded) -> bool:
        during = recorded.position < own[-1].position or state.status in LIVE
        caused = getattr(recorded.event, "execution", None) == state.id
        is_about_it = (caused or during) and not isinstance(recorded.event, _TOUCH_NO_EXECUTION)
        return is_about_it and recorded.position > state.position

    entries, version, changes = list[Entry](), state.origin.flow_version, _corrections(own)
    times, seen, notes = times_shown(own), 0, edit_notes(around)
    for recorded in sorted([*own, *filter(touched, around)], key=lambda each: each.position):
        if isinstance(recorded.event, e.AttemptStarted):
            version = recorded.event.flow_version
        is_own = recorded.originator_id == state.stream
        entry = Entry.of(recorded, zone, version if is_own else None)
        if isinstance(recorded.event, e.FlowDefined):
            entry = replace(entry, note=notes.get(recorded.event.flow_version))
        # Another stream's event keeps between its neighbours, so that its clock moves none of the execution's own.
        at = times[seen] if is_own else max(min([entry.at, *times[seen : seen + 1]]), entries[-1].at)
        entry, seen = entry if at == entry.at else replace(entry, at=at), seen + is_own
        entries.append(_with_changes(entry, changes[entry.position]) if changes.get(entry.position) else entry)
    return entries


def edit_notes(history: list[e.Recorded]) -> dict[int, str | None]:
    """Of a flow, by its version."""
    return {each.event.flow_version: decode(each.payload) for each in history if isinstance(each.event, e.EditNoted)}


def times_shown(history: list[e.Recorded]) -> list[datetime]:
    """An event whose clock was behind has the time of the one before it."""
    return list(accumulate((each.at for each in history), max))


def _corrections(own: list[e.Recorded]) -> dict[int, tuple[Change, ...]]:
    """By position, what each corrected input or result has changed."""
    if not any(isinstance(each.event, _NOTED) for each in own):
        return {}
    state, found = ExecutionState(""), {}
    for recorded in own:
        event, before = recorded.event, None
        if isinstance(event, e.InputCorrected):
            name, before = "input", state.input
        elif isinstance(event, e.OutputGiven) and (result := state.progress.results.get((event.step, event.visit))):
            name, before = "output", result.output
        if before and recorded.payload:
            after = decode(value_in(recorded.payload))
            if after is not ENCRYPTED and (old := decode(before)) is not ENCRYPTED:
                found[recorded.position] = tuple(differences(name, old, after, into_lists=True))
        state.apply(recorded)
    return found


def _with_changes(entry: Entry, changes: tuple[Change, ...]) -> Entry:
    shown = [change.text for change in changes[:_MOST_CHANGES_IN_TEXT]]
    shown += [f"and {len(changes) - len(shown):,} more"] if len(changes) > len(shown) else []
    return replace(entry, text=f"{entry.text} {'; '.join(shown)}.", changes=changes)
