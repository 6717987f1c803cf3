"""Replays one execution, and decides each of its recorded decisions again from the history before it."""

import math
from collections.abc import Callable
from typing import Any

from ...domain import events as e
from ...domain.enums import LIVE, OWN_HOLDS, AttemptKind, Reason, Status
from ...domain.errors import DamagedLog
from ...domain.execution.attempts import attempt_started
from ...domain.execution.own_ids import is_variant
from ...domain.execution.parts import Pending
from ...domain.execution.renames import renames
from ...domain.execution.repairs import reused_outputs
from ...domain.execution.shares import shares_under
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.policy.admission import limit_key_of
from ...domain.policy.decisions import LOGIC, decide
from ...domain.times import to_micros
from .admissions import CLAIMED, ENDED, MOVED, Admission, Traffic, check_admission, is_rerun
from .corrections import OwedCorrections
from .lines import Lines
from .moves import MOVES, Moves
from .past import Past
from .problems import ProblemKind, Problems
from .purges import Purges


class _Wrong(Exception):
    def __init__(self, text: str, kind: ProblemKind = ProblemKind.HISTORY) -> None:
        self.text, self.kind = text, kind


class Replay:
    def __init__(self, past: Past, problems: Problems, defer: Callable[[Admission], None]) -> None:
        """`defer` takes the claims and holds that only `check_admissions` can judge, beside others'."""
        self._past, self._problems, self._defer = past, problems, defer
        self.decisions, self._moves = 0, Moves(past)
        self._lines, self._purges = Lines(), Purges(past)
        self._no_traffic = Traffic(past)
        checks: tuple[tuple[Any, Callable[[ExecutionState, Any, e.Recorded], None]], ...] = (
            (e.ExecutionStarted, self._started),
            (e.RerunHeld, self._held),
            (e.InputCorrected | e.OutputGiven, self._corrected),
            (e.StepsRenamed, self._renamed),
            (e.SharesChanged, self._shares_changed),
            (e.ExecutionPurged, self._purged),
            (e.Decision, self._decided),
            (e.Claim, self._claimed),
            (MOVES, self._moved),
            (e.ChildrenMended, self._mended),
            (e.LateReportNoted, self._reported_late),
            ((e.AttemptEvent, e.ExecutionSucceeded), self._reported),
        )
        self._checks = {
            kind: next((check for bases, check in checks if issubclass(kind, bases)), None)
            for kind in e.EVENTS.values()
        }

    def check(self, history: list[e.Recorded]) -> ExecutionState | None:
        """Takes executions in the order they began. Returns its last state, unless its events make none."""
        first, checks = history[0], self._checks
        execution = ExecutionState(first.originator_id.removeprefix(ExecutionState.prefix))
        if not isinstance(first.event, e.ExecutionStarted):
            self._problems.add(first.position, ProblemKind.HISTORY, f"{execution.id!r} was never started.")
            return None
        self._flow_past, self._corrections = self._past.flow(first.event.flow), OwedCorrections()
        has_limits, owed_at, running, rested_at = self._flow_past.has_limits, 0, False, math.inf
        for recorded in history:
            event = recorded.event
            if type(event) is e.ExecutionStarted and recorded is not first:
                self._problems.add(recorded.position, ProblemKind.HISTORY, f"{execution.id!r} is started twice.")
                return None
            if owed_at and not (recorded.position == owed_at and isinstance(event, e.Decision)):
                self._missing_decision(execution, owed_at)
            try:
                if self._corrections.are_owed and (missing := self._corrections.missing_before(event)):
                    raise _Wrong(f"came where {missing} was owed")
                if check := checks[type(event)]:
                    check(execution, event, recorded)
            except _Wrong as wrong:
                text = f"The {type(event).__name__} of {execution.id!r} {wrong.text}."
                self._problems.add(recorded.position, wrong.kind, text)
            try:
                execution.apply(recorded)
            except DamagedLog:
                text = f"The {type(event).__name__} of {execution.id!r} does not fit the events before it."
                self._problems.add(recorded.position, ProblemKind.HISTORY, text)
                return None
            owed = (
                execution.undecided
                or execution.asked
                or (execution.closing and execution.pending)
                or execution.owes_undo
            )
            owed_at = recorded.position + 1 + bool(vars(event).get("switches_off")) if owed else 0
            if has_limits:
                if running and execution.status is not Status.RUNNING:
                    self._defer(Admission(recorded.position, ENDED, execution.id, execution.flow))
                running = execution.status is Status.RUNNING
                if execution.status not in LIVE or execution.set_aside:
                    rested_at = min(rested_at, recorded.position)
        if has_limits:
            self._lines.add(execution, self._flow_past.ordered_by, rested_at)
        if owed_at:
            self._missing_decision(execution, owed_at)
        if missing := self._corrections.missing_before(None):
            self._problems.add(history[-1].position, ProblemKind.HISTORY, f"{execution.id!r} lacks {missing}.")
        return execution

    def _missing_decision(self, execution: ExecutionState, position: int) -> None:
        text = f"A decision on {execution.id!r} is missing: the event before this position called for one."
        self._problems.add(position, ProblemKind.DECISION, text)

    def _flow(self, event: e.Event, position: int) -> FlowState:
        flow = self._flow_past.before(position)
        if flow is None:
            raise _Wrong("belongs to a flow that did not exist")
        if (claimed := event.__dict__.get("flow_version", flow.current.number)) != flow.current.number:
            raise _Wrong(f"names version {claimed} of a flow that was at version {flow.current.number}")
        return flow

    def _started(self, execution: ExecutionState, event: e.ExecutionStarted, recorded: e.Recorded) -> None:
        # Version 0 names none: the flow could not be read when a host's start was moved into the log.
        self._flow(event if event.flow_version else e.Event(), recorded.position)
        if event.parent:
            _raise_if(self._moves.of_child(execution.id, event))
        if event.replays:
            self._corrections.expect(*self._taken_over(execution.id, event, recorded.position))

    def _taken_over(self, id: str, event: e.ExecutionStarted, position: int) -> tuple[bool, list[e.OutputGiven]]:
        """Whether a replay's input is corrected, and the outputs that it reuses, by the execution that it replays."""
        history = [each for each in self._past.execution(event.replays or "") if each.position < position]
        *_, request, grant = (None, None, *(each.event for each in history))
        if not (isinstance(request, e.ReplayRequested) and isinstance(grant, e.ReplayGranted) and grant.replay == id):
            raise _Wrong("is a replay that was never granted", ProblemKind.DECISION)
        try:
            original = ExecutionState.of(history)
        except DamagedLog:
            raise _Wrong("is a replay of one whose events do not fit together") from None
        outputs = reused_outputs(original, self._flow(event, position), grant.from_step)
        return bool(request.corrects_input) and not original.purged, [given for given, _ in outputs]

    def _corrected(self, execution: ExecutionState, event: e.Event, recorded: e.Recorded) -> None:
        if not self._corrections.take(execution, event):
            raise _Wrong("is no part of a request that was granted", ProblemKind.DECISION)

    def _renamed(self, execution: ExecutionState, event: e.StepsRenamed, recorded: e.Recorded) -> None:
        if event.names != renames(execution, self._flow(event, recorded.position)):
            raise _Wrong("is not what the flow's versions say")

    def _shares_changed(self, execution: ExecutionState, event: e.SharesChanged, recorded: e.Recorded) -> None:
        policy = self._flow(event, recorded.position).policy
        if (event.share, event.rate_share) != shares_under(policy, execution.origin.labels):
            raise _Wrong("is not what the policy and its labels give")
        limit_key = limit_key_of(execution.flow, execution.group, event.share)
        self._defer(Admission(recorded.position, MOVED, execution.id, execution.flow, limit_key=limit_key))

    def _purged(self, execution: ExecutionState, event: e.ExecutionPurged, recorded: e.Recorded) -> None:
        if problem := self._purges.problem(execution, self._flow(event, recorded.position), recorded):
            raise _Wrong(problem, ProblemKind.DECISION)

    def _decided(self, execution: ExecutionState, event: e.Decision, recorded: e.Recorded) -> None:
        self.decisions += 1
        flow, draw = self._flow(event, recorded.position), event.__dict__.get("draw") or 0
        if not 0 <= draw <= 1:
            raise _Wrong(f"drew {draw} for its jitter, which is not from 0 to 1", ProblemKind.DECISION)
        expected = self._owed(execution, flow, recorded, _known_logic(event), draw)
        given, preferred = vars(event).get("handler_execution"), expected and vars(expected).get("handler_execution")
        if expected and given and preferred and is_variant(given, preferred):
            expected = expected.model_copy(update={"handler_execution": given})
        if type(expected) is not type(event) or expected.__dict__ != event.__dict__:
            raise _Wrong(f"is not what the policy gave: {_contrast(event, expected)}", ProblemKind.DECISION)
        if isinstance(event, e.RerunScheduled) and isinstance(request := execution.asked, e.ManualRerunRequested):
            self._corrections.expect(bool(request.corrects_input), request.outputs or ())
        if isinstance(event, e.RerunNotScheduled) and event.switches_off:
            after = self._flow_past.before(recorded.position + 2)
            if after and after.switched_on:
                raise _Wrong("switches the flow off, and the flow stayed on")

    def _owed(
        self, execution: ExecutionState, flow: FlowState, recorded: e.Recorded, logic: int, draw: float = 0
    ) -> e.Decision | None:
        handler = self._past.handler_before(flow, recorded.position)
        if handler and vars(recorded.event).get("handler_problem") == "unreadable":  # The log cannot show that.
            handler = FlowState(handler.id)
        try:
            return decide(execution, flow, recorded.at, draw, handler, logic)
        except (LookupError, AssertionError, ArithmeticError, ValueError, TypeError):
            raise _Wrong("follows a history on which nothing can be decided") from None

    def _held(self, execution: ExecutionState, event: e.RerunHeld, recorded: e.Recorded) -> None:
        if event.reason is Reason.STEP_REPLACED:
            return self._decided(execution, event, recorded)
        self.decisions += 1
        _known_logic(event)
        self._flow(event, recorded.position)
        pending = _due_work(execution, recorded)
        if (event.kind, event.due_at) != (pending.kind, pending.due_at):
            raise _Wrong("holds other work than was due", ProblemKind.DECISION)
        return self._note_admission(execution, recorded, event.reason, pending, limit=event.limit)

    def _claimed(self, execution: ExecutionState, event: e.Claim, recorded: e.Recorded) -> None:
        flow, pending = self._flow(event, recorded.position), _due_work(execution, recorded)
        if isinstance(event, e.AttemptStarted):
            group, kind, logic = event.group, event.kind, _known_logic(event)
            granted = pending.kind and not renames(execution, flow) and attempt_started(execution, flow, logic)
            as_granted = vars(event) | {"logic": logic, "rate_place": None, "rate_since": None, "rate_until": None}
            if not granted or vars(granted) != as_granted or pending.hold in OWN_HOLDS:
                raise _Wrong("is not the attempt that was granted", ProblemKind.DECISION)
            counted = (flow.rate_since, recorded.at + flow.policy.rate.per) if flow.policy.rate else (None, None)
            if (event.rate_since, event.rate_until) != counted:
                raise _Wrong("is not counted as the policy's rate says", ProblemKind.DECISION)
        elif pending.kind is None and event.attempt == len(execution.attempts) > 0:
            group, kind = execution.group, execution.attempts[-1].kind
        else:
            raise _Wrong("resumes an attempt that was not waiting")
        if owed := self._owed(execution, flow, recorded, _known_logic(event)):
            raise _Wrong(f"came where the policy gave {_named(owed)}", ProblemKind.DECISION)
        by_label = _known_logic(event) >= 2  # Before that, shares never changed and a flow had one line.
        shares = execution.share, execution.rate_share
        if by_label and flow.has_shares and shares != shares_under(flow.policy, execution.origin.labels):
            raise _Wrong("is counted under other labels than the policy names", ProblemKind.DECISION)
        if flow.policy.concurrency.sequential and pending.kind is AttemptKind.INITIAL:
            label = flow.policy.concurrency.label if by_label else None
            if ahead := self._lines.ahead_of(execution, label, recorded.position):
                raise _Wrong(f"came out of order: {ahead!r} was ahead of it and unfinished", ProblemKind.DECISION)
        limit_key = limit_key_of(execution.flow, group, execution.share)
        self._note_admission(execution, recorded, CLAIMED, pending, limit_key=limit_key, kind=kind)

    def _note_admission(
        self, execution: ExecutionState, recorded: e.Recorded, move: str, pending: Pending, **facts: Any
    ) -> None:
        has_limits = self._flow_past.has_limits
        about = recorded.position, move, execution.id, execution.flow, to_micros(recorded.at) if has_limits else 0
        admission = Admission(*about, pending.kind, is_rerun(execution), execution.share, execution.rate_share, **facts)
        if has_limits:
            self._defer(admission)
        else:
            check_admission(admission, self._no_traffic, self._past, self._problems)

    def _reported(self, execution: ExecutionState, event: e.Event, recorded: e.Recorded) -> None:
        attempt = len(execution.attempts)
        if not execution.claim or event.__dict__.get("attempt", attempt) != attempt:
            raise _Wrong("belongs to no attempt that a worker held")
        calls = execution.progress.calls
        if calls and type(event) is e.StepSucceeded and (call := calls.get((event.step, event.visit))):
            _raise_if(self._moves.of_success(call, recorded.position))

    def _moved(self, execution: ExecutionState, event: e.Event, recorded: e.Recorded) -> None:
        self._reported(execution, event, recorded)
        _raise_if(self._moves.of_step(execution, self._flow(e.Event(), recorded.position), recorded))

    def _mended(self, execution: ExecutionState, event: e.Event, recorded: e.Recorded) -> None:
        failure = execution.failure
        call = execution.progress.calls.get((failure.step, failure.visit)) if failure else None
        _raise_if(self._moves.of_success(call, recorded.position))

    def _reported_late(self, execution: ExecutionState, event: e.LateReportNoted, recorded: e.Recorded) -> None:
        if event.attempt not in execution.broken_claims.values():
            raise _Wrong("belongs to no attempt that had lost its worker")


def _raise_if(problem: str | None) -> None:
    if problem:
        raise _Wrong(problem)


def _known_logic(event: e.Decision | e.Claim) -> int:
    logic = 1 if event.logic is None else event.logic
    if not 1 <= logic <= LOGIC:
        text = f"was made by version {logic} of the decision logic, which this release lacks: upgrade it"
        raise _Wrong(text, ProblemKind.DECISION)
    return logic


def _due_work(execution: ExecutionState, recorded: e.Recorded) -> Pending:
    pending = execution.pending
    if pending is None:
        raise _Wrong("came with no attempt granted", ProblemKind.DECISION)
    if pending.due_at > recorded.at:
        raise _Wrong(f"came at {recorded.at}, before the work was due at {pending.due_at}", ProblemKind.DECISION)
    return pending


def _named(decision: e.Decision | None) -> str:
    return f"{type(decision).__name__} ({decision.reason})" if decision else "no decision"


def _contrast(recorded: e.Decision, expected: e.Decision | None) -> str:
    if expected is None or _named(expected) != _named(recorded):
        return f"it says {recorded.reason}, and deciding again gives {_named(expected)}"
    was, again = recorded.model_dump(mode="json"), expected.model_dump(mode="json")
    return "; ".join(f"{name} is {was[name]!r}, not {again[name]!r}" for name in was if was[name] != again[name])
