"""Turns users' values into JSON payloads. No value changes silently: one that would is refused by name."""

import dataclasses
import math
import reprlib
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
from pydantic import AnyUrl, BaseModel, RootModel
from pydantic_core import to_jsonable_python

from .errors import UnstorableValue

MAX_PAYLOAD_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 100

# What orjson would convert by its own rules goes to `_Plain` instead.
_ONLY_JSON = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_CONTAINERS = frozenset({dict, list, tuple})
_WRITTEN_AS_TEXT = (
    date,
    time,
    timedelta,
    Decimal,
    UUID,
    PurePath,
    AnyUrl,
    IPv4Address,
    IPv6Address,
    IPv4Network,
    IPv6Network,
)


def encode(value: object, what: str, typed: bool = False) -> bytes:
    """`what` names the value in an error. If `typed`, an annotation will restore sets and keys."""
    try:
        data = orjson.dumps(value, option=_ONLY_JSON)
    except TypeError:
        data = orjson.dumps(_Plain(typed).of(value, what, 0))
    else:
        # orjson writes NaN as null, and nests deeper than we allow. Most values show at a glance no sign of it.
        may_be_deep = len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH
        if len(data) <= MAX_PAYLOAD_BYTES and (
            (value is not None and b"null" in data and orjson.loads(data) != value)
            or (may_be_deep and _is_too_deep(value))
        ):
            _Plain(typed).of(value, what, 0)  # Slower, but names the place.
    if len(data) > MAX_PAYLOAD_BYTES:
        raise UnstorableValue(
            f"{what} is {len(data):,} bytes as JSON, past the limit of {MAX_PAYLOAD_BYTES:,}. "
            "Store it elsewhere and pass a reference."
        )
    return data


def encode_settings(config: object, params: Mapping[str, object]) -> bytes:
    """A flow's config and step parameters, with sorted keys so that equal settings are equal bytes."""
    plain = {
        "config": orjson.loads(encode(config, "config")),
        "params": orjson.loads(encode(params, "params")),
    }
    return orjson.dumps(plain, option=orjson.OPT_SORT_KEYS)


def decode(data: bytes | None) -> Any:
    """An erased payload reads as None."""
    return None if data is None else orjson.loads(data)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [each for each in level if type(each) in _CONTAINERS]
        if not containers:
            return False
        level = [item for each in containers for item in (each.values() if type(each) is dict else each)]
    return True


class _Plain:
    def __init__(self, typed: bool) -> None:
        self._typed = typed

    def of(self, value: Any, path: str, depth: int) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Enum):
            return self.of(value.value, path, depth)
        if isinstance(value, str):
            return _text(value, path)
        if isinstance(value, int):
            if not -(2**63) <= value < 2**64:
                raise _refusal(path, "is an integer past 64 bits", "Pass it as text")
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise _refusal(path, f"is {value}, which JSON cannot hold", "Use None or text")
            return float(value)
        if isinstance(value, _WRITTEN_AS_TEXT):
            return to_jsonable_python(value)
        if depth >= MAX_DEPTH:
            raise _refusal(path, f"is nested more than {MAX_DEPTH} deep, or contains itself", "Flatten it")
        return self._container(value, path, depth + 1)

    def _container(self, value: Any, path: str, depth: int) -> Any:
        if isinstance(value, Mapping):
            plain = {self._key(key, path): self.of(each, f"{path}.{key}", depth) for key, each in value.items()}
            if len(plain) < len(value):
                raise _refusal(path, "has two keys that are the same as text", "Use text keys")
            return plain
        if isinstance(value, list | tuple) or (self._typed and isinstance(value, set | frozenset)):
            return [self.of(each, f"{path}[{index}]", depth) for index, each in enumerate(value)]
        if isinstance(value, BaseModel):
            try:
                dumped = value.model_dump(by_alias=True, round_trip=True)
            except ValueError as error:
                raise _refusal(path, f"cannot be dumped ({error})", "Convert it first") from None
            plain = _Plain(typed=True).of(dumped, path, depth - 1)
            _check_all_dumped(value, dumped, path)
            return plain
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return _Plain(typed=True).of(fields, path, depth - 1)
        if hasattr(value, "get_secret_value"):
            raise _refusal(path, "is a secret, which would be stored masked", "Look it up inside the step")
        raise _refusal(path, f"is of type {type(value).__name__}, which is not JSON", "Convert it first")

    def _key(self, key: Any, path: str) -> str:
        if isinstance(key, str):
            return _text(key, f"a key of {path}")
        if self._typed and isinstance(key, (int, Enum, *_WRITTEN_AS_TEXT)):
            return str(self.of(key, path, 0))
        raise _refusal(path, f"has the key {reprlib.repr(key)}, which would come back as text", "Use text keys")


def _check_all_dumped(value: Any, dumped: Any, path: str) -> None:
    """Pydantic leaves out excluded fields, and those that a subclass adds to a field's declared type."""
    if isinstance(value, RootModel):
        _check_all_dumped(value.root, dumped, path)
    elif isinstance(value, BaseModel) and isinstance(dumped, dict):
        if not type(value).__pydantic_decorators__.model_serializers:
            for name, field in type(value).model_fields.items():
                if (key := field.serialization_alias or name) not in dumped:
                    way_out = "Drop `exclude`" if field.exclude else f"Declare the field as {type(value).__name__}"
                    raise _refusal(f"{path}.{name}", "is left out when its model is dumped", way_out)
                _check_all_dumped(getattr(value, name), dumped[key], f"{path}.{name}")
    elif isinstance(value, dict) and isinstance(dumped, dict):
        for (key, each), other in zip(value.items(), dumped.values(), strict=False):
            _check_all_dumped(each, other, f"{path}.{key}")
    elif isinstance(value, list | tuple) and isinstance(dumped, list | tuple):
        for index, (each, other) in enumerate(zip(value, dumped, strict=False)):
            _check_all_dumped(each, other, f"{path}[{index}]")


def _text(value: str, path: str) -> str:
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise _refusal(path, "has a lone surrogate, which is not Unicode", "Decode it properly") from None


def _refusal(path: str, problem: str, way_out: str) -> UnstorableValue:
    shown = path if len(path) <= 200 else f"{path[:200]}…"
    return UnstorableValue(f"{shown} {problem}. {way_out}.")
