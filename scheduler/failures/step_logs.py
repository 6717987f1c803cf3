"""Keeps the last lines that a step logs, for the record of its failure.

Records are seen as they are made, through `logging`'s record factory. A handler would change the host's logging: it
would silence `lastResort`, make a later `basicConfig` do nothing, and miss loggers that do not propagate.
"""

import logging
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ...domain.values.masking import excerpt
from .tracebacks import text_of

MAX_LINES = 20
MAX_LINE_LENGTH = 500

_current: ContextVar["StepLog | None"] = ContextVar("rerun_ledger.step_log", default=None)


class StepLog:
    _lines: "deque[_Line] | None" = None  # Most steps log nothing.

    def capture(self) -> None:
        """Takes what is logged from now on in the calling context, which must be the step's own."""
        _current.set(self)
        if type(factory := logging.getLogRecordFactory()) is not _CapturingFactory:
            logging.setLogRecordFactory(_CapturingFactory(factory))

    def add(self, record: logging.LogRecord) -> None:
        if self._lines is None:
            self._lines = deque(maxlen=MAX_LINES)
        elif self._lines:
            if self._lines[-1].record is record:  # The host's own factory sits between two of ours.
                return
            self._lines[-1].release()
        self._lines.append(_Line(record))

    def lines(self) -> list[str]:
        """Masked and cut to length. Any thread may ask, while the step still runs."""
        return [line.safe_text() for line in list(self._lines or ())]


class _Line:
    """The text is taken at once, since the step may go on to change what it logged.

    The record is kept until the next one, since a filter of the host's may yet redact it.
    """

    _given: tuple[object, object] | None  # The message and arguments that the text was made from.

    def __init__(self, record: logging.LogRecord) -> None:
        self.record: logging.LogRecord | None = record
        self._read(record)

    def release(self) -> None:
        self._follow_filters()
        self.record = self._given = None

    def safe_text(self) -> str:
        self._follow_filters()
        return self._text if self._is_safe else excerpt(self._text, MAX_LINE_LENGTH)

    def _follow_filters(self) -> None:
        record, given = self.record, self._given
        if record and given and (record.msg is not given[0] or record.args is not given[1]):
            self._read(record)

    def _read(self, record: logging.LogRecord) -> None:
        self._given = record.msg, record.args
        outer = _current.set(None)  # An argument's `__str__` may itself log.
        try:
            message = record.getMessage()
        except Exception:
            message = text_of(record.msg)
        finally:
            _current.reset(outer)
        if isinstance(record.exc_info, tuple) and (error := record.exc_info[1]):
            message += f" [{type(error).__name__}] {text_of(error)}"
        text = f"{record.levelname} [{record.name}] {message}"
        is_long = len(text) > MAX_LINE_LENGTH  # Short lines are masked only if the step fails.
        self._text, self._is_safe = excerpt(text, MAX_LINE_LENGTH) if is_long else text, is_long


class _CapturingFactory:
    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        # A step that calls the ledger may commit for others, so the ledger's own lines are not the step's.
        if (step_log := _current.get()) and record.name not in (None, "rerun_ledger"):
            step_log.add(record)
        return record
