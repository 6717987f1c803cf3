"""A ledger that a framework's own command, such as Django's `manage.py`, gives in place of `--db`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..ledger import Ledger
from ..ledger.core import Core


@dataclass(frozen=True)
class Project:
    program: str  # As people type it.
    engine: Callable[[], sa.Engine]
    options: dict[str, Any]  # Of `Ledger`.
    ledger: Ledger  # For a worker. It has the project's flows.
    install_code: Callable[[Core], None]  # Gives them to another ledger, and records nothing.
    command: Callable[[], list[str]]  # What starts this program again, given `environment`.
    environment: dict[str, str]
