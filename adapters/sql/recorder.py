"""eventsourcing's recorder. Every commit goes through `insert_events`, with its checks and projections beside it."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from eventsourcing.persistence import ApplicationRecorder, IntegrityError, StoredEvent, Subscription

from ...domain.errors import StoreUnavailable
from ...scheduler.changes import Changes, Head
from .database import EMPTY, Database, DuplicateKey, NewEvent
from .mapper import LogRow

_FOLLOW_SECONDS = 0.05
_FOLLOW_ROWS = 500


class Positions(list[int]):
    """Those that a commit's events were given, and the head that it left."""

    def __init__(self, head: Head, count: int) -> None:
        super().__init__(range(head.position - count + 1, head.position + 1))
        self.head = head


class Recorder(ApplicationRecorder):
    def __init__(self, database: Database) -> None:
        self._database, self._events = database, database.tables.events
        self._id_is_final = False
        c = self._events.c
        self._select = sa.select(c.stream, c.version, c.name, c.state, c.position, c.hash, c.payload)
        self._select_stream = self._select.where(c.stream == sa.bindparam("stream"))
        self._whole_stream = self._select_stream.order_by(c.version)
        self._select_head = sa.select(c.position, c.hash).order_by(c.position.desc()).limit(1)

    def head(self) -> Head:
        rows = self._database.rows(self._select_head)
        return Head(*rows[0]) if rows else EMPTY

    def durable_head(self) -> Head:
        """One that no crash can take back, for whatever leaves the ledger: anchors, alerts, followers."""
        head = self.head()
        self._database.wait_until_durable()
        return head

    def insert_events(self, stored_events: Sequence[StoredEvent | NewEvent], **kwargs: Any) -> Positions:
        """`changes=` has what else the commit checks and writes. A check that fails raises `StaleRead`."""
        events = [each if isinstance(each, NewEvent) else _as_new(each) for each in stored_events]
        changes: Changes = kwargs.get("changes") or Changes()
        if not self._id_is_final:
            self._check_ledger_id(changes)
        try:
            return Positions(self._database.commit(events, changes), len(events))
        except DuplicateKey as error:
            raise IntegrityError(str(error)) from error

    def _check_ledger_id(self, changes: Changes) -> None:
        """An import gives an empty ledger the id of the history that it brings, and the hashes cover that id."""
        database = self._database
        has_events = self.head().position > 0
        if database.rows(sa.select(database.tables.meta.c.ledger_id))[0][0] != database.ledger_id:
            raise StoreUnavailable(f"A history was imported into {database.where} after it was opened. Open it again.")
        self._id_is_final = has_events
        changes.ledger_ids = [] if has_events else [database.ledger_id]

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> list[LogRow]:
        version, query = self._events.c.version, self._whole_stream
        if (gt, lte, desc, limit) != (None, None, False, None):
            bounds = [] if gt is None else [version > gt]
            bounds += [] if lte is None else [version <= lte]
            query = self._select_stream.where(*bounds).order_by(version.desc() if desc else version).limit(limit)
        return [LogRow(*row) for row in self._database.rows(query, {"stream": str(originator_id)})]

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> list[LogRow]:
        c = self._events.c
        conditions = [] if start is None else [c.position >= start + (not inclusive_of_start)]
        conditions += [] if stop is None else [c.position <= stop]
        conditions += [c.name.in_(topics)] if topics else []
        query = self._select.where(*conditions).order_by(c.position).limit(limit)
        return [LogRow(*row) for row in self._database.rows(query)]

    def max_notification_id(self) -> int | None:
        return self.head().position or None

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> "Tail":
        return Tail(self, gt, topics)


class Tail(Subscription[Recorder]):
    """Follows the log. Positions are given under the write lock, so it can never skip an event."""

    def __init__(self, recorder: Recorder, gt: int | None = None, topics: Sequence[str] = ()) -> None:
        super().__init__(recorder, gt, topics)
        self.position = gt or 0
        self._ready: deque[LogRow] = deque()
        self._stopping = threading.Event()

    def stop(self) -> None:
        super().stop()
        self._stopping.set()

    def __next__(self) -> LogRow:
        while not self._stopping.is_set():
            if self._ready or self._fetch():
                return self._ready.popleft()
            self._stopping.wait(_FOLLOW_SECONDS)
        raise StopIteration

    def _fetch(self) -> bool:
        if self._recorder.head().position > self.position:
            head = self._recorder.durable_head().position
            rows = self._recorder.select_notifications(self.position + 1, _FOLLOW_ROWS, head, self._topics)
            self.position = rows[-1].id if len(rows) == _FOLLOW_ROWS else head
            self._ready.extend(rows)
        return bool(self._ready)


def _as_new(event: StoredEvent) -> NewEvent:
    payload = event.payload if isinstance(event, LogRow) else None
    return NewEvent(str(event.originator_id), event.originator_version, event.topic, event.state, payload)
