"""What an execution's steps have left behind: results to reuse, work that is part done, and effects to undo."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from ....domain.enums import AttemptKind
from .spending import Failure

if TYPE_CHECKING:
    from .executions import ExecutionModel

Visit = tuple[str, int]
Call = tuple[Visit, int | None]
"""With the item or the child, in a loop."""
Effect = tuple[Visit, int | None, object]
"""With what tells it from others of that call: its batch of children, or how often the keys had been renewed."""

SOME_CHILD = -1

How = Literal["ran", "children", "given", "signal", "delay", "timeout"]
Value = TypeVar("Value")

FINISH = ""
"""As a route: past the last step."""


class Done(NamedTuple):
    """A visit that has a result."""

    how: How
    checkpoint: str | None = None
    goto: str | None = None


@dataclass
class Loop:
    count: int
    checkpoint: str | None
    renewals: int  # Of the keys, when it was first listed.
    finished: set[int] = field(default_factory=set)
    failed: dict[int, Failure] = field(default_factory=dict)  # Parallel items, which do not end the attempt at once.
    is_stale: bool = False  # What it was listed from has been corrected.


@dataclass(eq=False)
class Batch:
    """The children that one visit started."""

    size: int
    parallel: int
    awaited_in: int  # The parent's last attempt that came to them.
    children: list[ExecutionModel] = field(default_factory=list)
    asked: set[tuple[int, str]] = field(default_factory=set)  # The parent's attempts, and the children they reran.


@dataclass
class Results:
    done: dict[Visit, Done] = field(default_factory=dict)
    loops: dict[Visit, Loop] = field(default_factory=dict)  # With items left.
    calls: dict[Visit, Batch] = field(default_factory=dict)  # Whose children have not been joined.
    given_up: dict[Visit, How] = field(default_factory=dict)  # By a restart, or for a person's.
    unjoined: dict[Batch, Visit] = field(default_factory=dict)  # Oldest first, those that were given up too.
    effects: dict[Effect, bool] = field(default_factory=dict)  # Oldest first. False once undone.
    undone_by_hand: frozenset[str] = frozenset()
    renewals: int = 0  # Of the idempotency keys.
    unanswered: set[Call] = field(default_factory=set)  # Timed out or lost, under the present keys.
    answered: set[Call] = field(default_factory=set)  # Succeeded under them.
    unknowable: set[Call] = field(default_factory=set)

    def under(self, names: Mapping[str, str]) -> Results:
        """A copy, in which those steps have their new names."""

        def moved(by_visit: Mapping[Visit, Value]) -> dict[Visit, Value]:
            return {visit_under(visit, names): value for visit, value in by_visit.items()}

        def routed(done: Done) -> Done:
            return done._replace(goto=names.get(done.goto, done.goto)) if done.goto else done

        def with_failures(loop: Loop) -> Loop:
            return replace(loop, failed={item: each.under(names) for item, each in loop.failed.items()})

        return Results(
            {visit: routed(done) for visit, done in moved(self.done).items()},
            {visit: with_failures(loop) for visit, loop in moved(self.loops).items()},
            moved(self.calls),
            moved(self.given_up),
            {batch: visit_under(visit, names) for batch, visit in self.unjoined.items()},
            {(visit_under(visit, names), item, run): stands for (visit, item, run), stands in self.effects.items()},
            frozenset(names.get(step, step) for step in self.undone_by_hand),
            self.renewals,
            *(
                {(visit_under(visit, names), item) for visit, item in calls}
                for calls in (self.unanswered, self.answered, self.unknowable)
            ),
        )

    def up_to_a_checkpoint(self, kind: AttemptKind) -> list[Visit]:
        visits, usable = list(self.done), ("rerun", "recovery") if kind is AttemptKind.RECOVERY else ("rerun",)
        while visits and self.done[visits[-1]].checkpoint not in usable:
            visits.pop()
        return visits

    def is_from_code(self, visit: Visit) -> bool:
        done = self.done.get(visit)
        return done.how in ("ran", "children") if done else visit in self.loops or visit in self.calls

    def part_done(self) -> list[Visit]:
        return [*(visit for visit, loop in self.loops.items() if loop.finished), *self.calls]

    def succeeded(self) -> set[str]:
        """The steps that have had their effect in any attempt, apart from work that is part done and goes on."""
        ways = [*self.given_up.items(), *((visit, done.how) for visit, done in self.done.items())]
        return {step for (step, _), how in ways if how in ("ran", "children", "given")}

    def keep(self, visits: Collection[Visit]) -> None:
        for visit in [each for each in (*self.done, *self.loops, *self.calls) if each not in visits]:
            self._give_up(visit)
            self.done.pop(visit, None)

    def give(self, visit: Visit) -> None:
        """A result by hand takes the place and the route of the one that it replaces."""
        self._give_up(visit)
        self.done[visit] = self.done.get(visit, Done("given"))._replace(how="given")

    def list_items_again(self) -> None:
        for loop in self.loops.values():
            loop.is_stale = True

    def add_effects(self, visit: Visit, items: Iterable[int | None], run: int | Batch) -> None:
        """An effect that is made again in the same way is one effect, and as new as that."""
        for item in items:
            self.effects.pop((visit, item, run), None)
            self.effects[visit, item, run] = True
            if not isinstance(run, Batch):
                self.answered.add((visit, item))

    def join(self, batch: Batch, succeeded: Sequence[int], has_items: bool) -> None:
        visit = self.unjoined.pop(batch)
        self.add_effects(visit, succeeded if has_items else [None] * len(succeeded), batch)
        if len(succeeded) == batch.size:
            self.answered.add((visit, SOME_CHILD))

    def in_doubt(self) -> set[Call]:
        return self.unknowable | (self.unanswered - self.answered)

    def renew_keys(self) -> None:
        self.unknowable, self.unanswered, self.answered = self.in_doubt(), set(), set()
        self.renewals += 1

    def _give_up(self, visit: Visit) -> None:
        if (loop := self.loops.pop(visit, None)) and loop.finished:
            self.given_up[visit] = "ran"
        elif self.calls.pop(visit, None):
            self.given_up[visit] = "children"
        elif (done := self.done.get(visit)) and not (done.how == "given" and visit in self.given_up):
            self.given_up[visit] = done.how


def visit_under(visit: Visit, names: Mapping[str, str]) -> Visit:
    return names.get(visit[0], visit[0]), visit[1]
