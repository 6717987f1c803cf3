"""A loop's items, and what a step's own rules make of a failure."""

from datetime import datetime

from ....domain import events as e
from ....domain.enums import Ending, ErrorKind
from ....domain.flow.steps import ErrorRule, StepSpec
from . import require
from .allowance import Allowance
from .deadlines import is_past, own_deadline, retry_due
from .executions import ExecutionModel
from .matching import first_rule, is_retryable
from .owed_events import OwedEvents
from .results import SOME_CHILD, Done, Loop, Visit
from .spending import Failure


def open_items(model: ExecutionModel, step: StepSpec, visit: Visit) -> list[int]:
    """Those to have under way: the first few that have neither a result nor, in this attempt, a failure."""
    loop = model.results.loops[visit]
    skipped = {each.item for each in model.passed_over if each.skipped and (each.step, each.visit) == visit}
    ended = loop.finished | loop.failed.keys() | skipped
    return [item for item in range(loop.count) if item not in ended][: step.parallel]


def see_listing(model: ExecutionModel, step: StepSpec, event: e.LoopStarted) -> None:
    visit = event.step, event.visit
    loop = model.results.loops.setdefault(visit, Loop(event.items, step.checkpoint, model.results.renewals))
    require(max(loop.finished, default=-1) < event.items, f'An item of step "{step.name}" that has run was unlisted.')
    loop.count, loop.is_stale = event.items, False
    _close_if_done(model, visit)


def see_item_success(model: ExecutionModel, visit: Visit, item: int) -> None:
    loop = model.results.loops[visit]
    loop.finished.add(item)
    model.results.add_effects(visit, sorted(loop.finished), loop.renewals)
    _close_if_done(model, visit)


def failure_of(step: StepSpec, event: e.StepFailed, at: datetime, has_own_budget: bool) -> Failure:
    rule = first_rule(step, event.error, event.status)
    is_apart = has_own_budget or (rule and rule[1].then == "skip_item")
    return Failure(
        Ending.ERROR,
        step.name,
        at,
        event.error,
        event.status,
        event.retry_after,
        event.visit,
        item=-1 if event.item is None else event.item,
        retryable=event.retryable is not False,
        rule=rule,
        out_of_reach=bool(event.out_of_reach),
        apart=(event.item,) if is_apart and event.item is not None else (),
    )


def see_failure(
    model: ExecutionModel, step: StepSpec, event: e.StepFailed, at: datetime, owed_events: OwedEvents
) -> None:
    visit, is_parallel = (event.step, event.visit), event.item is not None and step.parallel > 1
    failure = failure_of(step, event, at, has_own_budget=is_parallel)
    rule = _rule_that_goes_on(model, failure)
    skips = rule is not None and rule.then == "skip_item"
    skips_item = skips and event.item is not None
    batch = model.results.calls.get(visit)
    if event.error is ErrorKind.TIMEOUT:
        model.results.unanswered.add((visit, SOME_CHILD if batch else event.item))
    skips_children = skips and batch is not None and not any(child.purged for child in batch.children)
    continues = skips_children or (rule is not None and not skips and not is_parallel)
    recorded = bool(event.skipped), bool(event.passed_over)
    require(recorded == (skips_item, continues), f'Step "{step.name}" failed, and its own rules were not followed.')
    if skips_item:
        model.passed_over.append(failure._replace(skipped=True))
    elif is_parallel:
        model.results.loops[visit].failed[failure.item] = failure
    elif continues and rule:
        _pass_over(model, failure, rule.stands_in or skips_children, owed_events)
    else:
        model.fail(failure)


def see_loop_failure(
    model: ExecutionModel, step: StepSpec, event: e.LoopFailed, at: datetime, owed_events: OwedEvents
) -> None:
    """One item's failure stands for all. It must be one that is no better off than another."""
    failed, name = model.results.loops[event.step, event.visit].failed, f'step "{step.name}"'
    require(event.item in failed and event.failed == len(failed), f"The failed items of {name} are miscounted.")
    assert event.item is not None
    chosen = failed[event.item]
    standing = _standing(model, chosen)
    for other in failed.values():
        # Counts under different rules do not compare.
        compared = 3 if other.rule == chosen.rule else 2
        is_no_worse = _standing(model, other)[:compared] <= standing[:compared]
        require(is_no_worse, f"Item {other.item} of {name} has fewer reruns left than the one that decided.")
    asked = max((each.retry_after for each in failed.values() if each.retry_after is not None), default=None)
    failure = chosen._replace(at=at, retry_after=asked, apart=tuple(failed))
    rule = _rule_that_goes_on(model, failure)
    continues = rule is not None and rule.then == "continue"
    require(continues == bool(event.passed_over), f"Items of {name} failed, and its own rules were not followed.")
    if continues and rule:
        _pass_over(model, failure, rule.stands_in, owed_events)
    else:
        model.fail(failure)


def _standing(model: ExecutionModel, failure: Failure) -> tuple[bool, bool, int]:
    """Whether it is barred from reruns, whether it has none left, and how many it has had."""
    if failure.rule:
        used = model.spent.retries_of(failure, failure.rule[0])
        return not failure.retryable, used >= failure.rule[1].retries, used
    is_spent = Allowance(model, failure, renewed=False).is_spent
    used = sum(each.what == "slot" for each in model.spent.entries_of(failure, "item"))
    return not failure.retryable, is_spent or not is_retryable(model.flow.policy, failure.error, failure.status), used


def _rule_that_goes_on(model: ExecutionModel, failure: Failure) -> ErrorRule | None:
    if failure.rule is None or failure.rule[1].then == "stop":
        return None
    number, rule = failure.rule
    has_retries = failure.retryable and model.spent.retries_of(failure, number) < rule.retries
    return (
        rule
        if not has_retries or is_past(retry_due(model, failure, failure.rule), own_deadline(model, failure))
        else None
    )


def _pass_over(model: ExecutionModel, failure: Failure, has_stand_in: bool, owed_events: OwedEvents) -> None:
    model.left_out.add((failure.step, failure.visit))
    model.passed_over.append(failure)
    owed_events.owe(e.OutputStoodIn, model.id, has_stand_in)


def _close_if_done(model: ExecutionModel, visit: Visit) -> None:
    loop = model.results.loops[visit]
    if len(loop.finished) == loop.count:
        model.results.done[visit] = Done("ran", model.results.loops.pop(visit).checkpoint)
