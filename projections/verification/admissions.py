"""Checks claims and holds against the flow, the pause, and what else was running at that position."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from ...domain.enums import AttemptKind, Reason
from ...domain.policy.admission import Running, find_hold
from ...domain.times import EPOCH
from ...domain.work import Gauge, Work
from .past import Past
from .problems import ProblemKind, Problems

CLAIMED, ENDED = "claimed", "ended"


class Turn(NamedTuple):
    position: int
    move: str  # CLAIMED, ENDED, or the reason for a hold.
    id: str
    flow: str
    waiting: str | None = None  # The kind of attempt that was due; None for the rest of one.
    resumes_rerun: bool = False
    share: str | None = None
    limit: int | None = None  # Of a hold.
    line: str = ""  # Of a claim, as is `kind`.
    kind: str = ""


def check_turns(turns: Iterable[Turn], past: Past, problems: Problems) -> None:
    """The turns of every flow that has ever had a limit, in the order of the log."""
    running: dict[str, Running] = {}
    for turn in turns:
        if turn.move == ENDED:
            running.pop(turn.id, None)
            continue
        check_turn(turn, list(running.values()), past, problems)
        if turn.move == CLAIMED:
            running[turn.id] = Running(turn.id, turn.flow, turn.line, turn.kind, "")


def check_turn(turn: Turn, running: Sequence[Running], past: Past, problems: Problems) -> None:
    flow = past.flow(turn.flow).before(turn.position)
    assert flow is not None
    kind = AttemptKind(turn.waiting) if turn.waiting else None
    hold = find_hold(cast(Work, _Moment(past, turn.position)), flow, kind, turn.share, running, turn.resumes_rerun)
    if turn.move == CLAIMED:
        if hold:
            text = f"{turn.id!r} was claimed by a worker when it had to be held ({hold.reason})."
            problems.add(turn.position, ProblemKind.DECISION, text)
        return
    if hold and (hold.reason, hold.limit) == (turn.move, turn.limit):
        return
    # The log does not show a breaker's pace or which workers have the code, and the replay sees to a queue's order.
    opened_at = past.flow(turn.flow).breaker_opened_at or turn.position
    possible: dict[str, bool] = {
        Reason.BREAKER_OPEN: kind is AttemptKind.AUTO and bool(flow.policy.breaker) and opened_at < turn.position,
        Reason.SEQUENTIAL: flow.policy.concurrency.sequential,
        Reason.CODE_MISSING: True,
        Reason.STEPS_HUNG: True,
    }
    if not possible.get(turn.move) or (hold and hold.reason in (Reason.PAUSED, Reason.FLOW_SWITCHED_OFF)):
        found = f"what held it was {hold.reason}" if hold else "nothing held it"
        problems.add(turn.position, ProblemKind.DECISION, f"{turn.id!r} is on record as held ({turn.move}); {found}.")


class _Moment:
    """As much of a unit of work as admission asks for."""

    now = EPOCH

    def __init__(self, past: Past, position: int) -> None:
        self.ledger = lambda: past.ledger_before(position)

    def gauge(self, flow: str) -> Gauge:
        return Gauge()
