"""The one reader of times as people type them, and as the product prints them."""

import re
import reprlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any

from .errors import InvalidArgument
from .times import EPOCH, MAX_DURATION, ZERO, as_utc, parse_duration, seconds_or_duration

When = datetime | str

EXAMPLES = "a time such as 2027-01-04T13:00, yesterday, '2h ago' or 'in 30m'"

_DAYS_AHEAD = {"YESTERDAY": -1, "TODAY": 0, "TOMORROW": 1}
_MONTH = r"(?<![A-Z])(?:JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
_YEAR_FIRST = r"\b\d{4}([-/.])\d\d?\1\d"
_YEAR_LAST = r"\b(\d\d?)([-/.])(\d\d?)\2\d{4}\b"
_CLOCK = r"(?<![\d:])\d\d?(:\d\d(:\d\d(\.\d+)?)?(\s*[AP]M)?|\s*[AP]M)"
_LEAP_YEAR = datetime(2000, 1, 1)  # noqa: DTZ001


def parse_moment(text: str, now: datetime, zone: tzinfo | None, ahead: bool = False) -> datetime:
    """A time that names no zone is in `zone`, or refused if that is None. A bare duration is past, unless `ahead`."""
    words = " ".join(text[:200].split())
    if moment := _from_now(words.removesuffix(" from now"), now, ahead or words.endswith(" from now")):
        return moment
    try:
        moment, zone_name = datetime.fromisoformat(words), None
    except ValueError:
        moment, zone_name = _written_out(words, now.astimezone(zone or UTC))
    return as_utc(moment if moment.tzinfo else _in_zone(moment, zone_name, zone, words))


@lru_cache(maxsize=16)  # A bulk action asks again for each execution.
def _instant_in(text: str) -> datetime:
    moment = parse_moment(text, EPOCH, None)
    if moment != parse_moment(text, _LEAP_YEAR.replace(tzinfo=UTC), None):
        raise InvalidArgument(f"{text[:80]!r} depends on when it is read. Give a whole date, or a datetime.")
    return moment


def as_moment(given: When) -> datetime:
    """A program's argument. Text must mean one instant whenever and wherever it is read."""
    return _instant_in(given) if isinstance(given, str) else as_utc(given)


def _from_now(words: str, now: datetime, ahead: bool) -> datetime | None:
    if words.lower() in ("now", "just now"):
        return now
    ahead = words.lower().startswith("in ") or (ahead and not words.lower().endswith(" ago"))
    try:
        span = parse_duration(re.sub("(?i)^in " if ahead else "(?i) ago$", "", words))
    except InvalidArgument:
        return None
    return now + (span if ahead else -span)


def _written_out(words: str, now: datetime) -> tuple[datetime, str | None]:
    """With the name of its zone. dateutil finds a date in almost anything, so it gets only what is plainly one."""
    from dateutil import parser

    text = _for_dateutil(words, now)
    if len(re.findall(f"(?<![+-]){_CLOCK}", text)) > 1:  # An address turns an offset's plus sign into a space.
        raise InvalidArgument(f"{words[:80]!r} has two times of day. In an address, write an offset's + as %2B.")
    if numeric := re.search(_YEAR_LAST, text):
        if int(numeric[1]) != int(numeric[3]) and max(int(numeric[1]), int(numeric[3])) <= 12:
            raise InvalidArgument(f"In {words!r} either number could be the month. Write it as 2027-01-04T13:00.")
    elif not re.search(f"{_MONTH}|{_YEAR_FIRST}", text):
        if not re.fullmatch(rf"{_CLOCK} ?([A-Z]+|[+-][\d:]+)?", text):
            raise InvalidArgument(f"Expected {EXAMPLES}; got {words[:80]!r}.")
        text = f"{now:%Y-%m-%d} {text}"
    names: list[str | None] = []

    def zone_of(name: str | None, offset: int | None) -> tzinfo | None:
        names.append(name)
        return None if offset is None else timezone(timedelta(seconds=offset))

    with suppress(ValueError, ArithmeticError):
        # It takes a zone only after a time of day.
        moment = parser.parse(text if re.search(_CLOCK, text) else f"00:00 {text}", default=_LEAP_YEAR, tzinfos=zone_of)
        if f"{moment.year:04}" in text:
            return moment, names[0]
        if moment.year == _LEAP_YEAR.year:  # Or else it has made a year of two digits.
            return _in_nearest_year(moment, now), names[0]
    raise InvalidArgument(f"Expected {EXAMPLES}; got {words[:80]!r}.")


def _for_dateutil(words: str, now: datetime) -> str:
    text = re.sub(r" \((IN .*|.* AGO|NOW)\)$", "", words.upper())  # The command line prints that after a time.
    for word, days in _DAYS_AHEAD.items():
        text = text.replace(word, f"{now.date() + timedelta(days)}")
    # It would read "UTC+1" as POSIX does, an hour behind, and "ON" as a zone.
    return " ".join(re.sub(r"(UTC|GMT) ?(?=[+-])|\b(ON|AT)\b|[()]", " ", text).split())


def _in_nearest_year(moment: datetime, now: datetime) -> datetime:
    moments = []
    for year in (now.year, now.year - 1, now.year + 1):
        with suppress(ValueError):  # 29 February
            moments.append(moment.replace(year=year))
    return min(moments, key=lambda each: abs(each.date() - now.date()))


def _in_zone(wall: datetime, name: str | None, zone: tzinfo | None, words: str) -> datetime:
    """An abbreviation such as CST means several zones, so only those of `zone` are known."""
    readings = [wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1)] if zone else []
    readings = [each for each in readings if name in (None, (each.tzname() or "").upper())]
    if len({each.utcoffset() for each in readings}) == 1:
        return readings[0]
    if readings:
        cause = f"The clocks change around {words} in {zone}"
    elif name and zone:
        cause = f"{name} is not the name of the time in {zone} on that day"
    else:
        cause = f"The time zone of {words!r} is not known"
    raise InvalidArgument(f"{cause}. Add an offset, as in 2027-01-04T13:00+01:00.")


def moment_after(now: datetime, given: object) -> datetime:
    """From seconds, a duration, or a time with its zone. One that has passed is now."""
    try:
        moment = parse_moment(given, now, None, ahead=True) if isinstance(given, str) else given
        if isinstance(moment, datetime):
            return now + parse_duration(max(as_utc(moment) - now, ZERO))
        span: Any = given
        return now + seconds_or_duration(max(span, 0) if type(span) in (int, float) else span)
    except ValueError:
        raise InvalidArgument(
            f'A delay must be a duration such as "10m", or a time with its zone, at most {MAX_DURATION.days} days '
            f"ahead; got {reprlib.repr(given)}."
        ) from None
