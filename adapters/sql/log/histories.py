"""Reads the events of many streams at once, if need be within a limit of events and bytes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, starmap
from operator import itemgetter
from typing import NamedTuple

import sqlalchemy as sa

from ....domain.aggregate import Aggregate
from ....domain.enums import Reason
from ....domain.errors import DamagedLog, UnreadableArchive
from ....domain.execution.parts import NEVER_DUE
from ....domain.execution.state import ExecutionState
from ....domain.times import to_micros
from ....projections.tables.due import SET_ASIDE, Lane
from ....projections.tables.listing import ListingRow
from ....projections.tables.stand_in import stand_in
from ....projections.tables.tags import PRESERVED
from ....scheduler.ports import Histories, Loaded
from ....scheduler.writing.changes import Head
from ...archive.reader import Archive
from ..dialects.database import Compiled, Database, Rows, packed
from .long_histories import Cost, LongHistories
from .mapper import LedgerMapper, as_log_row

MOST_EVENTS, MOST_BYTES = 10_000, 16 * 1024 * 1024
"""Of one bounded read, unless a single stream has more. Higher keeps a worker from its other duties for longer."""

EARLY_EVENTS = 32
"""Read for many executions at once. One that has more costs a query of its own, which leaves out a loop's items."""

_INLINE_PAYLOAD_BYTES = 2048  # Larger ones are fetched once it is known that their stream is within the limit.
_POSITION, _STREAM, _PAYLOAD, _HASH, _SIZE = 0, 1, 5, 6, 7


class _Reads(NamedTuple):
    one: Compiled  # Of a single stream, which is quicker to plan.
    whole: Compiled
    lean: Compiled  # Within the limit of events, and without large payloads.


class HistoryReader:
    def __init__(self, database: Database, mapper: LedgerMapper, archive: Archive) -> None:
        self._database, self._mapper, self._archive = database, mapper, archive
        c = database.tables.events.c
        size, hashed = sa.func.length(c.payload), (c.position, c.stream, c.version, c.name, c.state)
        inline = sa.case((size <= _INLINE_PAYLOAD_BYTES, c.payload))
        self.whole, small, one = (
            sa.select(*hashed, payload, c.hash, size).where(wanted).order_by(c.stream, c.version)
            for payload, wanted in (
                (c.payload, database.among(c.stream, "streams")),
                (inline, database.among(c.stream, "streams")),
                (c.payload, c.stream == sa.bindparam("streams")),
            )
        )
        self._selects = one, self.whole, small.limit(MOST_EVENTS)
        self._long = LongHistories(database, mapper)
        self.read_outputs = self._long.read_outputs

    @cached_property
    def _entire(self) -> _Reads:
        return _Reads(*map(self._database.compile, self._selects))

    @cached_property
    def _early(self) -> _Reads:
        is_early = self._database.tables.events.c.version <= EARLY_EVENTS
        return _Reads(*(self._database.compile(each.where(is_early)) for each in self._selects))

    def load(self, kind: type[Aggregate], streams: Sequence[str], bounded: bool) -> Loaded:
        is_execution = kind is ExecutionState
        found = self._read(streams, bounded, self._early if is_execution else self._entire)
        if self._archive.is_known:
            self.add_archived(found)
        loaded, cost = Loaded({}, found.unreadable, [found.newest] if found.newest else []), Cost()
        for stream, history in found.events.items():
            try:
                state = kind.fold(None, history)
                if type(state) is ExecutionState and state.version >= EARLY_EVENTS:
                    if bounded and (cost.events > MOST_EVENTS or cost.bytes > MOST_BYTES):
                        continue
                    if newest := self._long.fold_rest(state, cost):
                        loaded.anchors[:] = [max(newest, *loaded.anchors)]
                loaded.states[stream] = state
            except DamagedLog as error:
                loaded.unreadable[stream] = error
        for stream, cause in loaded.unreadable.items():
            if is_execution and (substitute := self.stand_in(stream, cause)):
                loaded.states[stream] = substitute
        return loaded

    def read(self, streams: Sequence[str], bounded: bool = False) -> Histories:
        return self.add_archived(self._read(streams, bounded, self._entire))

    def add_archived(self, found: Histories) -> Histories:
        """Looks in the archive for those that have no events. An archive that is out of reach stops no other."""
        archived = self._archive.find([stream for stream, history in found.events.items() if not history])
        for stream, cause in archived.unreadable.items():
            found.unreadable[stream] = UnreadableArchive(str(cause))
            del found.events[stream]
        for stream, rows in archived.rows.items():
            try:
                found.events[stream] = [self._mapper.to_domain_event(as_log_row(row)) for row in rows]
            except DamagedLog as error:
                found.unreadable[stream] = error
                del found.events[stream]
        return found

    def _read(self, streams: Sequence[str], bounded: bool, reads: _Reads) -> Histories:
        if len(streams) == 1:
            return self.decode(streams, self._database.fetch(reads.one, {"streams": streams[0]}))
        if not bounded:
            return self.decode(streams, self._rows(reads.whole, streams))
        rows = self._rows(reads.lean, streams)
        by_stream = {stream: list(own) for stream, own in groupby(rows, itemgetter(_STREAM))}
        if len(rows) == MOST_EVENTS:
            cut_off = rows[-1][_STREAM]
            del by_stream[cut_off]
            streams = [each for each in streams if each in by_stream]
            if not streams:
                return self._read([cut_off], False, reads)
        chosen, large, total = [], [], 0
        for stream in streams:
            own = by_stream.get(stream, ())
            chosen.append(stream)
            if any(row[_SIZE] and row[_PAYLOAD] is None for row in own):
                large.append(stream)
                del by_stream[stream]
            if (total := total + sum(row[_SIZE] or 0 for row in own)) > MOST_BYTES:
                break
        small = [row for stream in chosen for row in by_stream.get(stream, ())]
        return self.decode(chosen, [*small, *(self._rows(reads.whole, large) if large else ())])

    def decode(self, streams: Sequence[str], rows: Rows) -> Histories:
        """From rows of `whole`."""
        newest = max(rows, key=itemgetter(_POSITION), default=None)
        found = Histories(
            {stream: [] for stream in streams}, {}, Head(newest[_POSITION], newest[_HASH]) if newest else None
        )
        for stream, own in groupby(rows, itemgetter(_STREAM)):
            try:
                found.events[stream] = list(starmap(self._mapper.from_columns, own))
            except DamagedLog as error:
                found.unreadable[stream] = error
                del found.events[stream]
        return found

    def stand_in(self, stream: str, error: Exception) -> ExecutionState | None:
        """For an execution that cannot be read. None if it is not listed either."""
        events, listing = self._database.tables.events, self._database.tables.executions
        own = events.c.stream == stream
        first = sa.select(events.c.position).where(own).order_by(events.c.version).limit(1).scalar_subquery()
        version = sa.select(sa.func.max(events.c.version)).where(own).scalar_subquery()
        tags = self._database.tables.labels.c
        preserved = sa.exists().where(tags.label == PRESERVED, tags.position == listing.c.position)
        rows = self._database.rows(sa.select(version, preserved, listing).where(listing.c.position == first))
        return stand_in(ListingRow(*rows[0][2:]), rows[0][0], error, bool(rows[0][1])) if rows else None

    def set_aside(self, flow: str, after: int, limit: int) -> list[tuple[int, str]]:
        c = self._database.tables.due.c
        in_lane = c.lane == Lane(flow, SET_ASIDE).key, c.hold == str(Reason.SET_ASIDE), c.due_at == to_micros(NEVER_DUE)
        query = sa.select(c.position, c.id).where(*in_lane, c.position > after).order_by(c.position).limit(limit)
        return [(position, id) for position, id in self._database.rows(query)]

    def _rows(self, read: Compiled, streams: Sequence[str]) -> Rows:
        return self._database.fetch(read, {"streams": packed(streams)})
