"""What the projections should hold, by the log, and where the tables differ from that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ...domain.encryption import Encryption
from ...domain.execution.state import ExecutionState
from ...domain.policy.rate import RatePlace
from ...domain.times import to_micros
from ...projections.tables.due import DueRow, due_row, lane_with
from ...projections.tables.listing import (
    ListingRow,
    Tally,
    activity_of,
    activity_only_in_format_1,
    listing_row,
    tally_of,
)
from ...projections.tables.tags import OWN, PRIVATE, blinded, is_unknown, private_prefix, tag_sources, tags_of
from ...scheduler.writing.changes import Changes, LaneRow
from ...scheduler.writing.encrypting import encrypt
from ...scheduler.writing.projector import children_lane
from ..sql.schema import Tables
from .log import Log, Slice

PAGE = 2000
Key = tuple[Any, ...]


def projection_tables(tables: Tables) -> tuple[sa.Table, ...]:
    return tables.executions, tables.labels, tables.due, tables.tallies, tables.activity, tables.lanes


def misshapen(connection: sa.Connection, tables: Iterable[sa.Table]) -> list[sa.Table]:
    """Those that are missing, or have other columns than they should."""
    inspector = sa.inspect(connection)
    return [
        table
        for table in tables
        if not inspector.has_table(table.name, table.schema)
        or [column["name"] for column in inspector.get_columns(table.name, table.schema)]
        != [each.name for each in table.c]
    ]


class Expected:
    """The rows of some executions."""

    def __init__(self, executions: Iterable[ExecutionState] = ()) -> None:
        self.listing: dict[int, ListingRow] = {}
        self.due: dict[int, DueRow] = {}
        self.batches: dict[str, int] = {}  # The lanes of those that may have children to start or join.
        self.labels: set[tuple[str, int]] = set()
        self._rate_places: list[RatePlace] = []
        for execution in executions:
            self.put(execution)

    def as_changes(self, encryption: Encryption | None = None) -> Changes:
        """Held work's lanes are woken too: the worker that looks finds the hold again, and records nothing new."""
        soonest = dict(self.batches)
        for row in self.due.values():
            soonest[row.lane] = min(row.due_at, soonest.get(row.lane, row.due_at))
        changes = Changes(
            listing=list(self.listing.values()),
            labels=list(self.labels),
            due=list(self.due.values()),
            lanes_woken=[LaneRow(key, lane_with(key).flow, at) for key, at in soonest.items()],
        )
        if encryption and encryption.keys:
            encrypt(changes, encryption, ())
        return changes

    def rate_places(self, now: datetime) -> Changes:
        """Only those that are still taken: the numbers of the others may have been given out again."""
        taken = [(key, number, to_micros(until)) for key, number, until in self._rate_places if until > now]
        return Changes(rate_places=taken)

    def put(self, execution: ExecutionState) -> None:
        self._rate_places += execution.rate_places
        self.listing[execution.position] = listing_row(execution)
        if row := due_row(execution):
            self.due[execution.position] = row
        else:
            self.due.pop(execution.position, None)
        for call in execution.progress.calls.values():
            self.batches[children_lane(call.flow, call.batch, execution.id)] = 0
        if tag_sources(execution):
            self.labels.update((tag, execution.position) for tag in tags_of(execution))


class Counts:
    def __init__(self, of_format_1: bool = False) -> None:
        self._of_format_1 = of_format_1
        self.tallies: Counter[Tally] = Counter()
        self.activity: Counter[tuple[int, str]] = Counter()

    def add(self, execution: ExecutionState) -> None:
        self.tallies[tally_of(execution)] += 1
        for happening in activity_of(execution):
            self.activity[happening] += 1
        if self._of_format_1:
            self.activity.update(activity_only_in_format_1(execution))

    def as_changes(self) -> Changes:
        """To be added to the tables' counts."""
        return Changes(
            tallies=[(*key, count) for key, count in self.tallies.items() if count],
            activity=[(*key, count) for key, count in self.activity.items() if count],
        )

    def by_table(self, tables: Tables) -> dict[sa.Table, Counter[Any]]:
        return {tables.tallies: self.tallies, tables.activity: self.activity}


def stored_counts(connection: sa.Connection, table: sa.Table) -> dict[Key, Any]:
    return {tuple(row[:-1]): row[-1] for row in connection.execute(table.select()) if row[-1] != 0}


def differences(log: Log, piece: Slice, expected: Expected, encryption: Encryption) -> Iterator[tuple[int, str]]:
    """The position of each execution whose rows are wrong, and how."""
    tables = log.tables
    for table, wanted, row_type in (
        (tables.executions, expected.listing, ListingRow),
        (tables.due, expected.due, DueRow),
    ):
        query = (
            sa.select(*table.c[row_type._fields])
            .where(within(table, piece))
            .order_by(table.c.position)
            .limit(len(wanted) + PAGE)
        )
        stored = {row[0]: tuple(row) for row in log.read(query)}
        if stored != wanted:
            for position in stored.keys() | wanted.keys():
                if stored.get(position) != wanted.get(position):
                    yield position, _contrast(table, stored.get(position), wanted.get(position))
    query = tables.labels.select().where(within(tables.labels, piece)).limit(len(expected.labels) + PAGE)
    found = set(map(tuple, log.read(query)))
    labels = expected.labels if tables.format > 1 else {each for each in expected.labels if not each[0].startswith(OWN)}
    if encryption.keys:
        unknown = {each for each in labels if is_unknown(each[0])}
        labels, found = (_comparable(each, unknown, encryption.usable_secret) for each in (labels, found))
    for label, position in labels ^ found:
        yield (
            position,
            f"{tables.labels.name} {'has the stray' if (label, position) in found else 'lacks the'} label {label!r}",
        )


def _comparable(tags: set[Any], unknown: set[tuple[str, int]], secret: bytes | None) -> set[Any]:
    """Blinded, whether or not `encrypt` has reached them, and without those that cannot be made here."""
    if secret is None:
        return {(tag, position) for tag, position in tags if not tag.startswith(PRIVATE)}
    return {
        (blinded(tag, secret), position) for tag, position in tags if (private_prefix(tag), position) not in unknown
    }


def within(table: sa.Table, piece: Slice) -> sa.ColumnElement[bool]:
    return (table.c.position > piece.after) & (table.c.position <= piece.until)


def _contrast(table: sa.Table, stored: Key | None, wanted: Key | None) -> str:
    if stored is None or wanted is None:
        return f"{table.name} lacks its row" if wanted else f"{table.name} has a row that the log does not give"
    wrong = [
        f"{column.name} is {found!r:.80}, not {str(right) if isinstance(right, str) else right!r}"
        for column, found, right in zip(table.c, stored, wanted, strict=False)
        if found != right
    ]
    return f"in {table.name}, {'; '.join(wrong)}"
