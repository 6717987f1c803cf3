"""A file's text, up to a limit, and quoting from it."""

import io
import json
from typing import BinaryIO

from ...domain.errors import InvalidArgument

_NOT_TEXT = {
    b"PK\x03\x04": "a workbook (.xlsx, .ods), a document or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file (.xls, .doc)",
    b"\x1f\x8b": "a file compressed with gzip",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
}


def read_text(file: BinaryIO, limit: int, formats: str = "plain text") -> str:
    """`formats` are those that the caller reads, for the advice."""
    data = file.read(limit + 1)
    if kind := next((kind for start, kind in _NOT_TEXT.items() if data.startswith(start)), None):
        raise InvalidArgument(f"it is {kind}, which cannot be read. Save its content as {formats}.")
    if len(data) > limit:
        raise InvalidArgument(f"it is larger than the limit of {limit:,} bytes.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def found_at(text: str, start: int) -> str:
    """What stands there, quoted so that a character that cannot be seen shows."""
    found = text[start : start + 20].partition("\n")[0]
    return repr(found) if found else f"the end of the {'line' if start < len(text) else 'file'}"
