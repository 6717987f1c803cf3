"""JSON that is read as it was written, or refused: no number is rounded, and no key overwrites another."""

import json
import reprlib
from collections import Counter
from decimal import Decimal, InvalidOperation
from typing import Any

from ...domain.errors import InvalidArgument
from ...domain.values.payloads import MAX_DEPTH
from .text import found_at

_LONGEST_INTEGER = len(str(2**64))


def _exact_float(text: str) -> float:
    number = float(text)
    try:
        if repr(number) == text or Decimal(repr(number)) == Decimal(text):
            return number
    except InvalidOperation:  # An exponent past even Decimal's range.
        pass
    raise InvalidArgument(f"the number {_short(text)} would be stored as {number}. Put it in quotes, or round it.")


def _integer(text: str) -> int:
    if len(text) > _LONGEST_INTEGER:
        raise InvalidArgument(f"the number {_short(text)} is past 64 bits. Put it in quotes.")
    return int(text)


def _no_constant(text: str) -> None:
    raise InvalidArgument(f"{text} is not JSON. Use null, or put it in quotes.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArgument(f"the key {reprlib.repr(key)} is given twice in one object. Keep one.")
    return members


def _short(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:40]}..."


_decoder = json.JSONDecoder(
    parse_float=_exact_float, parse_int=_integer, parse_constant=_no_constant, object_pairs_hook=_object
)


def value_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins there, and where it ends."""
    try:
        return _decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise _not_json(error) from None
    except RecursionError:
        raise InvalidArgument(f"it is nested more than {MAX_DEPTH} deep. Flatten it.") from None


def parse_json(text: str) -> Any:
    value, end = value_at(text, len(text) - len(text.lstrip()))
    if rest := text[end:].lstrip():
        raise _not_json(json.JSONDecodeError("More follows the value", text, len(text) - len(rest)))
    return value


def _not_json(error: json.JSONDecodeError) -> InvalidArgument:
    problem, found = error.msg.removesuffix(" at"), found_at(error.doc, error.pos)
    return InvalidArgument(f"it is not JSON. {problem} at line {error.lineno}, column {error.colno}, found {found}.")
