"""What lies ahead of an execution: the reruns it has left, and what a person may do to it now."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ...domain import events as e
from ...domain.enums import AttemptKind, Reason, Status
from ...domain.errors import NotAllowed
from ...domain.execution import requests
from ...domain.execution.keeping import check_not_kept
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.flow.steps import ErrorRule
from ...domain.policy.budget import Budget, step_deadline
from ...domain.policy.decisions import decide_request
from ...domain.policy.model import Policy
from ...domain.wording.decisions import explain
from .next_action import Present, blocker, headline, what_next
from .running import RunningStep

MOST_SLOTS = 20
AttemptState = Literal["running", "stopping", "lost"]


@dataclass(frozen=True)
class Slot:
    number: int
    at: datetime


@dataclass(frozen=True)
class Outlook:
    """A forecast, which is not recorded. Only the first slot is decided; the rest assume that each rerun fails."""

    slots: tuple[Slot, ...]  # The first `MOST_SLOTS` of `slots_left`.
    slots_left: int
    refusals: dict[str, str]  # Why each of "rerun", "replay", "undo", "cancel", "resolve", "purge" would do nothing.
    repeats: tuple[str, ...]  # Steps that succeeded, and that a manual rerun would run again.
    next: str  # What happens next, and why, from the present state.
    blocked_by: Reason | None  # What its pending work would wait for if it were due now.
    headline: str  # `next` in a few words,
    headline_at: datetime | None  # and the time that completes them, as after "It reruns".
    running: tuple[RunningStep, ...]  # The steps that its worker has under way,
    attempt: AttemptState | None  # and how that attempt stands; None if no worker has it.

    @classmethod
    def of(cls, execution: ExecutionState, flow: FlowState, present: Present) -> "Outlook":
        now, zone = present.now, present.zone
        requests_now = e.ManualRerunRequested(), e.ReplayRequested(), e.UndoRequested()
        answer, replay, undo = (decide_request(execution, flow, each, now) for each in requests_now)
        refusals = {
            "rerun": isinstance(answer, e.ManualRerunRefused) and explain(answer, now, zone),
            "replay": isinstance(replay, e.ReplayRefused) and explain(replay, now, zone),
            "undo": isinstance(undo, e.UndoRefused) and explain(undo, now, zone),
            "cancel": _objection(requests.check_cancellable, execution) or _already_cancelled(execution),
            "resolve": _objection(requests.check_resolvable, execution)
            or (execution.status is Status.RESOLVED and "It is resolved already."),
            "purge": (not requests.is_erasable(execution) and "Its data is erased already.")
            or _objection(lambda it: check_not_kept(it, flow.policy, now, "It", zone), execution)
            or (execution.mid_attempt and "It is in the middle of an attempt. Let it end, or cancel it."),
        }
        repeats = answer.repeats if isinstance(answer, e.RerunScheduled) else None
        return cls(
            *_slots(execution, flow, now),
            {act: why for act, why in refusals.items() if why},
            repeats or (),
            what_next(execution, flow, present),
            blocker(execution, flow, present),
            *headline(execution, flow, present),
            present.running,
            _attempt_state(execution, present),
        )


def _attempt_state(execution: ExecutionState, present: Present) -> AttemptState | None:
    if not execution.claim:
        return None
    return "lost" if present.is_lost else "stopping" if execution.closing else "running"


def _objection(check: Callable[[ExecutionState], None], execution: ExecutionState) -> str | None:
    try:
        check(execution)
    except NotAllowed as refusal:
        return str(refusal)
    return None


def _already_cancelled(execution: ExecutionState) -> str | None:
    if execution.status is Status.CANCELLED:
        return "It is cancelled already."
    if execution.is_undoing:
        return "A cancel does not stop undo steps."
    return "It stops before its next step already." if execution.closing else None


def _slots(execution: ExecutionState, flow: FlowState, now: datetime) -> tuple[tuple[Slot, ...], int]:
    pending, failure, policy = execution.pending, execution.failure, flow.policy
    if execution.status is not Status.SCHEDULED or not (pending and pending.grant and failure):
        return (), 0
    grant, anchor = pending.grant, None
    if grant.by_parent:
        return (Slot(1, pending.due_at),), 1
    if grant.rule or grant.kind is AttemptKind.RECOVERY:
        first, deadline = grant.number or 1, step_deadline(policy, execution.spent, failure)
        last = (grant.rule and grant.limit) or first  # Of recoveries, only the pending one can be foreseen.
        rules = flow.versions[execution.attempts[-1].flow_version].definition.step(failure.step).on_error
        rule = rules[grant.rule - 1] if grant.rule else ErrorRule()
        policy = Policy(reruns=last, waits=(rule.wait,), backoff=rule.backoff, max_wait=rule.max_wait)
    else:
        budget = Budget(policy, execution, failure)
        first, last, deadline, anchor = budget.used + 1, budget.limit, budget.deadline, budget.first_failure_at
    if deadline:
        begins_at = max(now, pending.due_at)
        if begins_at > deadline:
            return (), 0  # It is called off when a worker next looks at it.
        last = min(last, policy.last_rerun_within(deadline - (anchor or begins_at), after=first))
    waits = [policy.wait_before(number) for number in range(first + 1, min(last + 1, first + MOST_SLOTS))]
    times, hours = [pending.due_at], flow.policy.hours
    for wait in waits:
        due_at, previous = (anchor or times[-1]) + wait, max(times[-1], now)
        if anchor and due_at <= previous and flow.was_paused_since(anchor):
            due_at = previous + policy.make_up_wait
        times.append(hours.first_open(due_at) if hours else due_at)
    if deadline and times[-1] > deadline:
        times = [each for each in times if each <= deadline]
        last = first + len(times) - 1
    return tuple(Slot(*each) for each in enumerate(times, first)), max(last - first + 1, 1)
