"""Ids of the executions that the ledger starts by itself. Where a caller has taken one, a number is added to it."""

import re
from collections.abc import Iterator
from hashlib import sha256
from itertools import count

from ..enums import Status
from ..work import Work
from .state import ExecutionState


def handler_id(failed: str) -> str:
    return f"handler-{sha256(failed.encode()).hexdigest()[:24]}"


def variants(id: str) -> Iterator[str]:
    """In the order in which they are tried."""
    yield id
    yield from (f"{id}~{number}" for number in count(2))


def is_variant(given: str, id: str) -> bool:
    return re.fullmatch(rf"{re.escape(id)}(~[0-9]+)?", given) is not None


def free_id(work: Work, id: str) -> str:
    return next(each for each in variants(id) if not work.is_taken(each))


def handler_of(work: Work, execution: ExecutionState) -> ExecutionState | None:
    """The error handler that it was handed over to."""
    if execution.unreadable and execution.status is Status.HANDED_OVER:
        for id in variants(handler_id(execution.id)):
            found = work.find_execution(id)
            if found is None or found.unreadable or found.origin.handles == execution.id:
                return found
    return work.execution(execution.handler_execution) if execution.handler_execution else None
