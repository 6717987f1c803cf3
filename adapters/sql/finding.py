"""Reads of the execution list and of the counts kept beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

import sqlalchemy as sa

from ...domain.errors import InvalidArgument, nearest
from ...domain.names import checked_labels, checked_name, label_text
from ...domain.times import as_utc, to_micros
from ...domain.vocabulary import Ending, ErrorKind, Status
from ...projections.listing import ListingRow
from .database import Database

MAX_PAGE = 10_000
_ERRORS = (*ErrorKind, Ending.LOST, Ending.LOOP_GUARD, Ending.CANCELLED)


class Filter(TypedDict, total=False):
    """Which executions. All that is given must hold."""

    flow: str | None
    status: str | Sequence[str] | None
    step: str | None
    """The step of the failure that it has not got past."""
    error: str | int | None
    """That failure's kind, or its HTTP status."""
    labels: Mapping[str, str] | None
    since: datetime | None
    """Started at or after."""
    until: datetime | None
    """Started before."""


@dataclass(frozen=True)
class Count:
    """How many executions share a flow, a status and a cause."""

    flow: str
    status: Status
    step: str | None
    error: str | None
    error_status: int | None
    executions: int


class Finder:
    def __init__(self, database: Database) -> None:
        self._database, self._tables = database, database.tables

    def page(self, filter: Filter, limit: int, after: int | None, oldest_first: bool) -> list[ListingRow]:
        """By position, so a page costs the same however deep it lies."""
        executions, labels = self._tables.executions, self._tables.labels
        query, position = executions.select().where(*self._conditions(filter)), executions.c.position
        for label in (checked_labels(filter.get("labels")) or {}).items():
            has = labels.alias()
            query = query.join(has, (has.c.position == executions.c.position) & (has.c.label == label_text(*label)))
            position = has.c.position
        if after is not None:
            after = _checked_number(after, "after", 0, 2**62)
            query = query.where(position > after if oldest_first else position < after)
        query = query.order_by(position if oldest_first else position.desc()).limit(_checked_limit(limit))
        statuses = _statuses(filter)
        if not statuses and filter.get("flow") and not filter.get("labels"):
            statuses = list(Status)
        if len(statuses) > 1:  # The indexes are ordered within a status, so each gives its own first page.
            pages = [query.where(executions.c.status == each.value).subquery().select() for each in statuses]
            merged = sa.union_all(*pages).subquery()
            query = (
                merged.select().order_by(merged.c.position if oldest_first else merged.c.position.desc()).limit(limit)
            )
        elif statuses:
            query = query.where(executions.c.status == statuses[0].value)
        return list(map(ListingRow._make, self._database.rows(query)))

    def due(self, flow: str | None, until: datetime | None, limit: int) -> list[ListingRow]:
        c = self._tables.executions.c
        query = self._tables.executions.select().where(c.next_rerun_at.is_not(None), *self._conditions({"flow": flow}))
        if until is not None:
            query = query.where(c.next_rerun_at <= to_micros(as_utc(until)))
        query = query.order_by(c.next_rerun_at, c.position).limit(_checked_limit(limit))
        return list(map(ListingRow._make, self._database.rows(query)))

    def counts(self, flow: str | None) -> list[Count]:
        tallies = self._tables.tallies
        query = tallies.select().where(tallies.c.executions > 0)
        if flow is not None:
            query = query.where(tallies.c.flow == checked_name(flow, "flow"))
        return [
            Count(flow, Status(status), step or None, error or None, error_status or None, executions)
            for flow, status, step, error, error_status, executions in self._database.rows(query)
        ]

    def _conditions(self, filter: Filter) -> list[sa.ColumnElement[bool]]:
        for key in filter.keys() - Filter.__annotations__.keys():
            raise InvalidArgument(f"Unknown filter {key!r}.{nearest(key, Filter.__annotations__)}")
        c, conditions = self._tables.executions.c, []
        for column, name in ((c.flow, filter.get("flow")), (c.step, filter.get("step"))):
            if name is not None:
                conditions.append(column == checked_name(name, column.name))
        error = filter.get("error")
        if error is not None or filter.get("step") is not None:
            conditions.append(c.error.is_not(None))  # Lets the partial index serve.
        if isinstance(error, int) or (isinstance(error, str) and error.isdecimal() and len(error) < 4):
            conditions.append(c.error_status == _checked_number(int(error), "An HTTP status", 1, 999))
        elif error is not None:
            conditions.append(c.error == _one_of(error, _ERRORS, "kind of error"))
        if since := filter.get("since"):
            conditions.append(c.started_at >= to_micros(as_utc(since)))
        if until := filter.get("until"):
            conditions.append(c.started_at < to_micros(as_utc(until)))
        return conditions


def _statuses(filter: Filter) -> list[Status]:
    given = filter.get("status") or ()
    words = dict.fromkeys([given] if isinstance(given, str) else given)
    return [Status(_one_of(word, tuple(Status), "status")) for word in words]


def _one_of(word: Any, known: Sequence[str], what: str) -> str:
    if word not in known:
        hint = nearest(str(word), map(str, known)) or f" Known: {', '.join(known)}."
        raise InvalidArgument(f"Unknown {what} {word!r}.{hint}")
    return str(word)


def _checked_limit(limit: int) -> int:
    return _checked_number(limit, "limit", 1, MAX_PAGE)


def _checked_number(value: object, what: str, lowest: int, highest: int) -> int:
    if not isinstance(value, int) or not lowest <= value <= highest:
        raise InvalidArgument(f"{what} must be a whole number from {lowest} to {highest:,}, got {value!r}.")
    return value
