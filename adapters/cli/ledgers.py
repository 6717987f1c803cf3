"""Opening the ledger that `--db` names, or the project's."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ..ledger import Ledger, core_of
from .options import DEFAULT_DB, shared


def database_url() -> str:
    """A plain path is short for a SQLite file."""
    given = DEFAULT_DB if shared.db is None else shared.db
    return given if any(mark in given for mark in ":@=") else f"sqlite:///{given}"


def database() -> str | sa.Engine:
    return shared.project.engine() if shared.project else database_url()


def ledger_options() -> dict[str, Any]:
    return shared.project.options if shared.project else {}


def open_for_reading() -> Ledger:
    return _open(read_only=True)


def open_for_writing(create: bool = False, **options: Any) -> Ledger:
    """Few commands `create`: a mistyped path should be an error, not a new and empty ledger."""
    return _open(create=create, **options)


def open_reader(export: Path | None, lists: bool = False) -> Ledger:
    """The ledger, or an export in its place."""
    return open_for_reading() if export is None else Ledger.open_export(export, lists=lists)


def _open(**options: Any) -> Ledger:
    """An option that is None keeps its usual value, which may be the project's."""
    ledger = Ledger(database(), **(ledger_options() | {name: it for name, it in options.items() if it is not None}))
    if shared.project:
        shared.project.install_code(core_of(ledger))
    return ledger
