"""One reader of the log wakes all who wait on an event loop, so a wait holds no thread and does not poll."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from ...domain import events as e
from ..following.follower import POLL_SECONDS
from ..ledger import Ledger
from .bridge import in_thread

_ENDINGS = [event.__name__ for event in e.ENDINGS]
_FIRST_PAUSE_SECONDS = 0.002
_PAUSE_AFTER_ERROR_SECONDS = 0.5

_Wakeups = dict[str | None, set[asyncio.Event]]


class Waits:
    def __init__(self, ledger: Callable[[], Ledger]) -> None:
        self._ledger = ledger
        self._loops: dict[asyncio.AbstractEventLoop, tuple[_Wakeups, asyncio.Task[None]]] = {}

    @contextmanager
    def watching(self, id: str) -> Iterator[asyncio.Event]:
        """The event is set whenever the execution may have come to rest."""
        loop, wakeup = asyncio.get_running_loop(), asyncio.Event()
        if loop not in self._loops:
            fresh: _Wakeups = defaultdict(set)
            self._loops[loop] = fresh, loop.create_task(self._read(fresh))
        wakeups, reader = self._loops[loop]
        wakeups[id].add(wakeup)
        try:
            yield wakeup
        finally:
            wakeups[id].discard(wakeup)
            if not wakeups[id]:
                del wakeups[id]
            if not wakeups:
                del self._loops[loop]
                reader.cancel()

    async def _read(self, wakeups: _Wakeups) -> None:
        def wake(ids: Iterable[str | None]) -> None:
            for id in ids:
                for wakeup in wakeups.get(id, ()):
                    wakeup.set()

        while True:
            try:
                endings = await in_thread(lambda: self._ledger().follow(None, events=_ENDINGS))
                wake(wakeups)  # They may have looked before the follower began.
                pause = _FIRST_PAUSE_SECONDS
                while True:
                    await asyncio.sleep(pause)
                    entries = await in_thread(endings.poll)
                    wake(entry.execution_id for entry in entries)
                    pause = _FIRST_PAUSE_SECONDS if entries else min(pause * 2, POLL_SECONDS)
            except Exception:
                wake(wakeups)  # Each meets the error for itself.
                await asyncio.sleep(_PAUSE_AFTER_ERROR_SECONDS)
