"""What people and deployments ask of a flow. A request that is already met records nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from .. import events as e
from ..errors import Conflict, NotAllowed
from ..execution.state import ExecutionState
from ..policy.former_defaults import is_unchanged
from ..policy.model import Policy
from ..values.payloads import same_json
from ..work import Work
from .definition import Definition
from .retention import deferral_for
from .state import FlowState, FlowVersion


class _InForce(NamedTuple):
    policy: Policy
    source: Literal["operator", "default"] | None  # None for the author's.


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
    known = known_version(flow, definition, settings)
    origin = known.origin if known else flow.current.number + 1
    if flow.deleted:
        return known.origin if known else 0
    if known is None or (origin != flow.current.origin and not held_elsewhere(flow.current.origin)):
        # An operator's policy stands until the code's own policy changes.
        stands = flow.policy_from == "operator" and is_unchanged(flow.current.own_policy, definition.policy)
        in_force = _InForce(flow.policy, "operator") if stands else _unless_overridden(work, definition)
        _edit(work, flow, definition, settings, "code", origin, in_force)
    return origin


def known_version(flow: FlowState, definition: Definition, settings: bytes) -> FlowVersion | None:
    return next((each for each in flow.versions.values() if _is_same(each, definition, settings)), None)


def save(work: Work, name: str, definition: Definition, settings: bytes, expected_version: int) -> int:
    """Stores a flow given as data, and returns its version. Version 0 is a flow that does not exist."""
    flow = work.find_flow(name)
    check_version(name, flow.current.number if flow else 0, expected_version)
    if flow is None:
        return _create(work, name, definition, settings, "data")
    _check_not_deleted(flow)
    if flow.follows_default and definition.policy == flow.policy and not definition.inherits_policy:
        # It was read with the policy in force, and is saved back with that untouched.
        definition = definition.model_copy(update={"policy": flow.current.own_policy, "inherits_policy": True})
    in_force = _unless_overridden(work, definition)
    if (_with_policy(definition, in_force.policy), settings) != (flow.current.definition, flow.current.settings):
        _edit(work, flow, definition, settings, "data", flow.current.number + 1, in_force)
    return flow.current.number


def check_version(name: str, actual: int, expected: int | None) -> None:
    if expected is not None and actual != expected:
        raise Conflict(f"Flow {name!r} is at version {actual}, not {expected}. Read it again, then save.")


def set_policy(work: Work, flow: FlowState, policy: Policy) -> None:
    """Setting the policy that it would have anyway ends an operator's."""
    _check_not_deleted(flow)
    if policy != flow.policy:
        anyway = _unless_overridden(work, _authored(flow.current))
        _edit_policy(work, flow, "operator", anyway if policy == anyway.policy else _InForce(policy, "operator"))


def set_default_policy(work: Work, policy: Policy | None, note: bytes | None) -> None:
    """The caller has each flow `follow_default`."""
    if policy != work.ledger().default_policy:
        work.record(work.ledger(), e.DefaultPolicySet(policy=policy), note)


def follow_default(work: Work, flow: FlowState) -> None:
    if flow.follows_default:
        in_force = _unless_overridden(work, _authored(flow.current))
        if in_force != (flow.policy, flow.policy_from):
            _edit_policy(work, flow, "default", in_force)


def switch(work: Work, flow: FlowState, on: bool, note: bytes | None = None) -> None:
    _check_not_deleted(flow)
    if on != flow.switched_on:
        work.record(flow, e.FlowSwitchedOn() if on else e.FlowSwitchedOff(), note)


def pause_flow(work: Work, flow: FlowState, paused: bool, note: bytes | None = None) -> None:
    _check_not_deleted(flow)
    if paused != (flow.pause is not None):
        work.record(flow, e.FlowPaused() if paused else e.FlowResumed(), note)


def delete(work: Work, flow: FlowState, note: bytes | None = None) -> None:
    if not flow.deleted:
        work.record(flow, e.FlowDeleted(), note)


def purge_config(
    work: Work, flow: FlowState, unfinished: Callable[[int], Iterable[ExecutionState]], note: bytes | None = None
) -> int | None:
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
    work.record(flow, e.FlowPurged(flow_version=through), note)
    return flow.version if flow.deleted else flow.defined_in


def pause(work: Work, paused: bool, note: bytes | None = None) -> None:
    ledger = work.ledger()
    if paused != ledger.paused:
        work.record(ledger, e.WorkersPaused() if paused else e.WorkersResumed(), note)


@contextmanager
def noting(work: Work, name: str, note: bytes | None) -> Iterator[None]:
    """Records the note if the block creates or edits the flow."""
    before = found.current.number if (found := work.find_flow(name)) else 0
    yield
    if note and (flow := work.flow(name)).current.number > before:
        work.record(flow, e.EditNoted(flow_version=flow.current.number), note)


def _check_not_deleted(flow: FlowState) -> None:
    if flow.deleted:
        raise NotAllowed(f"Flow {flow.id!r} was deleted and cannot be changed. Register it under a new name.")


def _with_policy(definition: Definition, policy: Policy) -> Definition:
    return definition.model_copy(update={"policy": policy})


def _authored(version: FlowVersion) -> Definition:
    return _with_policy(version.definition, version.own_policy)


def _unless_overridden(work: Work, authored: Definition) -> _InForce:
    default = work.ledger().default_policy if authored.inherits_policy else None
    return _InForce(default, "default") if default else _InForce(authored.policy, None)


def _is_same(version: FlowVersion, definition: Definition, settings: bytes) -> bool:
    return _authored(version) == definition and same_json(version.settings, settings)


def _create(work: Work, name: str, authored: Definition, settings: bytes, source: Literal["code", "data"]) -> int:
    facts = _facts(authored, _unless_overridden(work, authored))
    work.record(FlowState(name), e.FlowCreated(flow_version=1, source=source, origin=1, **facts), settings)
    return 1


def _edit_policy(work: Work, flow: FlowState, source: Literal["operator", "default"], in_force: _InForce) -> None:
    _edit(work, flow, _authored(flow.current), flow.current.settings, source, flow.current.origin, in_force)


def _edit(
    work: Work,
    flow: FlowState,
    authored: Definition,
    settings: bytes | None,
    source: Literal["code", "data", "operator", "default"],
    origin: int,
    in_force: _InForce,
) -> None:
    facts, deferral = _facts(authored, in_force), deferral_for(work, flow, in_force.policy.retention)
    edits = facts["definition"].edits_since(flow.current.definition, not same_json(settings, flow.current.settings))
    edited = e.FlowEdited(flow_version=flow.current.number + 1, source=source, origin=origin, edits=edits, **facts)
    work.record(flow, edited, settings)
    if flow.breaker_open and in_force.policy.breaker is None:
        work.record(flow, e.BreakerClosed())
    if deferral:
        work.record(flow, deferral)


def _facts(authored: Definition, in_force: _InForce) -> dict[str, Any]:
    return {
        "definition": _with_policy(authored, in_force.policy),
        "own_policy": None if authored.policy == in_force.policy else authored.policy,
        "policy_from": in_force.source,
    }
