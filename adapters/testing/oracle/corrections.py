"""Corrections come with a grant: all that it was asked with, in the same commit, and no others."""

import orjson

from ....domain import events as e
from ....domain.flow.steps import UNDO
from . import require
from .answers import replay_start
from .executions import ExecutionModel
from .owed_events import OwedEvents
from .plans import forecast, visits_given
from .results import Done


def expect_with_rerun(model: ExecutionModel, request: e.ManualRerunRequested, owed_events: OwedEvents) -> None:
    assert model.upcoming is not None
    given = visits_given(model, request.outputs or ())
    model.upcoming, model.owed_outputs = model.upcoming._replace(given=given), [(visit, None) for visit in given]
    owed_events.owe(e.InputCorrected, model.id, bool(request.corrects_input))
    owed_events.owe(e.OutputGiven, model.id, len(given))
    if request.new_keys:
        model.former_keys.update(model.keys.values())
        model.keys = {}
        model.results.renew_keys()


def expect_with_replay(
    replay: ExecutionModel, original: ExecutionModel, request: e.ReplayRequested, owed_events: OwedEvents
) -> None:
    """It takes over the results before the chosen step."""
    plan = forecast(original, replay_start(original, request.from_step))
    assert plan is not None
    replay.owed_outputs = list(plan.results.done.items())
    owed_events.owe(e.InputCorrected, replay.id, bool(request.corrects_input and not original.purged))
    owed_events.owe(e.OutputGiven, replay.id, len(replay.owed_outputs))


def see_input(model: ExecutionModel, payload: bytes | None) -> None:
    model.input = payload and orjson.loads(payload)["value"]
    model.results.list_items_again()


def see_output(model: ExecutionModel, event: e.OutputGiven) -> None:
    (visit, reused), results = model.owed_outputs.pop(0), model.results
    is_as_asked = (event.step, event.visit, bool(event.reused)) == (*visit, reused is not None)
    require(is_as_asked, f'The result given for step "{event.step}" is not the one that was granted.')
    if model.undoing:
        results.undone_by_hand |= {event.step.removeprefix(UNDO)}
        return
    if visit in results.done:
        results.list_items_again()
    if reused:  # A wait that timed out has no output in the replay either.
        results.done[visit] = Done("timeout" if reused.how == "timeout" else "given", reused.checkpoint, reused.goto)
    else:
        results.give(visit)
    require(event.goto == results.done[visit].goto, f'The result given for step "{event.step}" takes another route.')


def check_key(model: ExecutionModel, step: str, key: object) -> None:
    """`key` is what the step's idempotency keys are made from, besides the execution, the visit and the item."""
    require(key not in model.former_keys, f'Step "{step}" has its old idempotency key, and new ones were asked for.')
    require(model.keys.setdefault(step, key) == key, f'The idempotency key of step "{step}" has changed.')
    require(list(model.keys.values()).count(key) == 1, f'Step "{step}" has the idempotency key of another.')
