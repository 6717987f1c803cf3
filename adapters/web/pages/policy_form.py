"""A policy as a form, and back. The fields come from the policy's own schema, so a new option needs no work here."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

from starlette.datastructures import FormData

from ....domain.policy.model import Policy
from ....domain.policy.sections import Ranges

READ_ONLY = ("max_visits", "max_batch_bytes")
"""The installation's limits, which the console shows and never changes."""

_OTHER = "What a rerun does"
_GROUPS = {
    "Schedule": "name reruns waits backoff max_wait jitter count_from count_per give_up_after retry_after_cap",
    "Selection errors": "only never",
    _OTHER: "",
    "Keeping data": "retention min_retention",
    "Undoing": "undo_on",
    "Manual reruns": "manual",
    "Lost workers": "recovery",
    "Concurrency": "concurrency",
    "Rate": "rate",
    "Hours": "hours",
    "Outage breaker": "breaker",
}
_GROUP_OF = {option: title for title, options in _GROUPS.items() for option in options.split()}
_LABELS = {
    "max_wait": "Longest wait",
    "min_retention": "Minimum retention",
    "on_error_flow": "Error-handler flow",
    "retry_after_cap": "Longest Retry-After",
}
_TICKED = ("switch", "choices")  # With nothing ticked they say no, or none.

Values = dict[str, list[str]]
"""What the controls hold, by their dotted names."""


@dataclass(frozen=True)
class Control:
    name: str
    kind: Literal["text", "number", "list", "switch", "section", "choice", "choices"]
    help: str
    optional: bool
    choices: tuple[str, ...] = ()
    required: bool = False  # Once its section is ticked.
    own_label: str = ""

    @property
    def label(self) -> str:
        section, _, option = self.name.rpartition(".")
        words = f"{section}: {option}" if section in ("only", "never") else option
        return self.own_label or _LABELS.get(self.name) or words.replace("_", " ").capitalize()

    @property
    def title(self) -> str:
        """Its label, for use away from its group."""
        section = self.name.rpartition(".")[0]
        return self.label if section in ("", "only", "never") else f"{_GROUP_OF[section]}: {self.label.lower()}"

    def shown(self, value: list[str]) -> str:
        if self.kind in ("switch", "section"):
            return "on" if value else "off"
        ticked = [each.replace("_", " ") for each in self.choices if each in value]
        return ", ".join(ticked or value) or ("unset" if self.optional else "none")


class Difference(NamedTuple):
    title: str
    before: str
    after: str


@cache
def groups() -> dict[str, list[Control]]:
    schema = Policy.model_json_schema()
    grouped: dict[str, list[Control]] = {title: [] for title in _GROUPS}
    for control in _controls(schema, schema["$defs"]):
        if control.name.partition(".")[0] not in (*READ_ONLY, "ranges"):
            grouped[_GROUP_OF.get(control.name.partition(".")[0], _OTHER)].append(control)
    return grouped


def values_of(policy: Policy) -> Values:
    options = policy.model_dump(mode="json")
    values: Values = {}
    for control in all_controls():
        section, _, name = control.name.rpartition(".")
        value = ((options[section] or {}) if section else options).get(name)
        if value is None or value is False:
            values[control.name] = []
        elif control.kind in ("switch", "section"):
            values[control.name] = ["yes"]
        elif control.kind == "choices":
            values[control.name] = value
        elif control.kind == "list":
            values[control.name] = [", ".join(map(str, value))]
        else:
            values[control.name] = [str(value).removesuffix(".0") if control.kind == "number" else value]
    return values


def values_in(form: FormData) -> Values:
    return {each.name: [str(value) for value in form.getlist(each.name) if value != ""] for each in all_controls()}


def differences(before: Policy, after: Policy) -> list[Difference]:
    old, new = values_of(before), values_of(after)
    shown = (Difference(it.title, it.shown(old[it.name]), it.shown(new[it.name])) for it in all_controls())
    ranges = Difference("Allowed numbers", _ranges_text(before.ranges), _ranges_text(after.ranges))
    return [each for each in (*shown, ranges) if each.before != each.after]


def _ranges_text(ranges: Ranges | None) -> str:
    options = ranges.model_dump(mode="json", include={"reruns", "waits"}, exclude_none=True) if ranges else {}
    return ", ".join(f"{name} from {low} to {high}" for name, (low, high) in options.items()) or "any"


def changed(before: Values, after: Values) -> list[str]:
    return [name for name in before if set(before[name]) != set(after[name])]


def merged(before: Values, typed: Values, other: Values) -> Values:
    """`other`, with whatever was typed over `before`."""
    return other | {name: typed[name] for name in changed(before, typed)}


def policy_from(values: Values, current: Policy, ranges: Ranges | None = None) -> Policy:
    """An empty field unsets its option, or else is its default. A `ValidationError` says where the rest is wrong."""
    options: dict[str, Any] = {name: getattr(current, name) for name in READ_ONLY} | {"ranges": ranges}
    present = values_of(current)
    for control in all_controls():
        section, _, name = control.name.rpartition(".")
        given = values[control.name]
        if set(given) == set(present[control.name]):  # The same boxes in another order are no edit.
            given = present[control.name]
        if control.kind == "section":
            options[name] = {} if given else None
        elif options.get(section, {}) is not None and (given or control.optional or control.kind in _TICKED):
            (options.setdefault(section, {}) if section else options)[name] = _parsed(control, given)
    if ranges and ranges.waits and "waits" in options:  # That field asks for minutes.
        options["waits"] = [each if isinstance(each, str) else f"{each}m" for each in options["waits"]]
    return Policy.model_validate(options)


def _parsed(control: Control, given: list[str]) -> Any:
    if control.optional and not given:
        return None
    match control.kind:
        case "switch":
            return bool(given)
        case "choices":
            return given
        case "list":
            return [_number_or_text(part) for part in given[0].split(",") if part.strip()]
        case "number":
            return _number_or_text(given[0])
    return given[0]


def _number_or_text(text: str) -> float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip()


def all_controls() -> Iterator[Control]:
    return (control for controls in groups().values() for control in controls)


def _controls(schema: dict[str, Any], definitions: dict[str, Any], prefix: str = "") -> Iterator[Control]:
    def resolved(part: dict[str, Any]) -> dict[str, Any]:
        return definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else part

    for option, field in schema["properties"].items():
        name, optional = prefix + option, {"type": "null"} in field.get("anyOf", ())
        own = resolved(field["anyOf"][0] if optional else field)
        help, item = field.get("description", "").replace("`", ""), resolved(own.get("items", {}))
        if "properties" in own:
            if optional:
                yield Control(name, "section", help or own["description"], optional)
            yield from _controls(own, definitions, f"{name}.")
        elif choices := own.get("enum") or item.get("enum"):
            yield Control(name, "choices" if item else "choice", help, optional, tuple(choices))
        else:
            kinds: dict[str, Any] = {"boolean": "switch", "array": "list", "integer": "number", "number": "number"}
            yield Control(
                name,
                kinds.get(own.get("type", ""), "text"),
                help,
                optional,
                required=option in schema.get("required", ()),
            )
