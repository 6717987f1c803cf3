"""Remakes the projections from the log while workers keep writing.

Executions are folded a slice at a time, and a slice that is wrong is mended by a commit like any other, which
checks that they have not moved on. So a rebuild that is cut short has left nothing worse than it found, and
can simply be run again.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from ...domain.errors import NotAllowed
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...projections.verification.past import Past
from ...scheduler.writing.changes import Changes, StaleRead
from ..sql.schema import Tables
from ..sql.store import SqlStore
from .comparing import (
    PAGE,
    Counts,
    Expected,
    Key,
    differences,
    misshapen,
    projection_tables,
    stored_counts,
)
from .lanes import is_usable, maintenance_lanes
from .log import FIRST, LAST, Log, OnProgress, Slice
from .times import rebuild_time_bounds

_MARK = "\x1frebuild"  # The name of its memo; no user's name has that character.
_FLOWS_AT_ONCE = 200


@dataclass(frozen=True)
class Rebuilt:
    events: int
    executions: int
    mended: int  # Executions whose rows were wrong, missing or stray.


class Rebuild:
    def __init__(self, store: SqlStore, progress: OnProgress) -> None:
        self._store, self._progress, self._log = store, progress, Log(store.database)
        self._tables, self._token = store.database.tables, secrets.token_hex(8)
        self._counts, self._events, self._executions, self._mended = Counts(), 0, 0, 0

    def run(self) -> Rebuilt:
        head, counted = self._begin()
        self._drop_unusable_lanes()
        rebuild_time_bounds(self._store)
        after = FIRST
        while after < head:
            after = self._mend_slice(after, head)
            self._progress("Rebuilding", min(self._events, head), head)
        self._remake_maintenance_lanes()
        self._correct_counts(counted)
        self._progress("Rebuilding", head, head)
        return Rebuilt(head, self._executions, self._mended)

    def _begin(self) -> tuple[int, dict[sa.Table, dict[Key, int]]]:
        """Returns the head's position, and what the counts said at that position."""
        tables, database = self._tables, self._store.database
        database.check_writable()
        if (encryption := self._store.ledger().encryption).is_beyond(self._store.key_ids):
            raise encryption.refusal(self._store.key_ids, "it cannot remake the index of lookups and error types")
        with database.connect() as connection:
            _restore_tables(connection, tables)
        self._store.commit(Changes(memos=[(_MARK, 0, self._token)]))
        self._drop_unusable_rows()
        with self._log.snapshot() as log:
            counted = {table: stored_counts(log.connection, table) for table in self._counts.by_table(tables)}
            return log.head.position, counted

    def _drop_unusable_rows(self) -> None:
        """Those past the log's end, and counts that are no numbers. No commit has written any of them."""
        tables = self._tables
        head = sa.select(sa.func.coalesce(sa.func.max(tables.events.c.position), 0)).scalar_subquery()
        with self._store.database.connect() as connection:
            for table in (tables.executions, tables.due, tables.labels):
                self._mended += self._delete(connection, table, table.c.position > head)
            for table in self._counts.by_table(tables):
                for key, count in stored_counts(connection, table).items():
                    if not (type(count) is int and abs(count) < 2**48):
                        self._delete(connection, table, sa.tuple_(*table.primary_key) == key)

    def _delete(self, connection: sa.Connection, table: sa.Table, where: sa.ColumnElement[bool]) -> int:
        return self._store.database.patiently(lambda: connection.execute(table.delete().where(where)).rowcount)

    def _mend_slice(self, after: int, head: int) -> int:
        with self._log.snapshot() as log:
            piece = log.slice_after(after, head)
            executions = {each.stream: each for each in self._fold(piece, head)}
            archived = {executions.pop(stream).position for stream in piece.archived & executions.keys()}
            expected = Expected(executions.values())
            wrong = {position for position, _ in differences(log, piece, expected, log.encryption())}
        self._mended += len(wrong)
        if wrong:
            self._replace_rows(piece, executions, archived - wrong)
        elif expected.due or expected.batches:
            self._store.commit(Changes(lanes_woken=expected.as_changes().lanes_woken))
        if not (places := expected.rate_places(self._store.now())).is_empty:
            self._store.commit(places)
        return piece.until

    def _fold(self, piece: Slice, head: int) -> Iterator[ExecutionState]:
        """Each execution as it is now. It is counted as it was at `head`."""
        for rows in piece.streams:
            if ExecutionState.id_in(rows[0][1]) is not None:
                history = self._log.decode(rows)
                then = history if history[-1].position <= head else [each for each in history if each.position <= head]
                execution = ExecutionState.of(then)
                self._counts.add(execution)
                for recorded in history[len(then) :]:
                    execution.apply(recorded)
                self._events, self._executions = self._events + len(then), self._executions + 1
                yield execution

    def _replace_rows(self, piece: Slice, executions: dict[str, ExecutionState], spared: set[int]) -> None:
        """An execution that moves on meanwhile is left to the next try, so that it cannot hold up the rest.

        Those at the positions `spared` are archived, and may be coming back with their rows.
        """
        left = list(executions)
        own = sorted(spared.union(each.position for each in executions.values()))
        gaps = zip([piece.after, *own], [*(position - 1 for position in own), piece.until], strict=True)
        strays = [(after, until) for after, until in gaps if after < until]
        while left or strays:
            trying = left
            while True:
                changes = Expected(executions[stream] for stream in trying).as_changes(self._store.ledger().encryption)
                changes.versions_with_priority = [(stream, executions[stream].version) for stream in trying]
                changes.ranges_cleared = strays + [(row.position - 1, row.position) for row in changes.listing]
                try:
                    self._store.commit(changes)
                    break
                except StaleRead as conflict:
                    trying = [stream for stream in trying if stream not in conflict.keys]
            left, strays = list(set(left).difference(trying)), []
            executions |= {
                stream: ExecutionState.of(history) for stream, history in self._store.read(left).all_readable().items()
            }

    def _drop_unusable_lanes(self) -> None:
        """First of all, since one of them fails every worker's look."""
        lanes, unusable = self._tables.lanes, []
        with self._log.snapshot() as log:
            past, query = Past(log.history), lanes.select().order_by(lanes.c.key).limit(PAGE)
            page = log.read(query)
            while page:
                unusable += [row[0] for row in page if not is_usable(row, lambda name: past.flow(name).before(LAST))]
                page = log.read(query.where(lanes.c.key > sa.literal(page[-1][0])))
        with self._store.database.connect() as connection:
            for key in unusable:
                self._delete(connection, lanes, lanes.c.key == sa.literal(key))

    def _remake_maintenance_lanes(self) -> None:
        streams = [FlowState.prefix + name for name in self._store.flow_names()]
        for start in range(0, len(streams), _FLOWS_AT_ONCE):
            histories = self._store.read(streams[start : start + _FLOWS_AT_ONCE]).events.values()
            self._store.commit(maintenance_lanes(histories, self._store.now()))

    def _correct_counts(self, counted: dict[sa.Table, dict[Key, int]]) -> None:
        """Workers only add what their events change, so counts that were off at the start are off by the same now."""
        for table, right in self._counts.by_table(self._tables).items():
            right.subtract(counted[table])
        correction = self._counts.as_changes()
        if not correction.is_empty:
            # Two rebuilds must not both make it.
            correction.memos_read, correction.memos = [(_MARK, self._token)], [(_MARK, 0, "")]
            try:
                self._store.commit(correction)
            except StaleRead:
                raise NotAllowed("Another rebuild began after this one and takes over. Let that one finish.") from None
            with self._store.database.connect() as connection:
                for table in counted:
                    self._delete(connection, table, list(table.c)[-1] == 0)


def _restore_tables(connection: sa.Connection, tables: Tables) -> None:
    for table in misshapen(connection, (*projection_tables(tables), tables.time_bounds)):
        table.drop(connection, checkfirst=True)
    tables.metadata.create_all(connection)
    for index in (index for table in projection_tables(tables) for index in table.indexes):
        if connection.dialect.name == "sqlite":  # Where an index on an expression cannot be looked up.
            connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
        else:
            index.create(connection, checkfirst=True)
