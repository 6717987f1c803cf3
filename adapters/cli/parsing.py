"""Times, labels and filters as people type them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from ...domain.errors import InvalidArgument
from ...domain.names import parse_labels
from ...domain.times import as_utc, parse_duration
from ..sql.queries.list_queries import Filter
from .options import shared

_TIMES = "a time such as 2027-01-04T13:00, '2h ago' or 'in 30m'"

At = Annotated[str | None, typer.Option("--at", metavar="WHEN", help=f"As of a log position, or {_TIMES}.")]
Export = Annotated[Path | None, typer.Option("--export", metavar="FILE", help="Read an export, not a database.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is ever asked.")]


def _filter_option(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Which executions")


FlowOption = Annotated[str | None, _filter_option("--flow", "NAME", "Of this flow.")]
StatusOption = Annotated[list[str] | None, _filter_option("--status", "STATUS", "In this status. Repeat it for more.")]
StepOption = Annotated[str | None, _filter_option("--step", "NAME", "Failed at this step.")]
ErrorOption = Annotated[str | None, _filter_option("--error", "ERROR", "Failed with this kind or HTTP status.")]
LabelOption = Annotated[list[str] | None, _filter_option("--label", "NAME=VALUE", "With this label.")]
SinceOption = Annotated[str | None, _filter_option("--since", "TIME", f"Started at or after {_TIMES}.")]
UntilOption = Annotated[str | None, _filter_option("--until", "TIME", "Started before this time.")]


def parse_time(text: str, ahead: bool = False) -> datetime:
    """A time with no offset is in `--zone`. A bare duration lies in the past, unless `ahead`."""
    words = text.strip()
    try:
        moment = datetime.fromisoformat(words.removesuffix(" UTC") + "Z" * words.endswith(" UTC"))
    except ValueError:
        return _from_now(words, ahead)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=shared.zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise InvalidArgument(f"The clocks change around {words} in {shared.zone}. Add an offset, as in +01:00.")
    return as_utc(moment)


def _from_now(words: str, ahead: bool) -> datetime:
    try:
        span = parse_duration("0s" if words == "now" else words.removeprefix("in ").removesuffix(" ago"))
    except InvalidArgument:
        raise InvalidArgument(f"Expected {_TIMES}; got {words[:80]!r}.") from None
    ahead = words.startswith("in ") or (ahead and not words.endswith(" ago"))
    return datetime.now(UTC) + (span if ahead else -span)


def parse_at(text: str | None) -> datetime | int | None:
    if text is None:
        return None
    return int(text) if text.isdecimal() and len(text) < 19 else parse_time(text)


def parse_filter(
    flow: str | None = None,
    status: list[str] | None = None,
    step: str | None = None,
    error: str | None = None,
    label: list[str] | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Filter:
    return Filter(
        flow=flow,
        status=[word.strip() for words in status for word in words.split(",")] if status else None,
        step=step,
        error=error,
        labels=parse_labels(label),
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
    )
