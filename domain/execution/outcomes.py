"""What a worker can report about a move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import NamedTuple

import orjson

from ..enums import ErrorKind
from ..times import as_utc, parse_duration
from ..values.masking import excerpt
from ..values.payloads import trimmed

MAX_ERROR_LENGTH = 8000
MAX_LOOP_ITEMS = 1_000_000
UNUSABLE = -1.0

RetryAfter = str | float | timedelta | datetime


@dataclass(slots=True)
class Succeeded:
    output: bytes | None
    goto: str | None = None


class Failed(NamedTuple):
    error: ErrorKind
    detail: bytes
    status: int | None = None
    retry_after: RetryAfter | None = None
    retryable: bool = True  # False: the step said that no policy or rule may rerun it.
    outline: str = ""  # The traceback without messages and source lines. It is logged, not stored.
    partial: bytes | None = None  # Of a step with children: their outputs, with null for the unsuccessful.
    out_of_reach: bool = False  # Of such a step: only new children can mend it.


class Filtered(NamedTuple):
    """The step's filter said no."""


class Listed(NamedTuple):
    """A loop step's items as a JSON array or, where the step calls a flow, its children's inputs."""

    items: bytes
    length: int
    inputs: Sequence[bytes] | None = None  # One by one and with their marks, in place of `items`.


class Completed(NamedTuple):
    """The step has not run: the input's type made up defaults, which go on record first."""

    input: bytes


class Items(NamedTuple):
    """Of a parallel loop: those that have ended since the last report."""

    outcomes: Sequence[tuple[int, "Outcome"]]


Outcome = Succeeded | Failed | Filtered | Listed | Completed | Items


@dataclass(slots=True)
class Report:
    claim: int
    step: str
    visit: int
    item: int | None
    outcome: Outcome


def error_detail(type_name: str, message: str, traceback: str = "", logs: Sequence[str] = ()) -> bytes:
    """The payload of a failure. Any type and message can be recorded; the rest must be masked and bounded."""
    detail: dict[str, object] = {"type": _type_name(type_name), "message": excerpt(message, MAX_ERROR_LENGTH)}
    if traceback:
        detail["traceback"] = traceback
    if logs:
        detail["logs"] = list(logs)
    return trimmed(orjson.dumps(detail))


def mistake(problem: object, kind: ErrorKind = ErrorKind.DATA, type_name: str = "ValueError") -> Failed:
    """A failure that the ledger itself finds in what a step gave."""
    return Failed(kind, error_detail(type_name, str(problem)))


@lru_cache(maxsize=512)
def _type_name(name: str) -> str:
    return excerpt(name, 200)


def retry_after_seconds(asked: RetryAfter | None, now: datetime) -> float | None:
    """Reads seconds, a duration such as "1m0s", or an HTTP date. Anything else is `UNUSABLE`."""
    if asked is None:
        return None
    for read in (float, parse_duration, _http_date, as_utc):
        try:
            value = read(asked)  # type: ignore[arg-type]
            if isinstance(value, datetime):
                return max((as_utc(value) - now).total_seconds(), 0)
        except (ValueError, TypeError, AttributeError, OverflowError):
            continue
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        return seconds if 0 <= seconds < math.inf else UNUSABLE
    return UNUSABLE


def _http_date(text: str) -> datetime:
    moment = parsedate_to_datetime(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)  # One of HTTP's forms leaves GMT unsaid.
