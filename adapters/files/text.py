"""A file's text, up to a limit."""

import json
from typing import BinaryIO

from ...domain.errors import InvalidArgument


def read_text(file: BinaryIO, limit: int) -> str:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InvalidArgument(f"it is larger than the limit of {limit:,} bytes.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None
