"""What the next attempt keeps and would run, and whether an attempt keeps to the plan that a person was given."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Restart
from ....domain.flow.definition import Definition
from . import require
from .executions import ExecutionModel
from .flows import only_waits, steps_of
from .renames import new_names
from .results import FINISH, Results, Visit, visit_under
from .spending import Failure


class Start(NamedTuple):
    """Where an attempt begins. Steps go by their present names."""

    restart: Restart = Restart.FAILED_STEP
    kind: AttemptKind = AttemptKind.MANUAL
    from_step: str | None = None
    given: tuple[Visit, ...] = ()
    is_by_hand: bool = False
    is_replay: bool = False


class Forecast(NamedTuple):
    """With every step succeeding, and taking no new route."""

    kept: list[Visit]
    results: Results  # Those that are kept.
    runs: tuple[str, ...]
    reused: tuple[str, ...]
    repeats: tuple[str, ...]
    removed: set[str]  # Steps that succeeded and are gone,
    added: set[str]  # and new ones that would run. Either is empty unless the other has some.

    @property
    def facts(self) -> dict[str, object]:
        steps = {"runs": self.runs, "reused": self.reused, "repeats": self.repeats}
        return {name: each or None for name, each in steps.items()} | {"removed": self.removed, "added": self.added}


def pending_start(model: ExecutionModel) -> Start:
    """A rerun restarts where the policy says when it begins, whatever it said at the grant."""
    upcoming, policy = model.upcoming, model.flow.policy
    assert upcoming and upcoming.kind
    if model.undoing:
        return Start(is_by_hand=True)
    if upcoming.is_by_hand:
        names = new_names(model)
        from_step = names.get(upcoming.from_step or "", upcoming.from_step)
        given = tuple(visit_under(each, names) for each in upcoming.given)
        return Start(policy.restart, from_step=from_step, given=given, is_by_hand=True)
    if upcoming.kind is AttemptKind.RECOVERY:
        return Start(policy.recovery.restart, upcoming.kind)
    is_the_policys = upcoming.kind is AttemptKind.AUTO and not upcoming.rule
    return Start(policy.restart if is_the_policys else Restart.FAILED_STEP, upcoming.kind)


def carried_over(model: ExecutionModel, results: Results, start: Start) -> tuple[list[Visit], list[Failure]] | None:
    """The results and part-done work that stand, and the failures that stay passed over, by their present names.

    Code that needs a stand-in runs again if the stand-in is to be made up for. A person's rerun makes up for all;
    the policy's does so at that price only where the attempt had reached its end. None if the way does not lead to
    the chosen step.
    """
    definition, names = model.flow.versions[-1], new_names(model)
    if (visits := _kept(results, definition, start)) is None:
        return None
    failures = [] if start.is_by_hand else [each.under(names)._replace(is_left=False) for each in model.passed_over]
    if not model.stood_in or (model.undoing and not start.is_replay):
        return visits, [each for each in failures if not each.retryable]
    stood_in, (way, _) = {visit_under(each, names) for each in model.stood_in}, _way_through(definition, results, {})
    reached_its_end = model.failure and model.failure.ending is Ending.PASSED_OVER
    left, steps = set[Visit](), steps_of(definition)

    @cache
    def needs(step: str, other: str) -> bool:
        return any(each == other or needs(each, other) for each in steps[step].needs)

    def readers(place: int) -> set[Visit]:
        return {each for each in way[place + 1 :] if results.is_from_code(each) and needs(each[0], way[place][0])}

    for place, visit in enumerate(way):
        if visit not in stood_in:
            continue
        later = readers(place).intersection(visits)
        own = [each for each in failures if (each.step, each.visit) == visit]
        is_barred = any(not (each.retryable or each.skipped) for each in own)
        has_nothing_to_try = visit in results.loops and not any(each.retryable for each in own)
        if later and own and (has_nothing_to_try or not reached_its_end):
            left.add(visit)
        elif not is_barred:
            visits = [each for each in visits if each not in later]
    left &= {each for place, each in enumerate(way) if each in stood_in and readers(place).intersection(visits)}
    marked = [each._replace(is_left=(each.step, each.visit) in left) for each in failures]
    return visits, [each for each in marked if each.is_left or not each.retryable]


def _kept(results: Results, definition: Definition, start: Start) -> list[Visit] | None:
    visits = [*results.done, *(() if start.is_replay else (*results.loops, *results.calls))]
    if start.from_step:
        way, _ = _way_through(definition, results, {})
        before = list(takewhile(lambda visit: visit[0] != start.from_step, way))
        return None if before == way else [each for each in visits if each in before or each in start.given]
    if start.restart is Restart.FAILED_STEP:
        return visits
    saved = results.up_to_a_checkpoint(start.kind) if start.restart is Restart.CHECKPOINT else []
    # No restart could get a person's result, a signal or children again.
    saved += [visit for visit, done in results.done.items() if done.how in ("given", "signal", "children")]
    return [each for each in visits if each in saved or each in results.calls]


def forecast(model: ExecutionModel, start: Start) -> Forecast | None:
    """Under the flow as it is now. None if the way does not lead to the chosen step."""
    definition, names = model.flow.versions[-1], new_names(model)
    steps, results = steps_of(definition), model.results.under(names)
    gone = {*results.succeeded(), *(step for step, _ in results.part_done())} - steps.keys()
    for visit in start.given:
        results.give(visit)
    if (carried := carried_over(model, results, start)) is None:
        return None
    results.keep(visits := carried[0])
    stood_in = {visit_under(each, names) for each in model.stood_in}
    way, made = _way_through(definition, results, {each: each in stood_in for each in left_out_by(carried[1])})
    runs, succeeded = _names(made), results.succeeded()
    effective = [step for step in runs if not only_waits(steps[step])]
    new = set(effective) - {names.get(step, step) for step in steps_of(model.flow.versions[model.named_in - 1])}
    reused = _names(each for each in way if each in results.done and each not in made and each not in start.given)
    repeats = tuple(step for step in effective if step in succeeded)
    return Forecast(visits, results, runs, reused, repeats, gone if new else set(), new if gone else set())


def left_out_by(failures: Iterable[Failure]) -> set[Visit]:
    return {(each.step, each.visit) for each in failures if each.is_left or not each.skipped}


def visits_given(model: ExecutionModel, steps: Iterable[str]) -> tuple[Visit, ...]:
    """A person's result is for the visit that failed, or else for the step's last."""
    names = new_names(model)
    last = dict(sorted(visit_under(each, names) for each in model.results.done))
    if model.failure:
        last[model.failure.under(names).step] = model.failure.visit
    return tuple((step, last.get(step, 1)) for step in steps)


def check_planned(model: ExecutionModel, event: e.StepEvent) -> None:
    plan, name = model.plan, f'Step "{event.step}"'
    if plan is None or (isinstance(event, e.StepSkipped) and event.needs):
        return
    require(event.step in (plan.runs or ()), f"{name} ran, and the plan did not say so.")
    if isinstance(event, e.StepSkipped):
        require(event.step in (plan.conditional or ()), f"{name} was filtered out, and the plan had it as certain.")
    else:
        model.has_run.add(event.step)
    if isinstance(event, e.WaitTimedOut) or (isinstance(event, e.StepSucceeded) and (event.goto or event.finishes)):
        model.plan = None


def check_plan_is_met(model: ExecutionModel) -> None:
    for step in (model.plan and model.plan.runs) or ():
        may_be_left_out = model.plan and step in (model.plan.conditional or ())
        require(step in model.has_run or may_be_left_out, f'Step "{step}" was in the plan, and never ran.')


def place_after(place: int, goto: str | None, names: list[str]) -> int:
    """A route to a step that has since been removed leads on in order."""
    return len(names) if goto == FINISH else names.index(goto) if goto in names else place + 1


def _way_through(
    definition: Definition, results: Results, left_out: Mapping[Visit, bool]
) -> tuple[list[Visit], list[Visit]]:
    """The visits on the way, and those of them that have to be made. `left_out` says if each has a stand-in."""
    steps = steps_of(definition)
    names, place, visits = list(steps), 0, Counter[str]()
    way: list[Visit] = []
    made: list[Visit] = []
    setting_off: list[Visit] = []  # Background steps, which begin along with the next step.
    has_output = {visit: done.how != "timeout" for visit, done in results.done.items()} | dict(left_out)
    while place < len(names):
        step = steps[names[place]]
        visit = step.name, visits[step.name] + 1
        is_wanted_in_memory = step.background and any(
            step.name in each.needs and (each.name, visits[each.name] + 1) not in has_output for each in steps.values()
        )
        if visit not in left_out and (visit not in results.done or is_wanted_in_memory):
            if visit[1] > definition.policy.max_visits:
                return way, made
            needed = [(each, visits[each]) for each in step.needs]
            setting_off += [each for each in needed if steps[each[0]].background and has_output.get(each)]
            has_output[visit] = all(map(has_output.get, needed))
            setting_off += [visit] * has_output[visit]
            if not (step.background and has_output[visit]):
                made, setting_off = made + setting_off, []
        way.append(visit)
        visits[step.name] += 1
        place = place_after(place, results.done[visit].goto if visit in results.done else None, names)
    return way, made + setting_off


def _names(visits: Iterable[Visit]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step for step, _ in visits))
