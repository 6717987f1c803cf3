"""Reads a log event by event, and raises `Violation` at the first that the rules do not allow."""

import re
from datetime import datetime

import orjson

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Reason, Status
from ....domain.wording.decisions import explain
from . import Violation, children, corrections, require, undoing, waits
from .claims import see_attempt
from .executions import ExecutionModel, Upcoming
from .expected import compare
from .flows import FlowModel
from .holds import may_hold, must_hold, shares_of
from .matching import is_retryable
from .owed_events import OwedEvents
from .renames import new_names, rename
from .results import Done
from .spending import Entry, Failure, Spending
from .steps import AttemptPath
from .verdicts import owed

_QUOTED = re.compile(r'"[^"]*"')
_ENDS_NO_CALL = (e.StepSkipped, e.LoopStarted, e.LoopFailed, e.OutputStoodIn, e.ChildrenStarted, e.ChildrenJoined)


class LogChecker:
    def __init__(self) -> None:
        self.flows: dict[str, FlowModel] = {}
        self.models: dict[str, ExecutionModel] = {}
        self.paused = False
        self._paths: dict[str, AttemptPath] = {}
        self._owed_events = OwedEvents()
        self._replays: dict[str, tuple[e.ReplayRequested, e.ReplayGranted]] = {}  # By the new execution's id.

    def see(self, recorded: e.Recorded) -> None:
        event, (sort, _, name) = recorded.event, recorded.originator_id.partition(":")
        if isinstance(event, e.ExecutionStarted):
            self._see_start(name, event, recorded)
        elif sort == "e":
            status = (model := self.models[name]).status
            self._see_execution(model, recorded)
            model.status_since = model.status_since if model.status is status else recorded.at
        elif isinstance(event, e.FlowCreated):
            self.flows[name] = FlowModel(name, [event.definition], recorded.payload)
        elif sort == "f":
            self.flows[name].see(recorded, self._owed_events)
        elif isinstance(event, e.WorkersPaused | e.WorkersResumed):
            self.paused = isinstance(event, e.WorkersPaused)

    def check_commit(self) -> None:
        self._owed_events.check_none_owed()

    def check_settled(self, model: ExecutionModel, now: datetime) -> None:
        if verdict := owed(model, self.flows, now):
            raise Violation(f"A decision is missing: {model.id} is owed {verdict}.")

    def check_not_idle(self, model: ExecutionModel, now: datetime) -> None:
        """After a worker has looked, whatever is still due has a true cause on record."""
        if model.upcoming and model.upcoming.due_at <= now:
            self.check_settled(model, now)
            require(
                model.hold in self._causes(model, now), f"{model.id} is due, and waits with no true cause on record."
            )

    def _causes(self, model: ExecutionModel, now: datetime) -> list[Reason]:
        return must_hold(model, self.models.values(), self.paused, now) + may_hold(model, now)

    def _count_for_breaker(self, model: ExecutionModel) -> None:
        flow, failure = model.flow, model.failure
        if flow.policy.breaker is None or model.mid_attempt or model.status is Status.UNDONE:
            return
        if failure is None:
            flow.failures_in_a_row = 0
            self._owed_events.owe(e.BreakerClosed, model.id, flow.breaker_open)
        elif failure.error and failure.retryable and is_retryable(flow.policy, failure.error, failure.status):
            flow.failures_in_a_row += 1
            if flow.failures_in_a_row >= flow.policy.breaker.failures and not flow.breaker_open:
                self._owed_events.owe(e.BreakerOpened, model.id)

    # Executions

    def _see_start(self, id: str, event: e.ExecutionStarted, recorded: e.Recorded) -> None:
        flow, through = self.flows[event.flow], tuple[str, ...]()
        require(id not in self.models, f"{id} was started twice.")
        require(not flow.deleted, "An execution was started on a deleted flow.")
        if cause := event.handles or event.parent or event.replays:
            self._owed_events.see(event, cause)
        if event.handles:
            failed = self.models[event.handles]
            through = (*failed.handed_through, failed.flow.name)
        upcoming = Upcoming(AttemptKind.INITIAL, event.due_at or recorded.at)
        input = recorded.payload and orjson.loads(recorded.payload)
        model = self.models[id] = ExecutionModel(
            id, flow, event.labels or {}, through, upcoming, len(flow.versions), input
        )
        _see_shares(model, event)
        if event.parent:
            children.see_start(model, self.models[event.parent], event)
        elif event.replays:
            request, grant = self._replays.pop(id)
            require(max(upcoming.due_at, recorded.at) == grant.due_at, f"{id} is not due when its grant says.")
            model.upcoming = upcoming._replace(grant=grant)
            corrections.expect_with_replay(model, self.models[event.replays], request, self._owed_events)

    def _see_execution(self, model: ExecutionModel, recorded: e.Recorded) -> None:
        event, at = recorded.event, recorded.at
        if isinstance(event, e.Decision):
            self._see_decision(model, event, at)
            return
        is_owed = model.undecided or model.asked or model.owes_undo
        require(not is_owed, f"A decision is missing: {model.id} went on without one.")
        match event:
            case e.LateReportNoted() | e.ActRefused():
                pass
            case e.ExecutionPreserved() | e.ExecutionReleased():
                model.preserved = isinstance(event, e.ExecutionPreserved)
            case e.AttemptStarted() | e.AttemptResumed():
                self._see_claim(model, event, at)
            case e.AttemptEvent() | e.ExecutionSucceeded() | e.ExecutionUndone():
                require(model.status is Status.RUNNING, f"{model.id} is {model.status}, yet an attempt of it went on.")
                self._see_progress(model, event, at)
                self._count_for_breaker(model)
            case e.Request():
                self._see_request(model, event, at)
            case e.InputCorrected():
                self._owed_events.see(event, model.id)
                corrections.see_input(model, recorded.payload)
            case e.OutputGiven():
                self._owed_events.see(event, model.id)
                corrections.see_output(model, event)
            case e.StepsRenamed():
                require(model.upcoming and model.upcoming.kind, "Steps were renamed with no attempt about to begin.")
                self.check_settled(model, at)
                require(
                    event.names == new_names(model), f"The renamed steps are {new_names(model)}, not {event.names}."
                )
                rename(model, event.names)
            case e.SharesChanged():
                _see_shares(model, event)
            case e.SignalReceived():
                waits.see_signal(model, event, at)
            case e.SignalsUnused():
                require(model.signals, f"{model.id} had taken all its signals.")
            case e.TurnCame():
                children.see_turn(model, at)
            case e.ParentUndone():
                self._owed_events.see(event, model.id)
                model.parent_undone = True
            case e.ChildrenEnded():
                children.see_end(model, at)
            case e.CancelRequested():
                require(not model.undoing, f"{model.id} was cancelled while it was being undone.")
                model.closing = Reason.CANCELLED
                children.see_cancel(model, event, self._owed_events)
            case e.ExecutionResolved() if model.upcoming:
                model.closing = Reason.RESOLVED
            case e.ExecutionResolved():
                model.become(Status.RESOLVED)
            case e.ExecutionPurged():
                require(not model.mid_attempt, f"{model.id} was purged in the middle of an attempt.")
                require(not model.is_kept(at), f"{model.id} was purged while its data had to be kept.")
                model.purged, model.closing = True, Reason.DATA_PURGED if model.upcoming else None
            case _:
                raise Violation(f"Nothing called for this {type(event).__name__}.")

    def _see_request(self, model: ExecutionModel, event: e.Request, at: datetime) -> None:
        if isinstance(event, e.ChildrenMended):
            require(children.is_mended(model), f"{model.id} went on as mended, and it is not.")
            assert model.failure is not None
            mended = model.failure.step, model.failure.visit
            model.passed_over = [each for each in model.passed_over if (each.step, each.visit) != mended]
        else:
            self.check_settled(model, at)
        if isinstance(event, e.ManualRerunRequested) and event.by_parent:
            children.see_rerun_by_parent(model, event, at)
        elif isinstance(event, e.ManualRerunRequested):
            children.check_count(model, event, at)
        model.asked = event

    def _see_claim(self, model: ExecutionModel, event: e.AttemptEvent, at: datetime) -> None:
        upcoming = model.upcoming
        if upcoming is None:
            raise Violation(f"{model.id} was picked up while it was {model.status}.")
        require(upcoming.due_at <= at, f"{model.id} was picked up before it was due.")
        self.check_settled(model, at)
        require(model.shares == shares_of(model), f"{model.id} was picked up under labels that no longer count.")
        for reason in must_hold(model, self.models.values(), self.paused, at):
            raise Violation(f"{model.id} was picked up, and should have been held ({reason}).")
        require(getattr(event, "kind", None) is upcoming.kind, "What was picked up is not what was pending.")
        if isinstance(event, e.AttemptStarted):
            see_attempt(model, upcoming, event, at)
        elif model.delay:
            model.results.done[model.delay] = Done("delay")
        require(event.attempt == len(model.attempts), "Attempts are not numbered in order.")
        model.mid_attempt, model.delay, self._paths[model.id] = True, None, AttemptPath(model, self._owed_events)
        model.become(Status.RUNNING)

    def _see_progress(self, model: ExecutionModel, event: e.Event, at: datetime) -> None:
        match event:
            case e.StepEvent():
                if model.undoing:
                    undoing.see_undo_step(model, event, at, self._owed_events)
                else:
                    self._paths[model.id].see_step(event, at)
                if not isinstance(event, _ENDS_NO_CALL):
                    model.begun = None
            case e.AttemptStopped():
                self._paths[model.id].see_stop(event, at)
            case e.AttemptLost():
                undoing.see_loss(model, event)
                item = -1 if event.item is None else event.item
                model.fail(Failure(Ending.LOST, event.step, at, visit=event.visit or 1, item=item))
            case e.AttemptHandedBack():
                model.become(Status.QUEUED, Upcoming(None, at, step=event.step))
            case e.ExecutionSucceeded():
                self._paths[model.id].see_success()
            case e.ExecutionUndone():
                undoing.see_undone(model, event)
        if model.status is not Status.RUNNING or model.undecided:
            for step in getattr(event, "under_way", None) or ():  # Nobody waited to see how it ended.
                model.results.given_up.setdefault((step, 1), "ran")

    # Decisions

    def _see_decision(self, model: ExecutionModel, event: e.Decision, at: datetime) -> None:
        sentence = explain(event, at)
        has_gap = (event.step is None and 'step "None"' in sentence) or re.search(
            r"\bNone\b", _QUOTED.sub("", sentence)
        )
        require(sentence.endswith(".") and not has_gap, "A decision has no whole sentence.")
        require(event.flow_version == len(model.flow.versions), "A decision names another version than applied.")
        if isinstance(event, e.RerunHeld) and event.reason is not Reason.STEP_REPLACED:
            require(model.upcoming and model.upcoming.due_at <= at, f"{model.id} was held before it was due.")
            require(event.reason in self._causes(model, at), f"{model.id} was held without cause ({event.reason}).")
            require(event.reason is not model.hold, "The same hold was recorded twice.")
        else:
            compare(event, owed(model, self.flows, at, event.draw or 0))
        request, model.asked = model.asked, None
        match event:
            case e.RerunHeld():
                model.hold = event.reason
            case e.RerunReleased():
                model.hold = None
            case e.RerunScheduled():
                self._see_grant(model, event)
                if isinstance(request, e.ManualRerunRequested):
                    corrections.expect_with_rerun(model, request, self._owed_events)
            case e.ReplayGranted() if event.replay and isinstance(request, e.ReplayRequested):
                self._replays[event.replay] = request, event
                self._owed_events.owe(e.ExecutionStarted, model.id)
            case e.RerunNotScheduled():
                self._see_end(model, event, at)
            case e.SlotDropped() if model.failure:
                model.spent.entries.append(Entry("slot", model.failure))
                if model.upcoming and event.due_at:
                    model.become(model.status, model.upcoming._replace(due_at=event.due_at))

    @staticmethod
    def _see_grant(model: ExecutionModel, event: e.RerunScheduled) -> None:
        assert event.due_at is not None
        if event.reason is Reason.RETRYABLE_ERROR and model.flow.policy.jitter:
            require(event.draw is not None and 0 <= event.draw <= 1, "The jitter that was drawn is not on record.")
        if event.kind is AttemptKind.UNDO:  # Undo steps have a budget of their own.
            model.spent = Spending()
            undoing.begin(model)
        spent, is_automatic = model.spent, event.kind in (AttemptKind.AUTO, AttemptKind.RECOVERY)
        if event.renewed:
            spent.entries = []
        if model.failure and is_automatic and not event.by_parent:
            by_policy = event.reason is Reason.RETRYABLE_ERROR
            spent.entries.append(Entry("granted by the policy" if by_policy else "granted otherwise", model.failure))
        model.undecided, spent.first_failure_at = False, event.first_failure_at or spent.first_failure_at
        upcoming = Upcoming(event.kind, event.due_at, event, from_step=event.from_step)
        model.become(Status.SCHEDULED if is_automatic else Status.QUEUED, upcoming)
        model.hold = Reason.AWAITING_TURN if event.awaits_turn else None

    def _see_end(self, model: ExecutionModel, event: e.RerunNotScheduled, at: datetime) -> None:
        if model.mid_attempt and model.upcoming:
            unmet = model.failure if event.reason is Reason.DEADLINE_PASSED else None
            model.fail(unmet or Failure(Ending.CANCELLED, model.upcoming.step, at))
        if event.reason is Reason.FLOW_SWITCHED_OFF and model.failure:
            model.spent.entries.append(Entry("slot", model.failure))
        if event.switches_off:
            model.switched_flow_off = True
            self._owed_events.owe(e.FlowSwitchedOff, model.id)
        self._owed_events.owe(e.ExecutionStarted, model.id, event.outcome is Status.HANDED_OVER)
        model.undecided, model.closing, model.owes_undo = False, None, event.undo == "follows"
        model.become(event.outcome)


def _see_shares(model: ExecutionModel, event: e.ExecutionStarted | e.SharesChanged) -> None:
    model.shares = event.share, event.rate_share
    require(
        model.shares == shares_of(model), f"{model.id} should be counted under {shares_of(model)}, not {model.shares}."
    )
    if model.hold not in (Reason.STEP_REPLACED, Reason.AWAITING_TURN):
        model.hold = None
