"""Flows as plain data, the way a platform stores what its customers define."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError

from ...domain.errors import InvalidArgument, MissingKey, nearest_or_all
from ...domain.flow.schedule import Schedule
from ...domain.flow.steps import StepSpec
from ...domain.names import checked_name
from ...domain.policy.model import Policy
from ...domain.settings import Name, Section, describe
from ...domain.times import parse_duration
from ...domain.values.payloads import ENCRYPTED, MAX_PAYLOAD_BYTES, decode, encode
from ...projections.views.records import FlowInfo
from ...scheduler.steps.flows import Flow
from .exact_json import parse_json
from .text import read_text

MAX_STEPS = 10_000

_SHARED = ("name", "was", "needs", "checkpoint", "when", "on_error")
_OPTIONS = {
    "uses": ("params", "timeout", "background", "for_each", "parallel", "undo"),
    "calls": ("input", "for_each", "parallel", "undo"),
    "wait_for": ("timeout", "on_timeout"),
    "delay": (),
    "until": (),
}
"""By the key that says what sort of step it is."""

_CODE = ("filtered", "loops", "computed")  # What `flow_to_dict` gives for a step that has functions.


class _FlowData(Section):
    name: Name
    steps: list[dict[str, Any]]
    trigger: Name = "manual"
    schedule: Annotated[Schedule, AfterValidator(lambda given: Schedule(**dict(given)))] | None = None  # As a new one.
    policy: dict[str, Any] | str | None = None
    config: dict[str, Any] | None = None
    lookup: list[Name] | None = None


def flow_from_dict(definition: Mapping[str, Any]) -> Flow:
    """A flow for `Ledger.save_flow`. Each step `uses` a step type, `calls` a flow, has a delay, or is a `wait_for`."""
    if not isinstance(definition, Mapping):
        raise InvalidArgument(f"A flow's definition must be an object, got {reprlib.repr(definition)}.")
    try:
        data = _FlowData.model_validate(decode(encode(definition, "The definition")))
    except ValidationError as error:
        raise InvalidArgument(f"The flow's definition: {describe(error)}") from None
    if len(data.steps) > MAX_STEPS:
        raise InvalidArgument(f"Flow {data.name!r} has {len(data.steps):,} steps; the limit is {MAX_STEPS:,}.")
    flow = Flow(data.name, _policy(data.policy), data.trigger, data.config, data.schedule, data.lookup or ())
    for place, step in enumerate(data.steps):
        try:
            _add_step(flow, step)
        except InvalidArgument as error:
            raise InvalidArgument(f"Flow {flow.name!r}, steps[{place}]: {error}") from None
    flow.definition(Policy())  # Raises now if the steps do not fit together.
    return flow


def load_flow(path: str) -> Flow:
    """From a JSON file."""
    try:
        with open(path, "rb") as file:
            return flow_from_dict(parse_json(read_text(file, MAX_PAYLOAD_BYTES)))
    except OSError as error:
        raise InvalidArgument(f"Cannot read the flow file {path}: {error.strerror}.") from None
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def flow_to_dict(flow: FlowInfo) -> dict[str, Any]:
    """What `Ledger.flow` returned, as JSON to edit and pass to `flow_from_dict`. It has the policy in force."""
    if flow.config is ENCRYPTED:
        raise MissingKey(
            f"The config of flow {flow.name!r} is encrypted. Give its key as keys= or in RERUN_LEDGER_KEYS."
        )
    definition = flow.definition
    return {
        "name": flow.name,
        "trigger": definition.trigger,
        "schedule": definition.schedule and definition.schedule.model_dump(mode="json", exclude_none=True),
        "policy": definition.policy.model_dump(mode="json"),
        "config": flow.config,
        **({"lookup": list(definition.lookup)} if definition.lookup else {}),
        "steps": [_step_to_dict(step, flow.params) for step in definition.steps],
    }


def _policy(given: dict[str, Any] | str | None) -> Policy | None:
    from .policies import parse_policy

    options = {"preset": given} if isinstance(given, str) else given
    return None if options is None else parse_policy(encode(options, "policy").decode(), "json")


def _step_to_dict(step: StepSpec, params: Mapping[str, Any]) -> dict[str, Any]:
    implied = {"undo", "waits", *(["filtered"] if step.when else []), *(["loops"] if step.for_each else [])}
    data = step.model_dump(mode="json", exclude_defaults=True, exclude=implied)
    for rule in data.get("on_error", ()):
        if rule.pop("stands_in", False):
            rule.setdefault("output", None)
    if step.waits:
        data = {"wait_for": data.pop("name"), **data}
    if step.name in params:
        data["params"] = params[step.name]
    if step.undo:
        data["undo"] = {key: value for key, value in _step_to_dict(step.undo, params).items() if key != "name"}
    return data


def _add_step(flow: Flow, step: dict[str, Any]) -> None:
    if step.keys() & _CODE:
        raise InvalidArgument(
            'it has functions, which a saved flow cannot have. Give "when" and "for_each" expressions.'
        )
    kinds = [kind for kind in _OPTIONS if step.get(kind) is not None]
    if len(kinds) != 1:
        _check_keys(step, {*_OPTIONS, *_SHARED, *(key for keys in _OPTIONS.values() for key in keys)})
        raise InvalidArgument('a step has either "uses", "calls", "wait_for", "delay" or "until".')
    [kind], options = kinds, {key: value for key, value in step.items() if value is not None}
    _check_keys(options, {kind, *_SHARED, *_OPTIONS[kind]})
    subject, undo = options.pop(kind), options.pop("undo", None)
    name = options.pop("name", None if kind in ("delay", "until") else checked_name(subject, f'"{kind}"'))
    if kind == "uses":
        flow.use(subject, name=name, **options)
    elif kind == "calls":
        flow.call(name, subject, **options)
    elif kind == "wait_for":
        if name != subject:
            raise InvalidArgument('a step that waits has the name of its signal. Leave "name" out.')
        flow.wait_for(name, **options)
    else:
        flow.delay(name, **{"duration" if kind == "delay" else kind: subject}, **options)
    if undo is not None:
        if not isinstance(undo, dict) or "uses" not in undo:
            raise InvalidArgument('"undo" must be an object that names the step type which it "uses".')
        _check_keys(undo, {"uses", "params", "timeout", "on_error"})
        flow.undo_with(name, undo.pop("uses"), **undo)


def _check_keys(given: Mapping[str, Any], known: set[str]) -> None:
    for key in given.keys() - known:
        raise InvalidArgument(f"unknown option {key!r}.{nearest_or_all(key, sorted(known))}")
    if type(given.get("timeout")) in (int, float):
        parse_duration(given["timeout"])  # In Python a number means seconds. In a file its unit would be a guess.
