"""Policies as TOML or JSON files: a preset as the base, and options over it."""

import os
import re
import reprlib
import tomllib
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args

from pydantic import BaseModel

from ...domain.codes import any_case
from ...domain.enums import ErrorKind
from ...domain.errors import InvalidArgument, nearest, nearest_or_all
from ...domain.policy.model import Policy
from ...domain.policy.presets import BY_NAME
from .exact_json import parse_json
from .presets import preset_from, usage
from .text import found_at, read_text

MAX_POLICY_BYTES = 64 * 1024
MAX_POLICY_DEPTH = 8

_ESSENTIALS = ("name", "reruns", "waits", "retry_after_cap")
_TOO_DEEP = f"it is nested more than {MAX_POLICY_DEPTH} deep, and no option is."
# tomllib's time and memory grow with the square of a dotted key's length. No name is long enough to match.
_ENDLESS_KEY = re.compile(r"""(?:^|[\[{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){100}""", re.M)


def find_policy(file_or_preset: str) -> Policy:
    """A preset, such as `default` or `fixed:3,10m`, or else a file."""
    if file_or_preset.partition(":")[0].lower() in BY_NAME:
        return preset_from(file_or_preset)
    if not os.path.exists(file_or_preset):
        hint = nearest(file_or_preset.partition(":")[0], BY_NAME) or f" Presets: {', '.join(map(usage, BY_NAME))}."
        raise InvalidArgument(f"{file_or_preset!r} is neither a file nor a preset.{hint}")
    return load_policy(file_or_preset)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Reads TOML, or JSON if the file is named `.json` or begins with a brace."""
    try:
        with open(path, "rb") as file:
            text = read_text(file, MAX_POLICY_BYTES, "TOML or JSON")
        is_json = Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{")
        return _policy_in(text, "json" if is_json else "toml")
    except OSError as error:
        raise InvalidArgument(f"Cannot read the policy file {path}: {error.strerror}.") from None
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def parse_policy(text: str, format: Literal["toml", "json"] = "toml") -> Policy:
    if format not in ("toml", "json"):
        raise InvalidArgument(f'format must be "toml" or "json", got {format!r}.')
    try:
        if len(text) > MAX_POLICY_BYTES:
            raise InvalidArgument(f"it is larger than the limit of {MAX_POLICY_BYTES:,} bytes.")
        return _policy_in(text.removeprefix("\ufeff"), format)
    except InvalidArgument as error:
        raise InvalidArgument(f"The policy: {error}") from None


def policy_to_toml(policy: Policy, preset: str | None = None) -> str:
    """A file that loads as this policy: the options that differ from `preset`, or the main ones and any others set."""
    import tomli_w

    options = policy.model_dump(mode="json")
    base = Policy() if preset is None else preset_from(preset)
    changes = _changes(base.model_dump(mode="json"), options)
    if preset is None:
        return tomli_w.dumps(_spelt_out(options, *_ESSENTIALS) | changes | _spelt_out(options, "never"))
    if "only" in changes and options["never"]:  # Or the preset's `never` might give way to it.
        changes |= _spelt_out(options, "never")
    return tomli_w.dumps({"preset": preset} | changes)


def _spelt_out(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: False if options[name] is None else options[name] for name in names}


def policy_schema() -> dict[str, Any]:
    """The JSON Schema of a policy file, for editors and linters."""
    schema = Policy.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        for option in section.get("properties", {}).values():
            option.pop("title", None)
            if {"type": "null"} in option.get("anyOf", ()):
                option["anyOf"].append({"const": False})
            if "items" in option:  # A single value may stand for a list of one.
                as_list = {key: option.pop(key) for key in ("type", "items", "minItems", "maxItems") if key in option}
                option["anyOf"] = [as_list, as_list["items"]]
    kinds = "|".join(any_case(kind).replace("_", "[ _-]") for kind in ErrorKind)
    in_words = {"type": "string", "pattern": f"^({kinds})( {any_case('errors?')})?$"}
    kind = schema["$defs"]["Errors"]["properties"]["kinds"]["anyOf"][1]  # The list's items are the same object.
    kind["anyOf"] = [{"$ref": kind.pop("$ref")}, in_words]
    as_text = {"type": "string", "pattern": f"^({'|'.join(BY_NAME)})(:.*)?$"}
    as_table = {"type": "object", "properties": {"name": {"enum": list(BY_NAME)}}, "required": ["name"]}
    schema["properties"] = {
        "$schema": {"type": "string"},
        "preset": {"description": "The base that the other options change.", "anyOf": [as_text, as_table]},
        **schema["properties"],
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Rerun Ledger policy"}


def _policy_in(text: str, format: str) -> Policy:
    options = parse_json(text) if format == "json" else _parse_toml(text)
    if not isinstance(options, dict):
        raise InvalidArgument(f'expected an object such as {{"reruns": 3}}, got {reprlib.repr(options)}.')
    options = _plain(options, MAX_POLICY_DEPTH)
    options.pop("$schema", None)
    if not options:  # Far likelier a failed download than a wish for every default.
        raise InvalidArgument('it sets no option. Begin with preset = "default", or reruns = 3.')
    build = preset_from(options.pop("preset")).replace if "preset" in options else Policy
    _check_names(options)
    try:
        return build(**_with_unset(Policy, options))
    except InvalidArgument as error:
        problem = str(error).removeprefix("Policy: ").replace("a valid tuple", "a list in [brackets]")
        raise InvalidArgument(problem if problem.endswith((".", "?")) else f"{problem}.") from None


def _parse_toml(text: str) -> dict[str, Any]:
    if _ENDLESS_KEY.search(text):
        raise InvalidArgument(_TOO_DEEP)
    try:
        return tomllib.loads(f"{text}\n")  # So that a fault in the last line has a number too.
    except RecursionError:
        raise InvalidArgument(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidArgument(f"it is not TOML. {error}{_toml_hint(text, str(error))}") from None


def _toml_hint(text: str, problem: str) -> str:
    place = re.search(r"line (\d+), column (\d+)\)$", problem)
    if place is None:
        return "."
    line = f"{text}\n".split("\n")[int(place[1]) - 1]
    quotes = problem.startswith(("Invalid value", "Unclosed array", "Expected newline"))
    hint = ' Text and durations need straight quotes, as in waits = ["10m"].' if quotes else ""
    found = found_at(f"{line}\n", int(place[2]) - 1)
    return f", found {found}.{hint}"


def _plain(value: Any, depth_left: int) -> Any:
    """Within the limits, and with 3.0 as 3, which is how JSON Schema reads it."""
    if isinstance(value, dict | list) and not depth_left:
        raise InvalidArgument(_TOO_DEEP)
    if isinstance(value, dict):
        return {key: _plain(each, depth_left - 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each, depth_left - 1) for each in value]
    if isinstance(value, int) and value.bit_length() > 64:  # It may be too long even to show in a message.
        raise InvalidArgument("it has a number past 64 bits.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_names(options: dict[str, Any]) -> None:
    known = ["preset", *Policy.model_fields]
    for key, value in options.items():
        if key not in known:
            hint = nearest_or_all(key.lower(), known)
            raise InvalidArgument(f"unknown option {reprlib.repr(key)}.{hint}")
        # In TOML a line belongs to the last [section] above it, which is easy to overlook.
        if isinstance(value, dict) and (section := _section_of(Policy, key)):
            for stray in value:
                if stray in known and stray not in section.model_fields:
                    raise InvalidArgument(f"{stray!r} is not an option of [{key}]. Move it above the first section.")


def _section_of(model: type[BaseModel], option: str) -> type[BaseModel] | None:
    annotation = model.model_fields[option].annotation
    kinds = (annotation, *get_args(annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _with_unset(model: type[BaseModel], options: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so `false` unsets an option that may be unset."""
    plain = dict(options)
    for key in options.keys() & model.model_fields.keys():
        if options[key] is False and NoneType in get_args(model.model_fields[key].annotation):
            plain[key] = None
        elif isinstance(options[key], dict) and (section := _section_of(model, key)):
            plain[key] = _with_unset(section, options[key])
    return plain


def _changes(base: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, value in options.items():
        if value != base.get(key):
            is_section = isinstance(value, dict)
            changes[key] = _changes(base.get(key) or {}, value) if is_section else False if value is None else value
    return changes
