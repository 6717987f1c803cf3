"""Keeps Python's cycle collector from walking the whole process again and again during large commits.

Their objects outlive the collections that their own number sets off, so they count as long-lived, and bring on full
collections that took a quarter of a busy worker's time. Reference counts free them all soon afterwards.
"""

import gc
import threading

_LARGE = 32  # Executions at once.
_THRESHOLD = 100_000

_raised = threading.Lock()  # Held by the one that is to restore the host's threshold.


class CollectionThreshold:
    """Restored on leaving its block."""

    _hosts: int | None = None

    def __init__(self, executions: int = 0) -> None:
        self._executions = executions

    def __enter__(self) -> "CollectionThreshold":
        self.suit(self._executions)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()

    def suit(self, executions: int) -> None:
        """Raises the threshold for so many at once, or restores it."""
        if executions < _LARGE:
            self._restore()
        elif self._hosts is None and _raised.acquire(blocking=False):
            self._hosts = gc.get_threshold()[0]
            if 0 < self._hosts < _THRESHOLD:
                gc.set_threshold(_THRESHOLD)

    def _restore(self) -> None:
        if self._hosts is not None:
            if gc.get_threshold()[0] == _THRESHOLD:  # Otherwise the host has set another since.
                gc.set_threshold(self._hosts)
            self._hosts = None
            _raised.release()
