"""Rerunning or replaying one execution, with corrections, and the plan for that."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, TypedDict

from ...domain.enums import Reason, Status
from ...domain.errors import InvalidArgument, RerunRefused, nearest_or_all
from ...domain.execution import repairs
from ...domain.execution.planning import standing_effects, uncertain_effects
from ...domain.execution.repairs import Asking, Repair
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.names import checked_name
from ...domain.policy.decisions import decide_request
from ...domain.values.payloads import decode, unsealed
from ...projections.views.plan import Plan
from ...scheduler.commands.executions import BulkResult, Replay, RequestOfOne, Rerun, Undo
from ...scheduler.writing.unit_of_work import UnitOfWork
from .actions import note_payload
from .core import Core
from .reading import states_of
from .starting import new_ids


class Correction(TypedDict, total=False):
    from_step: str | None
    """That step and all after it run."""
    input: Any | Callable[[Any], Any]
    """The input from here on, or a function from the present one to that. None leaves it as it is."""
    outputs: Mapping[str, Any] | None
    """Results by step. Those steps do not run."""
    new_keys: bool
    """Its steps get new idempotency keys."""


def plan(
    core: Core,
    id: str,
    *,
    from_step: str | None = None,
    input: Any = None,
    outputs: Mapping[str, Any] | None = None,
    new_keys: bool = False,
    replay: bool = False,
    zone: tzinfo = UTC,
) -> Plan:
    """What a rerun, or a `replay`, would run, reuse and repeat if it were asked for now. It records nothing."""
    (execution, flow), now = states_of(core, id), core.now()
    correction = Correction(from_step=from_step, input=input, outputs=outputs, new_keys=new_keys)
    repair = encoded(core, execution, flow, checked_correction(correction, is_replay=replay))
    if replay:
        request: Any = repairs.replay_request(execution, flow, repair, Asking(), None)
    else:
        request = repairs.rerun_request(UnitOfWork(core.store), execution, flow, repair, Asking())
    definition = flow.current.definition
    answer = decide_request(execution, flow, request, now)
    undoes = () if execution.status is Status.SUCCEEDED else standing_effects(execution, flow)
    uncertain = () if execution.status is Status.SUCCEEDED else uncertain_effects(execution, flow)
    return Plan.of(answer, definition, core.registry.routers(flow.id, definition), undoes, uncertain, now, zone)


def rerun(
    core: Core,
    id: str,
    by: str | None = None,
    note: str | None = None,
    *,
    from_step: str | None = None,
    input: Any = None,
    outputs: Mapping[str, Any] | None = None,
    new_keys: bool = False,
    command_id: str | None = None,
    zone: tzinfo = UTC,
) -> str:
    """Asks for a manual rerun, and returns the sentence that grants it.

    from_step: that step and all after it run, wherever the policy restarts.
    input: the input from here on, or a function of the present one. The original stays on record.
    outputs: results by step. Those steps do not run.
    new_keys: its steps get new idempotency keys.

    A refusal is recorded, then raised as `RerunRefused`. A request that repeats a `command_id` gets the
    first one's answer, so a caller that lost the reply can ask again.
    """
    correction = Correction(from_step=from_step, input=input, outputs=outputs, new_keys=new_keys)
    request = Rerun(_repair(core, id, checked_correction(correction)), asking(note, command_id), zone)
    return _granted(core.submit(RequestOfOne(id, request), by)).text


def replay(
    core: Core,
    id: str,
    by: str | None = None,
    note: str | None = None,
    *,
    from_step: str | None = None,
    input: Any = None,
    new_id: str | None = None,
    command_id: str | None = None,
    zone: tzinfo = UTC,
) -> str:
    """Starts a new execution from one that is at rest, and returns its id. Its idempotency keys are new.

    It reuses the outputs before `from_step`, and without one runs every step. A request that repeats a `new_id` or a
    `command_id` starts nothing more. A refusal is recorded, then raised as `RerunRefused`.
    """
    repair = _repair(core, id, checked_correction(Correction(from_step=from_step, input=input), is_replay=True))
    chosen = new_ids(1)[0] if new_id is None else checked_name(new_id, "new_id")
    if new_id is not None:
        core.absorb_inbox()
    request = Replay(repair, asking(note, command_id), chosen, zone)
    return _granted(core.submit(RequestOfOne(id, request), by)).new_id or chosen


def undo(
    core: Core,
    id: str,
    by: str | None = None,
    note: str | None = None,
    *,
    command_id: str | None = None,
    zone: tzinfo = UTC,
) -> str:
    """Runs the undo steps of one that has failed, was cancelled or is partial, or goes on with those that failed.

    Returns the sentence that grants it. A refusal is recorded, then raised as `RerunRefused`.
    """
    return _granted(core.submit(RequestOfOne(id, Undo(asking(note, command_id), zone)), by)).text


def asking(note: str | None, command_id: str | None, not_before: datetime | None = None) -> Asking:
    return Asking(note_payload(note), command_id and checked_name(command_id, "command_id"), not_before)


def checked_correction(given: Any, is_replay: bool = False) -> Correction:
    if not isinstance(given, Mapping):
        raise InvalidArgument(f'A correction must be a mapping, such as {{"input": …}}; got a {type(given).__name__}.')
    for key in given.keys() - Correction.__annotations__.keys():
        hint = nearest_or_all(str(key), Correction.__annotations__)
        raise InvalidArgument(f"A correction has no option {key!r}.{hint}")
    if (from_step := given.get("from_step")) is not None:
        checked_name(from_step, "from_step")
    if not isinstance(given.get("outputs") or {}, Mapping):
        raise InvalidArgument('outputs must be a mapping from steps to their results, such as {"email": None}.')
    if not isinstance(given.get("new_keys", False), bool):
        raise InvalidArgument(f"new_keys must be True or False, got {given['new_keys']!r}.")
    if is_replay and given.get("outputs"):
        raise InvalidArgument("A replay takes no outputs. It reuses those before from_step, and runs the rest.")
    return Correction(**given)  # type: ignore[typeddict-item]


def has_values(correction: Correction) -> bool:
    return correction.get("input") is not None or bool(correction.get("outputs"))


def plain(correction: Correction) -> Repair:
    """Without its values."""
    return Repair(correction.get("from_step"), new_keys=correction.get("new_keys", False))


def encoded(core: Core, execution: ExecutionState, flow: FlowState, correction: Correction) -> Repair:
    """Values are held to the steps' types where the code is registered, and otherwise by the worker that reads them."""
    input, outputs, registry = correction.get("input"), correction.get("outputs") or {}, core.registry
    repairs.check_steps(flow, correction.get("from_step"), outputs)
    if callable(input):
        input = None if execution.purged else _called(input, decode(unsealed(execution.input or b"null")))
    definition = flow.current.definition
    return plain(correction)._replace(
        input=None if input is None else registry.input_encoder(flow.id)(input, "input"),
        outputs={step: registry.output_encoder(flow.id, definition.step(step))(outputs[step]) for step in outputs},
    )


def _called(function: Callable[[Any], Any], input: Any) -> Any:
    if (corrected := function(input)) is None:
        raise InvalidArgument("The function for input returned None. Return the input, corrected or not.")
    return corrected


def _repair(core: Core, id: str, correction: Correction) -> Repair:
    return encoded(core, *states_of(core, id), correction) if has_values(correction) else plain(correction)


def _granted(answer: BulkResult) -> BulkResult:
    if not answer.done:
        raise RerunRefused(answer.text, Reason(answer.reason))
    return answer
