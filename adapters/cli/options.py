"""The options that every command takes, before or after its name."""

import os
from datetime import UTC, tzinfo
from typing import Annotated

import typer

from ...domain.errors import InvalidArgument
from ...domain.times import zone_named
from .project import Project

DB_VARIABLE = "RERUN_LEDGER_DB"
DEFAULT_DB = "sqlite:///rerun-ledger.db"


class Shared:
    """What this run was given. `db` and `by` are None when nothing was."""

    db: str | None
    by: str | None
    json: bool
    zone: tzinfo
    project: Project | None = None

    def reset(self, project: Project | None = None) -> None:
        self.db = None if project else os.environ.get(DB_VARIABLE) or None
        self.by, self.json, self.zone, self.project = None, False, UTC, project


shared = Shared()


def _remember(param: typer.CallbackParam, value: str | bool | None) -> None:
    if param.name == "db" and value is not None and shared.project:
        raise InvalidArgument(
            f"`{shared.project.program}` works on the project's ledger. For --db, use `rerun-ledger`."
        )
    if value is not None and value is not False:
        setattr(shared, str(param.name), zone_named(str(value)) if param.name == "zone" else value)


def _option(name: str, help: str, metavar: str | None = None) -> object:
    return typer.Option(
        name, help=help, metavar=metavar, callback=_remember, expose_value=False, rich_help_panel="Shared options"
    )


def shared_options(
    db: Annotated[
        str | None, _option("--db", f"The ledger. Default: ${DB_VARIABLE}, or else {DEFAULT_DB}.", "URL")
    ] = None,
    json: Annotated[bool, _option("--json", "Print JSON.")] = False,
    by: Annotated[
        str | None, _option("--by", "Who is acting, for the record. Default: your user name.", "NAME")
    ] = None,
    zone: Annotated[
        str | None, _option("--zone", "Show and read times in a zone such as Europe/Berlin. Default: UTC.", "ZONE")
    ] = None,
) -> None:
    """Only declares them: `command_tree` gives them to every command."""
