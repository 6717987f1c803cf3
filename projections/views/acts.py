"""What people did, or asked for and were refused: one timeline entry for each act."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import tzinfo

from ...domain import events as e
from ...domain.execution.state import ExecutionState
from ...domain.names import DEFAULT_STARTER, WORKER_PREFIX
from .timeline import Entry

REQUESTS = (e.ManualRerunRequested, e.ReplayRequested, e.UndoRequested)
"""The next event answers each."""

KINDS = (
    *(*REQUESTS, e.ExecutionStarted, e.SignalReceived, e.LabelSet, e.CancelRequested, e.ExecutionResolved),
    *(e.ExecutionPreserved, e.ExecutionReleased, e.ExecutionPurged, e.ActRefused, e.Exported),
    *(e.FlowCreated, e.FlowEdited, e.EditNoted, e.FlowSwitchedOff, e.FlowSwitchedOn, e.FlowDeleted, e.FlowPurged),
    *(e.RetentionConfirmed, e.WorkersPaused, e.WorkersResumed, e.DefaultPolicySet, e.EncryptionRequested),
    *(e.FlowPaused, e.FlowResumed, e.ArchivingStarted),
)
"""With those answers, all the events that `acts` needs."""

_TICK = re.compile(r"@\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ(~\d+)?")  # Follows the flow's name in a scheduled start's id.


def acts(records: Iterable[e.Recorded], zone: tzinfo) -> Iterator[Entry]:
    """A request and its answer are one act, which is the refusal's entry if it was refused."""
    last: Entry | None = None
    for recorded in records:
        if isinstance(recorded.event, e.Decision):
            if last and last.position == recorded.position - 1:
                answer = Entry.of(recorded, zone)
                last = replace(answer if answer.refused else last, text=f"{last.text} {answer.text}", note=last.note)
        elif isinstance(recorded.event, e.EditNoted):
            noted = Entry.of(recorded, zone)
            if last and (last.flow, last.flow_version) == (noted.flow, noted.flow_version):
                last = replace(last, note=noted.note)
        elif _is_act(recorded):
            if last:
                yield last
            last = Entry.of(recorded, zone)
    if last:
        yield last


def _is_act(recorded: e.Recorded) -> bool:
    """Not if it only follows from another event, or if a program did it without naming anyone."""
    is_named = not recorded.by.startswith(WORKER_PREFIX)
    match event := recorded.event:
        case e.ExecutionStarted():
            is_tick = _TICK.fullmatch(recorded.originator_id.removeprefix(ExecutionState.prefix + event.flow))
            follows = event.parent or event.handles or event.replays or is_tick
            return is_named and recorded.by != DEFAULT_STARTER and not follows
        case e.ManualRerunRequested():
            return not event.by_parent
        case e.CancelRequested():
            return not (event.by_parent or event.replaced_by)
        case e.ExecutionPurged():
            return event.reason == "request" or (event.reason is None and is_named)
        case e.FlowDefined():
            return event.source != "default" and (is_named or event.source != "code")
        case e.FlowSwitchedOff():
            return event.execution is None
    return True
