"""What the oracle remembers of a flow, and how it reads a definition."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ....domain import events as e
from ....domain.enums import Edit
from ....domain.flow.definition import Definition
from ....domain.flow.steps import StepSpec
from ....domain.policy.model import Policy
from . import require
from .owed_events import OwedEvents


@dataclass
class FlowModel:
    name: str
    versions: list[Definition]
    settings: bytes | None
    edits: list[set[Edit]] = field(default_factory=list)  # The first led to version 2.
    off_since: datetime | None = None
    off_spells: list[tuple[datetime, datetime]] = field(default_factory=list)
    paused: bool = False
    resumed_at: datetime | None = None
    deleted: bool = False
    begun: list[tuple[str | None, datetime, timedelta]] = field(default_factory=list)  # Share, time and rate's period.
    # The breaker
    failures_in_a_row: int = 0
    breaker_open: bool = False
    next_probe_at: datetime | None = None
    releases: Counter[datetime] = field(default_factory=Counter)

    @property
    def policy(self) -> Policy:
        return self.versions[-1].policy

    def see(self, recorded: e.Recorded, owed_events: OwedEvents) -> None:
        event, at = recorded.event, recorded.at
        match event:
            case e.FlowEdited():
                self._edit(event.definition, recorded.payload)
                require(set(event.edits) == self.edits[-1], "An edit is recorded as another kind than it was.")
                if self.breaker_open and self.policy.breaker is None:
                    owed_events.owe(e.BreakerClosed, None)
            case e.FlowSwitchedOff():
                if event.execution:
                    owed_events.see(event, event.execution)
                self.off_since = at
            case e.FlowSwitchedOn():
                self.off_spells.append((self.off_since or at, at))
                self.off_since = None
            case e.FlowPaused():
                self.paused = True
            case e.FlowResumed():
                self.paused, self.resumed_at = False, at
            case e.FlowDeleted():
                self.deleted, self.paused = True, False
            case e.BreakerOpened():
                owed_events.see(event, event.execution)
                self.breaker_open = True
                self.note_probe(at)
            case e.BreakerClosed():
                owed_events.see(event, event.execution)
                self.breaker_open = False
                self.releases.clear()

    def note_probe(self, at: datetime) -> None:
        if self.breaker_open and self.policy.breaker:
            self.next_probe_at = at + self.policy.breaker.probe_every

    def _edit(self, new: Definition, settings: bytes | None) -> None:
        old = self.versions[-1]
        before, after = steps_of(old), steps_of(new)
        changed = {
            Edit.CONFIG: settings != self.settings or any(before.get(n, step) != step for n, step in after.items()),
            Edit.STRUCTURE: list(before) != list(after),
            Edit.TRIGGER: trigger_of(old) != trigger_of(new),
            Edit.POLICY: old.policy != new.policy,
        }
        self.edits.append({edit for edit in changed if changed[edit]})
        periods = [each.policy.rate.per for each in self.versions if each.policy.rate]
        if new.policy.rate and periods and new.policy.rate.per < periods[-1]:
            self.begun.clear()
        self.versions.append(new)
        self.settings = settings


def trigger_of(definition: Definition) -> object:
    return definition.trigger, definition.schedule


def steps_of(definition: Definition) -> dict[str, StepSpec]:
    return {step.name: step for step in definition.steps}


def only_waits(step: StepSpec) -> bool:
    """A delay, or a wait for a signal. Neither has an effect."""
    return step.waits or step.delay is not None or step.until is not None or (step.computed and not step.calls)
