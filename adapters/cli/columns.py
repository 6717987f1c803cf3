"""Rows in columns. Rich's own table would break an id across lines, and an id must be fit to copy."""

from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_GAP = 2
_NARROWEST_WRAP = 24
_INDENT = 4


@dataclass(frozen=True)
class Columns:
    """Only the last column wraps. Where too little room is left for it, it goes under its row."""

    rows: list[list[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [max(cell.cell_len for cell in column) + _GAP for column in zip(*self.rows, strict=True)]
        start = sum(widths[:-1])
        beside = not widths or options.max_width - start >= min(_NARROWEST_WRAP, widths[-1] - _GAP)
        start = start if beside else _INDENT
        room = max(options.max_width - start, 1)
        for *cells, last in self.rows:
            lead = Text()
            for cell, width in zip(cells, widths, strict=False):
                lead.append_text(cell).append(" " * (width - cell.cell_len))
            fits = last.cell_len <= room and "\n" not in last
            first, *rest = [last] if fits else last.wrap(console, room)
            if beside:
                lead.append_text(first)
            elif first:
                rest.insert(0, first)
            for line in (lead, *(Text(" " * start).append_text(each) for each in rest)):
                yield from line.render(console, end="\n")
