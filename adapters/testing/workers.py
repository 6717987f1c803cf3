"""Plays the scheduler and its workers. It reports outcomes, and never calls a step's code."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from ...domain import events as e
from ...domain.enums import LIVE, Reason, Status
from ...domain.execution import attempts, children
from ...domain.execution.outcomes import Failed, Filtered, Items, Outcome, Report, RetryAfter
from ...domain.execution.parts import NEVER_DUE
from ...domain.execution.state import ExecutionState
from ...domain.execution.walk import Move
from ...domain.policy.admission import Hold, Running, find_hold, limit_key_of, line_of, note_hold
from ...domain.policy.sequence import first_in_line
from .oracle import Violation, require
from .oracle.children import check_advanced
from .oracle.corrections import check_key
from .oracle.loops import open_items
from .outcomes import DETAIL, Expected, check_recorded, failure, success
from .scenario import Error
from .world import World

_WORKER = "worker-1"
_MOST_MOVES = 5000


class Workers:
    """`signal` sends an execution the signal of that name, for when its wait is in the way."""

    def __init__(self, world: World, signal: Callable[[str, str], None]) -> None:
        self._world, self._signal = world, signal
        self.horizon = datetime(5000, 1, 1, tzinfo=UTC)  # Nothing later is waited for, lest dates run out.
        self.moves: dict[str, tuple[int, Move]] = {}  # The claim, and what it is doing, by execution.
        self.sent: list[tuple[str, Report]] = []  # Already recorded.
        self.overdue: list[tuple[str, Report]] = []  # Of claims that were lost or handed back.
        self._held_until: dict[str, datetime | None] = {}  # Where time alone lifts an execution's hold.

    # Finding work

    def look(self) -> None:
        """Claims all that is due and may start, and puts the holds of the rest on record."""
        world = self._world
        for _ in range(_MOST_MOVES):
            while world.woken_batches:
                self._advance_children(*world.woken_batches.popitem())
            due = [each for each in world.executions.values() if each.pending and each.pending.due_at <= world.now]
            position = len(world.log)
            for execution in sorted(due, key=lambda each: not (each.pending and each.pending.hold)):
                with world.commit(_WORKER):
                    self._offer(execution)
            if position == len(world.log):
                for execution in due:
                    world.oracle.check_not_idle(world.oracle.models[execution.id], world.now)
                return
        raise Violation("A worker finds more to record each time it looks.")

    def look_at(self, moment: datetime) -> None:
        self._world.now = min(moment, self.horizon)
        self.look()

    def reach(self, id: str) -> bool:
        """Waits for the execution's turn, and says whether it is running."""
        while id not in self.moves and self.let_time_pass(id):
            pass
        return id in self.moves

    def let_time_pass(self, id: str) -> bool:
        """Ends what the execution waits for, or goes to its due time. Says whether anything has changed."""
        world, execution = self._world, self._world.executions[id]
        before, wait = (world.now, len(world.log)), execution.wait
        if wait and wait.children:
            for child in self.children_of(id):
                self.run_to_the_end(child)
        elif wait and not (execution.signals and execution.signals.oldest(wait.step)):
            self._signal(id, wait.step)
        if (pending := execution.pending) and pending.due_at < min(self.horizon, NEVER_DUE):
            world.now = max(world.now, self.free_at(execution))
        elif not wait:
            return False
        self.look()
        return before != (world.now, len(world.log))

    def free_at(self, execution: ExecutionState) -> datetime:
        """When its pending work is due, and no longer held by the clock."""
        pending = execution.pending
        assert pending is not None
        return max(pending.due_at, (pending.hold and self._held_until.get(execution.id)) or pending.due_at)

    def children_of(self, id: str) -> list[str]:
        """Those that it has not joined."""
        return [child for call in self._world.executions[id].progress.calls.values() for child in call.ids]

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

    def run_to_the_end(self, id: str) -> None:
        self.run_until(id, lambda move: False)

    def run_until_a_delay(self, id: str) -> None:
        for _ in range(_MOST_MOVES):
            if id not in self.moves:
                return
            self.succeed(id)

    # Reporting

    def succeed(self, id: str, goto: str | None = None, items: int = 2) -> None:
        world, move = self._world, self.moves[id][1]
        self._report(id, *success(move, world.oracle.models[id], world.now, goto, items))

    def fail(self, id: str, error: Error, retry_after: RetryAfter | None = None) -> None:
        self._report(id, *failure(self.moves[id][1], error, retry_after))

    def filter_out(self, id: str) -> None:
        self._report(id, Filtered(), Expected.of(self.moves[id][1], e.StepSkipped, needs=None))

    def end_items(self, id: str, errors: Mapping[int, Error | None]) -> None:
        """Reports those of a parallel loop's items together, in that order. One without an error has succeeded."""
        world, (_, move), outcomes, expected = self._world, self.moves[id], [], []
        for item, error in errors.items():
            own = move.for_item(item)
            outcome, event = failure(own, error) if error else success(own, world.oracle.models[id], world.now)
            outcomes.append((item, outcome))
            expected.append(event)
        self._report(id, Items(outcomes), *expected)

    def abandon(self, id: str, how: Literal["lost", "handed back"]) -> None:
        world, (claim, move) = self._world, self.moves.pop(id)
        execution = world.executions[id]
        late, _ = success(move, world.oracle.models[id], world.now)
        with world.commit(_WORKER) as recorded:
            if how == "lost":
                attempts.lose(world, execution, world.flow(execution.flow))
            else:
                attempts.hand_back(world, execution, world.flow(execution.flow), claim)
        lost, handed_back = Expected.of(move, e.AttemptLost), Expected(e.AttemptHandedBack, {"step": move.step.name})
        check_recorded(recorded, [lost if how == "lost" else handed_back])
        self.overdue.append((id, Report(claim, move.step.name, move.visit, move.item, late)))

    def send_again(self, id: str, report: Report, error: Error | None) -> None:
        """A duplicate or late report is at most noted, and takes no claim from the worker that has it."""
        world, execution = self._world, self._world.executions[id]
        if error and not isinstance(report.outcome, Items):
            report = replace(report, outcome=Failed(error.kind, DETAIL))
        with world.commit(_WORKER) as recorded:
            move = attempts.report(world, execution, world.flow(execution.flow), report)
        noted = all(isinstance(each.event, e.LateReportNoted) for each in recorded)
        require(noted, "A duplicate or late report was counted.")
        require(move is None or self.moves.get(id) == (report.claim, move), "A late report got the next step.")

    def _report(self, id: str, outcome: Outcome, *expected: Expected) -> None:
        world, (claim, move) = self._world, self.moves.pop(id)
        execution, report = world.executions[id], Report(claim, move.step.name, move.visit, move.item, outcome)
        still_open = set(move.open or ()) - {each.facts.get("item") for each in expected}
        if world.oracle.models[id].closing and move.step.suspends:  # Its delay or its children never begin.
            expected = (Expected(e.AttemptStopped, {"step": move.step.name}),)
        with world.commit(_WORKER) as recorded:
            self._take(execution, attempts.report(world, execution, world.flow(execution.flow), report), still_open)
        check_recorded(recorded, expected)
        if still_open:
            require(id in self.moves, f'The attempt of {id} ended with items of "{move.step.name}" under way.')
        self.sent.append((id, report))

    def _take(self, execution: ExecutionState, move: Move | None, still_open: Collection[int] = ()) -> None:
        model = self._world.oracle.models[execution.id]
        if move is None:
            require(model.status is not Status.RUNNING or model.undecided, f"{model.id} is running on no worker.")
            return
        step, given = move.step, set(move.open or [move.item])
        if model.closing:  # Only the items that were under way may finish.
            require(given == still_open, f'{model.id} was cancelled, and went on with step "{step.name}".')
        elif move.open is not None:
            wanted = set(open_items(model, step, (step.name, move.visit)))
            require(given == wanted, f'Step "{step.name}" has the items {given} under way, not {wanted}.')
        check_key(model, step.name, (execution.keys.generation, execution.keys.name_of(step.name)))
        self.moves[execution.id] = execution.claim, move

    # The scheduler's part

    def _offer(self, execution: ExecutionState) -> None:
        world, flow = self._world, self._world.flow(execution.flow)
        before = execution.pending
        # Work that a decision has just put in its place is offered at the next look.
        if before and attempts.is_ready(world, execution, flow) and execution.pending is before:
            running, is_rerun = [_running(world.executions[id]) for id in self.moves], len(execution.attempts) > 1
            hold = find_hold(world, flow, before.kind, execution.share, running, is_rerun, execution.rate_share)
            line = line_of(flow, execution.share)
            ahead = first_in_line(flow, before.kind, lambda statuses: self._oldest(flow.id, line, statuses))
            if hold is None and ahead and ahead is not execution:
                hold = Hold(Reason.SEQUENTIAL, behind=ahead.id, behind_status=ahead.status)
            self._held_until[execution.id] = hold and hold.until
            if hold:
                note_hold(world, execution, flow, hold)
            else:
                self._take(execution, attempts.claim(world, execution, flow))

    def _oldest(self, flow: str, share: str | None, statuses: Collection[Status]) -> ExecutionState | None:
        own = (each for each in self._world.executions.values() if each.flow == flow and share in (None, each.share))
        return next((each for each in own if each.status in statuses), None)

    def _advance_children(self, batch: str, parent_id: str) -> None:
        world, parent = self._world, self._world.executions[parent_id]
        call = parent.children[batch]
        family = world.related(call.ids)
        live = [child for child in family if child.status in LIVE]
        in_line = [child.id for child in live if child.pending and child.pending.hold is Reason.AWAITING_TURN]
        with world.commit(_WORKER):
            children.give_turns(world, in_line[: max(call.parallel - len(live) + len(in_line), 0)])
            if not live:
                children.note_rest(world, parent, call, all(child.status is Status.SUCCEEDED for child in family))
        check_advanced(world.oracle.models[parent_id], batch)


def _running(execution: ExecutionState) -> Running:
    line = limit_key_of(execution.flow, execution.group, execution.share)
    return Running(execution.id, execution.flow, line, execution.attempts[-1].kind, _WORKER)
