"""The exact worst case of a flow of plain steps, where the options meet in ways that `Bounds` does not follow."""

from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from math import inf

from ...domain.enums import Restart
from ...domain.flow.definition import Definition
from ...domain.times import zone_named
from .bounds import Bounds
from .budgets import Automaton
from .samples import PLAIN
from .scenario import Scenario
from .world import START
from .worst_runs import Search, WorstRun

MOST_STATES = 200_000
"""Of one search. The steps of a longer flow share three times as many for their calls."""


@lru_cache(maxsize=2)
def worst_runs(scenario: Scenario) -> dict[str | None, WorstRun]:
    """By step for its calls, and under None for the time. Empty where a search has nothing to add, or cannot tell."""
    bounds, policy, steps = Bounds(scenario), scenario.policy, scenario.definition.steps
    rules = [rule for step in steps for rule in step.on_error]
    is_plain = not scenario.routes and all(
        step.is_plain and bounds.always_has_result(step) and not step.undo for step in steps
    )
    shares_slots = policy.count_from == "first_failure" and policy.count_per == "step"
    is_intricate = policy.hours or shares_slots or rules or policy.manual.total_limit is not None
    longest_budget = max(policy.reruns, policy.recovery.limit, *(rule.retries for rule in rules))
    if not (is_plain and is_intricate) or longest_budget > scenario.depth:
        return {}
    automaton, clocks_change = Automaton(scenario), meets_a_clock_change(bounds)
    days = 7 if clocks_change or (policy.hours and policy.hours.longest_closure() >= timedelta(days=1)) else 1
    alone, found = inf if clocks_change else _most_reruns_alone(scenario, days), dict[str | None, WorstRun]()
    for number, step in enumerate(steps):
        search = Search(automaton, number, days, alone)
        found[step.name] = search.worst_run(MOST_STATES * 3 // max(len(steps), 3))
    found[None] = Search(automaton, None, days).worst_run(MOST_STATES)
    return found


def _most_reruns_alone(scenario: Scenario, days: int) -> float:
    """Of one of the policy's budgets. Other failures only put its reruns off, so they never add one."""
    policy = scenario.policy.replace(restart=Restart.FAILED_STEP, recovery={"limit": 0})
    one_step = replace(scenario, definition=Definition(steps=PLAIN.steps[:1], policy=policy))
    run = Search(Automaton(one_step), 0, days).worst_run(MOST_STATES)
    return run.amount - 1 if run.is_proven else inf


def meets_a_clock_change(bounds: Bounds) -> bool:
    """Whether an execution that starts in the simulation's first week can last until one."""
    if not bounds.policy.hours:
        return False
    days, zone = min(int(bounds.longest() / 86_400) + 9, 366), zone_named(bounds.policy.hours.zone)
    return len({(START + timedelta(days=day)).astimezone(zone).utcoffset() for day in range(days)}) > 1
