"""Finds an attempt's next move by walking its steps, past those that already have an outcome."""

from dataclasses import dataclass
from enum import Enum, auto

from ..flow.definition import Definition
from ..flow.steps import StepSpec
from .progress import Progress
from .results import END, WITHOUT_OUTPUT, Effect, Result, Visit
from .state import ExecutionState


class Action(Enum):
    # For a worker
    RUN = auto()
    LIST_ITEMS = auto()
    JOIN = auto()  # Wait for a background step.
    # For the ledger itself
    SKIP = auto()
    DELAY = auto()
    AWAIT_SIGNAL = auto()
    AWAIT_CHILDREN = auto()
    END_LOOP = auto()  # No item is open, and some failed or were skipped.
    GUARD = auto()


_RUN = Action.RUN  # A member is slow to get from its class.


@dataclass(slots=True)
class Move:
    action: Action
    step: StepSpec
    visit: int
    item: int | None = None
    items: bytes | None = None
    lacks: str | None = None
    open: dict[int, None] | None = None  # Of a parallel loop: the items to have under way. `item` is the lowest.
    undoes: Effect | None = None

    def for_item(self, item: int | None) -> "Move":
        return Move(self.action, self.step, self.visit, item, self.items, self.lacks, self.open, self.undoes)

    def is_for(self, step: str, visit: int, item: int | None) -> bool:
        return (self.item == item or item in (self.open or ())) and self.visit == visit and self.step.name == step


class Walk:
    """Goes forward only, so a whole attempt costs time linear in its length."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.outputs: dict[str, bytes | None] = {}  # Of the steps behind it: what the next step may read.
        self.background: dict[str, int] = {}  # Background steps to have under way, with their visits.
        self.visits: dict[str, int] = {}
        self.passed: list[Visit] = []
        self._place = 0
        self._move: Move | None = None
        self._move_is_for = 0  # The execution's version.

    def next_move(self, execution: ExecutionState) -> Move | None:
        """None once the end is reached."""
        if self._move_is_for != execution.version:
            self._move, self._move_is_for = self.walk_on(execution.progress), execution.version
        return self._move

    def walk_on(self, progress: Progress) -> Move | None:
        steps, results = self.definition.steps, progress.results
        while self._place < len(steps):
            step = steps[self._place]
            name = step.name
            visit = self.visits.get(name, 0) + 1
            key = name, visit
            result = results.get(key)
            if key in progress.left_out:
                self.outputs.pop(name, None)
                if key in progress.stand_ins:
                    self.outputs[name] = progress.stand_ins[key]
            elif result is None or ((step.background or not result.output) and self._is_owed(progress, step, result)):
                if move := self._arrive(progress, step, visit):
                    return move
                self.background[name] = visit
                self.outputs[name] = None
            elif result.source not in WITHOUT_OUTPUT:
                self.outputs[name] = result.output
            self.visits[name] = visit
            self.passed.append(key)
            self._place += 1
            if result is not None and result.goto is not None:
                # An edit may have removed the target since; the flow then goes on in order.
                self._place = self.definition.places.get(result.goto, len(steps) if result.goto == END else self._place)
        return self._join(progress, tuple(self.background)) if self.background else None

    def under_way(self, but: str) -> tuple[str, ...] | None:
        return (tuple(step for step in self.background if step != but) or None) if self.background else None

    def failed_at(self, progress: Progress, step: str) -> bool:
        """Whether the step's last visit was left out through a failure."""
        return progress.left_out.get((step, self.visits.get(step, 0)), False)

    def _arrive(self, progress: Progress, step: StepSpec, visit: int) -> Move | None:
        """The move at a step that has no outcome; None for a background step that can set off."""
        if visit > self.definition.policy.max_visits:
            return Move(Action.GUARD, step, visit)
        if step.needs or self.background:
            for needed in self.definition.consumers.keys() & step.needs:
                # A route may lead back to a consumer under a later claim than its producer ran in.
                key = needed, self.visits.get(needed, 0)
                if self._has_result(progress, key) and key not in progress.joined:
                    self.background.setdefault(*key)
            everything = step.suspends
            if move := self._join(progress, tuple(self.background) if everything else (*step.needs, step.name)):
                return move
            for needed in step.needs:
                if not self._has_result(progress, (needed, self.visits.get(needed, 0))):
                    return Move(Action.SKIP, step, visit, lacks=needed)
        return Move(_RUN, step, visit) if step.is_plain else self._move_at(progress, step, visit)

    @staticmethod
    def _move_at(progress: Progress, step: StepSpec, visit: int) -> Move | None:
        if step.background:
            return None
        if step.delay is not None or step.waits:
            return Move(Action.AWAIT_SIGNAL if step.waits else Action.DELAY, step, visit)
        if step.calls and (step.name, visit) in progress.calls:
            return Move(Action.AWAIT_CHILDREN, step, visit)
        if not step.loops:
            return Move(Action.RUN, step, visit)
        loop = progress.loops.get((step.name, visit))
        if loop is None or loop.is_stale or step.calls:
            return Move(Action.LIST_ITEMS, step, visit)
        if not (window := loop.window(step.parallel)):
            return Move(Action.END_LOOP, step, visit)
        return Move(Action.RUN, step, visit, next(iter(window)), loop.items, open=window if step.parallel > 1 else None)

    def _join(self, progress: Progress, names: tuple[str, ...]) -> Move | None:
        for name in names:
            if visit := self.background.get(name):
                if (name, visit) in progress.left_out:
                    self.outputs.pop(name, None)
                elif (name, visit) not in progress.joined:
                    return Move(Action.JOIN, self.definition.step(name), visit)
                del self.background[name]
        return None

    def _is_owed(self, progress: Progress, step: StepSpec, result: Result) -> bool:
        """A background result is never stored, so it is made again for a consumer still to run."""
        if not step.background:  # An edit may have made an ordinary step of one that left no output.
            return not step.suspends and result.source in ("delay", "timeout", "background")
        upcoming = ((name, self.visits.get(name, 0) + 1) for name in self.definition.consumers[step.name])
        return any(key not in progress.results and key not in progress.left_out for key in upcoming)

    @staticmethod
    def _has_result(progress: Progress, key: Visit) -> bool:
        if key in progress.left_out:
            return key in progress.stand_ins
        return key in progress.results and progress.results[key].source != "timeout"
