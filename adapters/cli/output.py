"""Printing. Whatever passes through here is shown as text: never as markup, never as a terminal's escapes."""

import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import typer
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from ..jsonable import jsonable
from .columns import Columns
from .exits import Exit
from .options import shared

_UNWRAPPED = 1_000_000
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(:/+[^:/\s]*:)\S{0,2000}(?=@)|(password\s*=\s*)[^\s&]+", re.IGNORECASE)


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
    lines = Segment.split_lines(out.render(renderable))
    out.print(Segments([segment for line in lines for segment in _ended(line)]), end="", crop=False)


def _ended(line: list[Segment]) -> list[Segment]:
    """Without the spaces that pad it."""
    while line and not line[-1].text.strip():
        line.pop()
    if line:
        line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
    return [*line, Segment.line()]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], header: bool = True) -> Columns:
    top = [[text(each, "dim") for each in headings]] if header else []
    return Columns(top + [[text(cell) for cell in row] for row in rows])


def fields(*pairs: tuple[str, object]) -> Columns:
    """Names beside their values. A pair with no value is left out."""
    return Columns([[text(name, "dim"), text(value)] for name, value in pairs if value])


def heading(title: str) -> None:
    say()
    say(title, style="bold")


def compact(value: object, most: int = 300) -> str:
    """A user's value on one line."""
    written = json.dumps(value, ensure_ascii=False)
    return written if len(written) <= most else f"{written[:most]}... (--json has it all)"


def confirm(question: str) -> None:
    if not typer.confirm(printable(question), err=True):
        say("Nothing was changed.", stderr=True)
        raise typer.Exit(Exit.REFUSED)


def is_interactive() -> bool:
    """Whether to ask before acting. A script is never asked."""
    return not shared.json and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def moment(at: datetime | None) -> str:
    return "" if at is None else f"{at.astimezone(shared.zone):%Y-%m-%d %H:%M:%S}"


def print_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2))


def complain(message: str) -> None:
    say(text("Error: ", "bold red"), without_passwords(message), stderr=True)
