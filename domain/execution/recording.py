"""Turns the outcome of a move into events."""

from datetime import datetime
from typing import Literal

from .. import events as e
from ..errors import InvalidArgument, nearest
from ..flow.state import FlowState
from ..flow.steps import UNDO, ErrorRule, StepSpec
from ..moments import moment_after
from ..policy.budget import Budget, is_too_late, next_retry
from ..values.payloads import decode, encode, split
from ..work import Work
from .children import start_children
from .failure import Failure
from .loops import Loop
from .outcomes import Completed, Failed, Listed, Outcome, Succeeded, mistake, retry_after_seconds
from .results import END
from .state import ExecutionState
from .walk import Action, Move, Walk

_step_succeeded, _step_failed = e.shared(e.StepSucceeded), e.shared(e.StepFailed)


def record_outcome(work: Work, execution: ExecutionState, flow: FlowState, move: Move, outcome: Outcome) -> None:
    attempt, refused = len(execution.attempts), None
    if execution.closing and move.step.suspends:
        return  # It was cancelled while the delay or the children were worked out, so they never begin.
    if type(outcome) is Succeeded:
        refused = _record_success(work, execution, move, outcome)
    elif type(outcome) is Failed:
        refused = outcome
    elif type(outcome) is Listed:
        refused = _record_items(work, execution, move, outcome)
    elif type(outcome) is Completed:
        work.record(execution, e.InputCompleted(attempt=attempt), outcome.input)
    elif move.undoes:
        refused = mistake("An undo step cannot be skipped. Report it as done, or as failed.")
    else:
        work.record(execution, e.StepSkipped(attempt=attempt, step=move.step.name, visit=move.visit))
    if refused:
        _record_failure(work, execution, flow, move, refused)


def end_loop(work: Work, execution: ExecutionState, flow: FlowState, move: Move) -> None:
    """Of the failures of parallel items, the one that is least likely to be rerun stands for all."""
    step, loop, spent = move.step, execution.progress.loops[move.step.name, move.visit], execution.spent
    if not loop.failures:
        work.read_outputs(execution, loop, move.visit)
        _stand_in(work, execution, move, loop.output() or b"null")
        return

    def hopelessness(item: int) -> tuple[bool, bool, int, int]:
        failure = loop.failures[item]
        assert failure.error is not None
        if match := step.rule_for(failure.error, failure.status):
            used = spent.on_rule(failure, match[0])
            return not failure.retryable, used >= match[1].retries, used, -item
        is_rerun = flow.policy.reruns_error(failure.error, failure.status)
        is_rerun &= not Budget(flow.policy, execution, failure).exhausted
        return not failure.retryable, not is_rerun, spent.on_item(failure).slots, -item

    item = max(loop.failures, key=hopelessness)
    rule = _rule_that_goes_on(execution, flow, step, loop.failure_for_all(item, work.now))
    passed_over: Literal[True] | None = True if rule and rule.then == "continue" else None
    attempt, count = len(execution.attempts), len(loop.failures)
    failed = e.LoopFailed(
        attempt=attempt,
        step=step.name,
        visit=move.visit,
        item=item,
        failed=count,
        passed_over=passed_over,
        under_way=execution.walk.under_way(step.name) if execution.walk else None,
    )
    work.record(execution, failed)
    if rule and rule.stands_in:
        _stand_in(work, execution, move, encode(rule.output, "output"))


def start_delay(work: Work, execution: ExecutionState, move: Move, until: datetime) -> None:
    delay = e.DelayStarted(attempt=len(execution.attempts), step=move.step.name, visit=move.visit, until=until)
    work.record(execution, delay)


def _record_success(work: Work, execution: ExecutionState, move: Move, outcome: Succeeded) -> Failed | None:
    step, visit, item, output, goto = move.step, move.visit, move.item, outcome.output, outcome.goto
    if goto is not None and (misrouted := _misrouted(execution.walk, move, goto)):
        return misrouted
    if move.undoes:
        name = step.name.removeprefix(UNDO)
        undone = e.StepUndone(attempt=len(execution.attempts), step=name, visit=visit, item=item)
        work.record(execution, undone, output)
        return None
    if step.suspends and move.action is Action.RUN:
        return _record_computed(work, execution, move, output or b"null")
    if output and (refusal := execution.progress.refusal_of(output, (step.name, visit), item is not None)):
        return mistake(refusal, type_name="UnstorableValue")
    succeeded = _step_succeeded(
        attempt=len(execution.attempts),
        step=step.name,
        visit=visit,
        item=item,
        goto=goto or None,
        checkpoint=step.checkpoint if item is None else None,
        background=step.background or None,
        finishes=True if goto == END else None,
        parallel=True if move.open is not None else None,
    )
    work.record(execution, succeeded, output)
    return None


def _record_computed(work: Work, execution: ExecutionState, move: Move, value: bytes) -> Failed | None:
    if move.step.calls:
        return start_children(work, execution, move, [value])
    try:
        until = moment_after(work.now, decode(value))
    except InvalidArgument as error:
        return mistake(error)
    start_delay(work, execution, move, until)
    return None


def _record_items(work: Work, execution: ExecutionState, move: Move, listed: Listed) -> Failed | None:
    step = move.step
    if step.calls:
        return start_children(work, execution, move, split(listed.items) if listed.inputs is None else listed.inputs)
    loop = execution.progress.loops.get((step.name, move.visit))
    if loop and (changed := _changed_item(loop, listed)) is not None:
        problem = (
            f"Listed again after the correction, item {changed + 1:,} is not the one that has already run. Correct "
            "only the items that have not, or rerun from this step, with new keys, to run them all."
        )
        return mistake(problem)._replace(retryable=False)
    started = e.LoopStarted(
        attempt=len(execution.attempts),
        step=step.name,
        visit=move.visit,
        items=listed.length,
        checkpoint=step.checkpoint,
        again=True if loop else None,
    )
    work.record(execution, started, listed.items)
    return None


def _record_failure(work: Work, execution: ExecutionState, flow: FlowState, move: Move, outcome: Failed) -> None:
    step, item = move.step, move.item
    match = step.rule_for(outcome.error, outcome.status)
    is_apart = move.open is not None or move.undoes is not None or (match and match[1].then == "skip_item")
    failed = _step_failed(
        attempt=len(execution.attempts),
        step=step.name,
        visit=move.visit,
        item=item,
        error=outcome.error,
        status=outcome.status,
        retry_after=retry_after_seconds(outcome.retry_after, work.now),
        retryable=None if outcome.retryable else False,
        under_way=execution.walk.under_way(step.name) if execution.walk else None,
        out_of_reach=outcome.out_of_reach or None,
        own_budget=True if is_apart and item is not None else None,
    )
    rule, stand_in = match and _rule_that_goes_on(execution, flow, step, Failure.of(failed, work.now)), None
    if rule and rule.then == "skip_item" and item is not None:
        failed = failed.model_copy(update={"skipped": True})
    elif move.open is not None:
        failed = failed.model_copy(update={"parallel": True})
    elif rule and (rule.then == "continue" or outcome.partial):
        failed = failed.model_copy(update={"passed_over": True})
        stand_in = (
            encode(rule.output, "output") if rule.stands_in else outcome.partial if rule.then == "skip_item" else None
        )
    work.record(execution, failed, outcome.detail)
    if stand_in:
        _stand_in(work, execution, move, stand_in)


def _stand_in(work: Work, execution: ExecutionState, move: Move, output: bytes) -> None:
    work.record(
        execution, e.OutputStoodIn(attempt=len(execution.attempts), step=move.step.name, visit=move.visit), output
    )


def _rule_that_goes_on(
    execution: ExecutionState, flow: FlowState, step: StepSpec, failure: Failure
) -> ErrorRule | None:
    """The step's own rule, if that says to continue or to skip the item, and has no retry to make first."""
    match = failure.error and step.rule_for(failure.error, failure.status)
    if not match or match[1].then == "stop":
        return None
    (number, rule), spent = match, execution.spent
    if not failure.retryable or spent.on_rule(failure, number) >= rule.retries:
        return rule
    return rule if is_too_late(next_retry(match, flow.policy, spent, failure)) else None


def _misrouted(walk: Walk | None, move: Move, target: str) -> Failed | None:
    assert walk is not None
    route, places = "Finish" if target == END else "Goto", walk.definition.places
    if move.item is not None or move.step.background:
        problem = f"A loop or background step cannot return {route}. Route from a step after it."
    elif move.undoes or move.step.suspends:
        problem = f"An undo step, or the function of a delay or a call, cannot return {route}."
    elif target != END and target not in places:
        problem = f"Goto names {target!r}, which is no step of this flow.{nearest(target, places)}"
    else:
        return None
    return mistake(problem, type_name=route)


def _changed_item(loop: Loop, listed: Listed) -> int | None:
    before, after = decode(loop.items), decode(listed.items)
    return next((item for item in loop.finished() if after[item : item + 1] != [before[item]]), None)
