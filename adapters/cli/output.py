"""Printing. Whatever passes through here is shown as text: never as markup, never as a terminal's escapes."""

import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from ..jsonable import jsonable
from .options import shared

_UNWRAPPED = 1_000_000
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(:/+[^:/\s]*:)\S*(?=@)|(password\s*=\s*)[^\s&]+", re.IGNORECASE)


def prepare_streams() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    """Lines are wrapped for a terminal only, so that `grep` finds a whole sentence."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNWRAPPED
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def without_passwords(message: str) -> str:
    return _PASSWORD.sub(r"\1\2***", message)


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable("" if value is None else value), style)


def say(*parts: object, style: str = "", stderr: bool = False) -> None:
    """One line, of plain values and `text(value, style)` parts."""
    show(Text.assemble(*map(text, parts), style=style), stderr)


def show(renderable: RenderableType, stderr: bool = False) -> None:
    out = console(stderr)
    with out:
        for line in Segment.split_lines(out.render(renderable)):
            while line and not line[-1].text.strip():
                line.pop()
            last = [Segment(line.pop().text.rstrip(), style) for style in [each.style for each in line[-1:]]]
            out.print(Segments([*line, *last, Segment.line()]), end="", crop=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], header: bool = True) -> Table:
    """The last column wraps first. No cell is ever cut, so an id can always be copied."""
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=header)
    for heading in headings:
        grid.add_column(text(heading), overflow="fold")
    for row in rows:
        grid.add_row(*map(text, row))
    return grid


def moment(at: datetime | None) -> str:
    return "" if at is None else f"{at.astimezone(shared.zone):%Y-%m-%d %H:%M:%S}"


def print_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2))


def complain(message: str) -> None:
    say(text("Error: ", "bold red"), without_passwords(message), stderr=True)
