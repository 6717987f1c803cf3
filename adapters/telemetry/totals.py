"""How often things have happened since the log began: the same numbers in every process."""

import threading
import time
from collections import Counter

import orjson
import sqlalchemy as sa

from ...domain import events as e
from ..sql.store import SqlStore

COUNTED_BY = {
    e.AttemptStarted.__name__: "kind",
    e.StepFailed.__name__: "error",
    **{name: "reason" for name, event in e.EVENTS.items() if issubclass(event, e.Decision)},
}

PATIENCE_SECONDS = 3.0
"""How long one scrape may spend on catching up; Prometheus waits 10 by default."""

_POSITIONS_PER_READ = 20_000


class Totals:
    def __init__(self) -> None:
        self._position = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._counting = threading.Lock()

    def read(self, store: SqlStore) -> dict[tuple[str, str], int] | None:
        """By event and label. None while it is still catching up, since a part would look like a reset."""
        with self._counting:
            give_up_at, head = time.monotonic() + PATIENCE_SECONDS, store.application.recorder.head().position
            while self._position < head:
                self._count_up_to(store, min(self._position + _POSITIONS_PER_READ, head))
                if time.monotonic() > give_up_at:
                    break
            return dict(self._counts) if self._position >= head else None

    def _count_up_to(self, store: SqlStore, position: int) -> None:
        c = store.database.tables.events.c
        query = sa.select(c.name, c.state).where(
            c.position.between(self._position + 1, position), c.name.in_(COUNTED_BY)
        )
        self._counts.update((name, orjson.loads(state)[COUNTED_BY[name]]) for name, state in store.database.rows(query))
        self._position = position
