"""Times, values, files and filters as people type them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypedDict

import typer

from ...domain.errors import InvalidArgument
from ...domain.moments import EXAMPLES, parse_moment
from ...domain.names import parse_labels, parse_lookup
from ..files.exact_json import parse_json
from ..files.text import read_text
from ..ledger import DEFAULT_MAX_BATCH_BYTES
from ..sql.queries.list_queries import Filter
from .options import shared

Id = Annotated[str, typer.Argument(metavar="ID", help="The execution.")]
At = Annotated[str | None, typer.Option("--at", metavar="WHEN", help=f"As of a log position, or {EXAMPLES}.")]
Export = Annotated[Path | None, typer.Option("--export", metavar="FILE", help="Read an export, not a database.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is ever asked.")]
Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="A note for the record.")]
Since = Annotated[str | None, typer.Option("--since", metavar="TIME", help=f"From {EXAMPLES}.")]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Before this time.")]
CommandId = Annotated[
    str | None,
    typer.Option("--command-id", metavar="TEXT", help="A name for this request, so that a repeat does nothing."),
]
WHICH = "Which executions"


@contextmanager
def opened(path: str) -> Iterator[tuple[BinaryIO, str]]:
    """The file and its name in errors. "-" is standard input."""
    if path == "-":
        yield sys.stdin.buffer, "Standard input"
    else:
        with open(path, "rb") as file:
            yield file, path


def parse_value(given: str | None, what: str) -> Any:
    """JSON, or @FILE for a file that holds it."""
    try:
        if given is None or not given.startswith("@"):
            return None if given is None else parse_json(given)
        with opened(given[1:]) as (file, _):
            return parse_json(read_text(file, DEFAULT_MAX_BATCH_BYTES))
    except InvalidArgument as error:
        raise InvalidArgument(f"""{what}: {error} It is JSON, such as '{{"order": 7}}', or @FILE.""") from None


def parse_time(text: str, ahead: bool = False) -> datetime:
    """A time with no offset is in `--zone`. A bare duration lies in the past, unless `ahead`."""
    return parse_moment(text, datetime.now(UTC), shared.zone, ahead)


def parse_at(text: str | None) -> datetime | int | None:
    if text is None:
        return None
    position = text.removeprefix("#")
    return int(position) if position.isdecimal() and len(position) < 19 else parse_time(text)


class Period(TypedDict):
    since: datetime | None
    until: datetime | None


def parse_period(since: str | None, until: str | None) -> Period:
    return Period(
        since=None if since is None else parse_time(since), until=None if until is None else parse_time(until)
    )


def _which(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=WHICH)


def parse_filter(
    flow: Annotated[str | None, _which("--flow", "NAME", "Of this flow.")] = None,
    status: Annotated[list[str] | None, _which("--status", "STATUS", "In this status. Repeat it for more.")] = None,
    step: Annotated[str | None, _which("--step", "NAME", "Failed at this step.")] = None,
    error: Annotated[str | None, _which("--error", "ERROR", "Failed with this kind or HTTP status.")] = None,
    error_type: Annotated[str | None, _which("--error-type", "CLASS", "Failed with this exception class.")] = None,
    reason: Annotated[str | None, _which("--reason", "REASON", "In its status for this reason.")] = None,
    label: Annotated[list[str] | None, _which("--label", "NAME=VALUE", "With this label.")] = None,
    lookup: Annotated[list[str] | None, _which("--lookup", "FIELD=VALUE", "With this value in its input.")] = None,
    parent: Annotated[str | None, _which("--parent", "ID", "A child of this execution.")] = None,
    granted_by: Annotated[str | None, _which("--granted-by", "TEXT", "Rerun or started by this --command-id.")] = None,
    preserved: Annotated[bool, typer.Option("--preserved", help="Under a legal hold.", rich_help_panel=WHICH)] = False,
    since: Annotated[str | None, _which("--since", "TIME", f"Started at or after {EXAMPLES}.")] = None,
    until: Annotated[str | None, _which("--until", "TIME", "Started before this time.")] = None,
) -> Filter:
    return Filter(
        flow=flow,
        status=[word.strip() for words in status for word in words.split(",")] if status else None,
        step=step,
        error=error,
        error_type=error_type,
        reason=reason,
        labels=parse_labels(label),
        lookup=parse_lookup(lookup),
        parent=parent,
        granted_by=granted_by,
        preserved=preserved or None,
        **parse_period(since, until),
    )
