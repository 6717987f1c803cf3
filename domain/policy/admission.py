"""Whether due work may start now, or is held, and by what."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from ..enums import AttemptKind, Reason, Status
from ..events import RerunHeld
from ..execution.state import ExecutionState
from ..flow.state import FlowState, LedgerState
from ..work import BreakerState, Work
from .decisions import LOGIC
from .rate import rate_key_of

RUN_WHILE_OFF = (None, AttemptKind.MANUAL, AttemptKind.UNDO)
"""The kinds of work that a switched-off flow does not hold."""

BY_A_PERSON = (Reason.PAUSED, Reason.FLOW_PAUSED, Reason.FLOW_SWITCHED_OFF)
"""Holds that the state of the ledger and of the flow decide alone. They come before all others."""

BY_THE_CLOCK = (Reason.RATE_LIMIT, Reason.OUTSIDE_HOURS)
"""Holds that end at a known time, whatever else runs."""


class Hold(NamedTuple):
    reason: Reason
    limit: int | None = None
    behind: str | None = None
    until: datetime | None = None  # Where time alone will lift it.
    behind_status: Status | None = None
    counts: Literal["attempts", "reruns"] | None = None


class Moment(Protocol):
    """What holds depend on, besides the flow and what is running."""

    now: datetime

    def ledger(self) -> LedgerState: ...

    def breaker_state(self, flow: str) -> BreakerState: ...

    def rate_free_at(self, key: str, limit: int) -> datetime | None: ...


class Running(NamedTuple):
    """An attempt under way, on any worker."""

    id: str
    flow: str
    limit_key: str
    kind: str
    worker: str


def limit_key_of(flow: str, group: str | None, share: str | None) -> str:
    """The name under which attempts are counted against one concurrency limit."""
    return f"{flow if group is None else chr(30) + group}\x1f{share or ''}"


def group_and_share(limit_key: str) -> tuple[str | None, str | None]:
    """Those that `limit_key_of` was given."""
    scope, _, share = limit_key.partition("\x1f")
    return scope[1:] if scope.startswith(chr(30)) else None, share or None


def counts_running(flow: FlowState) -> bool:
    """Whether admitting its work depends on what else is running."""
    return flow.policy.concurrency.limited or flow.policy.breaker is not None


def is_guarded(flow: FlowState) -> bool:
    """Whether its policy may hold some of its work while other work of the same kind begins."""
    return counts_running(flow) or flow.policy.rate is not None or flow.policy.hours is not None


def line_of(flow: FlowState, share: str | None) -> str | None:
    """The share within which a sequential flow keeps its order. None is the whole flow."""
    return share if flow.policy.concurrency.label else None


def find_hold(
    work: Moment,
    flow: FlowState,
    kind: AttemptKind | None,
    share: str | None,
    running: Sequence[Running],
    resumes_rerun: bool = True,
    rate_share: str | None = None,
) -> Hold | None:
    """What holds an attempt of this kind; without a kind, the rest of a rerun or of a first attempt.

    A sequential flow's order is the caller's to keep; this only sees to one at a time.
    """
    if flow.deleted and kind is not None:
        return None  # It is called off as soon as it is looked at.
    if work.ledger().paused:
        return Hold(Reason.PAUSED)
    if flow.pause:
        return Hold(Reason.FLOW_PAUSED)
    if not flow.switched_on and kind not in RUN_WHILE_OFF:
        return Hold(Reason.FLOW_SWITCHED_OFF)
    policy = flow.policy
    if kind is AttemptKind.AUTO:
        if policy.hours and (opens := policy.hours.first_open(work.now)) > work.now:
            return Hold(Reason.OUTSIDE_HOURS, until=opens)
        if policy.breaker and (hold := _breaker_hold(work, flow, running)):
            return hold
    if (rate := policy.rate) and kind is not None:
        free_at = work.rate_free_at(rate_key_of(flow.id, flow.rate_since, rate_share), rate.limit)
        if free_at and free_at > work.now:
            return Hold(Reason.RATE_LIMIT, rate.limit, until=free_at)
    return limit_hold(flow, kind, share, running, resumes_rerun)


def limit_hold(
    flow: FlowState, kind: AttemptKind | None, share: str | None, running: Sequence[Running], resumes_rerun: bool
) -> Hold | None:
    """The part of `find_hold` that the policy's concurrency limits decide."""
    limits = flow.policy.concurrency
    if not limits.limited:
        return None
    if limits.sequential:
        line = line_of(flow, share)
        ending = "" if line is None else f"\x1f{line}"
        if ahead := next((each for each in running if each.limit_key.endswith(ending) and each.flow == flow.id), None):
            return Hold(Reason.SEQUENTIAL, behind=ahead.id, behind_status=Status.RUNNING)
    if limits.attempts is None and limits.reruns is None:
        return None
    limit_key = limit_key_of(flow.id, limits.group, share)
    beside = [each for each in running if each.limit_key == limit_key]
    if limits.attempts is not None and len(beside) >= limits.attempts:
        return Hold(Reason.PARALLEL_LIMIT, limits.attempts, counts="attempts")
    is_rerun = resumes_rerun if kind is None else kind is not AttemptKind.INITIAL
    reruns = sum(each.kind != AttemptKind.INITIAL for each in beside)
    if limits.reruns is not None and is_rerun and reruns >= limits.reruns:
        return Hold(Reason.PARALLEL_LIMIT, limits.reruns, counts="reruns")
    return None


def _breaker_hold(work: Moment, flow: FlowState, running: Sequence[Running]) -> Hold | None:
    next_at = work.breaker_state(flow.id).next_at
    if next_at is not None and next_at > work.now:
        return Hold(Reason.BREAKER_OPEN, until=next_at)
    if flow.breaker_open and any(each.flow == flow.id and each.kind == AttemptKind.AUTO for each in running):
        return Hold(Reason.BREAKER_OPEN)
    return None


def note_hold(work: Work, execution: ExecutionState, flow: FlowState, hold: Hold) -> None:
    """Puts the cause of a wait on record: once, not once per poll."""
    pending = execution.pending
    if pending is not None and pending.hold is not hold.reason:
        work.record(
            execution, held_event(flow, hold, pending.kind, pending.due_at, execution.share, execution.rate_share)
        )


def held_event(
    flow: FlowState, hold: Hold, kind: AttemptKind | None, due_at: datetime, share: str | None, rate_share: str | None
) -> RerunHeld:
    rate = flow.policy.rate if hold.reason is Reason.RATE_LIMIT else None
    shares = {Reason.PARALLEL_LIMIT: share, Reason.SEQUENTIAL: line_of(flow, share), Reason.RATE_LIMIT: rate_share}
    return RerunHeld(
        reason=hold.reason,
        logic=LOGIC,
        flow_version=flow.current.number,
        due_at=due_at,
        limit=hold.limit,
        kind=kind,
        behind=hold.behind,
        behind_status=hold.behind_status,
        counts=hold.counts,
        group=hold.counts and flow.policy.concurrency.group,
        share=shares.get(hold.reason),
        per=rate.per.total_seconds() if rate else None,
        until=hold.until if hold.reason in BY_THE_CLOCK else None,
    )
