"""Checks claims and holds against the flow, the pause, the rate, and what else was running at that position."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, Protocol

from ...domain.enums import AttemptKind, Reason
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState, LedgerState
from ...domain.policy.admission import BY_A_PERSON, Hold, Running, find_hold
from ...domain.policy.rate import KEPT_AFTER_EXPIRY, RatePlaces, rate_key_of
from ...domain.times import EPOCH, from_micros
from ...domain.work import BreakerState
from .past import Past
from .problems import ProblemKind, Problems

CLAIMED, ENDED, MOVED = "claimed", "ended", "moved"


class Admission(NamedTuple):
    position: int
    move: str  # CLAIMED, ENDED, MOVED to another limit while running, or the reason for a hold.
    id: str
    flow: str
    at: int = 0
    waiting: str | None = None  # The kind of attempt that was due; None for the rest of one.
    resumes_rerun: bool = False
    share: str | None = None
    rate_share: str | None = None
    limit: int | None = None  # Of a hold.
    limit_key: str = ""  # Of a claim, as is `kind`.
    kind: str = ""


def is_rerun(execution: ExecutionState) -> bool:
    return bool(execution.attempts) and execution.attempts[-1].kind is not AttemptKind.INITIAL


class InLogOrder(Protocol):
    """Takes admissions execution by execution, and gives them back by position."""

    def add(self, admission: Admission) -> None: ...

    def __iter__(self) -> Iterator[Admission]: ...


class Traffic:
    """What is running and what the rates have counted, as one goes through the log. It shows no breaker's pace."""

    def __init__(self, past: Past) -> None:
        self._past, self._places = past, RatePlaces()
        self._running: dict[str, Running] = {}
        self._position, self.now, self._forgotten_by = 0, EPOCH, EPOCH

    def hold_on(self, admission: Admission, flow: FlowState) -> Hold | None:
        self._position, self.now = admission.position, from_micros(admission.at) if admission.at else EPOCH
        kind, running = AttemptKind(admission.waiting) if admission.waiting else None, list(self._running.values())
        return find_hold(self, flow, kind, admission.share, running, admission.resumes_rerun, admission.rate_share)

    @property
    def clock_went_back(self) -> bool:
        """To a time at which places were taken that have been forgotten since."""
        return self.now < self._forgotten_by

    def note(self, admission: Admission, flow: FlowState) -> None:
        id = admission.id
        if admission.move == ENDED:
            self._running.pop(id, None)
        elif admission.move == MOVED and id in self._running:
            self._running[id] = self._running[id]._replace(limit_key=admission.limit_key)
        elif admission.move == CLAIMED:
            self._running[id] = Running(id, admission.flow, admission.limit_key, admission.kind, "")
            if (rate := flow.policy.rate) and admission.waiting:
                at = from_micros(admission.at)
                self._forgotten_by = max(self._forgotten_by, at - KEPT_AFTER_EXPIRY)
                self._places.forget(self._forgotten_by)
                self._places.take(rate_key_of(flow.id, flow.rate_since, admission.rate_share), at + rate.per)

    def ledger(self) -> LedgerState:
        return self._past.ledger_before(self._position)

    def breaker_state(self, flow: str) -> BreakerState:
        return BreakerState()

    def rate_free_at(self, key: str, limit: int) -> datetime | None:
        free_at = self._places.next_free_at(key, limit)
        return free_at if free_at and free_at > self._forgotten_by else None


def check_admissions(admissions: Iterable[Admission], past: Past, problems: Problems) -> None:
    """The claims, endings and holds of every flow that has ever had a limit, in the order of the log."""
    traffic = Traffic(past)
    for admission in admissions:
        if admission.move not in (ENDED, MOVED):
            check_admission(admission, traffic, past, problems)
        if flow := past.flow(admission.flow).before(admission.position):
            traffic.note(admission, flow)


def check_admission(admission: Admission, traffic: Traffic, past: Past, problems: Problems) -> None:
    flow = past.flow(admission.flow).before(admission.position)
    assert flow is not None
    hold = traffic.hold_on(admission, flow)
    if admission.move == CLAIMED:
        if hold:
            text = f"{admission.id!r} was claimed by a worker when it had to be held ({hold.reason})."
            problems.add(admission.position, ProblemKind.DECISION, text)
        return
    if hold and (hold.reason, hold.limit) == (admission.move, admission.limit):
        return
    # The log does not show a breaker's pace or which workers have the code, and the replay sees to a queue's order.
    opened_at = past.flow(admission.flow).breaker_opened_at or admission.position
    is_paced = admission.waiting == AttemptKind.AUTO and bool(flow.policy.breaker) and opened_at < admission.position
    possible: dict[str, bool] = {
        Reason.BREAKER_OPEN: is_paced,
        Reason.SEQUENTIAL: flow.policy.concurrency.sequential,
        Reason.RATE_LIMIT: traffic.clock_went_back and flow.policy.rate is not None,
        Reason.CODE_MISSING: True,
        Reason.KEY_MISSING: bool(past.ledger_before(admission.position).encryption.keys),
        Reason.STEPS_HUNG: True,
    }
    if not possible.get(admission.move) or (hold and hold.reason in BY_A_PERSON):
        found = f"what held it was {hold.reason}" if hold else "nothing held it"
        text = f"{admission.id!r} is on record as held ({admission.move}); {found}."
        problems.add(admission.position, ProblemKind.DECISION, text)
