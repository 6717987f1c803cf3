"""Runs of many executions, which begin as fast as the policy admits them."""

from collections import Counter
from dataclasses import dataclass
from itertools import repeat

from ...domain.enums import AttemptKind
from ...domain.execution.parts import NEVER_DUE
from ...domain.execution.walk import Action
from .arranger import Arranger
from .driver import Disruption
from .scenario import Error
from .world import World

_ARRIVE_TOGETHER = 8


@dataclass(frozen=True)
class Crowd:
    size: int
    apart_by: str | None = None  # Each has its own value of this label. They share those of all others.
    step: str | None = None
    disruption: Disruption | None = None  # What each one's first calls of `step` end in.
    times: int = 3
    piles_up: bool = False  # The first step is slow, so that attempts which began apart go on together.

    def __call__(self, world: World) -> None:
        world.draws = repeat(1.0)
        _CrowdRun(self, world).run()


class _CrowdRun:
    def __init__(self, crowd: Crowd, world: World) -> None:
        self.crowd, self.world, self.arranger = crowd, world, Arranger(world)
        self.workers = self.arranger.workers
        self._started, self._failures = 0, Counter[str]()

    def run(self) -> None:
        self._admit()
        while self.crowd.piles_up and self._let_time_pass():
            self._admit()
        while self.workers.moves or self._let_time_pass():
            self.world.show_all()
            for id in list(self.workers.moves):
                self._report(id)
            self._admit()
        self.arranger.finish_all()

    def _admit(self) -> None:
        """Only a few are held at a time, since each look goes through all of those."""
        self.workers.look()
        while self._started < self.crowd.size and not self._has_a_queue():
            for _ in range(min(_ARRIVE_TOGETHER, self.crowd.size - self._started)):
                self._started += 1
                label = self.crowd.apart_by
                self.arranger.people.start(own_labels={label: f"t{self._started}"} if label else None)
            self.workers.look()

    def _has_a_queue(self) -> bool:
        pending = (each.pending for each in self.world.executions.values() if each.flow == self.world.scenario.name)
        return any(each and each.kind is AttemptKind.INITIAL for each in pending)

    def _report(self, id: str) -> None:
        crowd, move = self.crowd, self.workers.moves[id][1]
        is_target = move.step.name == crowd.step and move.action is not Action.LIST_ITEMS
        if not (is_target and crowd.disruption and self._failures[id] < crowd.times):
            self.workers.succeed(id)
            return
        self._failures[id] += 1
        if isinstance(crowd.disruption, Error):
            self.workers.fail(id, crowd.disruption)
        else:
            self.workers.abandon(id, crowd.disruption)

    def _let_time_pass(self) -> bool:
        """Until the next thing happens. Signals come together, when nothing is running."""
        world, position = self.world, len(self.world.log)
        if not self.workers.moves:
            for each in list(world.executions.values()):
                if each.wait and not each.wait.children:
                    self.arranger.people.signal(each.id, each.wait.step)
        moments = (self.workers.free_at(each) for each in world.executions.values() if each.pending)
        soonest = min((moment for moment in moments if moment > world.now), default=NEVER_DUE)
        if position == len(world.log) and soonest >= self.workers.horizon:
            return False
        self.workers.look_at(world.now if position < len(world.log) else soonest)
        return True
