"""Opening the ledger that `--db` names."""

from pathlib import Path
from typing import Any

from ..ledger import Ledger
from .options import DEFAULT_DB, shared


def database_url() -> str:
    """A plain path is short for a SQLite file."""
    given = DEFAULT_DB if shared.db is None else shared.db
    return given if any(mark in given for mark in ":@=") else f"sqlite:///{given}"


def open_for_reading() -> Ledger:
    return Ledger(database_url(), read_only=True)


def open_for_writing(create: bool = False, **options: Any) -> Ledger:
    """Few commands `create`: a mistyped path should be an error, not a new and empty ledger."""
    return Ledger(database_url(), create=create, **options)


def open_reader(export: Path | None, lists: bool = False) -> Ledger:
    """The ledger, or an export in its place."""
    return open_for_reading() if export is None else Ledger.open_export(export, lists=lists)
