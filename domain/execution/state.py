"""The Execution aggregate: its state, and how each event changes it."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from .. import events as e
from ..aggregate import Aggregate, folds
from ..enums import LIVE, AttemptKind, Ending, Reason, Restart, Status
from .parts import Attempt, Failure, Pending, Suspended
from .progress import Loop, Progress, Result, Visit
from .spending import Spent

if TYPE_CHECKING:
    from .walk import Walk

_NONE: frozenset[Visit] = frozenset()

NEVER_DUE = datetime(9999, 1, 1, tzinfo=UTC)


class ExecutionState(Aggregate):
    prefix = "e:"

    origin: e.ExecutionStarted
    flow: str
    position: int  # Of its first event; this orders executions.
    started_at: datetime
    changed_at: datetime
    status: Status
    input: bytes | None  # As steps get it.
    given_input: bytes | None  # As it was started, which is what a repeated start is compared with.

    # Most executions never set these, so they start as class attributes.
    pending: Pending | None = None
    failure: Failure | None = None
    decision: e.Decision | None = None  # The one that explains its present state.
    undecided = False  # An attempt has ended and its decision is owed.
    asked: e.ManualRerunRequested | None = None  # A request whose decision is owed.
    closing: Reason | None = None  # A person's act that ends whatever is pending.
    claim = 0  # The version of the event that gave a worker the attempt; 0 when none has it.
    group: str | None = None
    passed_over: Failure | None = None  # The first failure that this attempt continued past; a retryable one if any.
    unretryable: tuple[Failure, ...] = ()  # Passed over, and left out until a manual rerun.
    delay: Visit | None = None
    begun: Pending | None = None  # The automatic rerun or recovery that this attempt is, until a step of it has ended.
    joined: frozenset[Visit] = _NONE  # Background steps that succeeded under this claim.
    losses_in_a_row = 0
    switched_flow_off = False
    handler_execution: str | None = None
    purged = False
    has_payloads = True
    set_aside = False
    suspended: Suspended | None = None
    unreadable: Exception | None = None  # If so, this state only stands in for the real one.
    walk: Walk | None = None  # A memo: derived from the rest, and only ever saves time.

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.attempts: list[Attempt] = []
        self.progress = Progress()
        self.spent = Spent()
        self.left_out: dict[Visit, bool] = {}  # This attempt's steps without a result; True if by a failure.
        self.broken_claims: dict[int, int] = {}  # Claim to attempt, where a late report may still come.
        self.answers: dict[str, e.Decision] = {}  # To manual requests, by command id.

    @property
    def mid_attempt(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].ended_at is None

    def _become(self, status: Status, at: datetime, pending: Pending | None = None) -> None:
        self.status, self.changed_at, self.pending = status, at, pending

    def _end_attempt(self, at: datetime, ending: Ending | None) -> None:
        attempt = self.attempts[-1]
        attempt.ended_at, attempt.ending = at, ending
        self.losses_in_a_row = self.losses_in_a_row + 1 if ending is Ending.LOST else 0
        self.claim, self.delay, self.walk, self.begun = 0, None, None, None

    def _fail(self, failure: Failure) -> None:
        self._end_attempt(failure.at, failure.ending)
        self.failure, self.undecided = failure, True

    def _claimed(self, recorded: e.Recorded) -> None:
        self.claim, self.walk, self.decision = recorded.originator_version, None, None
        self.joined = _NONE
        self._become(Status.RUNNING, recorded.at)

    # Its life

    @folds(e.ExecutionStarted)
    def _started(self, event: e.ExecutionStarted, recorded: e.Recorded) -> None:
        self.origin, self.flow = event, event.flow
        self.input = self.given_input = recorded.payload
        self.position, self.started_at = recorded.position, recorded.at
        self._become(Status.QUEUED, recorded.at, Pending(AttemptKind.INITIAL, recorded.at))

    @folds(e.ExecutionSucceeded)
    def _succeeded(self, event: e.Event, recorded: e.Recorded) -> None:
        self._end_attempt(recorded.at, None)
        self.failure = self.closing = None
        self._become(Status.SUCCEEDED, recorded.at)

    @folds(e.ManualRerunRequested)
    def _rerun_requested(self, event: e.ManualRerunRequested, recorded: e.Recorded) -> None:
        self.asked = event
        self.has_payloads |= recorded.payload is not None

    @folds(e.CancelRequested)
    def _cancel_requested(self, event: e.Event, recorded: e.Recorded) -> None:
        self.closing = Reason.CANCELLED

    @folds(e.ExecutionResolved)
    def _resolved(self, event: e.Event, recorded: e.Recorded) -> None:
        self.has_payloads |= recorded.payload is not None
        if self.pending:
            self.closing = Reason.RESOLVED
        else:
            self._become(Status.RESOLVED, recorded.at)

    @folds(e.ExecutionPurged)
    def _purged(self, event: e.Event, recorded: e.Recorded) -> None:
        self.purged, self.has_payloads, self.unretryable = True, False, ()
        self.input = self.given_input = self.passed_over = None
        self.failure = self.failure and self.failure._replace(detail=None)
        self.progress.erase()
        if self.pending:
            self.closing = Reason.DATA_PURGED

    @folds(e.ExecutionSetAside)
    def _set_aside(self, event: e.Event, recorded: e.Recorded) -> None:
        self.suspend(recorded.at)

    def suspend(self, at: datetime) -> None:
        if self.status in LIVE and not self.set_aside:
            self.suspended = Suspended(self.status, self.pending, self.claim, self.decision, self.closing)
            step = (self.pending and self.pending.step) or ""
            self.claim, self.decision, self.closing = 0, None, None
            self._become(Status.QUEUED, at, Pending(None, NEVER_DUE, hold=Reason.SET_ASIDE, step=step))
        self.set_aside = True

    @folds(e.ExecutionTakenBack)
    def _taken_back(self, event: e.Event, recorded: e.Recorded) -> None:
        assert self.set_aside
        if self.suspended:
            status, pending, self.claim, self.decision, self.closing = self.suspended
            if pending:
                pending.hold = None
            self._become(status, recorded.at, pending)
        self.set_aside, self.suspended = False, None

    # Attempts

    @folds(e.AttemptStarted)
    def _attempt_started(self, event: e.AttemptStarted, recorded: e.Recorded) -> None:
        assert self.pending is not None
        if grant := self.pending.grant:
            self.spent.spend(grant, self.failure, recorded.at)
            if grant.restart is not Restart.FAILED_STEP:
                self.progress.keep(event.reuses)
            self.left_out, self.passed_over = {}, None
            if grant.kind is AttemptKind.MANUAL:
                self.unretryable = ()
            else:
                self.begun = self.pending
            for failure in self.unretryable:
                self._pass_over(failure)
        self.attempts.append(Attempt(event.attempt, event.kind, event.flow_version, recorded.at, recorded.by))
        self.group = event.group
        self._claimed(recorded)

    @folds(e.AttemptResumed)
    def _attempt_resumed(self, event: e.Event, recorded: e.Recorded) -> None:
        if self.delay:
            self.progress.results[self.delay] = Result(None, is_delay=True)
        self.delay, self.attempts[-1].worker = None, recorded.by
        self._claimed(recorded)

    @folds(e.AttemptHandedBack)
    def _attempt_handed_back(self, event: e.AttemptHandedBack, recorded: e.Recorded) -> None:
        self.broken_claims[self.claim], self.claim = event.attempt, 0
        self._become(Status.QUEUED, recorded.at, Pending(None, recorded.at, step=event.step))

    @folds(e.AttemptLost)
    def _attempt_lost(self, event: e.AttemptLost, recorded: e.Recorded) -> None:
        self.broken_claims[self.claim] = event.attempt
        self._fail(Failure(Ending.LOST, event.step, recorded.at, visit=event.visit or 1, item=event.item))

    @folds(e.AttemptStopped)
    def _attempt_stopped(self, event: e.AttemptStopped, recorded: e.Recorded) -> None:
        if event.ending is Ending.PASSED_OVER:
            assert self.passed_over is not None
            self._fail(self.passed_over._replace(ending=event.ending, at=recorded.at))
        else:
            self._fail(Failure(event.ending, event.step, recorded.at))

    @folds(e.InputCompleted)
    def _input_completed(self, event: e.Event, recorded: e.Recorded) -> None:
        self.input = recorded.payload

    # Steps

    @folds(e.StepSucceeded)
    def _step_succeeded(self, event: e.StepSucceeded, recorded: e.Recorded) -> None:
        visit, self.begun = (event.step, event.visit), None
        if event.item is not None:
            self.progress.loops[visit].add(recorded.payload)
            self.progress.close_loop_if_done(visit)
            return
        self.progress.results[visit] = Result(recorded.payload, event.goto, event.checkpoint)
        self.progress.size += len(recorded.payload or b"")
        if event.background:
            self.progress.results[visit] = Result(None, is_background=True)
            self.joined |= {visit}

    @folds(e.StepFailed)
    def _step_failed(self, event: e.StepFailed, recorded: e.Recorded) -> None:
        failure, self.begun = Failure.of(event, recorded.at, recorded.payload), None
        if not event.passed_over:
            self._fail(failure)
            return
        self._pass_over(failure)
        if not failure.retryable:
            self.unretryable += (failure,)

    def _pass_over(self, failure: Failure) -> None:
        self.left_out[failure.step, failure.visit] = True
        if self.passed_over is None or (failure.retryable and not self.passed_over.retryable):
            self.passed_over = failure

    @folds(e.StepSkipped)
    def _step_skipped(self, event: e.StepSkipped, recorded: e.Recorded) -> None:
        self.left_out[event.step, event.visit] = bool(event.blocked)

    @folds(e.LoopStarted)
    def _loop_started(self, event: e.LoopStarted, recorded: e.Recorded) -> None:
        loop = Loop(recorded.payload, event.items, event.checkpoint, recorded.originator_version)
        self.progress.loops[event.step, event.visit] = loop
        self.progress.close_loop_if_done((event.step, event.visit))

    @folds(e.DelayStarted)
    def _delay_started(self, event: e.DelayStarted, recorded: e.Recorded) -> None:
        self.delay, self.claim, self.begun = (event.step, event.visit), 0, None
        self._become(Status.WAITING, recorded.at, Pending(None, event.until, step=event.step))

    @folds(e.LateReportNoted)
    def _late_report_noted(self, event: e.LateReportNoted, recorded: e.Recorded) -> None:
        self.broken_claims = {
            claim: attempt for claim, attempt in self.broken_claims.items() if attempt != event.attempt
        }

    # Decisions

    @folds(e.RerunScheduled)
    def _scheduled(self, event: e.RerunScheduled, recorded: e.Recorded) -> None:
        assert event.due_at is not None
        self.spent.note_grant(event, self.failure)
        self._answer(event)
        self.decision, self.undecided = event, False
        status = Status.QUEUED if event.kind is AttemptKind.MANUAL else Status.SCHEDULED
        self._become(status, recorded.at, Pending(event.kind, event.due_at, event))

    @folds(e.RerunNotScheduled)
    def _not_scheduled(self, event: e.RerunNotScheduled, recorded: e.Recorded) -> None:
        if self.mid_attempt:  # In a delay, or handed back.
            assert self.pending is not None and self.pending.step is not None
            self._end_attempt(recorded.at, Ending.CANCELLED)
            if event.reason is not Reason.DEADLINE_PASSED:  # That leaves the failure which it was to rerun.
                self.failure = Failure(Ending.CANCELLED, self.pending.step, recorded.at)
        if event.reason is Reason.FLOW_SWITCHED_OFF:
            self.spent.spend_slot(self.failure)
        self.switched_flow_off |= bool(event.switches_off)
        self.handler_execution, self.suspended = event.handler_execution, None
        self.decision, self.undecided, self.closing = event, False, None
        self._become(event.outcome, recorded.at)

    @folds(e.SlotDropped)
    def _slot_dropped(self, event: e.SlotDropped, recorded: e.Recorded) -> None:
        self.spent.spend_slot(self.failure)
        self.decision = event
        if self.pending and event.due_at:
            self.pending.due_at, self.pending.hold = event.due_at, None
            self.pending.dropped += 1

    @folds(e.RerunHeld)
    def _held(self, event: e.RerunHeld, recorded: e.Recorded) -> None:
        assert self.pending is not None
        self.pending.hold, self.decision = event.reason, event

    @folds(e.ManualRerunRefused)
    def _refused(self, event: e.ManualRerunRefused, recorded: e.Recorded) -> None:
        self._answer(event)

    def _answer(self, decision: e.Decision) -> None:
        if self.asked and self.asked.command_id:
            self.answers[self.asked.command_id] = decision
        self.asked = None
