"""Corrections by id, as JSON or JSON Lines. Any fault names its line and refuses the whole file."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...domain.errors import InvalidArgument
from ...domain.names import checked_name
from ..ledger import DEFAULT_MAX_BATCH_BYTES
from ..ledger.repairing import Correction, checked_correction
from .batches import Cursor, format_of, id_of
from .exact_json import value_at
from .text import read_text

_BEFORE_KEY, _COLON, _COMMA = re.compile(r'\s*[{,]\s*(?=")'), re.compile(r"\s*:\s*"), re.compile(r"\s*,")
_EXAMPLE = '{"id": "order-1", "input": {"total": 5}}'


def read_corrections(file: BinaryIO, name: str, is_replay: bool = False) -> dict[str, Correction]:
    """It holds objects that each have an `id` beside the options, or objects from ids to options."""
    cursor = None
    corrections: dict[str, Correction] = {}
    try:
        text = read_text(file, DEFAULT_MAX_BATCH_BYTES, "JSON")
        if format_of(name, text) == "csv":  # A correction replaces a whole value, and CSV has no numbers or nesting.
            raise InvalidArgument(f"it is CSV. Corrections are JSON, with a line such as {_EXAMPLE} for each.")
        cursor = _CorrectionCursor(text)
        for id, given in cursor.corrections():
            if id in corrections:
                raise InvalidArgument(f"{id!r} has a correction already. Put both into one.")
            corrections[id] = checked_correction(given, is_replay)
            if given.get("input", True) is None:  # Far likelier a lookup that failed than a wish for no change.
                raise InvalidArgument("its input is null. Give the whole input, or leave the field out to keep it.")
    except InvalidArgument as error:
        line = f", line {cursor.line}" if cursor else ""
        raise InvalidArgument(f"{name}{line}: {error} Nothing was changed.") from None
    return corrections


class _CorrectionCursor(Cursor):
    def corrections(self) -> Iterator[tuple[str, Any]]:
        for value in self._values():
            if not isinstance(value, dict):
                raise InvalidArgument(f"expected an object such as {_EXAMPLE}.")
            if "id" in value or not value.keys().isdisjoint(Correction.__annotations__):
                yield id_of(value, "id"), {option: given for option, given in value.items() if option != "id"}
            else:
                yield from ((checked_name(id, "An id"), given) for id, given in self._members())

    def _values(self) -> Iterator[Any]:
        try:
            yield from self.values("")
        except InvalidArgument:
            if self._next == "{":  # One object may be the whole file, so go on to the member that has the fault.
                deque(self._members(), maxlen=0)
            raise

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Of the object at the cursor, as far as it is well formed. The cursor rests at each key."""
        seen, end = set(), self._at
        while opening := _BEFORE_KEY.match(self._text, end):
            self._move(opening.end())
            key, end = value_at(self._text, self._at)
            if key in seen:
                raise InvalidArgument(f"the key {key[:200]!r} is given twice in one object. Keep one.")
            seen.add(key)
            if not (colon := _COLON.match(self._text, end)):
                return
            value, end = value_at(self._text, colon.end())
            yield key, value
            if not _COMMA.match(self._text, end):
                return
