"""A flow of plain steps as a timed automaton: the failures that get a rerun, what each spends, and when it is due."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from typing import NamedTuple

from ...domain.enums import Restart
from ...domain.flow.steps import ErrorRule
from ...domain.policy.model import Policy
from .driver import Disruption
from .scenario import Scenario
from .world import START
from .zones import Window, Zone, extended

TICK = timedelta(microseconds=1)
DAY = timedelta(days=1) // TICK

ORIGIN, BEGAN, NOW = range(3)
"""The first times of a zone. After them come the clocks: the first failures that slots and deadlines count from."""


class Budget(NamedTuple):
    waits: tuple[int, ...]
    shortest: tuple[int, ...]  # What jitter can leave of each.
    is_the_policys: bool = False
    has_slots: bool = False


class Transition(NamedTuple):
    step: int
    disruption: Disruption
    budget: int
    restart: int  # The step at which the next attempt begins.
    clock: int | None  # That its slots and its deadline count from.
    starts: frozenset[int]  # The clocks that it starts, unless they run already.


class Timing(NamedTuple):
    """One way in which a rerun can come due."""

    number: int  # Of its wait, from 0.
    windows: tuple[Window, ...]  # The last is of its due time. The hours may have moved that from the one before.
    zone: Zone
    is_moved: bool = False


class Automaton:
    def __init__(self, scenario: Scenario) -> None:
        self.policy, self.steps = scenario.policy, scenario.definition.steps
        policy = self.policy
        self.deadline = policy.give_up_after // TICK if policy.give_up_after else None
        self.asked = policy.retry_after_cap // TICK if policy.retry_after_cap else 0
        self.has_slots = policy.count_from == "first_failure"
        self.budgets: list[Budget] = []
        self.transitions: list[Transition] = []
        self.clocks: dict[tuple[str, int | None], int] = {}
        self._spell_from = cache(self._first_spell)
        self._add_transitions(scenario)

    def _add_transitions(self, scenario: Scenario) -> None:
        policy, numbers = self.policy, dict[object, int]()

        def add(
            step: int, disruption: Disruption, key: object, budget: Budget, restart: int, clock: int | None
        ) -> None:
            if numbers.setdefault(key, len(numbers)) == len(self.budgets):
                self.budgets.append(budget)
            self.transitions.append(Transition(step, disruption, numbers[key], restart, clock, frozenset()))

        for step, spec in enumerate(self.steps):
            for rule, error in scenario.errors_by_rule(spec).items():
                if rule and (own := spec.on_error[rule - 1]).retries:
                    add(step, error, (step, rule), _budget(own, own.retries), step, self._clock("item", step))
                elif not rule and policy.reruns and (restart := self._restart(step, policy.restart)) is not None:
                    key = None if policy.count_per == "execution" else step
                    is_shared = key is None or (self.has_slots and policy.count_per == "step")
                    clock = self._clock(policy.count_per, None if is_shared else step, self.has_slots)
                    add(step, error, key, _budget(policy, policy.reruns), restart, clock)
        # A recovery takes no time. It matters as a way back to other budgets, or to start slots that come up later.
        restarts = {it.step: it.restart for it in self.transitions}
        has_rules = not all(budget.is_the_policys for budget in self.budgets)
        recoveries = {step: at for step in range(len(self.steps)) if (at := self.recovery_from(step)) is not None}
        goes_back = any(it.restart < it.step for it in self.transitions) or any(at < n for n, at in recoveries.items())
        self.losses_start_slots = self.has_slots and policy.count_per == "item" and goes_back
        for step, at in recoveries.items() if len(self.budgets) > 1 else ():
            if self.losses_start_slots or at < (step if has_rules else restarts.get(step, step)):
                waits = (0,) * policy.recovery.limit
                add(step, "lost", "lost", Budget(waits, waits), at, self._clock("item", step))
        for number, it in enumerate(self.transitions):
            clocks = (it.clock, self.clocks.get(("item", it.step)))
            self.transitions[number] = it._replace(starts=frozenset(filter(None, clocks)))

    def _clock(self, per: str, step: int | None, has_slots: bool = False) -> int | None:
        return self.clocks.setdefault((per, step), NOW + 1 + len(self.clocks)) if self.deadline or has_slots else None

    def _restart(self, step: int, restart: Restart, usable: tuple[str, ...] = ("rerun",)) -> int | None:
        if restart is Restart.CHECKPOINT:
            return max((at + 1 for at in range(step) if self.steps[at].checkpoint in usable), default=None)
        return step if restart is Restart.FAILED_STEP else 0

    def recovery_from(self, step: int) -> int | None:
        """Where the next attempt begins after a loss there, if losses have a budget of their own."""
        recovery = self.policy.recovery
        has_budget = recovery.limit and recovery.as_error is None
        return self._restart(step, recovery.restart, ("rerun", "recovery")) if has_budget else None

    def timings(self, transition: Transition, used: int, zone: Zone, since: int, is_latest: bool) -> Iterator[Timing]:
        """`since` is the time that its clock counts from. `is_latest` leaves out all but the longest wait."""
        budget, timings = self.budgets[transition.budget], list[tuple[tuple[Window, ...], Zone, int, Window]]()
        deadline = [(since, self.deadline)] if self.deadline else []
        if transition.disruption == "lost":
            timings = [((), zone, used, Window([(NOW, 0)], [(NOW, 0)]))]
        elif budget.has_slots:
            timings = [*self._slots(budget, used, zone, since)]
        else:
            longest = max(budget.waits[used], self.asked)
            window = Window([(NOW, longest if is_latest else budget.shortest[used])], [(NOW, longest)])
            timings = [((), zone, used, window)]
        for guards, guarded, number, window in timings:
            window, due = Window(window.not_before, [*window.not_after, *deadline]), len(guarded)
            if not (free := extended(guarded, window)):
                continue
            if not self.policy.hours or transition.disruption == "lost":
                yield Timing(number, (*guards, window), free)
                continue
            for first, last, opens in self._stretches(-free[ORIGIN][due], free[due][ORIGIN]):
                part = Window([*window.not_before, (ORIGIN, first)], [*window.not_after, (ORIGIN, last)])
                is_whole = first <= -free[ORIGIN][due] and free[due][ORIGIN] <= last
                within = free if is_whole else extended(guarded, part)
                if within and opens is None:
                    yield Timing(number, (*guards, part), within)
                elif within and opens is not None:
                    opening = Window([(ORIGIN, opens)], [(ORIGIN, opens), *deadline])
                    if moved := extended(within, opening):
                        yield Timing(number, (*guards, part, opening), moved, is_moved=True)

    def _slots(
        self, budget: Budget, used: int, zone: Zone, since: int
    ) -> Iterator[tuple[tuple[Window, ...], Zone, int, Window]]:
        """Each slot that can be the first not to have passed."""
        for number in range(used, len(budget.waits)):
            slot, passed = max(budget.waits[number], 1), max(budget.waits[number - 1], 1) if number > used else 0
            if passed > zone[NOW][since]:
                return
            guard = Window([(NOW, 0), (since, passed)], [(NOW, 0), (since, slot - 1)])
            if guarded := extended(zone, guard):
                not_before = [(NOW, 0), (since, budget.shortest[number])]
                if self.asked < slot + guarded[since][NOW]:
                    yield (guard,), guarded, number, Window(not_before, [(since, budget.waits[number])])
                if self.asked >= slot - guarded[NOW][since]:
                    yield (guard,), guarded, number, Window(not_before, [(NOW, self.asked)])

    def most_within_hours(self, budget: Budget, used: int, now: float, soonest: float, latest: float) -> int:
        """Of the reruns that are left, where the budget's clock started between those two times."""
        count = 0
        for wait, shortest in zip(budget.waits[used:], budget.shortest[used:], strict=True):
            if not budget.has_slots or latest + max(wait, 1) > now:
                now = self.first_open(max(now, soonest + shortest) if budget.has_slots else now + shortest)
                count += self.deadline is None or now <= latest + self.deadline
        return count

    def first_open(self, moment: float) -> float:
        day = int(moment // DAY) - 2
        while (spell := self._spell_from(day))[1] <= moment:
            day += 1
        return max(moment, spell[0])

    def is_open(self, first: float, last: float) -> bool:
        """All that time, which is only looked into for a week."""
        if last - first > 7 * DAY:
            return False
        _, until, opens = next(self._stretches(first, last))
        return opens is None and until >= last

    def _stretches(self, first: float, last: float) -> Iterator[tuple[float, float, int | None]]:
        """That span in its open and closed parts. A closed one comes with the next opening."""
        day = int(first // DAY) - 2
        while first <= last:
            opens, closes = self._spell_from(day)
            while closes <= last and (following := self._spell_from(day + 1))[0] <= closes:
                day, closes = day + 1, following[1]
            if first < opens:
                yield first, opens - 1, opens
            if first < closes and opens <= last:
                yield max(first, opens), closes - 1, None
            day, first = day + 1, max(first, closes)

    def _first_spell(self, day: int) -> tuple[int, int]:
        assert self.policy.hours
        opens, closes = next(self.policy.hours.spells(START.date() + timedelta(days=day)))
        return (opens - START) // TICK, (closes - START) // TICK


def _budget(of: Policy | ErrorRule, count: int) -> Budget:
    waits = [of.wait_before(number) for number in range(1, count + 1)]
    whole = tuple(wait // TICK for wait in waits)
    if isinstance(of, ErrorRule):
        return Budget(whole, whole)
    return Budget(whole, tuple(it * (1 - of.jitter) // TICK for it in waits), True, of.count_from == "first_failure")
