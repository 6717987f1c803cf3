"""Reads a whole log, with its archive, in pieces of bounded size: by position, or one execution after another."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...domain.chain import SALT_BYTES, event_hash
from ...domain.encryption import Encryption
from ...domain.errors import DamagedLog
from ...domain.events import ExecutionStarted, InputCorrected, KeyAdded, Recorded, StepFailed
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import LedgerState
from ...domain.values.payloads import SEALED
from ...scheduler.writing.changes import Head
from ..archive.file_format import HASH_BYTES
from ..archive.ordering import ArchivedLog
from ..archive.reader import Archive
from ..sql.dialects.database import EMPTY, Database, Rows, packed
from ..sql.log.keyring import decrypted, event_context, is_encrypted
from ..sql.log.mapper import LedgerMapper, LogRow

OnProgress = Callable[[str, int, int], None]
"""Called with the name of a stage, how many events it has done, and how many there are."""

FIRST, LAST = -(2**63), 2**63 - 1

_PAGE_ROWS = 2000
_INLINE_PAYLOAD_BYTES = 8192  # Larger ones are fetched one by one, so that a page has a bounded size.
_SLICE_EXECUTIONS, _SLICE_ROWS = 500, 12_000
_STAND_IN = bytes(SALT_BYTES) + b"null"  # No fold reads a payload; some ask whether there is one.
_TAGGED = (StepFailed.__name__, InputCorrected.__name__, KeyAdded.__name__)
"""Tags are made from their payloads, so these are read."""
_LOOKUP_FIELD = b',"lookup":'
_p = sa.bindparam


def no_progress(stage: str, done: int, total: int) -> None:
    return


class Slice(NamedTuple):
    """The streams that began after one position and up to another, in the order that they began."""

    after: int
    until: int
    streams: list[Rows]  # For each, its rows for `Log.decode`.
    archived: frozenset[str] = frozenset()  # Those of them that have no rows in the projections.


class Log:
    head: Head
    connection: sa.Connection

    def __init__(self, database: Database) -> None:
        self.database, self.tables = database, database.tables
        self.mapper, self._slice_size = LedgerMapper(), _SLICE_EXECUTIONS
        self.archived = ArchivedLog(Archive(database), lambda query, given: self.read(query, **given), _lean)
        c = self.tables.events.c
        hashed, size = (c.position, c.stream, c.version, c.name, c.state), sa.func.length(c.payload)
        inline = sa.case((size <= _INLINE_PAYLOAD_BYTES, c.payload))
        self._page = sa.select(*hashed, c.hash, inline, size).where(c.position > _p("after"))
        self._page = self._page.where(c.position <= _p("until")).order_by(c.position).limit(_PAGE_ROWS)
        self._payload = sa.select(c.payload).where(c.position == _p("position"))
        self._head = sa.select(c.position, c.hash).order_by(c.position.desc()).limit(1)
        self._starts = sa.select(c.position, c.stream, c.state).where(
            c.version == 1, c.position > _p("after"), c.position <= _p("until")
        )
        has_lookup = database.contains(c.state, _LOOKUP_FIELD)
        is_tagged = c.name.in_(_TAGGED) | ((c.name == ExecutionStarted.__name__) & has_lookup)
        self._streams = (
            sa.select(*hashed, sa.type_coerce(c.payload.is_not(None), sa.Integer), sa.case((is_tagged, c.payload)))
            .where(database.among(c.stream, "streams"))
            .order_by(c.stream, c.version)
            .limit(_p("limit"))
        )

    @contextmanager
    def snapshot(self) -> Iterator["Log"]:
        """All reading happens inside one of these, and sees the ledger as it stood at `head`."""
        with self.database.snapshot() as self.connection:
            self.database.announce_reader(self.connection)
            if self.connection.dialect.name == "postgresql":  # Every read here has an index, whatever the statistics.
                self.connection.exec_driver_sql(
                    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"
                    "SET LOCAL idle_in_transaction_session_timeout = 0"
                )
            self.head = next(map(Head._make, self.read(self._head)), EMPTY)
            self.database.wait_until_durable()  # What is read here may leave as an export or an anchor.
            try:
                yield self
            finally:
                self.archived.end_snapshot()

    def read(self, statement: sa.Executable, **parameters: Any) -> Rows:
        return self.connection.execute(statement, parameters).all()

    def rows(
        self, stage: str, progress: OnProgress, payloads: bool = True, after: Head | None = None
    ) -> Iterator[Sequence[Any]]:
        """Every row, by position, with the columns of the events table. Archived ones get their whole hashes again."""
        (before, previous), ledger_id, is_sound = after or EMPTY, str(self.database.ledger_id).encode(), True
        done, total = 0, self.head.position - before
        for done, row in enumerate(self.stored_rows(before if after else FIRST, LAST, payloads), 1):
            hash = row[5]
            if type(hash) is bytes and len(hash) == HASH_BYTES and row[0] != self.head.position:
                is_sound = is_sound and row[0] == before + 1  # After a gap, no hash can be made.
                with suppress(TypeError, AttributeError):
                    row = (*row[:5], event_hash(previous, ledger_id, *row[:5]), row[6])
                if is_sound and not row[5].startswith(hash):
                    is_sound = False
                    self.archived.note_changed(row[0], row[1])
            else:
                is_sound = True
            yield row
            before, previous = row[0], row[5]
            if not done % _PAGE_ROWS:
                progress(stage, done, total)
        progress(stage, done, total)

    def stored_rows(
        self, after: int, until: int, payloads: bool = True, needed: sa.ColumnElement[bool] | None = None
    ) -> Iterator[Sequence[Any]]:
        """As `rows`, with the hashes as they are stored. The database leaves out those that are not `needed`."""
        live = self._live_rows(self._page if needed is None else self._page.where(needed), after, until, payloads)
        if not self.archived.files(after, until, limit=1):
            return live
        archived = self.archived.rows(after, until)
        return heapq.merge(live, archived if payloads else ((*row[:6], None) for row in archived), key=itemgetter(0))

    def slice_after(self, after: int, until: int = LAST) -> Slice:
        """The next one on the way to `until`, which the last one reaches."""
        while True:
            starts, archived, edge = self._next_starts(after, until)
            if (streams := self._read_streams([stream for _, stream, _ in starts], archived)) is not None:
                return Slice(after, until if edge is None else edge, streams, frozenset(archived))

    def slices(self, after: int = FIRST) -> Iterator[Slice]:
        while after < LAST:
            yield (piece := self.slice_after(after))
            after = piece.until

    def executions(
        self,
        stage: str,
        progress: OnProgress,
        flow: str | None = None,
        until: int = LAST,
        newest_first: bool = False,
        after: int = FIRST,
    ) -> Iterator[list[Recorded]]:
        """The history of each execution that began by `until`, with stand-ins for most payloads."""
        done = 0
        while True:
            starts, archived, edge = self._next_starts(after, until, newest_first)
            wanted = [
                stream
                for at, stream, state in starts
                if stream.startswith(ExecutionState.prefix) and (flow is None or flow == self._flow_of(at, state))
            ]
            if (streams := self._read_streams(wanted, archived)) is None:
                continue
            yield from map(self.decode, streams)
            if edge is None:
                break
            after, until = (after, edge - 1) if newest_first else (edge, until)
            done += sum(map(len, streams))
            progress(stage, done, self.head.position)
        progress(stage, self.head.position, self.head.position)

    def visible(self, records: Iterable[Recorded]) -> Iterable[Recorded]:
        """All of them, unless this is a scope's log."""
        return records

    def stream(self, name: str) -> Rows:
        return next(self.streams([name]), []) if name.isprintable() else []

    def streams(self, names: list[str]) -> Iterator[Rows]:
        """Those that exist, in that order."""
        if (found := self._read_streams(names, {})) is None:
            yield from (rows for name in names for rows in self.streams([name]))
            return
        by_name = {rows[0][1]: rows for rows in found}
        archived = self.archived.streams([name for name in names if name not in by_name and type(name) is str])
        by_name |= {name: _lean(rows) for name, rows in archived.items()}
        yield from (by_name[name] for name in names if name in by_name)

    def existing(self, streams: Collection[str]) -> set[str]:
        c = self.tables.events.c
        query = sa.select(c.stream).where(self.database.among(c.stream, "streams"), c.version == 1)
        live = {row[0] for row in self.read(query, streams=packed(streams))} if streams else set()
        return live.union(self.archived.versions(streams))

    def history(self, stream: str) -> list[Recorded]:
        return self.decode(self.stream(stream))

    def decode(self, rows: Rows) -> list[Recorded]:
        to_domain_event, plain = self.mapper.to_domain_event, self._plain
        return [
            to_domain_event(
                LogRow(
                    position, stream, version, name, state, plain(stream, version, state, payload) if has_one else None
                )
            )
            for position, stream, version, name, state, has_one, payload in rows
        ]

    def encryption(self) -> Encryption:
        """As far as the ledger's own events can be read."""
        ledger = LedgerState("")
        with suppress(DamagedLog):
            for row in self.stream(ledger.stream):
                ledger.apply(*self.decode([row]))
        return ledger.encryption

    def _plain(self, stream: str, version: int, state: bytes, payload: object) -> bytes:
        """One that is damaged counts as sealed. The check of the chain names it."""
        if type(payload) is not bytes:
            return _STAND_IN
        if not is_encrypted(payload):
            return payload
        with suppress(ValueError):
            context = event_context(stream, version, self.mapper.digest_in(state))
            if salted := decrypted(self.database.keyring, payload, context):
                return salted
        return bytes(SALT_BYTES) + SEALED

    def _flow_of(self, position: int, state: bytes) -> Any:
        return self.mapper.field_of(position, "ExecutionStarted", state, "flow")

    def _live_rows(self, query: sa.Select[Any], after: int, until: int, payloads: bool) -> Iterator[Sequence[Any]]:
        while page := self.read(query, after=after, until=until):
            for position, stream, version, name, state, hash, payload, size in page:
                if not payloads:
                    payload = None
                elif payload is None and size:
                    payload = self.read(self._payload, position=position)[0][0]
                yield position, stream, version, name, state, hash, payload
            after = page[-1][0]

    def _next_starts(
        self, after: int, until: int, newest_first: bool = False
    ) -> tuple[Rows, dict[str, Rows], int | None]:
        """First events, the rows of those that are archived, and the position that they reach if more may follow."""
        position, size = self.tables.events.c.position, self._slice_size
        query = self._starts.order_by(position.desc() if newest_first else position).limit(size)
        starts = self.read(query, after=after, until=until)
        edge = starts[-1][0] if len(starts) == size else None
        if not self.archived.files(after, until, limit=1):
            return starts, {}, edge
        archived, their_edge = self.archived.starts(after, until, size, newest_first)
        edge = (max if newest_first else min)((each for each in (edge, their_edge) if each is not None), default=None)
        both = sorted(
            [*starts, *((rows[0][0], stream, rows[0][4]) for stream, rows in archived.items())],
            key=itemgetter(0),
            reverse=newest_first,
        )
        near = [each for each in both if edge is None or (each[0] >= edge if newest_first else each[0] <= edge)]
        return near, archived, edge

    def _read_streams(self, names: list[str], archived: dict[str, Rows]) -> list[Rows] | None:
        """None if they are too long to hold together; the caller then asks for fewer."""
        names = [name for name in names if type(name) is str]
        limit = _SLICE_ROWS if len(names) > 1 else LAST
        rows = self.read(self._streams, streams=packed(names), limit=limit)
        if len(rows) == limit:
            self._slice_size = max(len(names) // 4, 1)
            return None
        if len(rows) < _SLICE_ROWS // 3:
            self._slice_size = min(self._slice_size * 2, _SLICE_EXECUTIONS)
        by_stream = defaultdict(list)
        for row in rows:
            by_stream[row[1]].append(row)
        return [own for name in names if (own := by_stream.get(name) or archived.get(name))]


def _lean(rows: Rows) -> Rows:
    """Archived rows, as the query for streams gives those of the database."""
    return [
        (*row[:5], row[6] is not None, row[6] if row[3] in _TAGGED or _LOOKUP_FIELD in row[4] else None) for row in rows
    ]
