"""What the projections should hold, by the log, and where the tables differ from that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import orjson
import sqlalchemy as sa

from ...domain.execution.state import ExecutionState
from ...domain.names import label_text
from ...projections.tables.due import DueRow, due_row, lane_with
from ...projections.tables.listing import ListingRow, Tally, activity_of, label_rows, listing_row, tally_of
from ...scheduler.writing.changes import Changes, LaneRow
from ..sql.dialects.database import Rows, packed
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
        self.labels: set[tuple[str, int]] = set()
        for execution in executions:
            self.put(execution)

    def as_changes(self) -> Changes:
        """Held work's lanes are woken too: the worker that looks finds the hold again, and records nothing new."""
        soonest: dict[str, int] = {}
        for row in self.due.values():
            soonest[row.lane] = min(row.due_at, soonest.get(row.lane, row.due_at))
        return Changes(
            listing=list(self.listing.values()),
            labels=list(self.labels),
            due=list(self.due.values()),
            lanes_woken=[LaneRow(key, lane_with(key).flow, at) for key, at in soonest.items()],
        )

    def put(self, execution: ExecutionState) -> None:
        self.listing[execution.position] = listing_row(execution)
        if row := due_row(execution):
            self.due[execution.position] = row
        else:
            self.due.pop(execution.position, None)
        if execution.origin.labels:
            self.labels.update(label_rows(execution))


class Counts:
    def __init__(self) -> None:
        self.tallies: Counter[Tally] = Counter()
        self.activity: Counter[tuple[int, str]] = Counter()

    def add(self, execution: ExecutionState) -> None:
        self.tallies[tally_of(execution)] += 1
        for happening in activity_of(execution):
            self.activity[happening] += 1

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


def differences(log: Log, piece: Slice, expected: Expected) -> Iterator[tuple[int, str]]:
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
    if expected.labels:
        query = tables.labels.select().where(log.database.among(tables.labels.c.label, "labels"))
        found = log.read(
            query.where(within(tables.labels, piece)), labels=packed({each for each, _ in expected.labels})
        )
        for label, position in expected.labels - set(map(tuple, found)):
            yield position, f"{tables.labels.name} lacks the label {label!r}"


def within(table: sa.Table, piece: Slice) -> sa.ColumnElement[bool]:
    return (table.c.position > piece.after) & (table.c.position <= piece.until)


def stray_labels(log: Log, after: Key | None) -> tuple[Rows, Key | None]:
    """In the next page of labels, those that their execution does not have; and where the page ends."""
    labels, executions = log.tables.labels, log.tables.executions
    own = sa.select(executions.c.labels).where(executions.c.position == labels.c.position).scalar_subquery()
    query = sa.select(*labels.c, own).order_by(*labels.c).limit(PAGE)
    page = log.read(query if after is None else query.where(sa.tuple_(*labels.c) > sa.tuple_(*after)))
    strays = [(label, position) for label, position, listed in page if not _is_among(label, listed)]
    return strays, tuple(page[-1][:2]) if len(page) == PAGE else None


def _is_among(label: str, listed: str | None) -> bool:
    try:
        return any(label == label_text(*each) for each in orjson.loads(listed or "{}").items())
    except (orjson.JSONDecodeError, AttributeError):
        return False


def _contrast(table: sa.Table, stored: Key | None, wanted: Key | None) -> str:
    if stored is None or wanted is None:
        return f"{table.name} lacks its row" if wanted else f"{table.name} has a row that the log does not give"
    wrong = [
        f"{column.name} is {found!r:.80}, not {str(right) if isinstance(right, str) else right!r}"
        for column, found, right in zip(table.c, stored, wanted, strict=False)
        if found != right
    ]
    return f"in {table.name}, {'; '.join(wrong)}"
