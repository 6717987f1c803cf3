"""Where the time comes from."""

import threading
from datetime import UTC, datetime, timedelta
from typing import Protocol
from weakref import WeakSet

from ..domain.times import as_utc, parse_duration


class Clock(Protocol):
    def now(self) -> datetime:
        """An aware datetime."""


class Watcher(Protocol):
    def before_jump(self, to: datetime) -> None: ...
    def after_jump(self) -> None: ...


class ManualClock:
    """A clock that moves only when told to. Workers that share it keep their leases across a jump."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = datetime.now(UTC) if start is None else as_utc(start)
        self._watchers: WeakSet[Watcher] = WeakSet()
        self._moving = threading.RLock()

    def now(self) -> datetime:
        return self._now

    def advance(self, span: timedelta | str) -> None:
        with self._moving:
            self.set(self._now + parse_duration(span))

    def set(self, moment: datetime) -> None:
        moment = as_utc(moment)
        with self._moving:
            watchers = list(self._watchers)
            for watcher in watchers:
                watcher.before_jump(moment)
            self._now = moment
            for watcher in watchers:
                watcher.after_jump()

    def watch(self, watcher: Watcher) -> None:
        with self._moving:
            self._watchers.add(watcher)
