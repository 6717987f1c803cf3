"""`verify_policy`: examines the options, then makes the enumerated runs, and then the random ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...domain.enums import Restart
from ...domain.errors import InvalidArgument, nearest
from ...domain.execution.results import END
from ...domain.flow.definition import Definition
from ...domain.numbers import checked_whole_number
from ...domain.policy.contradictions import examine, handler_problem
from ...domain.policy.model import Policy
from ...scheduler.garbage import CollectionThreshold
from ...scheduler.steps.code import Finish
from ...scheduler.steps.flows import Flow, checked_policy
from .coverage import Tally
from .deploys import changed
from .enumeration import Case, cases, drives
from .history import History
from .invariants import KEEPS_STATE, Check, Invariant, Mistake, as_invariant
from .report import Report
from .samples import CHECKOUT, DOCUMENTS, ORDERS, PLAIN, PLAIN_NAME, SAMPLE_NAME, WITH_A_CHECKPOINT, Sample
from .scenario import CROWD, DEPTH, Scenario
from .searching import search
from .stand_ins import with_stand_ins
from .world import World
from .worst_case import Survey

Routes = Mapping[str, Sequence[str | type[Finish]]]

DEFAULT_RUNS = 200


def verify_policy(
    policy: Policy,
    flow: Flow[Any] | None = None,
    invariants: Iterable[Invariant | Callable[[History], object]] = (),
    seed: int = 0,
    *,
    runs: int = DEFAULT_RUNS,
    routes: Routes | None = None,
    changes_to: Iterable[Policy] | None = None,
    across_repairs: bool = False,
    shrink: bool = True,
    exhaustive: bool = True,
    depth: int = DEPTH,
    crowd: int = CROWD,
) -> Report:
    """Puts the policy through simulated histories, and reports the first broken rule or invariant.

    flow: its steps' options are used, with `policy` in place of its own; their functions are never called.
        Without one, samples that have every kind of step between them. Invariants and routes are for the first.
    invariants: functions of one execution's `History`, which return False or fail an `assert` when broken;
        or those that `across_executions` and the ready-made ones give.
    seed: the same seed gives the same random runs.
    runs: the least number of random runs.
    routes: for each step that may return `Goto`, the steps that it may name, and `Finish` if it may return that.
    changes_to: the policies that an operator may set during a run; the invariants must hold across them.
        Without it, runs change to policies near this one, and the invariants stop applying when they do.
    across_repairs: the invariants must also hold after a person has chosen which steps run, by `from_step` or by
        giving outputs; `history.repairs` lists those choices. Otherwise they stop applying to that execution.
    shrink: look for the shortest random run that shows a failure, which takes some seconds.
    exhaustive: first try every error at every step, and drive every budget to its end.
    depth: the most failures of one execution in those runs. crowd: the most executions in one of them.
        Both grow to pass the limit of a ready-made invariant.
    """
    for name, value, least in (("runs", runs, 1), ("seed", seed, 0), ("depth", depth, 1), ("crowd", crowd, 1)):
        checked_whole_number(value, name, least)
    own = _scenario(checked_policy(policy), flow, invariants, routes, changes_to, across_repairs)
    own, report = _large_enough(own, depth, crowd), Report(policy.name, seed)
    _examine(report, policy, flow)
    if not report.ok:
        return report
    surveyed = own if flow else _plain(own)
    survey, tally = Survey(surveyed), Tally(own if own.checks else surveyed)
    with CollectionThreshold(runs):
        if exhaustive:
            _enumerate(report, cases(own if own.checks else surveyed), tally, survey)
        if exhaustive and own.checks and not flow:
            _enumerate(report, drives(surveyed), None, survey)
        search(_in_turn(own, with_samples=flow is None), report, runs, shrink)
    try:
        for check in own.checks if report.ok else ():
            check.check_it_has_checked()
    except Mistake as mistake:
        report.fail(mistake, [])
    report.worst_case = survey.worst_case(was_enumerated=exhaustive and report.ok)
    if report.ok:
        report.coverage = tally.coverage(report.runs, report.states, report.reasons)
    return report


def _examine(report: Report, policy: Policy, flow: Flow[Any] | None) -> None:
    report.contradictions, report.never_apply = examine(policy, flow.definition(policy).steps if flow else None)
    # The kit knows no other flows, so it takes any other name on trust.
    if flow and (problem := handler_problem(policy, flow.name, [policy.on_error_flow or ""])):
        report.never_apply.append(problem)
    if report.contradictions:
        report.ok, report.fault, report.problem = False, "contradiction", " ".join(report.contradictions)


def _enumerate(report: Report, all_cases: Iterable[Case], tally: Tally | None, survey: Survey) -> None:
    for case in all_cases if report.ok else ():
        world, error = _play(case)
        report.enumerated_runs += 1
        report.count(world)
        if error:
            if type(_play(case)[1]) is not type(error):
                raise InvalidArgument(KEEPS_STATE)
            report.fail(error, world.log)
            report.enumerated = True
            return
        if tally:
            tally.see(case.subject, world)
        survey.see(world)


def _play(case: Case) -> tuple[World, Exception | None]:
    world = World(case.scenario, keeps_histories=case.subject not in ("errors", "outages"))
    try:
        case.play(world)
    except Exception as error:
        return world, error
    return world, None


def _large_enough(own: Scenario, depth: int, crowd: int) -> Scenario:
    invariants = [check.invariant for check in own.checks]
    return replace(
        own,
        depth=max([depth, *(each.counts_to + 1 for each in invariants if not each.of_run)]),
        crowd=max([crowd, *(each.counts_to + 1 for each in invariants if each.of_run)]),
    )


def _with_steps(own: Scenario, sample: Sample) -> Scenario:
    definition = changed(own.definition, steps=with_stand_ins(sample.steps))
    return replace(own, definition=definition, routes=sample.routes, checks=(), most_routes=2)


def _plain(own: Scenario) -> Scenario:
    needs_one = Restart.CHECKPOINT in (own.policy.restart, own.policy.recovery.restart)
    return replace(_with_steps(own, WITH_A_CHECKPOINT if needs_one else PLAIN), name=PLAIN_NAME)


def _in_turn(own: Scenario, with_samples: bool) -> list[Scenario]:
    """In the order in which searches take them. Every other search of the user's flow is for the invariants alone."""
    as_written = replace(own, stays_as_written=bool(own.checks))
    if not with_samples:
        return [as_written, own]
    return [as_written, _with_steps(own, DOCUMENTS), own, _with_steps(own, CHECKOUT)]


def _scenario(
    policy: Policy,
    flow: Flow[Any] | None,
    invariants: Iterable[object],
    routes: Routes | None,
    changes_to: Iterable[Policy] | None,
    across_repairs: bool,
) -> Scenario:
    if flow is None:
        name, definition = SAMPLE_NAME, Definition(steps=ORDERS.steps, policy=policy)
        routes = ORDERS.routes if routes is None else routes
    elif isinstance(flow, Flow):
        written = flow.definition(policy)
        name, definition = flow.name, changed(written, steps=with_stand_ins(written.steps), policy=policy)
    else:
        raise InvalidArgument(f"flow must be a Flow, got {flow!r}.")
    checks = [Check(as_invariant(each)) for each in _listed(invariants, "invariants")]
    others = None if changes_to is None else [checked_policy(each) for each in _listed(changes_to, "changes_to")]
    return Scenario(name, definition, _checked_routes(routes or {}, definition), checks, others, across_repairs)


def _checked_routes(routes: Routes, definition: Definition) -> dict[str, list[str]]:
    if not isinstance(routes, Mapping):
        raise InvalidArgument(f'routes must be a mapping such as {{"poll": ["fetch"]}}, got {routes!r}.')
    checked = {step: _listed(targets, f"The routes of {step!r}") for step, targets in routes.items()}
    for step, targets in checked.items():
        for name in (step, *(each for each in targets if each is not Finish)):
            if name not in definition.places:
                hint = nearest(str(name), definition.places)
                raise InvalidArgument(f"routes names {name!r}, which is no step of the flow.{hint}")
        spec = definition.step(step)
        if spec.loops or spec.background or spec.suspends:
            sort = "a loop, a background step, a delay, a wait or a call"
            raise InvalidArgument(f"{step!r} is {sort}, and cannot route. Use a step after it.")
    return {step: [END if each is Finish else each for each in targets] for step, targets in checked.items()}


def _listed(values: object, what: str) -> list[Any]:
    if isinstance(values, str | Policy) or not isinstance(values, Iterable):
        raise InvalidArgument(f"{what} must be a list, got {values!r}.")
    return list(values)
