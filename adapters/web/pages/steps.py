"""The steps picture: each step of an execution, by what its timeline says of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from ....domain.enums import Status
from ....domain.flow.steps import UNDO, StepSpec
from ....projections.views.outlook import Outlook
from ....projections.views.records import Execution, FlowInfo
from ....projections.views.timeline import Entry

_STATES = {
    "StepSucceeded": "succeeded",
    "StepUndone": "succeeded",
    "SignalTaken": "succeeded",
    "StepFailed": "failed",
    "LoopFailed": "failed",
    "StepSkipped": "skipped",
    "OutputGiven": "given",
    "OutputStoodIn": "stood_in",
    "DelayStarted": "delayed",
    "WaitStarted": "waiting",
    "WaitTimedOut": "timed_out",
    "LoopStarted": "begun",
    "ChildrenStarted": "begun",
    "AttemptLost": "lost",
    "AttemptHandedBack": "handed_back",
}


@dataclass
class StepRow:
    name: str
    spec: StepSpec | None  # None once an edit has removed it.
    params: Any = None
    state: str = "not_reached"
    since: datetime | None = None  # While a worker has it.
    last: Entry | None = None
    error: Entry | None = None  # Of its last failure.
    failures: int = 0
    children: int | None = None
    items: int | None = None
    outcomes: dict[int, str] = field(default_factory=dict)  # By item: succeeded, failed or skipped.

    @property
    def is_undo(self) -> bool:
        return self.name.startswith(UNDO)

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.outcomes.values())

    def note(self, entry: Entry) -> None:
        facts, state = entry.facts, _STATES[entry.event]
        self.state, self.last = state, entry
        if entry.event == "StepFailed":
            self.failures, self.error = self.failures + 1, entry
        if entry.event == "ChildrenStarted":
            self.children = facts["children"]
        elif entry.event == "LoopStarted":
            self.items, self.outcomes = facts["items"], self.outcomes if facts.get("again") else {}
            self.state = "begun" if self.items else "succeeded"
        elif "item" in facts and entry.event != "LoopFailed":
            self.outcomes[facts["item"]] = "skipped" if facts.get("skipped") else state
            if state == "succeeded" or facts.get("skipped") or facts.get("parallel"):
                self.state = "begun"  # The loop goes on.


def step_rows(
    execution: Execution, flow: FlowInfo, entries: Sequence[Entry], standing: Sequence[str], outlook: Outlook
) -> list[StepRow]:
    """Undo steps come last, in the order in which they would run. `standing` are steps that are not all undone."""
    specs = (*flow.definition.steps, *reversed(flow.definition.undo_steps.values()))
    rows = {spec.name: StepRow(spec.name, spec, flow.params.get(spec.name)) for spec in specs}
    for entry in entries:
        for name in rows.keys() & entry.facts.get("under_way", ()):
            rows[name].state = "interrupted"
        if entry.event in _STATES:
            name = UNDO * (entry.event == "StepUndone") + entry.facts["step"]
            (rows.get(name) or rows.setdefault(name, StepRow(name, None))).note(entry)
        elif entry.event == "StepsRenamed":
            for old, new in entry.facts["names"].items():
                if (former := rows.get(old)) and former.spec is None and new in rows:
                    rows[new] = replace(rows.pop(old), name=new, spec=rows[new].spec, params=rows[new].params)
        elif entry.event == "AttemptResumed":
            for row in rows.values():
                row.state = "succeeded" if row.state == "delayed" else row.state
    for row in rows.values():
        row.state = _present_state(row, execution, standing)
    for row in rows.values():
        if (undo := rows.get(UNDO + row.name)) and undo.state == "succeeded":
            row.state = "undone"
    for step in outlook.running:
        if outlook.attempt and step.name in rows:
            rows[step.name].state, rows[step.name].since = outlook.attempt, step.since
    return sorted(rows.values(), key=lambda row: row.is_undo)


def _present_state(row: StepRow, execution: Execution, standing: Sequence[str]) -> str:
    if row.state in ("waiting", "delayed"):
        return "waiting" if execution.status is Status.WAITING else "begun"
    if row.state == "begun" and row.is_undo:
        return "begun" if row.name.removeprefix(UNDO) in standing else "succeeded"
    if row.state == "begun" and row.counts["succeeded"] == row.items:
        return "succeeded"
    return row.state
