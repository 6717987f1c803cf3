"""Django's open transaction, as the SQLAlchemy connection that `within=` takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa
from django.db import connections

from ..sql.dialects.database import Database
from ..sql.log.inbox import vouch_for


def in_transaction(connection: Any) -> bool:
    """The one that `TestCase` puts around a test does not count, since the code under test knows of none."""
    if connection.atomic_blocks:
        return not connection.atomic_blocks[-1]._from_testcase
    return not (connection.autocommit if connection.connection else connection.settings_dict["AUTOCOMMIT"])


@contextmanager
def joined(alias: str, database: Database) -> Iterator[sa.Connection]:
    with _engine(alias, database.engine.url.drivername).connect() as connection:
        vouch_for(connection, database.ledger_id)
        yield connection


@cache
def _engine(alias: str, driver: str) -> sa.Engine:
    """Not by `create_engine`, whose first connection would be probed and have its session changed."""
    url = sa.URL.create(driver)
    kind: Any = url.get_dialect()
    dialect = kind(dbapi=kind.import_dbapi(), paramstyle="format" if kind.name == "sqlite" else "pyformat")
    pool = sa.NullPool(lambda: _Borrowed(connections[alias]))  # type: ignore[arg-type]
    return sa.Engine(pool, dialect, url, hide_parameters=True)


class _Borrowed:
    """Statements go through Django's cursor, and fail with its errors. Only Django ends the transaction."""

    def __init__(self, connection: Any) -> None:
        self.cursor = connection.cursor

    def _leave_to_django(self) -> None:
        return

    commit = rollback = close = _leave_to_django
