"""Keeps Python's cycle collector from walking the whole process again and again during a large commit."""

import gc
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_LARGE = 32  # Executions at once.
_THRESHOLD = 100_000

_raised = threading.Lock()


def fewer_collections(executions: int) -> AbstractContextManager[None]:
    """For a block that handles so many at once.

    Its objects outlive the collections that their own number sets off, so they count as long-lived, and bring on
    full collections that took a quarter of a busy worker's time. Reference counts free them all soon afterwards.
    """
    return _raised_threshold() if executions >= _LARGE else nullcontext()


@contextmanager
def _raised_threshold() -> Iterator[None]:
    if not _raised.acquire(blocking=False):  # Another thread has done it, and will undo it.
        yield
        return
    young, *older = gc.get_threshold()
    try:
        if 0 < young < _THRESHOLD:
            gc.set_threshold(_THRESHOLD, *older)
        yield
    finally:
        if gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(young, *older)
        _raised.release()
