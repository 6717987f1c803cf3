"""A batch of inputs: JSON Lines, one JSON array, or CSV. Any fault names its line and refuses the whole batch."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

from ...domain.errors import InvalidArgument, nearest
from ...domain.names import checked_name
from ...domain.values.payloads import encode
from ..ledger import DEFAULT_MAX_BATCH_BYTES
from ..ledger.starting import MAX_BATCH_EXECUTIONS
from .csv_rows import CsvRows
from .exact_json import parse_json, value_at
from .text import found_at, read_text

_FORMATS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_VISIBLE = re.compile(r"[^\s\ufeff]|\Z")  # Files that were joined keep their byte-order marks.


class Inputs(NamedTuple):
    inputs: list[Any]
    ids: list[str] | None


def read_batch(file: BinaryIO, name: str, id_field: str | None = None, format: str | None = None) -> Inputs:
    """With `id_field`, each input is an object and that field of it is the execution's id.

    Without a `format`, "csv" or "json", the name says which it is, or else the text.
    """
    cursor: Cursor | CsvRows | None = None
    inputs: list[Any] = []
    ids: list[str] = []
    try:
        text = read_text(file, DEFAULT_MAX_BATCH_BYTES, '"CSV UTF-8" or JSON')
        cursor = CsvRows(text) if (format or format_of(name, text)) == "csv" else Cursor(text)
        for input in cursor if isinstance(cursor, CsvRows) else cursor.values(name):
            if len(inputs) == MAX_BATCH_EXECUTIONS:
                raise InvalidArgument(f"a batch is at most {MAX_BATCH_EXECUTIONS:,} inputs. Split the file.")
            encode(input, "input")
            inputs.append(input)
            if id_field is not None:
                ids.append(id_of(input, id_field))
    except InvalidArgument as error:
        line = f", line {cursor.line}" if cursor else ""
        raise InvalidArgument(f"{name}{line}: {error} Nothing was started.") from None
    return Inputs(inputs, None if id_field is None else ids)


def format_of(name: str, text: str) -> str:
    if named := _FORMATS.get(PurePath(name).suffix.lower()):
        return named
    first_line = text.lstrip().partition("\n")[0]
    is_json = first_line.startswith(("{", "[")) or _is_json(first_line) or not CsvRows(text).has_columns
    return "json" if is_json else "csv"


def id_of(input: Any, field: str) -> str:
    if not isinstance(input, dict) or field not in input:
        hint = nearest(field, input) if isinstance(input, dict) else ""
        raise InvalidArgument(f"it has no field {field!r} to take the id from.{hint}")
    id = input[field]
    return checked_name(str(id) if type(id) is int else id, f"the id in {field!r}")


class Cursor:
    """It rests at the start of a value while that value is judged, so that a fault has a line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._move(0)
        if not self._next:  # Far likelier a failed export than a batch of nothing.
            raise InvalidArgument("it is empty. To give none, write [].")

    @property
    def line(self) -> int:
        return self._text.count("\n", 0, self._at) + 1

    def _move(self, to: int) -> None:
        found = _VISIBLE.search(self._text, to)
        assert found is not None
        self._at, self._next = found.start(), found[0]

    def values(self, name: str) -> Iterator[Any]:
        return self._items() if self._holds_one_array(name) else self._lines()

    def _holds_one_array(self, name: str) -> bool:
        if self._next != "[":
            return False
        first, _, rest = self._text[self._at :].partition("\n")
        if rest.strip():
            return not (first.rstrip().endswith("]") and _is_json(first))
        if name.lower().endswith((".jsonl", ".ndjson")):
            raise InvalidArgument(
                "its only line is an array, which could be one input or a list of them. For a list, name the file "
                ".json; for one input, also put the array inside another."
            )
        return True

    def _lines(self) -> Iterator[Any]:
        """A value may span lines, as `jq` prints them, but no two share one."""
        while self._next:
            value, end = value_at(self._text, self._at)
            yield value
            self._move(end)
            if self._next and self._text.find("\n", end, self._at) < 0:
                raise self._unexpected("the end of the line")

    def _items(self) -> Iterator[Any]:
        self._move(self._at + 1)
        while self._next != "]":
            value, end = value_at(self._text, self._at)
            yield value
            self._move(end)
            if self._next == ",":
                self._move(self._at + 1)
            elif self._next != "]":
                raise self._unexpected("',' or ']'")
        self._move(self._at + 1)
        if self._next:
            raise self._unexpected("nothing after the array")

    def _unexpected(self, expected: str) -> InvalidArgument:
        return InvalidArgument(f"expected {expected}, found {found_at(self._text, self._at)}.")


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except InvalidArgument:
        return False
    return True
