"""CSV as spreadsheets save it. Each row is an object with the header's names, and every value stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ...domain.errors import InvalidArgument

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 100_000, 20
_DECLARED = re.compile(r'"?sep=([,;\t|])"?\n')  # Excel reads this first line, so some exports write it.
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")


class CsvRows:
    """`line` is where the row that is being judged begins, so that a fault has one."""

    def __init__(self, text: str) -> None:
        declared = _DECLARED.match(text)
        self._text, self._skipped = (text[declared.end() :], 1) if declared else (text, 0)
        self._sample = self._text[:_SAMPLE_CHARACTERS]
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # An input's own limit is larger than csv's.
        self._delimiter = declared[1] if declared else max(_DELIMITERS, key=self._fit)
        self.line = 1

    @property
    def has_columns(self) -> bool:
        """Any text at all is CSV with one column."""
        return self._fit(self._delimiter)[1] > 1

    def _first_rows(self, delimiter: str) -> list[list[str]]:
        rows = csv.reader(io.StringIO(self._sample), delimiter=delimiter)
        return list(islice(filter(any, rows), _SAMPLE_ROWS)) or [[]]

    def _fit(self, delimiter: str) -> tuple[bool, int, int]:
        """csv.Sniffer goes by how often a character occurs, and takes decimal commas for delimiters."""
        header, *rows = map(len, self._first_rows(delimiter))
        return header > 1 and set(rows[:-1] or rows) <= {header}, header, min(rows, default=1)

    def __iter__(self) -> Iterator[dict[str, str]]:
        rows = self._rows()
        header = [name.strip() for name in next(rows, [])]
        _check_header(header)
        last_line, last = 0, list[str]()
        for row in rows:
            if len(row) < len(header) and any(header[len(row) :]):
                raise InvalidArgument(f"it has {len(row)} of the header's {len(header)} columns.")
            if any(cell.strip() and not name for name, cell in zip([*header, *[""] * len(row)], row, strict=False)):
                raise InvalidArgument(
                    f"it has a value in a column without a name. The first line must name every column, with no title "
                    f"above it, and a value with {self._delimiter!r} in it needs double quotes."
                )
            if [cell.strip().strip('\ufeff"') for cell in row] != header:  # Files that were joined repeat it.
                last_line, last = self.line, row
                yield {name: cell for name, cell in zip(header, row, strict=False) if name}
        if not last:  # Far likelier a failed export than a batch of nothing.
            raise InvalidArgument("it has no row below its header.")
        if _TOTAL.fullmatch(next(cell for cell in map(str.strip, last) if cell)):
            self.line = last_line
            raise InvalidArgument("the last row looks like a total. Remove it, or move it up if it is an input.")

    def _rows(self) -> Iterator[list[str]]:
        later_names = self._first_rows(self._delimiter)[0][1:]
        is_spaced = bool(later_names) and all(name.startswith(" ") for name in later_names)
        reader = csv.reader(io.StringIO(self._text), delimiter=self._delimiter, skipinitialspace=is_spaced, strict=True)
        self.line = self._skipped + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row):
                    yield row
                self.line = self._skipped + reader.line_num + 1
        except csv.Error as error:
            raise InvalidArgument(f"it is not CSV: {error}. A quote inside a quoted value is written twice.") from None


def _check_header(header: list[str]) -> None:
    for name, count in Counter(filter(None, header)).items():
        if _NUMBER_OR_DATE.fullmatch(name):
            raise InvalidArgument(f"the first line must name the columns, and {name[:80]!r} looks like a value.")
        if count > 1:
            raise InvalidArgument(f"the column {name[:80]!r} is named twice. Rename or remove one.")
