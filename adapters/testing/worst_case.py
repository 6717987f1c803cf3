"""The most that a policy lets one execution do, as data and in words."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from math import ceil
from typing import Generic, TypeVar

from ...domain.enums import AttemptKind
from ...domain.times import plural, spoken_duration
from .bounds import Bounds
from .exact import meets_a_clock_change, worst_runs
from .history import History
from .scenario import Scenario
from .world import START, World

Amount = TypeVar("Amount", int, float)

_CLOSE_ENOUGH = 1.0  # Seconds. A run stays a millisecond short of each slot and deadline.


@dataclass
class Bound(Generic[Amount]):
    most: Amount | None  # No history exceeds it. None: there is no bound.
    reached: Amount  # The most in any enumerated run. It is less where runs were cut short, or `most` errs high.


@dataclass
class WorstCase:
    """Of one execution, under `assumptions`."""

    flow: str
    calls: dict[str, Bound[int]]  # By step; in a loop, for one item.
    seconds: Bound[float]  # From its start to its end.
    succeed_twice: list[str]  # The steps that a rerun can call again after a success.
    succeeded_twice: list[str]  # Those of them that did so in an enumerated run.
    manual_reruns: int | None  # How many a person can add. None: there is no bound.
    assumptions: list[str]
    sentences: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.sentences)


class Survey:
    """Works the bounds out, and notes how near runs come to them."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._bounds = scenario, Bounds(scenario)
        bounds, definition = self._bounds, scenario.definition
        called = [step for step in (*definition.steps, *definition.undo_steps.values()) if not step.suspends]
        self._calls = {step.name: Bound(bounds.most_calls(step), 0) for step in called}
        self._seconds = Bound[float](None if bounds.unbounded_by else round(bounds.longest(), 6), 0)
        self._twice = [step.name for step in called if bounds.can_succeed_twice(step)]
        self._seen_twice: set[str] = set()
        searched = worst_runs(scenario)
        for name, run in searched.items():
            if run.is_proven and name:
                self._calls[name].most = int(run.amount)
            elif run.is_proven:
                self._seconds.most = ceil(round(run.amount * 1000, 3)) / 1000
        self._is_dated = bool(searched) and searched[None].is_proven and meets_a_clock_change(bounds)

    def see(self, world: World) -> None:
        histories = [*world.invariants.run.histories.values()] if world.invariants else []
        is_same = (
            world.scenario.definition is self._scenario.definition and world.scenario.items == self._scenario.items
        )
        if not is_same or len(histories) != 1:
            return
        [history] = histories
        by_hand = any(attempt.kind is AttemptKind.MANUAL for attempt in history.attempts)
        if by_hand or any(call.outcome == "handed_back" for call in history.calls):
            return
        if self._is_dated and world.log[0].at > START + timedelta(days=7):
            return
        self._seen_twice |= succeeded_twice(history)
        for step, count in calls_for_one_item(history).items():
            self._calls[step].reached = max(self._calls[step].reached, count)
        if history.undisturbed:
            self._seconds.reached = max(self._seconds.reached, history.elapsed.total_seconds())

    def worst_case(self, was_enumerated: bool) -> WorstCase:
        scenario, manual = self._scenario, self._bounds.manual_reruns
        seen = [step for step in self._calls if step in self._seen_twice]
        found = WorstCase(scenario.name, self._calls, self._seconds, self._twice, seen, manual, self._assumptions())
        short = f" (runs reached {', '.join(seen) or 'none'})" if was_enumerated and seen != self._twice else ""
        calls = ", ".join(self._calls_of(step, was_enumerated) for step in self._calls) or "none"
        limit = "no bound" if manual is None else f"at most {manual:,}"
        renews = ", and each renews the budget" if scenario.policy.manual.renews_budget and manual != 0 else ""
        found.sentences = [
            f"Most calls: {calls}.",
            f"Longest time to an end: {self._time(was_enumerated)}.",
            f"Steps that can succeed twice: {', '.join(self._twice) or 'none'}{short}. "
            "A call that is lost or times out may have had its effect too.",
            f"Manual reruns come on top of that: {limit}{renews}.",
            f"This assumes that {'; '.join(found.assumptions)}.",
        ]
        return found

    def _calls_of(self, name: str, was_enumerated: bool) -> str:
        bound, has_items = self._calls[name], any(it.step == name and it.item for it in self._scenario.places)
        short = f" (runs reached {bound.reached:,})" if was_enumerated and bound.reached != bound.most else ""
        return f"{name} {bound.most:,}{' for each item' * has_items}{short}"

    def _time(self, was_enumerated: bool) -> str:
        (most, reached), step = (self._seconds.most, self._seconds.reached), self._bounds.unbounded_by
        if most is None:
            assert step is not None
            cause = (
                "waits for its children" if step.calls else "has no timeout" if step.waits else "works out its delay"
            )
            return f"no bound, since {step.name} {cause}"
        is_short = was_enumerated and most - reached > _CLOSE_ENOUGH
        return spoken_duration(most) + f" (runs reached {spoken_duration(reached)})" * is_short

    def _assumptions(self) -> list[str]:
        scenario, policy, steps = self._scenario, self._scenario.policy, self._scenario.definition.steps
        cap = policy.retry_after_cap
        applies = {
            "nobody reruns, edits or pauses anything": True,
            "no worker is shut down in the middle of a call": True,
            "steps take no time, and a lost worker is noticed at once": True,
            "a worker is always free": True,
            "no other execution holds it up": policy.concurrency.limited or policy.breaker,
            "the rate limit does not hold it up": policy.rate,
            f"Retry-After may ask for up to {spoken_duration(cap.total_seconds()) if cap else ''}": cap,
            "the clocks do not change": policy.hours and not self._is_dated,
            f"it starts within a week of {START:%Y-%m-%d %H:%M} UTC, since the clocks change": self._is_dated,
            f"a loop has {plural(scenario.items, 'item')}, which are listed without fail": any(
                it.loops for it in steps
            ),
            "no step returns Goto": not scenario.routes,
            f"a route is taken up to the loop guard, {plural(policy.max_visits, 'visit')}": scenario.routes,
        }
        return [text for text in applies if applies[text]]


def calls_for_one_item(history: History) -> dict[str, int]:
    """For each step, of the item that had the most."""
    counts: dict[str, dict[int | None, int]] = {}
    for call in history.calls:
        items = counts.setdefault(call.step, {})
        items[call.item] = items.get(call.item, 0) + 1
    return {step: max(items.values()) for step, items in counts.items()}


def succeeded_twice(history: History) -> set[str]:
    """The steps that did so in one visit, and for one item."""
    successes = Counter((call.step, call.visit, call.item) for call in history.calls if call.outcome == "succeeded")
    return {step for (step, _, _), count in successes.items() if count > 1}
