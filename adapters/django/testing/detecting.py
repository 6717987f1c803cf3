"""Whether this process is running tests. Django has no public way to ask."""

import sys
from typing import Any

import django
from django.db import connections

from ....domain.errors import NotAllowed
from ..options import options
from .connections import connections_of_test

_SHELLS = ("shell", "shell_plus")
_RUNNERS = ("django.test.runner", "pytest_django")


def is_testing() -> bool:
    if utils := sys.modules.get("django.test.utils"):
        # Django's tutorial sets the environment up in a shell, which stays on the real database.
        is_shell = any(each in _SHELLS for each in sys.argv[1:2]) and not has_runner()
        if (_environment_is_set_up(utils) and not is_shell) or connections_of_test():
            return True
    connection = connections[options().alias]
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def has_runner() -> bool:
    return any(name in sys.modules for name in _RUNNERS)


def _environment_is_set_up(utils: Any) -> bool:
    """From `setup_test_environment` on, which each runner calls before it sets up databases."""
    if hasattr(getattr(utils, "_TestState", None), "saved_data"):
        return True
    # The outbox is public, but the mail backend `locmem` makes one outside tests too.
    if hasattr(sys.modules.get("django.core.mail"), "outbox") and not _keeps_state_as_known(utils):
        raise NotAllowed(
            f"Rerun Ledger cannot tell whether Django {django.__version__} is running tests, and so will not "
            "open the real database. Upgrade Rerun Ledger."
        )
    return False


def _keeps_state_as_known(utils: Any) -> bool:
    return {"_TestState", "saved_data"} <= set(utils.teardown_test_environment.__code__.co_names)
