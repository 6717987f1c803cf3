"""Chooses the executions that are old enough, and moves them to the archive a file at a time."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from ...domain.chain import SALT_BYTES
from ...domain.encryption import Encryption
from ...domain.enums import Status
from ...domain.errors import DamagedLog, StoreUnavailable
from ...domain.execution.state import ExecutionState
from ...domain.times import to_micros
from ...projections.tables.due import due_row
from ...projections.tables.listing import listing_row
from ...projections.tables.tags import BLINDED, PRIVATE
from ...scheduler.writing.changes import ARCHIVED, Changes, Head, StaleRead
from ..sql.dialects.database import Rows, packed, unindexed
from ..sql.log.keyring import is_encrypted, key_of
from ..sql.log.mapper import as_log_row
from ..sql.queries.list_queries import Filter, Finder
from ..sql.store import SqlStore
from .file_format import HASH_BYTES, Archived, Row
from .files import Files
from .locations import location_at
from .restoring import state_of_rows

FILE_EXECUTIONS, FILE_EVENTS, FILE_BYTES = 1000, 12_000, 4 * 1024 * 1024
"""Of one file, unless a single execution has more. Higher holds the log's lock longer, and slows a read of one."""

CLOSED = (Status.SUCCEEDED, Status.HANDED_OVER, Status.RESOLVED, Status.CANCELLED, Status.UNDONE)
"""In these, nothing is left for a worker or a person to do."""

_TRIES = 20

UNREADABLE, UNENCRYPTED, PARENT_OPEN, PRESERVED = "unreadable", "not_encrypted", "parent_open", "preserved"


@dataclass(frozen=True)
class ArchiveResult:
    executions: int
    events: int
    files: int
    kept: dict[str, int]  # Closed and old enough, yet left in the database: how many, by the cause.
    adopted: int = 0  # Files.


class Mover:
    def __init__(
        self, store: SqlStore, location: str, cutoff: datetime, record: Callable[[], object], is_routine: bool
    ) -> None:
        """`record` adds an event to the log. A routine run seldom does, since many reads fold the ledger's stream."""
        self._store, self._database, self._files = store, store.database, Files(store)
        self._location, self._cutoff, self._record = location, cutoff, record
        self._moved, self._kept = Counter[str](), dict[str, int]()
        self._is_location_checked, self._is_routine, self._is_on_record = False, is_routine, is_routine

    @property
    def result(self) -> ArchiveResult:
        return ArchiveResult(self._moved["executions"], self._moved["events"], self._moved["files"], dict(self._kept))

    def run(self) -> Iterator[int]:
        """Yields after each piece, with the position that it has got to. It can be left at any of those."""
        finder, cutoff, after = Finder(self._database), to_micros(self._cutoff), 0
        wanted, waiting = Filter(status=CLOSED, until=self._cutoff + timedelta(microseconds=1)), list[str]()
        while True:
            page = finder.page(wanted, FILE_EXECUTIONS, after, oldest_first=True)
            waiting += [ExecutionState.prefix + row.id for row in page if row.changed_at <= cutoff]
            after = page[-1].position if page else after
            while len(waiting) >= (FILE_EXECUTIONS if page else 1):
                count = self._fitting(waiting[:FILE_EXECUTIONS])
                self._move(waiting[:count])
                del waiting[:count]
                yield after
            if not page:
                return

    def _fitting(self, streams: list[str]) -> int:
        """How many from the front make one file."""
        c = self._database.tables.events.c
        size = sa.func.sum(sa.func.length(c.state) + sa.func.coalesce(sa.func.length(c.payload), 0))
        query = sa.select(c.stream, sa.func.count(), size).where(self._database.among(c.stream, "streams"))
        found = self._database.rows(query.group_by(c.stream), {"streams": packed(streams)})
        sizes, events, total = {row[0]: row for row in found}, 0, 0
        for count, stream in enumerate(streams):
            _, own_events, own_size = sizes.get(stream, (stream, 0, 0))
            events, total = events + own_events, total + own_size
            if count and (events > FILE_EVENTS or total > FILE_BYTES):
                return count
        return len(streams)

    def _move(self, streams: list[str]) -> None:
        """One that changes meanwhile is left for the next run."""
        for _ in range(_TRIES):
            try:
                return self._try_to_move(streams)
            except StaleRead as conflict:
                changed = {key.removeprefix(ARCHIVED) for key in conflict.keys}
                streams = [each for each in streams if each not in changed]
        raise StoreUnavailable(f"Other writers overtook one file {_TRIES} times. What has moved stays; run it again.")

    def _try_to_move(self, streams: list[str]) -> None:
        events, ledger = self._database.tables.events, self._store.ledger()
        query = events.select().where(self._database.among(events.c.stream, "streams"))
        rows = self._database.rows(query.order_by(events.c.stream, events.c.version), {"streams": packed(streams)})
        executions, kept = self._movable(rows, ledger.encryption)
        head = self._store.head().position
        if self._is_routine:
            executions = [each for each in executions if each.rows[-1][0] < head or self._is_old(each.rows[-1])]
        if executions:
            if not self._is_location_checked:
                location_at(self._location).check_usable(self._store.ledger_id)
                self._is_location_checked = True
            newest = max(rows, key=itemgetter(0))
            # The log's last row must stay, since the next hash is made from it.
            if not self._is_on_record or any(each.rows[-1][0] >= head for each in executions):
                self._record()
                self._is_on_record = True
            if (present := self._store.ledger()).encryption != ledger.encryption:
                raise StaleRead({ledger.stream})
            number, versions = secrets.randbits(62), [(each.stream, len(each.rows)) for each in executions]
            checks = Changes(anchors=[Head(newest[0], newest[5])])
            checks.versions_with_priority = [*versions, (ledger.stream, present.version)]
            positions = [each.rows[0][0] for each in executions]
            move = Changes(archive_listing_removed=positions, labels_cleared=positions)
            move.archive_streams = [(stream, number, version) for stream, version in versions]
            move.archive_events_removed = [stream for stream, _ in versions]
            self._files.add(self._location, number, executions, checks, move)
            self._moved.update(executions=len(executions), events=sum(count for _, count in versions), files=1)
        self._kept = dict(kept + Counter(self._kept))

    def _is_old(self, row: Row) -> bool:
        return bool(self._store.application.mapper.to_domain_event(as_log_row(row)).at <= self._cutoff)

    def _movable(self, rows: Rows, encryption: Encryption) -> tuple[list[Archived], Counter[str]]:
        """By their events, whatever the list says of them."""
        histories = [list(own) for _, own in groupby(rows, itemgetter(1))]
        tags, kept = self._private_tags([own[0][0] for own in histories]), Counter[str]()
        closed, parents = list[tuple[Archived, str | None]](), set[str]()
        for own in sorted(histories, key=lambda own: own[0][0]):
            try:
                state, stored = state_of_rows(own), [(*row[:5], row[5][:HASH_BYTES], row[6]) for row in own]
                _check_storable(stored)
            except (DamagedLog, ValueError, TypeError, AttributeError):
                kept[UNREADABLE] += 1
                continue
            if state.status not in CLOSED or state.changed_at > self._cutoff or due_row(state):
                continue
            if state.preserved:  # So that every hold is in the list.
                kept[PRESERVED] += 1
                continue
            if encryption.keys and not _is_encrypted(stored, tags[state.position], encryption):
                kept[UNENCRYPTED] += 1
                continue
            rested_at, parent = listing_row(state).rested_at, state.origin.parent
            closed.append((Archived(state.stream, state.flow, rested_at, tags[state.position], [*stored]), parent))
            parents.update([parent] if parent else ())
        open_parents = self._open(parents)
        kept.update(PARENT_OPEN for _, parent in closed if parent in open_parents)
        return [each for each, parent in closed if parent not in open_parents], kept

    def _open(self, ids: set[str]) -> set[str]:
        """Such a parent may still read its children, and a worker should not need the archive for that."""
        listing, events = self._database.tables.executions.c, self._database.tables.events.c
        status = sa.select(listing.status).where(listing.position == events.position).scalar_subquery()
        query = sa.select(events.stream).where(self._database.among(events.stream, "streams"), events.version == 1)
        streams = {"streams": packed([ExecutionState.prefix + id for id in ids])}
        rows = self._database.rows(query.where(status.not_in(list(map(str, CLOSED)))), streams) if ids else ()
        return {stream.removeprefix(ExecutionState.prefix) for (stream,) in rows}

    def _private_tags(self, positions: list[int]) -> dict[int, list[str]]:
        c, tags = self._database.tables.labels.c, defaultdict(list)
        query = sa.select(c.position, c.label).where(self._database.among(unindexed(c.position), "positions"))
        for position, tag in self._database.rows(query, {"positions": packed(positions)}):
            if tag.startswith(PRIVATE):
                tags[position].append(tag)
        return tags


def _check_storable(rows: Rows) -> None:
    """A file numbers events by their order, and holds plain payloads as text."""
    if rows[-1][2] != len(rows):
        raise ValueError("An event is missing.")
    for row in rows:
        if row[6] is not None and not is_encrypted(row[6]):
            row[6][SALT_BYTES:].decode()


def _is_encrypted(rows: Rows, tags: list[str], encryption: Encryption) -> bool:
    """As `encrypt` leaves it. That goes through the archive first, so nothing may slip in behind it."""
    payloads = (row[6] for row in rows if row[6] is not None)
    is_current = all(is_encrypted(each) and key_of(each) not in encryption.superseded for each in payloads)
    return is_current and all(BLINDED in tag for tag in tags)
