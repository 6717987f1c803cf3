"""CSV that a spreadsheet shows as text and never runs."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime, tzinfo

from ...projections.reports.tabular import CsvTable
from .log import Log, OnProgress

# Also after a semicolon, where a spreadsheet in much of Europe begins a new cell; and in full-width forms.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


class _Echo:
    def write(self, line: str) -> str:
        return line


def csv_lines(log: Log, table: CsvTable, zone: tzinfo, progress: OnProgress) -> Iterator[str]:
    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(zone).isoformat()
        return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value

    line = csv.writer(_Echo()).writerow
    with log.snapshot():
        yield line(table.columns)
        for history in log.executions("Exporting", progress):
            for row in table.rows(history, zone):
                yield line(map(cell, row))
