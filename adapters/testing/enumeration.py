"""The runs that are not left to chance. They are the same for every seed, and the shortest come first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import islice, product
from typing import Literal, NamedTuple

from ...domain.enums import ErrorKind, Restart
from ...domain.execution.outcomes import RetryAfter
from ...domain.execution.results import END
from ...domain.flow.steps import UNDO
from .bounds import Bounds
from .crowds import Crowd
from .driver import FOR_GOOD, Disruption, Driver
from .drives import ALL, Drive, Source
from .exact import worst_runs
from .outcomes import RETRY_AFTER
from .scenario import STATUSES, Error, Place, Scenario
from .stand_ins import LABEL, handler_for
from .world import START, World

Budget = Literal["automatic", "rules", "recoveries", "manual", "hand-backs", "routes", "together"]
Subject = Budget | Literal["errors", "outages", "clock", "loops", "crowds"]

OUTAGE = 15
"""How often in a row each notable error comes."""

FEW_MANUAL = 3  # Among other budgets, where the policy has no limit for them.
_SMALL_CROWD = 10
_SEASONS = (0, 10, 26)  # Weeks: in January, in March when America has changed its clocks and Europe not, in July.
_ORDERS: tuple[tuple[Source, ...], ...] = (ALL, ("policy", "rules", "lost"), ("rules", "policy", "lost"))


class Case(NamedTuple):
    subject: Subject
    scenario: Scenario
    play: Callable[[World], None]


def cases(scenario: Scenario) -> Iterator[Case]:
    places = scenario.error_places
    yield from (Case("errors", scenario, partial(_once, place, error)) for error in scenario.errors for place in places)
    for place in places:
        yield from (Case("errors", scenario, partial(_once, place, how)) for how in ("lost", "handed back"))
    yield from (Case("crowds", scenario, crowd) for crowd in _crowds(scenario))
    yield from drives(scenario)
    if scenario.checks and any(step.loops for step in scenario.definition.steps):
        long_loops = replace(scenario, items=scenario.depth)
        yield Case("loops", long_loops, Drive(long_loops.places[0], ()))
    yield from _around_the_clock(scenario)
    for (error, retry_after), place in product(_other_failures(scenario), places):
        yield Case("errors", scenario, partial(_once, place, error, retry_after=retry_after))
    for place, error in product(places, scenario.errors):
        yield Case("outages", scenario, partial(_keep_failing, place, error))


def _other_failures(scenario: Scenario) -> Iterator[tuple[Error, RetryAfter | None]]:
    """Those that are not among the notable errors, each with its Retry-After."""
    asking = [Error(ErrorKind.HTTP, 429), scenario.retryable_errors[0], *(it for _, it in scenario.ruled_errors)]
    yield from product(dict.fromkeys(asking), filter(None, RETRY_AFTER))
    errors = [Error(ErrorKind.HTTP, status) for status in sorted(STATUSES, key=lambda status: status < 400)]
    errors += [*scenario.error_classes, *(error._replace(retryable=False) for error in scenario.errors)]
    yield from ((error, None) for error in dict.fromkeys(errors) if error not in scenario.errors)


def _keep_failing(place: Place, error: Error, world: World) -> None:
    driver = Driver(world)
    for _ in range(OUTAGE):
        if turn := driver.reach(place):
            driver.disrupt(turn, error)
    driver.arranger.finish_all()


def _once(place: Place, disruption: Disruption, world: World, retry_after: RetryAfter | None = None) -> None:
    driver, handler = Driver(world), world.scenario.policy.on_error_flow
    if handler and not world.find_flow(handler):
        driver.people.create(handler, handler_for(world.scenario.name))
    if (turn := driver.reach(place)) and turn.allows(disruption):
        world.reached.add(place)
        driver.disrupt(turn, disruption, retry_after)
    driver.arranger.finish_all()


def drives(scenario: Scenario) -> Iterator[Case]:
    bounds = Bounds(scenario)
    for make in (_alone, _together):
        for place in scenario.places:
            yield from (Case(subject, scenario, drive) for subject, drive in make(bounds, place))
    yield from (Case("together", scenario, run.script) for run in worst_runs(scenario).values())
    for source, targets in scenario.routes.items():
        for route in ((source, target) for target in targets):
            yield Case("routes", scenario, Drive(Place(source), (), route=route))
            first, last = scenario.definition.places.get(route[1]), scenario.definition.places[source]
            for place in scenario.places if route[1] != END else ():
                if first is not None and place.step in scenario.steps[first : last + 1] and not place.item:
                    yield Case("routes", scenario, Drive(place, route=route, onwards=True))
                    yield Case("routes", scenario, Drive(place, pace="latest", route=route, onwards=True))


def _alone(bounds: Bounds, place: Place) -> Iterator[tuple[Subject, Drive]]:
    scenario = bounds.scenario
    rules = range(1, len(scenario.definition.step(place.step).on_error) + 1)
    for pace in ("soonest", "latest", "late"):
        yield "automatic", Drive(place, ("policy",), pace)
        yield from (("rules", Drive(place, ("rules",), pace, rule=rule)) for rule in rules)
    yield "recoveries", Drive(place, ("lost",))
    yield "recoveries", Drive(place, ("lost",), "late")
    if scenario.checks:
        yield "manual", Drive(place, (), manual="first", most_manual=scenario.depth + 1)
        yield "hand-backs", Drive(place, ("handed back",))


def _together(bounds: Bounds, place: Place) -> Iterator[tuple[Subject, Drive]]:
    scenario, policy = bounds.scenario, bounds.policy
    step, is_first = scenario.definition.step(place.step), place == scenario.places[0]
    restarts = {policy.restart, policy.recovery.restart} != {Restart.FAILED_STEP}
    plain = Drive(
        place, onwards=is_first or restarts or place.step.startswith(UNDO) or not bounds.always_has_result(step)
    )
    drives = [replace(plain, sources=order) for order in _ORDERS[: 3 if step.on_error else 2]]
    if policy.give_up_after and step.on_error:
        drives.append(replace(plain, pace="cheapest"))
    if scenario.passing_error(step):
        drives += [replace(drive, passes_over=True) for drive in drives]
    limits = [limit for limit in (policy.manual.limit, policy.manual.total_limit) if limit is not None]
    for drive, manual in product(drives[:3], ("last", "first")):
        yield "together", replace(drive, manual=manual, most_manual=min(limits, default=FEW_MANUAL))  # type: ignore[arg-type]
    # Where a wait is shorter than the one before it, the calls are densest with the other budgets spent just there.
    gaps = bounds.gaps(scenario.depth)
    drives += [replace(plain, head_start=rerun) for rerun in range(1, len(gaps)) if gaps[rerun] < gaps[rerun - 1]][:10]
    if policy.hours and (policy.give_up_after or policy.count_from == "first_failure") and not worst_runs(scenario):
        # How many reruns fit depends on when the first failure comes.
        openings = (opens for opens, _ in islice(policy.hours.spells(START.date() + timedelta(days=1)), 7))
        starts = [*openings, *(START + timedelta(hours=hour) for hour in range(1, 24))]
        drives += [Drive(place, start=start) for start in starts]
    if policy.count_from == "first_failure" and policy.count_per == "step":
        drives.append(replace(plain, in_turns=True))
    if is_first or place == scenario.last_place or bounds.has_waiting_steps or place.step.startswith(UNDO):
        undoes = bool(scenario.definition.undo_steps)
        for start, order in product(bounds.worst_starts, _ORDERS[:2]):
            drives.append(Drive(place, order, "latest", onwards=True, ends_in_failure=undoes, start=start))
    yield from (("together", drive) for drive in drives)


def _around_the_clock(scenario: Scenario) -> Iterator[Case]:
    """A first failure just before each hour of a week. An invariant may read the hours in a zone of its own."""
    if scenario.checks or scenario.policy.hours:
        brief, weeks = replace(scenario, depth=3), _SEASONS if scenario.checks and scenario.policy.hours else (0,)
        for week, hour in product(weeks, range(1, 7 * 24 + 1)):
            place = scenario.places[hour % len(scenario.places)] if hour > 24 else scenario.places[0]
            start = START + timedelta(weeks=week, hours=hour, seconds=-1)
            yield Case("clock", brief, Drive(place, ("rules", "policy"), start=start))


def crowd_size(scenario: Scenario) -> int:
    """Without an invariant over all executions, a crowd only tries the policy's own limits."""
    policy = scenario.policy
    if any(check.invariant.of_run for check in scenario.checks):
        return scenario.crowd
    return min(_SMALL_CROWD, scenario.crowd) if policy.concurrency.limited or policy.rate or policy.breaker else 0


def _crowds(scenario: Scenario) -> Iterator[Crowd]:
    if not (size := crowd_size(scenario)):
        return
    policy, definition = scenario.policy, scenario.definition
    labels = dict.fromkeys([None, policy.concurrency.label, policy.rate.label if policy.rate else None, LABEL])
    yield from (Crowd(size, label) for label in labels)
    if policy.rate and len(definition.steps) > 1:
        yield Crowd(size, piles_up=True)
    for step in map(definition.step, scenario.working_steps):
        if not step.name.startswith(UNDO):
            disruptions: list[Disruption] = [*scenario.errors_by_rule(step).values(), "lost"]
            yield from (Crowd(size, None, step.name, disruption) for disruption in disruptions)
    if definition.undo_steps:
        yield Crowd(size, None, scenario.working_steps[-1], FOR_GOOD)
