"""Reads the log in order from a position, and waits at its end for more."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, Self, TypeVar

from ...domain.errors import InvalidArgument, nearest
from ...domain.events import EVENTS, Recorded
from ..sql.store import SqlStore

T = TypeVar("T")

POLL_SECONDS = 0.05
PAGE = 100
"""Events read at once. Each may have a payload of megabytes."""

_POSITIONS_PER_READ = 50_000  # Bounds one statement's search for rare events.


class Follower(Generic[T]):
    """An iterator that never skips or repeats an event. After a `StoreUnavailable` it can be used again."""

    def __init__(
        self,
        store: Callable[[], SqlStore],
        after: int | None,
        events: Iterable[str] | None,
        view: Callable[[Recorded], T | None],
    ) -> None:
        """Without `after`, it begins at the present end. An event that `view` turns into None is passed over."""
        self._store, self._names, self._view = store, _checked_events(events), view
        head = self._head()
        if after is not None and not (isinstance(after, int) and 0 <= after <= head):
            raise InvalidArgument(
                f"after must be a position from 0 to {head}, where this log ends; got {after!r}. "
                "A larger one comes from another ledger, or from before a restore."
            )
        self._read_to = head if after is None else after
        self._ready: deque[tuple[int, T]] = deque()
        self._stopped = threading.Event()

    @property
    def position(self) -> int:
        """Everything up to here has been handed out. Pass it as `after` to carry on later."""
        return self._ready[0][0] - 1 if self._ready else self._read_to

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    def poll(self) -> list[T]:
        """What comes next, without waiting; empty only at the end of the log."""
        self._fill()
        items = [item for _, item in self._ready]
        self._ready.clear()
        return items

    def stop(self) -> None:
        """Ends the iteration, from any thread."""
        self._stopped.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while not self.stopped:
            if self._fill():
                return self._ready.popleft()[1]
            self._stopped.wait(POLL_SECONDS)
        raise StopIteration

    def _head(self) -> int:
        return self._store().application.recorder.head().position

    def _fill(self) -> bool:
        """Positions are given under the write lock, so none below the head is still to come."""
        if self._ready:
            return True
        application = self._store().application
        head = application.recorder.durable_head().position if self._head() > self._read_to else self._read_to
        while not self._ready and self._read_to < head:
            end = min(head, self._read_to + _POSITIONS_PER_READ)
            rows = application.recorder.select_notifications(self._read_to + 1, PAGE, end, self._names)
            items = [(row.id, self._view(application.mapper.to_domain_event(row))) for row in rows]
            self._ready.extend((position, item) for position, item in items if item is not None)
            self._read_to = rows[-1].id if len(rows) == PAGE else end
        return bool(self._ready)


def _checked_events(events: Iterable[str] | None) -> list[str]:
    if events is None:
        return []
    names = [events] if isinstance(events, str) else list(events)
    if not names:
        raise InvalidArgument("events is empty, so nothing would ever come. Leave it out to follow every event.")
    for name in names:
        if not isinstance(name, str) or name not in EVENTS:
            raise InvalidArgument(f"No event is named {name!r}.{nearest(str(name), EVENTS)}")
    return names
