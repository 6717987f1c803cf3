"""Brings executions to the states in which the machine's rules matter, and at the end of a run to rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from ...domain.enums import LIVE, ErrorKind, Reason, Status
from ...domain.execution.walk import Move
from .oracle import Violation
from .people import People
from .scenario import Error
from .stand_ins import ONLY_STEP
from .workers import Workers
from .world import World

MOST_LIVE = 6
_MOST_ROUNDS = 100  # Each ends an attempt, and few are left once every step succeeds.


class Moment(NamedTuple):
    """What happens to one execution just before and after a person acts."""

    which: int
    before: str | None
    step: str
    after: str | None


class Arranger:
    def __init__(self, world: World) -> None:
        self.world, self.people = world, People(world)
        self.workers = Workers(world, self.people.signal)

    def finish_all(self) -> None:
        """With every switch on and every step succeeding, each execution must come to rest."""
        world = self.world
        self.workers.horizon = datetime.max.replace(tzinfo=UTC)
        for _ in range(_MOST_ROUNDS):
            if not (live := self.live()):
                world.show_all()
                return
            position = len(world.log)
            self.restore()
            for id in live:
                self.workers.run_to_the_end(id)
                for way_out in (self.people.rerun, self.people.cancel):
                    if world.oracle.models[id].hold is Reason.STEP_REPLACED:
                        way_out(id)
            if position == len(world.log) and self.people.flow.policy.concurrency.failed_blocks:
                for id in [id for id, each in world.executions.items() if each.status is Status.FAILED]:
                    self.people.resolve(id)  # It holds the line until a person acts.
        raise Violation(f"Every step succeeds, and {live[0]} never comes to rest.")

    def restore(self) -> None:
        self.people.pause(False)
        for name in self.world.flow_names():
            self.people.switch(self.world.flow(name), on=True)
            if self.world.flow(name).pause:
                self.people.pause_flow(self.world.flow(name), False)

    def live(self) -> list[str]:
        return [id for id, model in self.world.oracle.models.items() if model.status in LIVE]

    @contextmanager
    def at(self, moment: Moment) -> Iterator[str | None]:
        """Puts an execution where a person's act matters, and afterwards tries what the act should have changed."""
        workers, error = self.workers, self.world.scenario.retryable_errors[0]
        setups: dict[str, Callable[[str], None]] = {
            "failed": lambda id: workers.fail(id, error),
            "failed for good": lambda id: workers.fail(id, Error(ErrorKind.DATA)),
            "failed in a loop": lambda id: workers.fail(id, error),
            "cancelled": self.cancel_and_stop,
            "running": lambda id: None,
            "lost": lambda id: workers.abandon(id, "lost"),
            "handed back": lambda id: workers.abandon(id, "handed back"),
            "waiting": workers.run_until_a_delay,
        }
        ids = list(self.world.executions)
        id = ids[~(moment.which % len(ids))] if ids else None
        if moment.before in setups:
            places = {"waiting": lambda move: True, "failed in a loop": at_item(1)}
            at = places.get(moment.before) or self.at_step(moment.step)
            id = self.repeat(moment.which, at, 1, setups[moment.before])
        yield id
        if id and moment.after == "rerun":
            self.people.rerun(id)
        elif id and moment.after and workers.reach(id):
            (workers.succeed if moment.after == "go on" else setups[moment.after])(id)

    def act_at(self, moment: Moment, act: Callable[[str], None]) -> None:
        with self.at(moment) as id:
            if id:
                act(id)

    def repeat(self, which: int, at: Callable[[Move], object], times: int, act: Callable[[str], None]) -> str | None:
        """Takes a live execution, or a new one, to such a move and acts there, for as long as it comes back."""
        live = self.live()
        id = live[which % len(live)] if live else self.people.start()
        if id is not None and not self.workers.reach(id):
            id = next(iter(self.workers.moves), None)  # It is held, perhaps behind this one.
        if id is not None:
            self.repeat_with(id, at, times, act)
        return id

    def repeat_with(self, id: str, at: Callable[[Move], object], times: int, act: Callable[[str], None]) -> None:
        for _ in range(times):
            if not self.workers.run_until(id, at):
                break
            act(id)

    def at_step(self, step: str) -> Callable[[Move], bool]:
        """Under any name. An error handler or a child has one step, so anything aimed at it lands there."""
        return lambda move: self.people.deploys.written_as(move.step.name) in (step, ONLY_STEP)

    def cancel_and_stop(self, id: str) -> None:
        self.people.cancel(id)
        self.workers.run_until_a_delay(id)


def at_item(item: int) -> Callable[[Move], bool]:
    return lambda move: move.item == item
