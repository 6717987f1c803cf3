"""Brings a ledger to the present format. Each numbered module makes its format from the one before.

No migration changes an event, so anchors and exports stay valid.
"""

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from ....domain.errors import ConnectionLost, StoreUnavailable
from ..database import Database
from ..schema import FORMAT
from . import format_2

_UPGRADES = {2: format_2.upgrade}


def migrate(database: Database) -> None:
    """In one transaction under the log's lock: a crash leaves the old format, and of ten processes one does it."""
    meta = database.tables.meta
    try:
        with database.exclusive() as connection:
            operations = Operations(MigrationContext.configure(connection))
            for format in range(connection.execute(sa.select(meta.c.format)).scalar_one() + 1, FORMAT + 1):
                _UPGRADES[format](operations, database.schema)
                connection.execute(meta.update().values(format=format, oldest_reader=format, oldest_writer=format))
    except ConnectionLost:
        raise
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"The ledger could not be migrated to format {FORMAT}, and is unchanged. {error} "
            "Run `rerun-ledger migrate` as the owner of its tables."
        ) from error
