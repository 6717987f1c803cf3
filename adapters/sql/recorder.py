"""eventsourcing's recorder on SQLAlchemy Core. It gives each event its position and its hash."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from eventsourcing.persistence import ApplicationRecorder, IntegrityError, StoredEvent, Subscription

from ...domain.chain import event_hash
from ...domain.errors import StoreUnavailable
from ...scheduler.store import Head
from .database import EMPTY, Database, DuplicateKey, Insert, Locked
from .mapper import LogRow, Sealed

_FOLLOW_SECONDS = 0.05
_FOLLOW_ROWS = 500


class Recorder(ApplicationRecorder):
    def __init__(self, database: Database) -> None:
        self._database, self._events = database, database.tables.events
        self._insert = Insert(self._events)
        self._ledger_id = database.ledger_id.encode()
        self._id_is_final = False
        c = self._events.c
        self.columns = c.position, c.stream, c.version, c.name, c.state, c.payload
        self._select = sa.select(c.stream, c.version, c.name, c.state, c.position, c.hash, c.payload)
        self._select_stream = self._select.where(c.stream == sa.bindparam("stream"))
        self._whole_stream = self._select_stream.order_by(c.version)
        self._select_head = sa.select(c.position, c.hash).order_by(c.position.desc()).limit(1)

    def append(self, locked: Locked, events: Iterable[Sealed]) -> None:
        """Within the caller's transaction, whose head it moves."""
        if not self._id_is_final:
            self._check_ledger_id(locked)
        (position, hash), ledger_id, rows = locked.head, self._ledger_id, []
        for stream, version, name, state, payload in events:
            position += 1
            hash = event_hash(hash, ledger_id, position, stream, version, name, state)
            rows.append((position, stream, version, name, state, hash, payload))
        locked.write(self._insert, rows)
        locked.head = Head(position, hash)

    def _check_ledger_id(self, locked: Locked) -> None:
        """An import gives an empty ledger the id of the history that it brings."""
        database = self._database
        if locked.connection.scalar(sa.select(database.tables.meta.c.ledger_id)) != database.ledger_id:
            raise StoreUnavailable(f"A history was imported into {database.where} after it was opened. Open it again.")
        self._id_is_final = locked.head.position > 0

    def head(self) -> Head:
        rows = self._database.rows(self._select_head)
        return Head(*rows[0]) if rows else EMPTY

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int]:
        sealed = [
            (
                str(each.originator_id),
                each.originator_version,
                each.topic,
                each.state,
                getattr(each, "payload", None),
            )
            for each in stored_events
        ]
        try:
            with self._database.locked() as locked:
                first = locked.head.position + 1
                self.append(locked, sealed)
                self._database.commit(locked)
        except DuplicateKey as error:
            raise IntegrityError(str(error)) from error
        return list(range(first, first + len(sealed)))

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
        head = self._recorder.head().position
        if head > self.position:
            rows = self._recorder.select_notifications(self.position + 1, _FOLLOW_ROWS, head, self._topics)
            self.position = rows[-1].id if len(rows) == _FOLLOW_ROWS else head
            self._ready.extend(rows)
        return bool(self._ready)
