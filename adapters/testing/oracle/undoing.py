"""Undo steps run for the effects that stand, newest first, each once."""

from datetime import datetime

from ....domain import events as e
from ....domain.enums import LIVE, Status
from ....domain.flow.steps import UNDO
from . import Violation, require
from .effects import left_to_undo, standing, steps_in_doubt, uncertain, undoable
from .executions import ExecutionModel
from .flows import steps_of
from .loops import failure_of
from .owed_events import OwedEvents
from .results import SOME_CHILD, Batch
from .waits import RERUN_BY_PARENT, wait_for_children


def see_loss(model: ExecutionModel, event: e.AttemptLost) -> None:
    visit = event.step, event.visit or 1
    require(event.open is None or event.item in event.open, "The item that was lost is not among those under way.")
    model.results.unanswered.update((visit, item) for item in event.open or [event.item])


def begin(model: ExecutionModel) -> None:
    model.undoing, model.owes_undo = True, False
    model.results.keep([*model.results.done, *model.results.loops])


def _see_children(model: ExecutionModel, event: e.WaitStarted | e.ChildrenJoined, owed_events: OwedEvents) -> None:
    """Every batch is awaited, oldest first."""
    results, steps = model.results, steps_of(model.definition)
    batch = next((batch for batch, (step, _) in results.unjoined.items() if step in steps), None)
    if batch is None or (visit := results.unjoined[batch])[0] != event.step:
        raise Violation(f'Step "{event.step}" has no children to wait for.')
    if isinstance(event, e.WaitStarted):
        results.calls = {visit: batch}
        return wait_for_children(model, visit)
    require(not any(child.status in LIVE for child in batch.children), "Children were joined while one was under way.")
    succeeded = [index for index, child in enumerate(batch.children) if child.status is Status.SUCCEEDED]
    is_unsure = steps[event.step].undo and any(
        steps_in_doubt(child) for child in batch.children if child.status is not Status.SUCCEEDED
    )
    require(bool(is_unsure) == bool(event.uncertain), f'Step "{event.step}" misstates if a child\'s effect may stand.')
    results.unknowable.update([(visit, SOME_CHILD)] if is_unsure else [])
    model.wait, results.calls = None, {}
    _expect_closing(batch, owed_events, are_own=True)
    return results.join(batch, succeeded, steps[event.step].loops)


def _expect_closing(batch: Batch, owed_events: OwedEvents, are_own: bool) -> None:
    """Nothing below it that has not succeeded may be rerun from now on."""
    for child in batch.children:
        if child.status is not Status.SUCCEEDED and not (child.undoing or child.parent_undone):
            is_resolved = are_own and child.status is Status.FAILED and not standing(child)
            owed_events.owe(e.ParentUndone, child.id, child.status in (*LIVE, *RERUN_BY_PARENT) and not is_resolved)
            for below in child.batches.values():
                _expect_closing(below, owed_events, are_own=False)


def see_undo_step(model: ExecutionModel, event: e.StepEvent, at: datetime, owed_events: OwedEvents) -> None:
    results, steps, visit = model.results, steps_of(model.definition), (event.step.removeprefix(UNDO), event.visit)
    if isinstance(event, e.WaitStarted | e.ChildrenJoined):
        return _see_children(model, event, owed_events)
    if not isinstance(event, e.StepUndone | e.StepFailed) or isinstance(event, e.StepFailed) == (
        visit[0] == event.step
    ):
        raise Violation(f'Step "{event.step}" went on after undoing had begun.')
    require(
        steps.keys().isdisjoint(step for step, _ in results.unjoined.values()),
        "An undo step ran before children were at rest.",
    )
    left = left_to_undo(results, model.definition)
    effect = next((each for each in left if (each[0][0], each[1]) == (visit[0], event.item)), None)
    if effect is None:
        raise Violation(f'Step "{visit[0]}" was undone where it had no effect standing.')
    require(effect == left[0], f'Step "{visit[0]}" was undone before a newer effect.')
    run = effect[0], effect[2]
    is_its_own = model.undo_visits.setdefault(visit, run) == run
    require(is_its_own, f'Two runs of step "{visit[0]}" were undone as one, so a repeated report would skip one.')
    if isinstance(event, e.StepFailed):
        undo = steps[visit[0]].undo
        assert undo is not None
        return model.fail(failure_of(undo, event, at, has_own_budget=True))
    results.effects[effect] = False
    return None


def see_undone(model: ExecutionModel, event: e.ExecutionUndone) -> None:
    require(model.undoing, f"{model.id} ended as undone, and no undoing was granted.")
    for (step, _), _, _ in left_to_undo(model.results, model.definition):
        raise Violation(f'{model.id} ended as undone, and an effect of step "{step}" stands.')
    unjoined = [
        step for step, _ in model.results.unjoined.values() if step in undoable(model.results, model.definition)
    ]
    require(not unjoined, f"{model.id} ended as undone, and never looked at what its children did.")
    require(
        set(event.uncertain or ()) == uncertain(model), f"{model.id} ended as undone, and misstates what may stand."
    )
    model.mid_attempt, model.closing = False, None
    model.become(Status.UNDONE)
