"""Finds the values that a type makes up for what a dict leaves out, such as an id or the time."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, RootModel

from ...domain.values.differences import difference, fields_of, is_record


def with_defaults(given: Any, first: Any, second: Any) -> Any:
    """`given` itself, or a copy with what was made up. `first` and `second` are two readings of it.

    The rest stays as it was given, so that a validator never meets its own result.
    """
    if isinstance(first, RootModel) and isinstance(second, RootModel):
        return with_defaults(given, first.root, second.root)
    if type(given) is list and isinstance(first, list | tuple) and len(given) == len(first) == len(second):
        items = list(map(with_defaults, given, first, second))
        return items if any(new is not old for new, old in zip(items, given, strict=True)) else given
    if type(given) is not dict or type(first) is not type(second):
        return given
    if is_record(type(first)):
        changes = _of_fields(given, first, second)
    elif isinstance(first, dict) and first.keys() >= given.keys() and first.keys() == second.keys():
        changes = {key: with_defaults(each, first[key], second[key]) for key, each in given.items()}
        changes |= {key: first[key] for key in first if key not in given and difference(first[key], second[key])}
    elif isinstance(first, dict) and len(given) == len(first) == len(second):  # Its keys were parsed.
        changes = dict(zip(given, map(with_defaults, given.values(), first.values(), second.values()), strict=True))
    else:
        return given
    return given if all(key in given and each is given[key] for key, each in changes.items()) else given | changes


def _of_fields(given: dict[str, Any], first: Any, second: Any) -> dict[str, Any]:
    changes = {}
    for field in fields_of(type(first)):
        value, again = getattr(first, field.name, None), getattr(second, field.name, None)
        key = next((key for key in field.keys if key in given), None)
        defaulted = field.name not in first.model_fields_set if isinstance(first, BaseModel) else key is None
        if key is None or defaulted:
            # Two readings agree on today's date, and a rerun tomorrow would not: so every factory is suspect.
            if (defaulted and not _is_constant(field.factory)) or difference(value, again):
                changes[field.keys[0]] = value
        elif given[key] is None and difference(value, again):  # A validator stands in for a default.
            changes[key] = value
        else:
            changes[key] = with_defaults(given[key], value, again)
    return changes


def _is_constant(factory: Callable[..., Any] | None) -> bool:
    if factory is None:
        return True
    if isinstance(factory, type):
        if is_record(factory):
            return all(_is_constant(field.factory) for field in fields_of(factory))
        return factory.__module__ in ("builtins", "collections", "decimal")
    code = getattr(factory, "__code__", None)  # Such as `lambda: ["a"]`, which names nothing outside itself.
    return code is not None and not (code.co_names or code.co_freevars or code.co_argcount)
