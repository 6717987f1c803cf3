"""Plays the scheduler and its workers. It reports outcomes, and never calls a step's code."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from ...domain import events as e
from ...domain.enums import LIVE, AttemptKind, Reason, Status
from ...domain.execution import attempts
from ...domain.execution.outcomes import Failed, Filtered, Listed, Outcome, Report, RetryAfter, Succeeded, error_detail
from ...domain.execution.state import ExecutionState
from ...domain.execution.walk import Action, Move
from ...domain.policy.admission import Hold, Running, find_hold, limit_key_of, note_hold
from .oracle import Violation, require
from .scenario import Error
from .world import World

RETRY_AFTER: dict[RetryAfter | None, float | None] = {
    None: None,
    "120": 120,
    0.503: 0.503,
    "1m0s": 60,
    "9999999999": 9_999_999_999,
    "-1": -1,
}
"""What a service may send, and the seconds that it stands for."""

_WORKER = "worker-1"
_DETAIL = error_detail("StepError", "simulated")
_MOST_MOVES = 5000


class Workers:
    def __init__(self, world: World) -> None:
        self._world = world
        self.horizon = datetime(5000, 1, 1, tzinfo=UTC)  # Nothing later is waited for, lest dates run out.
        self.moves: dict[str, tuple[int, Move]] = {}  # The claim, and what it is doing, by execution.
        self.sent: list[tuple[str, Report]] = []  # Already recorded.
        self.overdue: list[tuple[str, Report]] = []  # Of claims that were lost or handed back.

    def look(self) -> None:
        """Claims all that is due and may start, and puts the holds of the rest on record."""
        world = self._world
        for _ in range(_MOST_MOVES):
            due = [each for each in world.executions.values() if each.pending and each.pending.due_at <= world.now]
            position = len(world.log)
            for execution in sorted(due, key=lambda each: not (each.pending and each.pending.hold)):
                with world.commit(_WORKER):
                    self._offer(execution)
            if position == len(world.log):
                for execution in due:
                    world.referee.check_not_idle(world.referee.books[execution.id], world.now)
                return
        raise Violation("A worker finds more to record each time it looks.")

    def look_at(self, moment: datetime) -> None:
        self._world.now = min(moment, self.horizon)
        self.look()

    def reach(self, id: str) -> bool:
        """Waits for the execution's turn, and says whether it is running."""
        world = self._world
        while id not in self.moves and (pending := world.executions[id].pending) and pending.due_at < self.horizon:
            held_until = pending.hold is Reason.BREAKER_OPEN and world.breaker_state(world.executions[id].flow).next_at
            before = world.now, len(world.log)
            world.now = max(world.now, pending.due_at, held_until or world.now)
            self.look()
            if before == (world.now, len(world.log)):
                break
        return id in self.moves

    def run_until(self, id: str, stop: Callable[[Move], object]) -> bool:
        """Lets one attempt's steps succeed, and says whether it has come to such a move."""
        for _ in range(_MOST_MOVES):
            if not self.reach(id):
                return False
            if stop(self.moves[id][1]):
                return True
            self.succeed(id)
            if not self._world.executions[id].mid_attempt:
                return False
        raise Violation(f"An attempt of {id} never ends, though every step succeeds.")

    def run_until_a_delay(self, id: str) -> None:
        for _ in range(_MOST_MOVES):
            if id not in self.moves:
                return
            self.succeed(id)

    def succeed(self, id: str, goto: str | None = None, items: int = 2) -> None:
        outcome = _success(self.moves[id][1], goto, items)
        if isinstance(outcome, Listed):
            self._report(id, outcome, e.LoopStarted, items=items)
        else:
            self._report(id, outcome, e.StepSucceeded, goto=goto)

    def fail(self, id: str, error: Error, retry_after: RetryAfter | None = None) -> None:
        failed = Failed(error.kind, _DETAIL, error.status, retry_after, error.retryable)
        facts = {"retry_after": RETRY_AFTER[retry_after], "retryable": None if error.retryable else False}
        self._report(id, failed, e.StepFailed, error=error.kind, status=error.status, **facts)

    def filter_out(self, id: str) -> None:
        self._report(id, Filtered(), e.StepSkipped, needs=None)

    def vanish(self, id: str, how: Literal["lost", "handed back"]) -> None:
        world, (claim, move) = self._world, self.moves.pop(id)
        execution = world.executions[id]
        with world.commit(_WORKER) as recorded:
            if how == "lost":
                attempts.lose(world, execution, world.flow(execution.flow))
            else:
                attempts.hand_back(world, execution, world.flow(execution.flow), claim)
        if how == "lost":
            _check_first(recorded, e.AttemptLost, {"step": move.step.name, "visit": move.visit, "item": move.item})
        else:
            _check_first(recorded, e.AttemptHandedBack, {"step": move.step.name})
        self.overdue.append((id, Report(claim, move.step.name, move.visit, move.item, _success(move))))

    def send_again(self, id: str, report: Report, error: Error | None) -> None:
        """A duplicate or late report is at most noted, and takes no claim from the worker that has it."""
        world, execution = self._world, self._world.executions[id]
        if error:
            report = report._replace(outcome=Failed(error.kind, _DETAIL))
        with world.commit(_WORKER) as recorded:
            move = attempts.report(world, execution, world.flow(execution.flow), report)
        noted = all(isinstance(each.event, e.LateReportNoted) for each in recorded)
        require(noted, "A duplicate or late report was counted.")
        require(move is None or self.moves.get(id) == (report.claim, move), "A late report got the next step.")

    def _report(self, id: str, outcome: Outcome, expected: type[e.Event], **facts: object) -> None:
        world, (claim, move) = self._world, self.moves.pop(id)
        execution, report = world.executions[id], Report(claim, move.step.name, move.visit, move.item, outcome)
        with world.commit(_WORKER) as recorded:
            self._take(execution, attempts.report(world, execution, world.flow(execution.flow), report))
        _check_first(recorded, expected, {"step": report.step, "visit": report.visit, "item": report.item, **facts})
        self.sent.append((id, report))

    def _take(self, execution: ExecutionState, move: Move | None) -> None:
        book = self._world.referee.books[execution.id]
        if move is None:
            require(book.status is not Status.RUNNING or book.undecided, f"{book.id} is running on no worker.")
        else:
            require(not book.closing, f'{book.id} was cancelled, and went on to step "{move.step.name}".')
            self.moves[execution.id] = execution.claim, move

    def _offer(self, execution: ExecutionState) -> None:
        world, pending = self._world, execution.pending
        assert pending is not None
        flow, running = world.flow(execution.flow), [_running(world.executions[id]) for id in self.moves]
        hold = find_hold(world, flow, pending.kind, execution.origin.share, running, len(execution.attempts) > 1)
        if hold is None and flow.policy.concurrency.sequential and pending.kind and not flow.deleted:
            hold = self._keep_order(execution, pending.kind, flow.policy.concurrency.failed_blocks)
        if not attempts.is_ready(world, execution, flow):
            return
        if hold:
            note_hold(world, execution, flow, hold)
        else:
            self._take(execution, attempts.claim(world, execution, flow))

    def _keep_order(self, execution: ExecutionState, kind: AttemptKind, failed_blocks: bool) -> Hold | None:
        """Stands in for the scheduler's query for the oldest unfinished execution."""
        others = [each for each in self._world.executions.values() if each.flow == execution.flow]
        ahead = [each for each in others if each.status is Status.WAITING]
        if kind is not AttemptKind.MANUAL:
            ahead += [each for each in others if each.status in LIVE or (failed_blocks and each.status == "failed")]
        if not ahead or ahead[0] is execution:
            return None
        return Hold(Reason.SEQUENTIAL, behind=ahead[0].id, behind_status=ahead[0].status)


def _running(execution: ExecutionState) -> Running:
    line = limit_key_of(execution.flow, execution.group, execution.origin.share)
    return Running(execution.id, execution.flow, line, execution.attempts[-1].kind, _WORKER)


def _success(move: Move, goto: str | None = None, items: int = 2) -> Outcome:
    if move.action is Action.LIST_ITEMS:
        return Listed(str(list(range(items))).encode(), items)
    return Succeeded(None if move.step.background else b"{}", goto)


def _check_first(recorded: list[e.Recorded], expected: type[e.Event], facts: dict[str, object]) -> None:
    event = recorded[0].event if recorded else None
    if type(event) is not expected or any(getattr(event, fact) != value for fact, value in facts.items()):
        raise Violation(f"What the worker did should be on record as {expected.__name__} with {facts}.")
