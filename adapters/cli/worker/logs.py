"""A worker's log: each decision and each step's failure, on standard error."""

import json
import logging
from datetime import UTC, datetime

from ....domain.values.masking import masked
from ..options import shared
from ..output import moment, printable, without_passwords

log = logging.getLogger("rerun_ledger")


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at, message = datetime.fromtimestamp(record.created, UTC), without_passwords(super().format(record))
        if record.name != log.name:  # The steps' own lines, and their libraries'.
            message = masked(message)
        if shared.json:
            return json.dumps(
                {"at": at.isoformat(), "level": record.levelname, "pid": record.process, "message": message}
            )
        level = "" if record.levelno == logging.INFO else f"{record.levelname} "
        return f"{moment(at)} [{record.process}] {level}{printable(message)}"


def start_logging(quiet: bool) -> None:
    """Handlers that the user's module has set up are kept."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logging.basicConfig(handlers=[handler])
    if quiet or log.level == logging.NOTSET:
        log.setLevel(logging.WARNING if quiet else logging.INFO)
