"""Spends an execution's budgets to their ends, by always choosing a failure that the ledger will rerun."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import repeat
from typing import Literal, NamedTuple

from ...domain import events as e
from ...domain.enums import LIVE, AttemptKind, Status
from ...domain.execution.refusals import manual_refusal
from ...domain.flow.steps import UNDO
from ...domain.times import MAX_DURATION, ZERO
from .driver import FOR_GOOD, TIMED_OUT, Disruption, Driver, Turn
from .scenario import Place
from .world import START, World

Source = Literal["policy", "rules", "lost", "handed back"]
ALL: tuple[Source, ...] = ("lost", "rules", "policy")

_INSTANT = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Drive:
    place: Place
    sources: tuple[Source, ...] = ALL  # The first that has a rerun left is spent.
    # soonest: the jitter shortens each wait all it can. cheapest: also, the shortest wait is taken first.
    # latest: no jitter, and Retry-After asks for the most that lets the next rerun follow. late: workers are late.
    pace: Literal["soonest", "cheapest", "latest", "late"] = "soonest"
    rule: int | None = None  # Of the step's rules, only this one.
    onwards: bool = False  # Later steps fail too. At the latest pace so do earlier ones, on budgets of their own.
    in_turns: bool = False  # They take turns to fail.
    head_start: int = 0  # So many of the policy's reruns come before all else.
    manual: Literal["first", "last"] | None = None  # A person reruns: at once, or when nothing else will.
    most_manual: int = 0
    passes_over: bool = False  # With no rerun left, the step fails so that the flow goes on without it.
    route: tuple[str, str] | None = None  # Taken at every visit that the loop guard allows, or tries to stop.
    ends_in_failure: bool = False  # So that undo steps follow, and fail in their turn.
    start: datetime = START

    def __call__(self, world: World) -> None:
        world.now = self.start
        _BudgetDriver(self, world).run()


class ScriptedFailure(NamedTuple):
    step: str
    disruption: Disruption
    draw: float = 0
    retry_after: float | None = None


@dataclass(frozen=True)
class Script:
    """A run whose failures are all chosen beforehand."""

    start: datetime
    scripted: tuple[ScriptedFailure, ...]

    def __call__(self, world: World) -> None:
        world.now = self.start
        driver = Driver(world)
        for step, disruption, draw, retry_after in self.scripted:
            if turn := driver.reach(Place(step)):
                world.draws = repeat(draw)
                driver.disrupt(turn, disruption, retry_after)
        driver.arranger.finish_all()


class _Choice(NamedTuple):
    disruption: Disruption
    draw: float
    grant: e.RerunScheduled | None = None


class _BudgetDriver(Driver):
    def __init__(self, drive: Drive, world: World) -> None:
        super().__init__(world)
        self.drive, self.scenario, self.policy = drive, world.scenario, world.scenario.policy
        self._failures = self._routes = self._manual = 0
        self._is_spent = False
        self._order = {place: number for number, place in enumerate(self.scenario.places)}
        self._first, self._last_hit = self._order[drive.place], -1

    def run(self) -> None:
        drive = self.drive
        if drive.place.step.startswith(UNDO) and not drive.ends_in_failure:
            self.reach(drive.place)
        while (turn := self.next_turn()) or self._rerun_by_hand():
            if turn and not self._fails(turn):
                self.succeed(turn, self._route_from(turn), slowly=drive.pace == "latest")
        self.arranger.finish_all()

    def _fails(self, turn: Turn) -> bool:
        drive, is_target = self.drive, turn.place == self.drive.place
        if self.has_failed_items(turn):  # One attempt would spend the budgets of two items.
            return False
        choice = self._choose(turn)
        if not choice and is_target and drive.manual and self._may_rerun_by_hand():
            choice = _Choice(next(self._disruptions(turn, "policy"), FOR_GOOD), 0)
        if not choice and is_target and drive.passes_over:
            choice = _Choice(self.scenario.passing_error(turn.step) or FOR_GOOD, float(drive.pace != "latest"))
        if not choice and drive.ends_in_failure and turn.place == self.scenario.last_place:
            choice = _Choice(FOR_GOOD, 0)
        if not choice and is_target and len(drive.sources) == 1 and not self._is_spent:
            self._is_spent = True  # One more, for which that budget has nothing left.
            choice = next((_Choice(each, 1) for each in self._disruptions(turn, drive.sources[0])), None)
        if not (choice and turn.allows(choice.disruption)):
            return False
        if self._failures >= self.scenario.depth:
            self.world.was_cut_short = True
            return False
        self._failures, self._last_hit = self._failures + 1, self._order.get(turn.place, -1)
        self.world.draws = repeat(choice.draw)
        is_slow = drive.pace == "latest" and choice.grant and turn.move
        self.disrupt(turn, choice.disruption, self._longest_ask(choice.grant) if is_slow and choice.grant else None)
        if drive.pace == "late" and choice.grant and choice.grant.due_at:
            self.workers.look_at(choice.grant.deadline or choice.grant.due_at + MAX_DURATION / 10)
        if drive.manual == "first":
            self._rerun_by_hand()
        return True

    def _choose(self, turn: Turn) -> _Choice | None:
        choices = (
            self._granted(turn, disruption) for it in self._sources(turn) for disruption in self._disruptions(turn, it)
        )
        if self.drive.pace == "cheapest":
            return min(filter(None, choices), key=lambda it: (it.grant and it.grant.due_at) or START, default=None)
        return next(filter(None, choices), None)

    def _sources(self, turn: Turn) -> tuple[Source, ...]:
        drive, order = self.drive, self._order.get(turn.place)
        if order is None or (order != self._first and not drive.onwards):
            return ()
        if order < self._first:
            own: tuple[Source, ...] = ("rules",) if self.policy.count_per == "execution" else ("rules", "policy")
            return tuple(each for each in drive.sources if each in own and drive.pace == "latest")
        if (
            drive.in_turns
            and order <= self._last_hit
            and self.scenario.places[self._last_hit] != self.scenario.last_place
        ):
            return ()
        return ("policy", *drive.sources) if self._failures < drive.head_start else drive.sources

    def _disruptions(self, turn: Turn, source: Source) -> Iterator[Disruption]:
        if source in ("lost", "handed back"):
            yield source
        elif turn.step.waits:
            yield TIMED_OUT
        else:
            for rule, error in self.scenario.errors_by_rule(turn.step).items():
                if (rule is None) == (source == "policy") and self.drive.rule in (None, rule):
                    yield error

    def _granted(self, turn: Turn, disruption: Disruption) -> _Choice | None:
        if not turn.allows(disruption) or disruption == "handed back":
            return _Choice(disruption, 0) if turn.allows(disruption) else None
        after = turn.step.timeout or ZERO if turn.step.waits else ZERO
        if not (grant := self.grant_for(turn, disruption, 1, after)):
            return None
        if self.drive.pace != "latest" or not (grant.draw and grant.wait and grant.due_at):
            return _Choice(disruption, 1, grant)
        # The least jitter that meets the deadline.
        unshortened = (grant.first_failure_at or self.world.now + after) + timedelta(seconds=grant.wait)
        excess = (unshortened - grant.deadline + _INSTANT).total_seconds() if grant.deadline else 0
        draw = min(max(excess / (grant.wait * self.policy.jitter), 0), 1)
        later = self.grant_for(turn, disruption, draw, after)
        return _Choice(disruption, draw, later) if later else _Choice(disruption, 1, grant)

    def _longest_ask(self, grant: e.RerunScheduled) -> float | None:
        policy, now = self.policy, self.world.now
        if not policy.retry_after_cap or grant.kind is not AttemptKind.AUTO:
            return None
        assert grant.number is not None and grant.limit is not None and grant.step is not None
        latest, has_next = now + policy.retry_after_cap, grant.number < grant.limit
        schedule = self.scenario.definition.step(grant.step).on_error[grant.rule - 1] if grant.rule else policy
        next_wait = schedule.wait_before(grant.number + 1)
        if grant.deadline and latest >= grant.deadline:
            latest = grant.deadline
        elif has_next and grant.first_failure_at:
            if not grant.deadline or grant.first_failure_at + next_wait * (1 - policy.jitter) <= grant.deadline:
                latest = min(latest, grant.first_failure_at + policy.wait_before(grant.limit) - _INSTANT)
        elif has_next and grant.deadline and grant.due_at and grant.due_at + next_wait <= grant.deadline:
            latest = min(latest, grant.deadline - next_wait)
        return max(latest - now, ZERO).total_seconds()

    def _route_from(self, turn: Turn) -> str | None:
        route = self.drive.route
        if not (route and turn.move and turn.step.name == route[0]):
            return None
        if self.drive.sources and turn.move.visit >= self.policy.max_visits:
            return None
        self._routes += 1
        self.world.was_cut_short |= self._routes > self.scenario.depth
        return route[1] if self._routes <= self.scenario.depth else None

    def _may_rerun_by_hand(self) -> bool:
        return self._manual < self.drive.most_manual and not manual_refusal(self.execution, self.people.flow)

    def _rerun_by_hand(self) -> bool:
        status = self.execution.status
        is_stuck = status in (Status.SCHEDULED, Status.FAILED, Status.PARTIAL)
        if not (self.drive.manual and is_stuck and self._may_rerun_by_hand()):
            return False
        if not self.people.flow.switched_on:
            self.arranger.restore()
        self.people.rerun(self.id)
        self._manual += self.execution.status is not status
        return self.execution.status in LIVE
