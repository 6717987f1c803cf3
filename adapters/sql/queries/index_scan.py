"""Finding one page of executions by walking an index in order, and stopping when the page is full.

The walk is chosen here and not by the database, whose statistics cannot know that all the failures of one
cause are a month old. Only a label beside another condition can cost more than its page: that walks the
smaller of the two sets until enough of it lies in the other. So can a search for those without a failure.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa

from ....projections.tables.listing import ListingRow
from ..dialects.database import Database, Rows, T, once_more_if_disconnected, packed, unindexed
from ..schema import STRETCH_BITS, disguised, stretch_of

_LABEL_SAMPLE = 100
_ZERO = sa.literal_column("0", sa.Integer)
_CAUSE = ("flow", "status", "step", "error", "error_status")
_BLANKS = ("", 0)  # The tallies have them where the list has NULL.
_ONLY_INDEXES = ";".join(
    f"SET LOCAL {setting} = off"
    for setting in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_incremental_sort", "jit")
)

Condition = sa.ColumnElement[bool]


class Wanted(NamedTuple):
    values: dict[str, list[Any]]  # For columns that the list and the tallies share.
    labels: list[str]
    since: int | None
    until: int | None


class Read(NamedTuple):
    database: Database
    connection: sa.Connection

    @property
    def on_postgres(self) -> bool:
        return self.connection.dialect.name == "postgresql"

    def rows(self, statement: sa.Executable, **parameters: Any) -> Rows:
        return self.connection.execute(statement, parameters).all()


def read_by_index(database: Database, find: Callable[[Read], T]) -> T:
    """In one snapshot, so that the tallies and the list agree."""

    def attempt() -> T:
        with database.snapshot() as connection:
            read = Read(database, connection)
            if read.on_postgres:
                connection.exec_driver_sql(_ONLY_INDEXES)
            return find(read)

    return once_more_if_disconnected(attempt)


def _end(column: sa.ColumnElement[Any], pick: Any) -> sa.ScalarSelect[Any]:
    return sa.select(pick(column)).scalar_subquery()


class IndexScan:
    def __init__(self, read: Read, wanted: Wanted, limit: int, oldest_first: bool) -> None:
        self._read, self._wanted, self._limit, self._oldest_first = read, wanted, limit, oldest_first
        self._tables = read.database.tables
        self._lowest, self._highest = 0, 2**62
        self._wants_no_failure = wanted.values.get("error") == [""]

    def rows(self, after: int | None) -> list[ListingRow]:
        self._narrow(after)
        if self._lowest > self._highest:
            return []
        executions = self._tables.executions
        if self._wanted.labels:
            query = self._by_smallest_set()
        elif self._wanted.values:
            query = self._by_groups()
        else:
            everything = self._first(executions.select().where(*self._in_time(executions)), executions.c.position)
            return list(map(ListingRow._make, self._read.rows(everything)))
        whole = executions.select().where(self._read.database.among(executions.c.position, "positions"))
        rows = self._read.rows(whole, positions=packed([position for (position,) in self._read.rows(query)]))
        return sorted(map(ListingRow._make, rows), reverse=not self._oldest_first)

    def _narrow(self, after: int | None) -> None:
        if self._wanted.since is not None or self._wanted.until is not None:
            self._narrow_to_stretches_in_time()
        if after is not None and self._oldest_first:
            self._lowest = max(self._lowest, after + 1)
        elif after is not None:
            self._highest = min(self._highest, after - 1)

    def _narrow_to_stretches_in_time(self) -> None:
        c, since, until = self._tables.executions.c, self._wanted.since, self._wanted.until
        in_time = [] if since is None else [c.started_at >= since]
        in_time += [] if until is None else [c.started_at < until]
        [(first, last)] = self._read.rows(sa.select(*(_end(c.position, pick) for pick in (sa.func.min, sa.func.max))))
        if first is None:
            return
        first, last = first >> STRETCH_BITS, last >> STRETCH_BITS

        def first_with_any(start: int, step: int, beyond: int) -> int:
            tried = sa.select(unindexed(sa.cast(start, sa.BigInteger)).label("number")).cte(recursive=True)
            number = tried.c.number
            one = sa.select(c.started_at).where(stretch_of(c.position) == number, *in_time).order_by(c.started_at)
            has_none = one.limit(1).scalar_subquery().is_(None) if self._read.on_postgres else ~one.exists()
            tried = tried.union_all(sa.select(number + step).where(number != beyond, has_none))
            return start + step * (int(self._read.rows(sa.select(sa.func.count()).select_from(tried))[0][0]) - 1)

        low = first_with_any(first, +1, last + 1)
        high = last if low > last else first_with_any(last, -1, low)
        self._lowest, self._highest = low << STRETCH_BITS, (high + 1 << STRETCH_BITS) - 1

    def _by_smallest_set(self) -> sa.Select[Any]:
        labels, values = self._wanted.labels, self._wanted.values
        if len(labels) == 1 and not values:
            return self._by_label(labels[0])
        size, rarest = min((self._estimated_size(label), label) for label in labels)
        tallied = sa.select(sa.func.sum(self._tables.tallies.c.executions)).where(*self._matches(self._tables.tallies))
        if values and (self._read.rows(tallied)[0][0] or 0) < size:
            return self._by_groups()
        return self._by_label(rarest)

    def _estimated_size(self, label: str) -> float:
        """From how far back its newest executions reach."""
        c = self._tables.labels.c
        newest = sa.select(c.position).where(c.label == label).order_by(c.position.desc()).limit(_LABEL_SAMPLE)
        position = newest.subquery().c.position
        [(count, low, high)] = self._read.rows(sa.select(sa.func.count(), sa.func.min(position), sa.func.max(position)))
        return float(count if count < _LABEL_SAMPLE else count * high / (high - low))

    def _by_label(self, label: str) -> sa.Select[Any]:
        c, row = self._tables.labels.c, self._tables.executions
        query = sa.select(c.position).where(c.label == label, *self._labelled(c.position, but=label))
        if conditions := [*self._matches(row), *self._in_time(row)]:
            fits = sa.select(sa.and_(*conditions)).where(row.c.position == c.position).scalar_subquery()
            query = query.where(fits)
        return self._first(query, c.position)

    def _by_groups(self) -> sa.Select[Any]:
        """The tallies name the groups that match. An index keeps each in order, so each gives its own first page."""
        values, tallies = self._wanted.values, self._tables.tallies
        by_cause = values.keys() - {"flow", "status"} and not self._wants_no_failure
        key = _CAUSE if by_cause else ("flow", "status") if "flow" in values else ("status",)
        matching = sa.select(*(tallies.c[name] for name in key)).where(
            tallies.c.executions > 0, *self._matches(tallies)
        )
        groups = matching.distinct().subquery()
        if by_cause:  # There may be thousands, of which only those that begin soonest can reach the page.
            begins = sa.select(groups, self._in_group(groups, key).limit(1).scalar_subquery().label("position"))
            edge = self._directed(sa.literal_column("position")).nulls_last()
            groups = begins.order_by(edge).limit(self._limit).subquery()
        pages = self._in_group(groups, key)
        if self._read.on_postgres:
            found: sa.FromClause = pages.lateral()
            joined = groups.join(found, sa.true())
        else:
            found = self._tables.executions
            joined = groups.outerjoin(found, found.c.position.in_(pages))  # An outer join is never reordered.
        position = unindexed(found.c.position)
        merged = sa.select(position).select_from(joined).where(sa.func.coalesce(position, _ZERO) > 0)
        return merged.order_by(self._directed(position)).limit(self._limit)

    def _in_group(self, groups: sa.Subquery, key: Iterable[str]) -> sa.Select[Any]:
        row = self._tables.executions.alias()
        lead, *others = key
        only_by_cause = "error" in others and not self._read.on_postgres
        query = sa.select(row.c.position).where(*self._in_time(row), *self._labelled(row.c.position))
        if self._wants_no_failure:  # The index by cause leaves those out.
            query = query.where(row.c.error.is_(None))
        for name in others if self._read.on_postgres else key:
            if only_by_cause and name in ("flow", "status"):
                query = query.where(disguised(row.c[name]) == disguised(groups.c[name]))
            elif name == "error_status":  # As the index has it.
                query = query.where(sa.func.coalesce(row.c[name], _ZERO) == unindexed(groups.c[name]))
            else:
                query = query.where(row.c[name] == groups.c[name])
        if self._read.on_postgres:
            # Given plain equality it may walk the primary key and filter. This order only the one index has.
            only = sa.func.any(sa.func.array_append(sa.text("'{}'::text[]"), groups.c[lead]))
            query = query.where(row.c[lead] == only).order_by(self._directed(row.c[lead]))
        return self._first(query, row.c.position).correlate(groups)

    def _first(self, query: sa.Select[Any], position: sa.ColumnElement[Any]) -> sa.Select[Any]:
        within = position.between(self._lowest, self._highest)
        return query.where(within).order_by(self._directed(position)).limit(self._limit)

    def _directed(self, column: sa.ColumnElement[Any]) -> sa.UnaryExpression[Any]:
        return column.asc() if self._oldest_first else column.desc()

    def _matches(self, table: sa.FromClause) -> list[Condition]:
        is_list = table is self._tables.executions
        return [
            table.c[name].is_(None) if is_list and values[0] in _BLANKS else table.c[name].in_(values)
            for name, values in self._wanted.values.items()
        ]

    def _in_time(self, table: sa.FromClause) -> list[Condition]:
        started_at, since, until = unindexed(table.c.started_at), self._wanted.since, self._wanted.until
        return ([] if since is None else [started_at >= since]) + ([] if until is None else [started_at < until])

    def _labelled(self, position: sa.ColumnElement[Any], but: str | None = None) -> Iterable[Condition]:
        return (has_tag(self._tables.labels, label, position) for label in self._wanted.labels if label != but)


def has_tag(labels: sa.Table, tag: str, position: sa.ColumnElement[Any]) -> Condition:
    """A look-up by key for one row. EXISTS could be turned into a join with the whole label."""
    has = labels.alias()
    found = sa.select(has.c.position).where(has.c.label == tag, has.c.position == position)
    return found.correlate_except(has).scalar_subquery().is_not(None)
