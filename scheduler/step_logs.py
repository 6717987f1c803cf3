"""Keeps the last lines that a step logs, for the record of its failure."""

import logging
from collections import deque
from contextvars import ContextVar

MAX_LINES = 20

_current: ContextVar["StepLog | None"] = ContextVar("rerun_ledger.step_log", default=None)


class StepLog:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=MAX_LINES)

    def capture(self) -> None:
        """Takes what is logged from now on in the calling context, which must be the step's own."""
        _current.set(self)

    def add(self, record: logging.LogRecord) -> None:
        self._lines.append(record.getMessage())

    def lines(self) -> list[str]:
        return list(self._lines)
