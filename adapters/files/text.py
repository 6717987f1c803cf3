"""A file's text, up to a limit, and quoting from it."""

import io
import json
from typing import BinaryIO

from ...domain.errors import InvalidArgument


def read_text(file: BinaryIO, limit: int) -> str:
    data = file.read(limit + 1)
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
