"""Takes one execution through its flow, and has each step end as it is told."""

from collections.abc import Callable
from copy import copy, deepcopy
from datetime import timedelta
from typing import Literal, NamedTuple

from ...domain import events as e
from ...domain.enums import LIVE, Ending, ErrorKind
from ...domain.execution.failure import Failure
from ...domain.execution.outcomes import RetryAfter
from ...domain.execution.walk import Action, Move
from ...domain.flow.steps import UNDO, StepSpec
from ...domain.policy.case import Case
from ...domain.policy.decisions import LOGIC
from ...domain.times import MAX_DURATION
from .arranger import Arranger
from .oracle import Violation
from .scenario import Error, Place
from .world import World

Disruption = Error | Literal["lost", "handed back"]

FOR_GOOD = Error(ErrorKind.DATA, retryable=False)
TIMED_OUT = Error(ErrorKind.TIMEOUT)

_MOST_TURNS = 100_000


class Turn(NamedTuple):
    """The execution is at this step, and what happens there is open. Without a move, it waits for others."""

    step: StepSpec
    move: Move | None

    @property
    def place(self) -> Place:
        return Place(self.step.name, self.move.item if self.move else None)

    def allows(self, disruption: Disruption) -> bool:
        if self.move is not None:
            return True
        if self.step.calls:
            return isinstance(disruption, Error)
        return disruption == TIMED_OUT and self.step.timeout is not None and self.step.on_timeout is None


class Driver:
    def __init__(self, world: World) -> None:
        self.world, self.arranger = world, Arranger(world)
        self.workers, self.people = self.arranger.workers, self.arranger.people
        self.id = self.people.start() or ""
        self.execution = world.executions[self.id]
        self._turns = 0

    def next_turn(self) -> Turn | None:
        """Lets time pass until there is one. None once the execution has come to rest."""
        self._turns += 1
        if self._turns > _MOST_TURNS:
            raise Violation(f"{self.id} never comes to rest.")
        while self.id not in self.workers.moves:
            if wait := self.execution.wait:
                return Turn(self.world.scenario.definition.step(wait.step), None)
            if self.execution.status not in LIVE or not self.workers.let_time_pass(self.id):
                return None
        move = self.workers.moves[self.id][1]
        return Turn(move.step, move)

    def run_until(self, stop: Callable[[Turn], bool]) -> Turn | None:
        while (turn := self.next_turn()) and not stop(turn):
            self.succeed(turn)
        return turn

    def reach(self, place: Place) -> Turn | None:
        """An undo step is reached by ending the execution once its step has had an effect."""
        if place.step.startswith(UNDO) and not self.execution.is_undoing:
            self._begin_undoing(place.step.removeprefix(UNDO))
        return self.run_until(lambda turn: turn.place == place)

    def _begin_undoing(self, step: str) -> None:
        scenario = self.world.scenario
        ends_at = Place(step, scenario.items - 1) if step == scenario.steps[-1] else None
        progress = self.execution.progress
        turn = self.run_until(lambda turn: (step, 1) in progress.results or turn.place == ends_at)
        while turn and not self.execution.is_undoing:
            self.disrupt(turn, FOR_GOOD) if turn.allows(FOR_GOOD) else self.people.cancel(self.id)
            turn = self.next_turn()
        if not self.execution.is_undoing:
            self.people.undo(self.id)

    def succeed(self, turn: Turn, goto: str | None = None, slowly: bool = False) -> None:
        """`slowly`, a signal comes at the last moment."""
        if turn.move:
            self.workers.succeed(self.id, goto, self.world.scenario.items)
            return
        if slowly and turn.step.waits and (wait := self.execution.wait):
            self.world.now = min(wait.until or self.world.now + MAX_DURATION, self.workers.horizon)
        self.workers.let_time_pass(self.id)

    def disrupt(self, turn: Turn, disruption: Disruption, retry_after: RetryAfter | None = None) -> None:
        wait, attempt = self.execution.wait, len(self.execution.attempts)
        if not isinstance(disruption, Error):
            self.workers.abandon(self.id, disruption)
        elif turn.move:
            self.workers.fail(self.id, disruption, retry_after)
        elif turn.step.calls:
            for child in self.workers.children_of(self.id):
                while len(self.execution.attempts) == attempt and self.workers.reach(child):
                    self.workers.fail(child, disruption, retry_after)
            self.workers.look()
        elif wait and wait.until:
            self.workers.look_at(wait.until)

    def grant_for(
        self, turn: Turn, disruption: Disruption, draw: float, after: timedelta = timedelta(0)
    ) -> e.RerunScheduled | None:
        """What the ledger would grant for that disruption, `after` so long. Nothing is recorded."""
        move, step, now = turn.move, turn.step, self.world.now + after
        visit = move.visit if move else self.execution.walk.visits.get(step.name, 0) + 1 if self.execution.walk else 1
        failure = Failure(Ending.LOST, step.name, now, visit=visit, item=turn.place.item)
        if isinstance(disruption, Error):
            match = step.rule_for(disruption.kind, disruption.status)
            is_apart = move and (move.open or move.undoes or (match and match[1].then == "skip_item"))
            failure = failure._replace(ending=Ending.ERROR, error=disruption.kind, status=disruption.status)
            failure = failure._replace(own_budget=bool(is_apart) and failure.item is not None)
        trial = copy(self.execution)
        trial.failure, trial.undecided, trial.pending = failure, True, None
        while isinstance(decision := Case(trial, self.people.flow, LOGIC).after_failure(draw), e.SlotDropped):
            if trial.spent is self.execution.spent:
                trial.spent = deepcopy(trial.spent)
            trial.spent.spend_slot(failure)
        return decision if isinstance(decision, e.RerunScheduled) else None

    def has_failed_items(self, turn: Turn) -> bool:
        """Of a parallel loop, in this attempt."""
        move = turn.move
        loop = move and move.action is Action.RUN and self.execution.progress.loops.get((move.step.name, move.visit))
        return bool(loop and loop.failures)
