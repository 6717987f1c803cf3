"""Durations as people write and read them ("1h30m", "1 hour 30 minutes", "PT90M"), and UTC moments."""

import re
import reprlib
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import durationpy
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from .codes import any_case
from .errors import InvalidArgument

MAX_DURATION = timedelta(days=3650)
ZERO = timedelta(0)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = (("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1000))

_UNIT_NAMES = {
    "w": "w|wks?|weeks?",
    "d": "d|days?",
    "h": "h|hrs?|hours?",
    "m": "mins?|minutes?",
    "s": "s|secs?|seconds?",
    "ms": "ms|milliseconds?",
    "us": "us|microseconds?",
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"


def _part(unit: str) -> str:
    """Its one group is the number. A capital "M" alone is left out, since it may mean months."""
    names = any_case(_UNIT_NAMES[unit]) + "|m" * (unit == "m")
    number = _NUMBER + "|[0-9],[0-9]{3}" * (unit == "d")  # Elsewhere a comma may be a decimal one.
    return rf"(?:\s*(?:and\s+)?({number})\s*(?:{names}))?"


# Both are narrower than durationpy, to which "5mm" is five months and "5m10m" a sum, not a list.
_IN_WORDS = "".join(map(_part, _UNIT_NAMES))
_IN_ISO_8601 = "P(?:(#)W)?(?:(#)D)?(?:T(?:(#)H)?(?:(#)M)?(?:(#)S)?)?".replace("#", _NUMBER)
# Only this one is compiled at import, since the others take a millisecond.
_AS_STORED = re.compile(r"(?:[0-9]+d)?(?:[0-9]+h)?(?:[0-9]+m)?(?:[0-9]+s)?")
_BY_THE_CALENDAR = r"[0-9]\s*(?:M\b|(?i:mo|mth|y))|^P[0-9.]+M"


def parse_duration(value: object) -> timedelta:
    """A timedelta, or text with units. A bare number other than 0 is refused: its unit would be a guess."""
    if type(value) in (int, float) and value == 0:
        return ZERO
    span = _span_in(value) if isinstance(value, str) and len(value) < 200 else value
    if isinstance(span, timedelta) and ZERO <= span <= MAX_DURATION:
        return span
    is_by_calendar = span is None and isinstance(value, str) and re.search(_BY_THE_CALENDAR, value.strip())
    raise InvalidArgument(
        f'expected a duration with units, such as "30s", "10 minutes" or "1h30m", from 0 to {MAX_DURATION.days} '
        f"days; got {reprlib.repr(value)}"
        + (". Months and years vary in length, so write days" if is_by_calendar else "")
    )


@lru_cache(maxsize=512)  # Stored policies repeat a few waits.
def _span_in(text: str) -> timedelta | None:
    if (text := text.strip()) != "0" and not _AS_STORED.fullmatch(text):
        found = re.fullmatch(_IN_WORDS, text) or re.fullmatch(_IN_ISO_8601, text)
        parts = zip(found.groups() if found else (), _UNIT_NAMES, strict=False)
        text = "".join(number.replace(",", "") + unit for number, unit in parts if number)
    try:
        return durationpy.from_str(text) if text else None
    except (ValueError, OverflowError):
        return None


def seconds_or_duration(value: float | timedelta | str) -> timedelta:
    """For arguments such as `timeout=`, where Python's custom is that a number means seconds."""
    return parse_duration(f"{value:f}s" if isinstance(value, int | float) and value is not True else value)


def short_duration(span: timedelta) -> str:
    left, text = span // _MICROSECOND, ""
    for unit, size in (*_UNITS, ("us", 1)):
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


DURATION_SCHEMA = {"type": "string", "pattern": rf"^(?=.*[0-9])\s*(?:0|{_IN_WORDS}|{_IN_ISO_8601})\s*$"}
Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(short_duration, when_used="json"),
    WithJsonSchema(DURATION_SCHEMA),
]


def grown(wait: timedelta, factor: float, times: int, cap: timedelta | None) -> timedelta:
    """The wait, multiplied that many times."""
    cap = MAX_DURATION if cap is None else cap
    try:
        return min(wait * factor**times if wait and times > 0 else wait, cap)
    except OverflowError:
        return cap


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidArgument(f"Unknown time zone {name!r}. Use a name such as 'Europe/Berlin'.") from None


def plural(count: float, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def spoken_duration(seconds: float) -> str:
    if seconds < 60:
        rounded = round(seconds, 1 if seconds >= 1 else 3)
        return plural(int(rounded) if rounded == int(rounded) else rounded, "second")
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24) if hours >= 48 else (0, hours)
    parts = ((days, "day"), (hours, "hour"), (minutes, "minute"), (rest, "second"))
    return " ".join(plural(count, noun) for count, noun in parts if count)


def spoken_span(span: timedelta) -> str:
    return spoken_duration(span.total_seconds())


def spoken_moment(moment: datetime, seen_from: datetime, zone: tzinfo = UTC) -> str:
    """ "13:35 UTC", with seconds and the date only where they are needed."""
    local = moment.astimezone(zone)
    text = local.strftime("%H:%M:%S %Z" if local.second else "%H:%M %Z")
    return text if local.date() == seen_from.astimezone(zone).date() else f"{text} on {local:%Y-%m-%d}"


def as_utc(moment: datetime) -> datetime:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidArgument(
            f"Expected a datetime with a time zone, such as datetime(2027, 1, 4, tzinfo=UTC); got {moment!r}."
        )
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise InvalidArgument(f"{moment} is outside the years 1 to 9999 in UTC.") from None


@lru_cache(maxsize=64)  # A batch converts the same few moments for each of its rows.
def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)
