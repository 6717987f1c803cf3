"""What the app does when Django starts, connects, migrates or has a setting changed."""

import sys
from typing import Any

from django.core.signals import setting_changed
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from ..ledger import core_of
from .databases import share_sqlite_file
from .ledger import get_ledger, keep, open_before_transaction
from .options import SETTING, options
from .setups import discovered
from .testing.connections import track
from .testing.detecting import is_testing


def start_app(app: Any) -> None:
    """It uses no database."""
    options()  # A mistake in the setting is reported at once.
    connection_created.connect(_on_connection)
    post_migrate.connect(_on_migrate, sender=app)
    setting_changed.connect(_on_setting)
    for setup in discovered():
        keep(setup)


def _on_connection(connection: Any, **_: object) -> None:
    if connection.alias == options().alias and connection.vendor == "sqlite" and not is_testing():
        share_sqlite_file(connection)
        if open_before_transaction not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, open_before_transaction)  # Others pop theirs from the end.
    if "django.test" in sys.modules or is_testing():  # A `TestCase` may be run without the test environment.
        track(connection)


def _on_migrate(using: str, verbosity: int, plan: object = None, stdout: Any = None, **_: object) -> None:
    """`flush` sends this signal too, without a plan."""
    if using != options().alias or is_testing():
        return
    if plan is not None:
        core_of(get_ledger())  # Opening it creates or migrates its tables and routines.
    elif verbosity:
        (stdout or sys.stdout).write("Rerun Ledger keeps its executions and their history through a flush.\n")


def _on_setting(setting: str, **_: object) -> None:
    if setting == SETTING:
        get_ledger().close()
        options.cache_clear()
