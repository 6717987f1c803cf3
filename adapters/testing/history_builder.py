"""Writes the histories of a run as its events are recorded."""

from datetime import datetime

from ...domain import events as e
from ...domain.enums import LIVE, ErrorKind
from ...domain.execution.state import ExecutionState
from ...domain.execution.walk import Action
from ...domain.flow.steps import UNDO
from ...projections.views.records import Decision
from .history import AttemptRun, Call, CallOutcome, History, RepairRun, Run, StepOutcome, StepRun

_Key = tuple[str, int, int | None]
"""A step, a visit and an item."""

_OUTCOMES: dict[type[e.Event], StepOutcome] = {
    e.StepSucceeded: "succeeded",
    e.StepFailed: "failed",
    e.StepSkipped: "skipped",
    e.SignalTaken: "succeeded",
    e.WaitTimedOut: "timed_out",
    e.StepUndone: "undone",
}
_DISTURBANCES = (
    *(e.RunRequested, e.UndoRequested, e.ChildrenMended, e.CancelRequested, e.ExecutionResolved, e.ExecutionPurged),
    *(e.AttemptHandedBack, e.RerunHeld),
)


class HistoryBuilder:
    def __init__(self, flow: str, step_names: tuple[str, ...]) -> None:
        self._flow, self.run = flow, Run(step_names)
        self._open: dict[str, dict[_Key, Call]] = {}  # By execution.
        self._replays: dict[str, RepairRun] = {}  # By the new execution's id.

    def see(self, execution: ExecutionState, recorded: e.Recorded) -> None:
        """Before the event is applied to the execution."""
        event, at, id = recorded.event, recorded.at, execution.id
        if isinstance(event, e.ExecutionStarted) and event.flow == self._flow:
            repairs = [self._replays.pop(id)] if id in self._replays else []
            history = History(id, self.run.step_names, repairs=repairs, labels=dict(event.labels or {}))
            history.undisturbed = not event.replays
            self.run.histories[id], self._open[id] = history, {}
            return
        if id not in self.run.histories:
            return
        history = self.run.histories[id]
        if execution.status in LIVE:
            latest = execution.started_at + history.elapsed
            expected_by = max(execution.pending.due_at, latest) if execution.pending else latest
            history.undisturbed &= latest <= at <= expected_by
            history.elapsed = at - execution.started_at
        history.undisturbed &= not isinstance(event, _DISTURBANCES)
        self._extend(history, recorded)
        self._end_calls(history, event, at)

    def see_commit(self, execution: ExecutionState, now: datetime) -> None:
        """A call begins when a worker is given it, which is no event."""
        if execution.id not in self.run.histories:
            return
        history, before = self.run.histories[execution.id], self._open[execution.id]
        history.status, after = execution.status, dict[_Key, Call]()
        for key in (key for key in _under_way(execution) if key[0] in self.run.step_names):
            if not (call := before.pop(key, None)):
                attempt = execution.attempts[-1]
                call = Call(execution.id, key[0], now, attempt.number, attempt.kind, *key[1:])
                history.calls.append(call)
                self.run.calls.append(call)
            after[key] = call
        self._end_all(execution.id, "abandoned", now)
        self._open[execution.id] = after

    def _extend(self, history: History, recorded: e.Recorded) -> None:
        event, at = recorded.event, recorded.at
        if isinstance(event, e.AttemptStarted):
            history.attempts.append(AttemptRun(event.kind, at))
        elif isinstance(event, e.Decision):
            history.decisions.append(Decision.of(recorded))
            if isinstance(event, e.RerunScheduled) and (event.from_step or event.given):
                history.repairs.append(RepairRun("rerun", at, event.from_step, event.repeats or ()))
            elif isinstance(event, e.ReplayGranted) and event.replay and event.reused:
                self._replays[event.replay] = RepairRun("replay", at, event.from_step, event.repeats or ())
        elif isinstance(event, e.OutputGiven):
            attempt = len(history.attempts) + 1
            history.steps.append(StepRun(event.step, "given", at, attempt, event.visit, None, None, None))
        elif isinstance(event, e.StepEvent) and (outcome := _OUTCOMES.get(type(event))):
            error = (event.error, event.status) if isinstance(event, e.StepFailed) else (None, None)
            history.steps.append(StepRun(event.step, outcome, at, event.attempt, event.visit, event.item, *error))

    def _end_calls(self, history: History, event: e.Event, at: datetime) -> None:
        under_way = self._open[history.id]
        if isinstance(event, e.AttemptLost):
            for step, visit, item in under_way:
                history.steps.append(StepRun(step, "lost", at, event.attempt, visit, item, None, None))
            self._end_all(history.id, "lost", at)
        elif isinstance(event, e.AttemptHandedBack):
            self._end_all(history.id, "handed_back", at)
        elif isinstance(event, e.StepSucceeded | e.StepFailed | e.StepSkipped | e.StepUndone):
            step = UNDO + event.step if isinstance(event, e.StepUndone) else event.step
            if not (call := under_way.pop((step, event.visit, event.item), None)):
                return
            call.ended_at = at
            if isinstance(event, e.StepSkipped):  # Its filter said no, so its code was never called.
                history.calls.remove(call)
                self.run.calls.remove(call)
            elif isinstance(event, e.StepFailed):
                call.outcome = "timed_out" if event.error is ErrorKind.TIMEOUT else "failed"
                call.error, call.status, call.retry_after = event.error, event.status, event.retry_after
                call.retryable = event.retryable is None
            else:
                call.outcome = "succeeded"

    def _end_all(self, id: str, outcome: CallOutcome, at: datetime) -> None:
        for call in self._open[id].values():
            call.outcome, call.ended_at = outcome, at
        self._open[id].clear()


def _under_way(execution: ExecutionState) -> list[_Key]:
    walk, progress = execution.walk, execution.progress
    if not (execution.claim and walk and (move := walk.next_move(execution))):
        return []
    ended = progress.joined | progress.left_out.keys()
    keys: list[_Key] = [(*visit, None) for visit in walk.background.items() if visit not in ended]
    if move.action is Action.RUN and not move.step.suspends:
        items: list[int | None] = [*move.open] if move.open else [move.item]
        keys += [(move.step.name, move.visit, item) for item in items]
    return keys
