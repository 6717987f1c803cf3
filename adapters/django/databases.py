"""From an entry of `DATABASES` to the Engine that the ledger is opened with."""

import sys
from contextlib import closing
from typing import Any
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa
from django.db import connections

from ...domain.errors import InvalidArgument, MissingExtra
from ..sql.dialects.sqlite import stop_checkpointing
from .options import SETTING, options


def project_engine() -> sa.Engine:
    alias, schema = options().alias, options().schema
    vendor, given = connections[alias].vendor, connections[alias].settings_dict
    name = str(given["NAME"] or "")
    if vendor == "sqlite":
        # pytest-django guards the real database by refusing this, and sees no other connection.
        if "pytest_django" in sys.modules:
            with closing(connections.create_connection(alias)) as probe:
                probe.ensure_connection()
        path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        return sa.create_engine(sa.URL.create("sqlite", database=path))
    if vendor != "postgresql":
        raise InvalidArgument(
            f"The ledger runs on PostgreSQL and SQLite, and the database {alias!r} is neither. "
            f"Name another in {SETTING}['DATABASE']."
        )
    port = int(given["PORT"]) if str(given["PORT"]).isdecimal() else None
    query = {"schema": schema} if schema else {}
    url = sa.URL.create("postgresql+psycopg", host=given["HOST"] or None, port=port, database=name, query=query)
    try:
        return sa.create_engine(url, creator=lambda: _new_connection(alias), use_native_hstore=False)
    except ImportError as error:
        raise MissingExtra.named("postgres", "PostgreSQL") from error


def _new_connection(alias: str) -> Any:
    """Django's backend makes it, so every option, role, token and `connection_created` receiver applies."""
    wrapper = connections.create_connection(alias)
    unpooled = {name: value for name, value in wrapper.settings_dict["OPTIONS"].items() if name != "pool"}
    wrapper.settings_dict = {**wrapper.settings_dict, "OPTIONS": unpooled, "AUTOCOMMIT": True}
    wrapper.ensure_connection()
    return wrapper.connection


def share_sqlite_file(connection: Any) -> None:
    """Readies one of Django's connections for a file that the ledger's own write to as well."""
    # A transaction that takes the write lock late fails at once if a worker has committed since its first read.
    connection.transaction_mode = connection.transaction_mode or "IMMEDIATE"
    stop_checkpointing(connection.connection)
