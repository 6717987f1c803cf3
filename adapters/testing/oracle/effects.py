"""The effects that stand, and those that may."""

from ....domain.flow.definition import Definition
from .executions import ExecutionModel
from .flows import only_waits, steps_of
from .renames import new_names
from .results import Effect, Results


def standing(model: ExecutionModel) -> tuple[str, ...]:
    """The steps that the flow could now undo, newest first. Children that are not joined may have had an effect."""
    definition = model.flow.versions[-1]
    if not any(step.undo for step in definition.steps):
        return ()
    results = model.results.under(new_names(model))
    calls = [step for step, _ in reversed(results.unjoined.values()) if step in undoable(results, definition)]
    return tuple(dict.fromkeys([*calls, *(step for (step, _), _, _ in left_to_undo(results, definition))]))


def uncertain(model: ExecutionModel) -> set[str]:
    """The steps that the flow could undo, had they not left it in doubt whether they had their effect."""
    return steps_in_doubt(model) & undoable(model.results.under(new_names(model)), model.flow.versions[-1])


def steps_in_doubt(model: ExecutionModel) -> set[str]:
    """Only a step's own code or a child has an effect; listing items and waiting have none."""
    steps, calls = steps_of(model.flow.versions[-1]), model.results.under(new_names(model)).in_doubt()
    plain = {name for name, step in steps.items() if not (step.loops or step.calls or only_waits(step))}
    return {step for (step, _), item in calls if step in (plain if item is None else steps)}


def undoable(results: Results, definition: Definition) -> set[str]:
    return {step.name for step in definition.steps if step.undo} - results.undone_by_hand


def left_to_undo(results: Results, definition: Definition) -> list[Effect]:
    steps = undoable(results, definition)
    return [effect for effect, stands in reversed(results.effects.items()) if stands and effect[0][0] in steps]
