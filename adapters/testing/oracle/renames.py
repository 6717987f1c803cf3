"""Follows an execution's steps through the deploys since it last ran."""

from collections.abc import Mapping
from itertools import pairwise

from ....domain.flow.definition import Definition
from ....domain.flow.steps import UNDO
from .executions import ExecutionModel
from .flows import steps_of
from .results import visit_under


def new_names(model: ExecutionModel) -> dict[str, str]:
    """For each step that the execution knows by a former name, its present one."""
    versions, results = model.flow.versions[model.named_in - 1 :], model.results
    if len(versions) == 1 or not any(step.was for each in versions for step in each.steps):
        return {}
    with_results = [step for step, _ in (*results.done, *results.loops, *results.calls, *results.given_up)]
    present = {}
    for step in (*with_results, *steps_of(versions[0])):
        present[step] = step
        for before, after in pairwise(versions):
            present[step] = _name_after(present[step], before, after)
    names = {}
    for name in set(present.values()):
        # It may have run under two names of one step. One with a result counts, and of those the present one.
        rivals = [step for step in present if present[step] == name]
        rivals = [step for step in rivals if step in with_results] or rivals
        if name not in rivals:
            names[rivals[0]] = name
    return names | {UNDO + old: UNDO + new for old, new in names.items() if model.undoing}


def rename(model: ExecutionModel, names: Mapping[str, str]) -> None:
    """A renamed step keeps its results, its budget, its key and its signals."""
    model.results, model.named_in = model.results.under(names), len(model.flow.versions)
    model.spent.rename(names)
    model.failure = model.failure and model.failure.under(names)
    model.passed_over = [each.under(names) for each in model.passed_over]
    model.stood_in = {visit_under(each, names) for each in model.stood_in}
    model.undo_visits = {} if names else model.undo_visits
    model.signals = [(names.get(name, name), at) for name, at in model.signals]
    untouched = {step: key for step, key in model.keys.items() if step not in (*names, *names.values())}
    model.keys = untouched | {new: model.keys[old] for old, new in names.items() if old in model.keys}
    if upcoming := model.upcoming:
        given = tuple(visit_under(each, names) for each in upcoming.given)
        model.upcoming = upcoming._replace(
            from_step=names.get(upcoming.from_step or "", upcoming.from_step), given=given
        )


def _name_after(name: str, before: Definition, after: Definition) -> str:
    if successor := next((step for step in after.steps if name in step.was), None):
        return successor.name
    old, new = steps_of(before), steps_of(after)
    if name in old and name not in new:  # A rollback takes a rename back.
        return next((former for former in old[name].was if former in new), name)
    return name
