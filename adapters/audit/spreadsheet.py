"""CSV that a spreadsheet shows as text and never runs."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime, tzinfo

from ...projections.reports.tabular import Sheet
from .log import Log, Progress

# Also after a semicolon, where a spreadsheet in much of Europe begins a new cell; and in full-width forms.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


class _Echo:
    def write(self, line: str) -> str:
        return line


def csv_lines(log: Log, sheet: Sheet, zone: tzinfo, progress: Progress) -> Iterator[str]:
    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(zone).isoformat()
        return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value

    line = csv.writer(_Echo()).writerow
    with log.snapshot():
        yield line(sheet.columns)
        for history in log.executions("Exporting", progress):
            for row in sheet.rows(history, zone):
                yield line(map(cell, row))
