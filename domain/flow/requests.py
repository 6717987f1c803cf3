"""What people and deployments ask of a flow. A request that is already met records nothing."""

from collections.abc import Callable, Iterable
from typing import Literal

from .. import events as e
from ..errors import Conflict, NotAllowed
from ..execution.state import ExecutionState
from ..policy.former_defaults import is_unchanged
from ..policy.model import Policy
from ..values.payloads import same_json
from ..work import Work
from .definition import Definition
from .state import FlowState, FlowVersion


def register(
    work: Work, name: str, definition: Definition, settings: bytes, held_elsewhere: Callable[[int], bool]
) -> int:
    """Offers the definition that a process has in its code, and returns that definition's origin.

    One that the ledger has seen before becomes current again only when no other live process holds
    the current one, so old and new code can run side by side. The order of the config's keys makes no new one.
    """
    flow = work.find_flow(name)
    if flow is None:
        return _create(work, name, definition, settings, "code")
    known = next((each for each in flow.versions.values() if _is_same(each, definition, settings)), None)
    origin = known.origin if known else flow.current.number + 1
    if flow.deleted:
        return known.origin if known else 0
    if known is None or (origin != flow.current.origin and not held_elsewhere(flow.current.origin)):
        # An operator's policy stands until the code's own policy changes.
        own = flow.current.own_policy
        in_force = flow.policy if flow.policy != own and is_unchanged(own, definition.policy) else definition.policy
        _edit(work, flow, definition, settings, "code", origin, in_force)
    return origin


def save(work: Work, name: str, definition: Definition, settings: bytes, expected_version: int) -> int:
    """Stores a flow given as data, and returns its version. Version 0 is a flow that does not exist."""
    flow = work.find_flow(name)
    check_version(name, flow.current.number if flow else 0, expected_version)
    if flow is None:
        return _create(work, name, definition, settings, "data")
    _check_not_deleted(flow)
    if (definition, settings) != (flow.current.definition, flow.current.settings):
        _edit(work, flow, definition, settings, "data", flow.current.number + 1, definition.policy)
    return flow.current.number


def check_version(name: str, actual: int, expected: int | None) -> None:
    if expected is not None and actual != expected:
        raise Conflict(f"Flow {name!r} is at version {actual}, not {expected}. Read it again, then save.")


def set_policy(work: Work, flow: FlowState, policy: Policy) -> None:
    _check_not_deleted(flow)
    if policy != flow.policy:
        current = flow.current
        authored = _with_policy(current.definition, current.own_policy)
        _edit(work, flow, authored, current.settings, "operator", current.origin, policy)


def switch(work: Work, flow: FlowState, on: bool) -> None:
    _check_not_deleted(flow)
    if on != flow.switched_on:
        work.record(flow, e.FlowSwitchedOn() if on else e.FlowSwitchedOff())


def delete(work: Work, flow: FlowState) -> None:
    if not flow.deleted:
        work.record(flow, e.FlowDeleted())


def purge_config(work: Work, flow: FlowState, unfinished: Callable[[int], Iterable[ExecutionState]]) -> int | None:
    """Purges the config of superseded versions, or of all once the flow is deleted.

    `unfinished` gives executions in the middle of an attempt: at least one on a version up to the given, if any is.
    Returns the version of the flow's stream before which the caller must erase payloads; None if there are none.
    """
    through = flow.current.number - (not flow.deleted)
    if through <= flow.purged_through:
        return None
    for execution in unfinished(through):
        if execution.mid_attempt and (version := execution.attempts[-1].flow_version) <= through:
            raise NotAllowed(
                f"{execution.id!r} is in the middle of an attempt on version {version}, and needs its config. "
                "Let it end, or cancel it, then purge."
            )
    work.record(flow, e.FlowPurged(flow_version=through))
    return flow.version if flow.deleted else flow.defined_in


def pause(work: Work, paused: bool) -> None:
    ledger = work.ledger()
    if paused != ledger.paused:
        work.record(ledger, e.WorkersPaused() if paused else e.WorkersResumed())


def _check_not_deleted(flow: FlowState) -> None:
    if flow.deleted:
        raise NotAllowed(f"Flow {flow.id!r} was deleted and cannot be changed. Register it under a new name.")


def _with_policy(definition: Definition, policy: Policy) -> Definition:
    return definition.model_copy(update={"policy": policy})


def _is_same(version: FlowVersion, definition: Definition, settings: bytes) -> bool:
    return _with_policy(version.definition, version.own_policy) == definition and same_json(version.settings, settings)


def _create(work: Work, name: str, definition: Definition, settings: bytes, source: Literal["code", "data"]) -> int:
    created = e.FlowCreated(flow_version=1, definition=definition, source=source, origin=1)
    work.record(FlowState(name), created, settings)
    return 1


def _edit(
    work: Work,
    flow: FlowState,
    authored: Definition,
    settings: bytes | None,
    source: Literal["code", "data", "operator"],
    origin: int,
    in_force: Policy,
) -> None:
    definition = _with_policy(authored, in_force)
    edited = e.FlowEdited(
        flow_version=flow.current.number + 1,
        definition=definition,
        source=source,
        origin=origin,
        own_policy=None if authored.policy == in_force else authored.policy,
        edits=definition.edits_since(flow.current.definition, not same_json(settings, flow.current.settings)),
    )
    work.record(flow, edited, settings)
    if flow.breaker_open and in_force.breaker is None:
        work.record(flow, e.BreakerClosed())
