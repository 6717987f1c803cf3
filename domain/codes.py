"""The one reader of statuses, reasons and errors as people type them, and as the product prints them."""

import re

from .enums import Ending, Status

_PRINTED: dict[str, str] = {
    "failed_rerunning_automatically": Status.SCHEDULED,
    "canceled": Status.CANCELLED,
}


def any_case(pattern: str) -> str:
    """For a pattern without escapes that JSON Schema uses too, which has no flag for that."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


HTTP_STATUS = "(?:[Hh][Tt][Tt][Pp] ?)?([1-5])(?:([0-9]{2})(?: ?[-\u2013] ?([1-5][0-9]{2}))?|[xX]{2})"
"""Such as "404", "HTTP 503", "5xx" or "500-599"."""


def code_in(words: str) -> str:
    """ "Handed over" is `handed_over`. The caller sees whether that is one of its codes."""
    code = re.sub(r"[\s:-]+", "_", words.strip().lower())
    return _PRINTED.get(code, code)


def kind_in(words: str) -> str:
    """Of an error: "Connection error" is `connection`."""
    code = re.sub("_errors?$", "", code_in(words))
    return {"worker_lost": Ending.LOST, "not_reached": Ending.CANCELLED}.get(code, code)


def statuses_in(words: str) -> tuple[int, int] | None:
    """The first and the last HTTP status that it names."""
    if not (found := re.fullmatch(HTTP_STATUS, words.strip())):
        return None
    hundreds, rest, last = found.groups()
    return int(hundreds + (rest or "00")), int(last or hundreds + (rest or "99"))
