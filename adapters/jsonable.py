"""Any of the ledger's views as plain JSON values, for the command line and the HTTP API."""

from typing import Any

from pydantic_core import to_jsonable_python


def jsonable(value: object) -> Any:
    """Dataclasses and models become objects, enums their words, and times ISO 8601 text."""
    return to_jsonable_python(value, bytes_mode="hex")
