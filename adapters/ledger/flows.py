"""Defining flows, and acting on them."""

import logging
from collections.abc import Callable
from typing import TypeVar

from ...domain.errors import Conflict, InvalidArgument, LedgerError, NotAllowed
from ...domain.events import Act
from ...domain.execution.requests import record_refusal
from ...domain.flow.definition import Definition
from ...domain.names import checked_name
from ...domain.policy.contradictions import examine, handler_problem
from ...domain.policy.model import Policy
from ...scheduler.commands.flows import (
    ConfirmRetention,
    DeleteFlow,
    PauseFlow,
    PauseWorkers,
    ReviewPendingReruns,
    SaveFlow,
    SetDefaultPolicy,
    SetPolicy,
    SwitchFlow,
    follow_default_policy,
)
from ...scheduler.failures.classify import Classifier
from ...scheduler.steps.code import StepCode
from ...scheduler.steps.flows import Flow, StepFunction, checked_policy
from ...scheduler.writing.unit_of_work import UnitOfWork
from ...scheduler.writing.writer import Command
from .actions import note_payload
from .core import Core
from .reading import flow_info

log = logging.getLogger("rerun_ledger")

T = TypeVar("T")


def register(core: Core, flow: Flow, by: str | None = None, note: str | None = None) -> None:
    """Binds the flow's code in this process. A definition that is new is recorded as an edit, `by` whoever deploys it.

    The flow takes no more steps after this. If its config or options are changed, register it again.
    """
    definition = _checked_definition(core, _checked_flow(flow))
    for step in definition.steps:
        if step.name in flow.code:
            flow.code[step.name].check_annotations(step.background or step.suspends)
        if step.undo and step.undo.name in flow.code:
            flow.code[step.undo.name].check_annotations()
    runtime = core.runtime
    actor = runtime.worker_lease.id if by is None else checked_name(by, "by")
    runtime.worker_lease.register(flow.name, definition, flow.settings(), dict(flow.code), actor, note_payload(note))
    core.registry.watch(flow)
    _finish_review(core, flow.name, actor)
    _warn_of_idle_options(core, flow.name, definition.policy, definition)
    runtime.look_afresh()


def step_type(core: Core, name: str) -> Callable[[StepFunction], StepFunction]:
    """Registers a function as a step type, for flows that are saved as data to `use`."""

    def register(function: StepFunction) -> StepFunction:
        code = StepCode(function)
        code.check_annotations()
        core.runtime.worker_lease.register_step_type(checked_name(name, "A step type's name"), code)
        core.runtime.look_afresh()
        return function

    return register


def save_flow(core: Core, flow: Flow, expected_version: int, by: str | None = None, note: str | None = None) -> int:
    """Stores a flow made of step types, delays, waits and calls, and returns its version. Workers need no restart.

    `expected_version` is the version that was edited, or 0 for a new flow; any other is a `Conflict`.
    """
    if _checked_flow(flow).code:
        raise InvalidArgument(f"Flow {flow.name!r} has functions, which cannot be saved. Register it instead.")
    definition = _checked_definition(core, flow)
    command = SaveFlow(flow.name, definition, flow.settings(), expected_version, note_payload(note))
    version = _edit(core, flow.name, "save_flow", command, by, command.note)
    _warn_of_idle_options(core, flow.name, definition.policy, definition)
    return version


def add_classifier(core: Core, classifier: Classifier) -> None:
    """Adds a function from an exception to a `StepError`, or None. It is asked before the built-in rules."""
    core.hooks.classifiers.append(classifier)


def set_policy(
    core: Core,
    flow_name: str,
    policy: Policy,
    by: str | None = None,
    note: str | None = None,
    *,
    expected_version: int | None = None,
) -> None:
    """It stands until the code's own policy changes. Pending reruns that it would not grant are called off."""
    command = SetPolicy(flow_name, checked_policy(policy), expected_version, note_payload(note))
    _edit(core, flow_name, "set_policy", command, by, command.note)
    _warn_of_idle_options(core, flow_name, policy, flow_info(core, flow_name).definition)


def set_default_policy(
    core: Core, policy: Policy | None, by: str | None = None, note: str | None = None, *, expected: Policy | None = None
) -> list[str]:
    """For every flow that has no policy of its own or of an operator's, from now on. Returns those flows' names.

    With None, each goes back to the `default_policy` of the `Ledger` that registered it.
    `expected` is the default that was read; if another is in force by now, that is a `Conflict`.
    """
    policy, expected = (None if each is None else checked_policy(each) for each in (policy, expected))
    core.submit(SetDefaultPolicy(policy, note_payload(note), expected, core.default_policy), by)
    followers = core.submit(follow_default_policy, by)  # One may have been created while the first was being decided.
    for name in followers:
        _finish_review(core, name, by)
    for text in examine(policy).never_apply if policy else ():
        log.warning("The default policy: %s", text)
    return followers


def default_policy(core: Core) -> Policy:
    return core.rehearse(lambda work: work.ledger().default_policy) or core.default_policy


def confirm_retention(
    core: Core, flow_name: str, executions: int, by: str | None = None, note: str | None = None
) -> None:
    """Lets workers erase now what a new retention would have erased at once. `executions` is how many those are."""
    command = ConfirmRetention(flow_name, executions, note_payload(note))
    _edit(core, flow_name, "confirm_retention", command, by, command.note)


def switch_off(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> None:
    """New executions stay queued, and automatic reruns are held or dropped, as the policy says."""
    _edit(core, flow_name, "switch_off", SwitchFlow(flow_name, False, noted := note_payload(note)), by, noted)


def switch_on(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> None:
    _edit(core, flow_name, "switch_on", SwitchFlow(flow_name, True, noted := note_payload(note)), by, noted)


def pause_flow(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> None:
    """Holds all its work, manual reruns too, until `resume_flow`. No slot is dropped. Attempts under way go on.

    The policy's `give_up_after` still passes meanwhile.
    """
    _edit(core, flow_name, "pause_flow", PauseFlow(flow_name, True, noted := note_payload(note)), by, noted)


def resume_flow(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> None:
    _edit(core, flow_name, "resume_flow", PauseFlow(flow_name, False, noted := note_payload(note)), by, noted)


def delete_flow(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> None:
    """Calls its pending reruns and queued executions off, for good. Its history stays."""
    core.submit(DeleteFlow(checked_name(flow_name, "A flow's name"), note_payload(note)), by)
    _finish_review(core, flow_name, by)


def pause(core: Core, by: str | None = None, note: str | None = None) -> None:
    """No worker claims anything until `resume`. Attempts under way go on."""
    core.submit(PauseWorkers(True, note_payload(note)), by)


def resume(core: Core, by: str | None = None, note: str | None = None) -> None:
    core.submit(PauseWorkers(False, note_payload(note)), by)


def act_on_flow(core: Core, name: str, act: Act, command: Command[T], by: str | None, note: bytes | None) -> T:
    """A refusal is recorded, then raised."""
    checked_name(name, "A flow's name")

    def refusable(work: UnitOfWork) -> T | LedgerError:
        try:
            return command(work)
        except (NotAllowed, Conflict) as refusal:
            if flow := work.find_flow(name):
                record_refusal(work, flow, act, str(refusal), note)
            return refusal

    if isinstance(result := core.submit(refusable, by), LedgerError):
        raise result
    return result


def _edit(core: Core, name: str, act: Act, command: Command[T], by: str | None, note: bytes | None) -> T:
    result = act_on_flow(core, name, act, command, by, note)
    _finish_review(core, name, by)
    return result


def _finish_review(core: Core, name: str, by: str | None) -> None:
    while core.submit(ReviewPendingReruns(name), by):
        pass


def _checked_flow(flow: object) -> Flow:
    if not isinstance(flow, Flow):
        raise InvalidArgument(f"Expected a Flow, got {flow!r}.")
    return flow


def _checked_definition(core: Core, flow: Flow) -> Definition:
    definition = flow.definition(core.default_policy)
    examine(flow.policy or default_policy(core), definition.steps).refuse(f"The policy of flow {flow.name!r}")
    return definition


def _warn_of_idle_options(core: Core, name: str, policy: Policy, definition: Definition) -> None:
    handler = policy.on_error_flow and handler_problem(policy, name, core.store.flow_names())
    for text in (*examine(policy, definition.steps).never_apply, *([handler] if handler else ())):
        log.warning("The policy of flow %r: %s", name, text)
