"""Remakes the projections from the log while workers keep writing.

Executions are folded outside the write lock, a slice at a time. The lock is taken only to mend a slice that is
wrong, so a rebuild that is cut short has left nothing worse than it found, and can simply be run again.
"""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import sqlalchemy as sa

from ...domain.errors import NotAllowed
from ...domain.events import Recorded
from ...domain.execution import ExecutionState
from ...projections.due import DueRow, lane_with
from ...projections.past import Past
from ...scheduler.store import LaneRow
from ..sql.database import Insert
from ..sql.schema import Tables
from ..sql.store import SqlStore
from ..sql.transaction import SqlTransaction
from .comparing import (
    PAGE,
    Counts,
    Expected,
    Key,
    differences,
    misshapen,
    projection_tables,
    stored_counts,
    stray_labels,
    within,
)
from .lanes import is_usable, remake_chore_lanes
from .log import FIRST, LAST, Log, Progress, Slice

_MARK = "\x1frebuild"  # The name of its memo; no user's name has that character.
_FLOWS_AT_ONCE = 200


@dataclass(frozen=True)
class Rebuilt:
    events: int
    executions: int
    mended: int  # Executions whose rows were wrong, missing or stray.


class Rebuild:
    def __init__(self, store: SqlStore, progress: Progress) -> None:
        self._store, self._progress, self._log = store, progress, Log(store.database)
        self._tables, self._token = store.database.tables, secrets.token_hex(8)
        self._counts, self._events, self._executions, self._mended = Counts(), 0, 0, 0

    def run(self) -> Rebuilt:
        head, counted = self._begin()
        self._drop_unusable_lanes()
        after = FIRST
        while after < head:
            after = self._mend_slice(after, head)
            self._progress("Rebuilding", min(self._events, head), head)
        self._drop_stray_labels()
        self._remake_chore_lanes()
        self._correct_counts(counted)
        self._progress("Rebuilding", head, head)
        return Rebuilt(head, self._executions, self._mended)

    def _begin(self) -> tuple[int, dict[sa.Table, dict[Key, int]]]:
        """Returns the head's position, and what the counts said at that position."""
        tables = self._tables
        with self._store.transaction() as transaction:
            connection, head = transaction.connection, transaction.log.head.position
            _restore_tables(connection, tables)
            for table in (tables.executions, tables.due):
                self._mended += connection.execute(table.delete().where(table.c.position > head)).rowcount
            counted = {table: stored_counts(connection, table) for table in self._counts.by_table(tables)}
            for table, counts in counted.items():
                if not all(type(count) is int and abs(count) < 2**48 for count in counts.values()):
                    connection.execute(table.delete())
                    counts.clear()
            self._store.database.insert(connection, Insert.updating(tables.memos), [(_MARK, head, self._token)])
            transaction.commit(wake_workers=False)
        return head, counted

    def _mend_slice(self, after: int, head: int) -> int:
        with self._log.snapshot() as log:
            piece = log.slice_after(after, head)
            expected = Expected(self._fold(piece, head))
            wrong = {position for position, _ in differences(log, piece, expected)}
        self._mended += len(wrong)
        if wrong or expected.due:
            with self._store.transaction() as transaction:
                if wrong:
                    self._replace_rows(transaction, piece, expected)
                wake_lanes(transaction, expected.due.values())
                transaction.commit(wake_workers=True)
        return piece.until

    def _fold(self, piece: Slice, head: int) -> Iterator[ExecutionState]:
        """Each execution as it is now. It is counted as it was at `head`."""
        for rows in piece.streams:
            if ExecutionState.id_in(rows[0][1]) is not None:
                history = self._log.unseal(rows)
                then = history if history[-1].position <= head else [each for each in history if each.position <= head]
                execution = folded(then)
                self._counts.add(execution)
                for recorded in history[len(then) :]:
                    execution.apply(recorded)
                self._events, self._executions = self._events + len(then), self._executions + 1
                yield execution

    def _replace_rows(self, transaction: SqlTransaction, piece: Slice, expected: Expected) -> None:
        streams = {ExecutionState.prefix + row.id for row in expected.listing.values()}
        if moved := streams.intersection(transaction.log.streams_after(self._log.head.position)):
            for _, history in groupby(transaction.log.read(moved), attrgetter("originator_id")):
                expected.put(folded(history))
        for table in (self._tables.executions, self._tables.due):
            transaction.connection.execute(table.delete().where(within(table, piece)))
        save_rows(transaction, expected)

    def _drop_stray_labels(self) -> None:
        labels, after = self._tables.labels, None
        query = labels.delete().where(labels.c.label == sa.bindparam("text"), labels.c.position == sa.bindparam("at"))
        while True:
            with self._log.snapshot() as log:
                strays, after = stray_labels(log, after)
            if strays:
                self._mended += len(strays)
                with self._store.transaction() as transaction:
                    transaction.connection.execute(query, [{"text": text, "at": at} for text, at in strays])
                    transaction.commit(wake_workers=False)
            if after is None:
                return

    def _drop_unusable_lanes(self) -> None:
        """First of all, since one of them fails every worker's look."""
        lanes, unusable = self._tables.lanes, []
        with self._log.snapshot() as log:
            past, query = Past(log.history), lanes.select().order_by(lanes.c.key).limit(PAGE)
            page = log.read(query)
            while page:
                rows = map(LaneRow._make, page)
                unusable += [row.key for row in rows if not is_usable(row, lambda name: past.flow(name).before(LAST))]
                page = log.read(query.where(lanes.c.key > sa.literal(page[-1][0])))
        if unusable:
            with self._store.transaction() as transaction:
                drop = lanes.delete().where(lanes.c.key == sa.bindparam("unusable"))
                transaction.connection.execute(drop, [{"unusable": key} for key in unusable])
                transaction.commit(wake_workers=False)

    def _remake_chore_lanes(self) -> None:
        names = self._store.flow_names()
        for start in range(0, len(names), _FLOWS_AT_ONCE):
            with self._store.transaction() as transaction:
                remake_chore_lanes(transaction, names[start : start + _FLOWS_AT_ONCE])
                transaction.commit(wake_workers=True)

    def _correct_counts(self, counted: dict[sa.Table, dict[Key, int]]) -> None:
        """Workers only add what their events change, so counts that were off at the start are off by the same now."""
        memos = self._tables.memos
        with self._store.transaction() as transaction:
            connection = transaction.connection
            mark = memos.delete().where(memos.c.name == _MARK, memos.c.value == self._token)
            is_latest = connection.execute(mark).rowcount  # Two rebuilds must not both make the correction.
            for table, right in self._counts.by_table(self._tables).items():
                if dict(right) == counted[table]:
                    continue
                if not is_latest:
                    raise NotAllowed("Another rebuild began after this one and takes over. Let that one finish.")
                counts = Counter(stored_counts(connection, table))
                counts.update(right)
                counts.subtract(counted[table])
                connection.execute(table.delete())
                rows = [(*key, count) for key, count in counts.items() if count]
                self._store.database.insert(connection, Insert(table), rows)
            transaction.commit(wake_workers=False)


def _restore_tables(connection: sa.Connection, tables: Tables) -> None:
    for table in misshapen(connection, projection_tables(tables)):
        table.drop(connection, checkfirst=True)
    tables.metadata.create_all(connection)
    for index in (index for table in projection_tables(tables) for index in table.indexes):
        if connection.dialect.name == "sqlite":  # Where an index on an expression cannot be looked up.
            connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
        else:
            index.create(connection, checkfirst=True)


def folded(history: Iterable[Recorded]) -> ExecutionState:
    execution = ExecutionState.fold(None, history)
    assert execution is not None
    return execution


def save_rows(transaction: SqlTransaction, expected: Expected) -> None:
    transaction.listing.save(list(expected.listing.values()), list(expected.labels))
    transaction.lanes.save_due(list(expected.due.values()), [])


def wake_lanes(transaction: SqlTransaction, rows: Iterable[DueRow]) -> None:
    """Held work too: the worker that looks finds the hold again, and records nothing new."""
    soonest: dict[str, int] = {}
    for row in rows:
        soonest[row.lane] = min(row.due_at, soonest.get(row.lane, row.due_at))
    transaction.lanes.wake([LaneRow(key, lane_with(key).flow, at) for key, at in soonest.items()])
