"""Compares the value that was given with the one that a step would get, classes included."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, time
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic.fields import FieldInfo

_JSON = frozenset({type(None), bool, int, float, str, list, dict})
_MISSING = object()


class Match(Enum):
    EXACT = auto()
    CONVERTED = auto()  # Plain JSON may become a class that JSON lacks: text a date, a dict a model.
    VALIDATED = auto()  # Inside a dict that became a model. Its validators decide; only instances must be kept.


class Difference(NamedTuple):
    """It names places and classes, never values, which may be secret."""

    path: str
    problem: str


class Field(NamedTuple):
    name: str
    keys: tuple[str, ...]  # Under which a dict may give it, the usual one first.
    factory: Callable[..., Any] | None


def is_record(cls: type) -> bool:
    """Whether it is a pydantic model or a dataclass."""
    return hasattr(cls, "__pydantic_fields__") or hasattr(cls, "__dataclass_fields__") or cls is BaseModel


def generic_origin(cls: type) -> type:
    """`Page` for the model `Page[Item]`. Pydantic's own equality does not tell the two apart."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _read_fields(cls: type) -> list[Field]:
    declared: dict[str, Any] = getattr(cls, "__pydantic_fields__", None) or {
        each.name: each.default if isinstance(each.default, FieldInfo) else each
        for each in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
    }
    fields = []
    for name, field in declared.items():
        alias = getattr(field, "validation_alias", None)
        keys = [*(alias.choices if isinstance(alias, AliasChoices) else [alias]), name]
        factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
        fields.append(Field(name, tuple(key for key in keys if isinstance(key, str)), factory))
    return fields


fields_of: Callable[[type], list[Field]] = lru_cache(maxsize=1024)(_read_fields)


def difference(given: Any, got: Any, match: Match = Match.EXACT) -> Difference | None:
    """The first, if there is any."""
    cls, other = type(given), type(got)
    if cls is other and cls in _JSON and cls is not list and cls is not dict:
        return None if given == got or match is Match.VALIDATED or _both_nan(given, got) else _CHANGED
    if match is not Match.EXACT and isinstance(got, RootModel) and not is_record(cls):
        return difference(given, got.root, Match.VALIDATED)
    if is_record(other):
        if generic_origin(cls) is generic_origin(other):
            return _first(_attributes(given, got), Match.EXACT)
        if isinstance(given, Mapping) and match is not Match.EXACT:
            return _first(_fields_given(given, got), Match.VALIDATED)
        return None if match is Match.VALIDATED and not is_record(cls) else _other_class(cls, other)
    if isinstance(given, Mapping) and isinstance(got, Mapping):
        return _of_keys(given, got, match) or _first(_entries(given, got), match)
    converted = match is Match.VALIDATED or (match is Match.CONVERTED and cls in _JSON and other not in _JSON)
    if cls is not other and not converted:
        # Python's typing lets an int stand for a float, and such a default is common for a decimal too.
        return None if cls is int and other in (float, Decimal) and given == got else _other_class(cls, other)
    if isinstance(given, list | tuple) and isinstance(got, list | tuple):
        if len(given) != len(got) and match is not Match.VALIDATED and not hasattr(got, "_fields"):
            return _CHANGED
        return _first(zip(range(len(given)), given, got, strict=False), match)
    if converted:
        return None
    if isinstance(given, set | frozenset):
        return _of_keys(given, got, Match.EXACT) if len(given) == len(got) else _CHANGED
    if isinstance(given, datetime | time):
        return _of_times(given, got)
    has_no_equality = vars(object)["__eq__"] is cls.__eq__ and not isinstance(given, Enum)  # A lock, a client.
    return None if has_no_equality or given == got or _both_nan(given, got) else _CHANGED


_CHANGED = Difference("", "would arrive with another value")
_Pairs = Iterator[tuple[Any, Any, Any]]


def _first(pairs: _Pairs, match: Match) -> Difference | None:
    for place, given, got in pairs:
        if found := difference(given, got, match):
            return found._replace(path=(f"[{place}]" if type(place) is int else f".{place}") + found.path)
    return None


def _attributes(given: Any, got: Any) -> _Pairs:
    for field in fields_of(type(given)):
        yield field.name, getattr(given, field.name, _MISSING), getattr(got, field.name, _MISSING)
    if isinstance(given, BaseModel):
        ours, theirs = ((each.__pydantic_extra__ or {}) | (each.__pydantic_private__ or {}) for each in (given, got))
        for name in ours | theirs:
            yield name, ours.get(name, _MISSING), theirs.get(name, _MISSING)
    elif hasattr(given, "__dict__"):  # Set on a dataclass, but not one of its fields.
        for name, value in vars(given).items():
            if name not in given.__dataclass_fields__ and name != "__orig_class__" and not hasattr(type(given), name):
                yield name, value, getattr(got, name, _MISSING)


def _fields_given(given: Mapping[Any, Any], got: Any) -> _Pairs:
    for field in fields_of(type(got)):
        if key := next((key for key in field.keys if key in given), None):
            yield key, given[key], getattr(got, field.name, _MISSING)


def _entries(given: Mapping[Any, Any], got: Mapping[Any, Any]) -> _Pairs:
    for (key, value), in_its_place in zip(given.items(), got.values(), strict=False):
        yield key, value, got[key] if key in got else in_its_place  # noqa: SIM401


def _of_keys(given: Any, got: Any, match: Match) -> Difference | None:
    """Of a mapping or a set."""
    if match is Match.VALIDATED:
        return None
    arrived = {key: key for key in got}
    parsed = match is Match.CONVERTED and len(given) == len(got) and not any(type(key) is str for key in got)
    for key in given:
        if key in arrived:
            if found := difference(key, arrived[key], match):
                return Difference("", f"has a key or member that {found.problem.replace(' and ', ', which ', 1)}")
        elif not (parsed and type(key) is str):
            return Difference(f".{key}", "would be lost") if isinstance(given, Mapping) else _CHANGED
    return _CHANGED if match is Match.EXACT and len(given) != len(got) else None


def _of_times(given: Any, got: Any) -> Difference | None:
    """By the wall clock and the offset: `==` is false between zones in the hour that the clocks go back."""
    if (given.replace(tzinfo=None), given.utcoffset()) != (got.replace(tzinfo=None), got.utcoffset()):
        return _CHANGED
    zone = getattr(given.tzinfo, "key", None)
    return Difference("", "would lose its time zone") if zone and zone != getattr(got.tzinfo, "key", None) else None


def _other_class(given: type, got: type) -> Difference:
    if got is object:
        return Difference("", "would be lost")
    return Difference("", f"is of type {given.__name__} and would arrive as {got.__name__}")


def _both_nan(given: Any, got: Any) -> bool:
    return bool(given != given and got != got)
