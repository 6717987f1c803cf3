"""Where an execution stands and what happens to it next, in words."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from ...domain import events as e
from ...domain.enums import OWN_HOLDS, AttemptKind, Reason, Status
from ...domain.execution.child_reruns import Reach
from ...domain.execution.planning import pending_course, uncertain_effects
from ...domain.execution.refusals import REFUSED_WHILE, manual_refusal
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.flow.upkeep import held_rerun_deadline
from ...domain.policy.admission import BY_A_PERSON, RUN_WHILE_OFF
from ...domain.policy.decisions import decide
from ...domain.times import plural, spoken_moment
from ...domain.wording.decisions import explain
from ...domain.wording.plans import named, plan_text, uncertain_text
from .rerun_count import rerun_count
from .running import RunningStep

_AT_REST = {
    Status.SUCCEEDED: "Nothing more: it succeeded",
    Status.RESOLVED: "Nothing more: a person closed it",
    Status.UNDONE: "Nothing more: it was undone",
    Status.HANDED_OVER: "Its error handler has taken over",
}
_BLOCKED = {
    Reason.PAUSED: "It waits for workers to be resumed",
    Reason.FLOW_PAUSED: "It waits for its flow to be resumed",
    Reason.FLOW_SWITCHED_OFF: "It waits for its flow to be switched on",
    Reason.CODE_MISSING: "It waits for a worker that has its code",
    Reason.KEY_MISSING: "It waits for a worker that has the ledger's keys",
    Reason.STEP_REPLACED: "It is held until a person decides",
    Reason.AWAITING_TURN: "It awaits its turn",
}


class Present(NamedTuple):
    """What bears on an execution besides itself and its flow."""

    now: datetime
    paused: bool
    has_worker: bool | None  # None where that cannot be known: in the past, or in an export.
    zone: tzinfo
    reach: Reach | None = None  # Of a rerun, by its children. None where they were not read.
    running: tuple[RunningStep, ...] = ()
    is_lost: bool = False  # The lease of the worker that has it has run out, and no other has recorded that yet.


def status_words(status: Status) -> str:
    return "Failed: rerunning automatically" if status is Status.SCHEDULED else status.replace("_", " ").capitalize()


def headline(execution: ExecutionState, flow: FlowState, present: Present) -> tuple[str, datetime | None]:
    """`what_next` in a few words, and the time to come that completes them, if one does."""
    pending, wait, now = execution.pending, execution.wait, present.now
    if pending is None:
        if execution.status is Status.UNDONE and uncertain_effects(execution, flow):
            return "It was undone, but an effect may stand", None
        if execution.status is not Status.RUNNING:
            return _AT_REST.get(execution.status, "Nothing, until a person acts"), None
        if present.is_lost:
            return "Its worker is lost", None
        if execution.is_undoing:
            return "Its undo steps are under way", None
        return f"Attempt {len(execution.attempts)} is {'stopping' if execution.closing else 'under way'}", None
    if pending.hold is not Reason.SET_ASIDE:
        owed = decide(execution, flow, max(now, execution.changed_at))
        if isinstance(owed, e.RerunNotScheduled | e.RerunHeld):
            return f"It is about to be {'held' if isinstance(owed, e.RerunHeld) else 'called off'}", None
    if wait and pending.due_at > now:
        return "It waits for its children" if wait.children else f'It waits for the signal "{wait.step}"', None
    if hold := blocker(execution, flow, present):
        return _BLOCKED.get(hold, f"It is held: {hold.replace('_', ' ')}"), None
    if pending.due_at <= now:
        return "The next free worker picks it up", None
    return "It reruns" if pending.grant else "It starts" if pending.kind else "It goes on", pending.due_at


def what_next(execution: ExecutionState, flow: FlowState, present: Present) -> str:
    """From how things stand now, so it never advises what would be refused."""
    status, attempts = execution.status, execution.attempts
    if execution.pending and execution.pending.hold is Reason.SET_ASIDE:
        return "It was set aside while it could not be read. A worker that can read it takes it back within a minute."
    if execution.pending:
        return _pending(execution, flow, present)
    if status is Status.RUNNING:
        return _running(execution, present)
    replayed = f" It was replayed as {named(list(execution.replays))}." if execution.replays else ""
    if execution.origin.parent and status in (Status.UNDONE, Status.RESOLVED):
        replayed += " A replay would not reach its parent."
    if status is Status.SUCCEEDED:
        after = f" after {plural(len(attempts) - 1, 'rerun')}" if len(attempts) > 1 else ""
        return f"It succeeded{after}, and never runs again.{replayed}"
    if status is Status.UNDONE:
        unsure = uncertain_text(uncertain_effects(execution, flow))
        return f"Its undo steps have all run.{unsure} It can be replayed, but not rerun.{replayed}"
    if status is Status.RESOLVED:
        return f"A person closed it. Nothing more happens to it.{replayed}"
    assert execution.decision is not None
    return _declined(execution, flow, execution.decision, present) + replayed


def blocker(execution: ExecutionState, flow: FlowState, present: Present) -> Reason | None:
    """What would keep its pending work from beginning if it were due now. No worker counts as `code_missing`."""
    if (pending := execution.pending) is None:
        return None
    if pending.hold in (*OWN_HOLDS, Reason.SET_ASIDE):
        return pending.hold
    if present.paused:
        return Reason.PAUSED
    if flow.pause:
        return Reason.FLOW_PAUSED
    if not flow.switched_on and pending.kind not in RUN_WHILE_OFF:
        return Reason.FLOW_SWITCHED_OFF
    if pending.hold and pending.hold not in BY_A_PERSON:  # The present state has said whether those still apply.
        return pending.hold
    return Reason.CODE_MISSING if present.has_worker is False else None


def _running(execution: ExecutionState, present: Present) -> str:
    attempt, at_step = execution.attempts[-1], ""
    for step in present.running[:1]:
        at_step = f', at step "{step.name}" since {spoken_moment(step.since, present.now, present.zone)}'
    if present.is_lost:
        then = "cancels it, as was asked" if execution.closing else "lets the policy decide on a recovery"
        waits = " No worker is running, and it waits until one is started." * (present.has_worker is False)
        return (
            f"Attempt {attempt.number} was on {attempt.worker}{at_step}, and that worker's lease has run out. "
            f"The next worker to look records the loss, and {then}.{waits}"
        )
    stopping = " It was cancelled, and stops before its next step." if execution.closing else ""
    stopping += " It runs the undo steps." if execution.is_undoing else ""
    return f"Attempt {attempt.number} is under way on {attempt.worker}{at_step}.{stopping}"


def _declined(execution: ExecutionState, flow: FlowState, decision: e.Decision, present: Present) -> str:
    """The recorded cause, with the way out that is open now."""
    if isinstance(decision, e.RerunNotScheduled) and decision.outcome not in REFUSED_WHILE:
        refusal, is_off = manual_refusal(execution, flow), decision.switches_off and not flow.switched_on
        now = {"manual_refusal": refusal and refusal[0], "switches_off": (is_off and not flow.deleted) or None}
        decision = decision.model_copy(update=now)
        if present.reach and present.reach.out_of_reach:
            decision = decision.model_copy(update={"out_of_reach": present.reach.out_of_reach})
    return explain(decision, execution.changed_at, present.zone)


def _pending(execution: ExecutionState, flow: FlowState, present: Present) -> str:
    pending, now, zone = execution.pending, present.now, present.zone
    assert pending is not None
    owed = decide(execution, flow, max(now, execution.changed_at))
    if isinstance(owed, e.RerunNotScheduled | e.RerunHeld):
        return f"This is decided as soon as a worker looks at it. {explain(owed, now, zone)}"
    hold = blocker(execution, flow, present)
    if hold is Reason.AWAITING_TURN:
        return f'It awaits its turn among the children of "{execution.origin.parent}".'
    if hold and hold is pending.hold and execution.decision:
        return explain(execution.decision, now, zone) + _deadline_meanwhile(execution, flow, present)
    due = f"at {spoken_moment(pending.due_at, now, zone)}" if pending.due_at > now else None
    count = rerun_count(execution, flow)
    if count and pending.grant and (pending.dropped or count != (pending.grant.number, pending.grant.limit)):
        what = "Recovery" if pending.kind is AttemptKind.RECOVERY else "Rerun"
        text = f"{what} {count.number:,} of {count.limit:,} is due {due or 'now'}."
    elif execution.status is Status.SCHEDULED and pending.grant:
        text = explain(pending.grant, execution.changed_at, zone)
    elif wait := execution.wait:
        until = f", until {spoken_moment(wait.until, now, zone)}" if wait.until else ""
        awaited = f'the children of step "{wait.step}"' if wait.children else f'the signal "{wait.step}"{until}'
        text = f"It waits for {awaited}." if due else f'Its wait at step "{wait.step}" is over.'
    elif pending.kind is AttemptKind.UNDO:
        text = "Its undo steps are due now."
    elif execution.status is Status.WAITING:
        text = f"It is in a delay step until {spoken_moment(pending.due_at, now, zone)}."
    elif pending.grant:
        text = f"{'A manual' if pending.kind is AttemptKind.MANUAL else 'The next'} rerun is due {due or 'now'}."
    else:
        text = f"It is due {due}." if due else "It is due now."
    if pending.kind and (pending.grant or execution.origin.replays) and (course := pending_course(execution, flow)):
        text += f" {plan_text(*course)}"
    if due and execution.wait and hold is Reason.CODE_MISSING:
        return f"{text} No worker is running, and it needs one once its wait is over."
    return f"{text} {_prospect(hold, flow, pending.kind, is_due=not due)}".rstrip()


def _deadline_meanwhile(execution: ExecutionState, flow: FlowState, present: Present) -> str:
    """Whoever paused the flow may think that nothing is lost by leaving it so."""
    if flow.pause and (deadline := held_rerun_deadline(execution, flow)):
        at = spoken_moment(deadline, present.now, present.zone)
        return f" It is called off if it is still held at the policy's deadline, {at}."
    return ""


def _prospect(hold: Reason | None, flow: FlowState, kind: AttemptKind | None, is_due: bool) -> str:
    if hold is Reason.PAUSED:
        return "But workers are paused for the whole ledger, and it waits until they are resumed."
    if hold is Reason.FLOW_PAUSED:
        return "But the flow is paused, and it waits until that is resumed."
    if hold is Reason.FLOW_SWITCHED_OFF and kind is AttemptKind.AUTO and flow.policy.when_switched_off == "drop":
        return "But the flow is switched off, and each slot that comes due before it is switched on is dropped."
    if hold is Reason.FLOW_SWITCHED_OFF:
        return "But the flow is switched off, and it waits until that is switched on."
    if hold:
        return "But no worker is running, and it waits until one is started."
    return "A worker that has the flow's code picks it up as soon as it has room." if is_due else ""
