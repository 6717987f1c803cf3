"""eventsourcing's recorder. Every commit goes through `insert_events`, with its checks and projections beside it."""

import threading
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from eventsourcing.persistence import ApplicationRecorder, IntegrityError, StoredEvent, Subscription

from ....domain.errors import StoreUnavailable
from ....scheduler.writing.changes import Changes, Head
from ...archive.reader import Archive
from ..dialects.database import EMPTY, Compiled, Database, DuplicateKey
from .mapper import LogRow, as_log_row

POLL_SECONDS = 0.05
PAGE = 100
"""Events that a subscription reads at once. Each may have a payload of megabytes."""

_POSITIONS_PER_READ = 50_000  # Bounds one statement's search for rare events.


class Positions(list[int]):
    """Those that a commit's events were given, and the head that it left."""

    def __init__(self, head: Head, count: int) -> None:
        super().__init__(range(head.position - count + 1, head.position + 1))
        self.head = head


class Recorder(ApplicationRecorder):
    def __init__(self, database: Database) -> None:
        self._database, self._events = database, database.tables.events
        self._id_is_final, self.archive = False, Archive(database)
        c = self._events.c
        self._select = sa.select(c.position, c.stream, c.version, c.name, c.state, c.payload, c.hash)
        self._select_stream = self._select.where(c.stream == sa.bindparam("stream"))
        self._select_hash = sa.select(c.hash).where(c.position == sa.bindparam("position"))

    @cached_property
    def _read_head(self) -> Compiled:
        c = self._events.c
        return self._database.compile(sa.select(c.position, c.hash).order_by(c.position.desc()).limit(1))

    @cached_property
    def _read_stream(self) -> Compiled:
        return self._database.compile(self._select_stream.order_by(self._events.c.version))

    def head(self) -> Head:
        rows = self._database.fetch(self._read_head, {})
        return Head(*rows[0]) if rows else EMPTY

    def durable_head(self) -> Head:
        """One that no crash can take back, for whatever leaves the ledger: anchors, alerts, followers."""
        while (head := self.head()).position:
            self._database.wait_until_durable()
            # A server that restarted before the wait may have lost it.
            if any(
                hash == head.hash for (hash,) in self._database.rows(self._select_hash, {"position": head.position})
            ):
                break
        return head

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Positions:
        """`changes=` has what else the commit checks and writes. A check that fails raises `StaleRead`."""
        events: Sequence[Any] = stored_events if "changes" in kwargs else list(map(_as_row, stored_events))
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
        version, stream = self._events.c.version, {"stream": str(originator_id)}
        if (gt, lte, desc, limit) == (None, None, False, None):
            rows = self._database.fetch(self._read_stream, stream)
        else:
            bounds = [] if gt is None else [version > gt]
            bounds += [] if lte is None else [version <= lte]
            query = self._select_stream.where(*bounds).order_by(version.desc() if desc else version).limit(limit)
            rows = self._database.rows(query, stream)
        if rows:
            return [LogRow(*row) for row in rows]
        archived = self.archive.rows_of(str(originator_id))[gt or 0 : lte]
        return [as_log_row(row) for row in archived[:: -1 if desc else 1][:limit]]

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
    """Pages through the durable log. Positions are given under the log's lock, so it can never skip an event."""

    def __init__(self, recorder: Recorder, gt: int | None = None, topics: Sequence[str] = ()) -> None:
        super().__init__(recorder, gt, topics)
        self._read_to = self._durable_to = gt or 0
        self._page: deque[LogRow] = deque()
        self.stopped = threading.Event()

    @property
    def position(self) -> int:
        """Everything up to here has been taken."""
        return self._page[0].id - 1 if self._page else self._read_to

    def stop(self) -> None:
        super().stop()
        self.stopped.set()

    def __next__(self) -> LogRow:
        while not self.stopped.is_set():
            if self.peek():
                return self._page.popleft()
            self.stopped.wait(POLL_SECONDS)
        raise StopIteration

    def peek(self) -> Sequence[LogRow]:
        """The rows that come next, without taking them or waiting; empty only at the end of the log."""
        recorder = self._recorder
        # Waiting for a sync writes to PostgreSQL's write-ahead log, so it is done only for events that are new.
        if not self._page and self._read_to == self._durable_to and recorder.head().position > self._read_to:
            self._durable_to = max(recorder.durable_head().position, self._read_to)
        while not self._page and self._read_to < self._durable_to:
            rows, self._read_to = self._read(self._read_to, min(self._durable_to, self._read_to + _POSITIONS_PER_READ))
            self._page.extend(rows)
        return self._page

    def _read(self, after: int, until: int) -> tuple[list[LogRow], int]:
        """The first rows in that range, and the position up to which it has looked."""
        rows = self._recorder.select_notifications(after + 1, PAGE, until, self._topics)
        return rows, rows[-1].id if len(rows) == PAGE else until

    def advance(self) -> None:
        """Takes the rows that `peek` gave."""
        self._page.clear()


def _as_row(event: StoredEvent) -> LogRow:
    if type(event) is LogRow:
        return event
    return LogRow(0, str(event.originator_id), event.originator_version, event.topic, event.state, None)
