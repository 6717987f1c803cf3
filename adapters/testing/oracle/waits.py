"""A step's wait for a signal, or for its children. Either has one outcome."""

from datetime import datetime

from ....domain import events as e
from ....domain.enums import LIVE, AttemptKind, ErrorKind, Status
from ....domain.flow.steps import StepSpec
from . import Violation, require
from .answers import needs_new_children, parent_may_rerun
from .executions import NEVER, ExecutionModel, Upcoming, Wait
from .results import Batch, Done, Visit

RERUN_BY_PARENT = (Status.FAILED, Status.PARTIAL, Status.CANCELLED)


def may_take_signal(model: ExecutionModel, step: str) -> bool:
    """One that is live may yet come to the step, and one that has failed may be rerun."""
    if model.purged or model.undoing or model.closing:
        return False
    has_yet_to_wait = model.status is Status.PARTIAL and (step, 1) not in model.results.done
    return model.status in LIVE or (not model.flow.deleted and (model.status is Status.FAILED or has_yet_to_wait))


def see_signal(model: ExecutionModel, event: e.SignalReceived, at: datetime) -> None:
    require(event.key not in model.signal_keys, "A signal with a repeated key was kept.")
    model.signal_keys.update([event.key] if event.key else [])
    model.signals.append((event.name, event.sent_at or at))
    if model.wait and model.wait.visit[0] == event.name and model.upcoming:
        model.upcoming = model.upcoming._replace(due_at=min(at, model.upcoming.due_at))


def see_wait_for_signal(model: ExecutionModel, step: StepSpec, event: e.StepEvent, at: datetime) -> None:
    """A signal counts if it was sent by the timeout, however late a worker comes."""
    visit, name = (event.step, event.visit), f'Step "{step.name}"'
    until = model.wait.until if model.wait else at + step.timeout if step.timeout else NEVER
    oldest = next((each for each in model.signals if each[0] == step.name), None)
    expected: type[e.StepEvent]
    if oldest and oldest[1] <= until:
        expected = e.SignalTaken
    else:
        expected = e.WaitStarted if at < until else e.WaitTimedOut if step.on_timeout else e.StepFailed
    require(type(event) is expected, f"{name} calls for {expected.__name__} here, not {type(event).__name__}.")
    model.wait = None
    match event:
        case e.SignalTaken() if oldest:
            model.signals.remove(oldest)
            model.results.done[visit] = Done("signal", step.checkpoint)
        case e.WaitStarted():
            require((event.until or NEVER) == until, f"{name} does not wait as long as it says.")
            _wait(model, visit, until)
        case e.WaitTimedOut():
            require(event.goto == step.on_timeout, f"{name} timed out to another step than it names.")
            model.results.done[visit] = Done("timeout", goto=step.on_timeout)
        case e.StepFailed():
            require(event.error is ErrorKind.TIMEOUT, f"{name} timed out, and that is on record as another error.")


def see_wait_for_children(model: ExecutionModel, step: StepSpec, event: e.StepEvent, at: datetime) -> None:
    visit, name, attempt = (event.step, event.visit), f'Step "{step.name}"', len(model.attempts)
    batch = model.results.calls[visit]
    for child in batch.children if batch.awaited_in != attempt else ():
        if is_asked_by(model, child, at) and (attempt, child.id) not in batch.asked:
            raise Violation(f"{name} was rerun, and its child {child.id} was left {child.status}.")
    model.wait, batch.awaited_in = None, attempt
    if isinstance(event, e.WaitStarted):
        return wait_for_children(model, visit)
    require(not is_under_way(batch), f"{name} ended while a child was under way.")
    unsuccessful = [child for child in batch.children if child.status is not Status.SUCCEEDED or child.purged]
    expected = e.StepFailed if unsuccessful else e.StepSucceeded
    require(type(event) is expected, f"{name} has {len(unsuccessful)} children without outputs, yet ended otherwise.")
    if isinstance(event, e.StepFailed):
        may_be_rerun = all(parent_may_rerun(child, True, at) for child in unsuccessful)
        is_stuck = any(needs_new_children(child, at) for child in unsuccessful)
        require(is_stuck == bool(event.out_of_reach), f"{name} misstates whether a rerun can mend its children.")
        require(may_be_rerun == (event.retryable is None), f"{name} is retryable only if all its failed children are.")
    else:
        del model.results.calls[visit]
        model.results.done[visit] = Done("children", step.checkpoint)
        model.results.join(batch, range(batch.size), step.loops)
    return None


def wait_for_children(model: ExecutionModel, visit: Visit) -> None:
    require(is_under_way(model.results.calls[visit]), f'Step "{visit[0]}" waits, and its children are all at rest.')
    _wait(model, visit, NEVER)


def is_under_way(batch: Batch) -> bool:
    return len(batch.children) < batch.size or any(child.status in LIVE for child in batch.children)


def is_asked_by(parent: ExecutionModel, child: ExecutionModel, now: datetime) -> bool:
    """A person's rerun asks for every child that is open, so that a refusal is on record."""
    if parent.attempts[-1] is AttemptKind.MANUAL:
        return child.status in RERUN_BY_PARENT
    return parent_may_rerun(child, True, now)


def _wait(model: ExecutionModel, visit: Visit, until: datetime) -> None:
    model.wait = Wait(visit, until)
    model.become(Status.WAITING, Upcoming(None, until, step=visit[0]))
