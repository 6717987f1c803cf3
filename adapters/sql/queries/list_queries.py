"""Reads of the execution list and of the counts kept beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

import sqlalchemy as sa

from ....domain.encryption import Encryption
from ....domain.enums import Ending, ErrorKind, Reason, Status
from ....domain.errors import InvalidArgument, NotAllowed, nearest
from ....domain.flow.definition import MAX_LOOKUP_FIELDS
from ....domain.flow.state import LedgerState
from ....domain.names import checked_labels, checked_name, label_text
from ....domain.times import as_utc, to_micros
from ....projections.tables.listing import ListingRow
from ....projections.tables.tags import (
    LOOKUP_VALUES,
    OWN,
    PRESERVED,
    PRIVATE,
    blinded,
    command_tag,
    error_type_tag,
    lookup_prefix,
    lookup_tag,
    parent_tag,
    reason_tag,
)
from ..dialects.database import Database, unindexed
from ..log.application import LedgerApplication
from .index_scan import IndexScan, Wanted, read_by_index

MAX_PAGE = 10_000
_FEW = 1000
_ERRORS = (*ErrorKind, Ending.LOST, Ending.LOOP_GUARD, Ending.CANCELLED)
_NONE = "none"
_MAY_BE_DUE = (Status.SCHEDULED.value, Status.QUEUED.value)


class Filter(TypedDict, total=False):
    """Which executions. All that is given must hold."""

    flow: str | None
    status: str | Sequence[str] | None
    step: str | None
    """The step of the failure that it has not got past."""
    error: str | int | None
    """That failure's kind, its HTTP status, or both: "http:429", "timeout:none". "none" is for having no failure."""
    error_type: str | None
    """The name of that failure's exception class, such as "KeyError"."""
    reason: str | None
    """Of the decision that explains its status."""
    labels: Mapping[str, str] | None
    lookup: Mapping[str, str | int | float | bool] | None
    """Values of the input, by the fields that the flow lists in `lookup`."""
    parent: str | None
    """The id of the execution whose children they are."""
    granted_by: str | None
    """The `command_id` of a request that reran them, or that started them as replays."""
    preserved: Literal[True] | None
    """Under a legal hold."""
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

    @property
    def filter(self) -> Filter:
        """It finds just those that are counted here."""
        error = f"{self.error}:{self.error_status or _NONE}" if self.error else _NONE
        return Filter(flow=self.flow, status=self.status, step=self.step, error=error)


class Finder:
    def __init__(self, database: Database) -> None:
        self._database, self._tables = database, database.tables

    def page(self, filter: Filter, limit: int, after: int | None, oldest_first: bool) -> list[ListingRow]:
        """By position, so a page costs the same however deep it lies."""
        wanted, limit = _checked(filter), _checked_limit(limit)
        if self._tables.format < 2 and any(tag.startswith(OWN) for tag in wanted.labels):
            raise NotAllowed("This filter needs the ledger's present format. Run `rerun-ledger migrate` first.")
        after = None if after is None else _checked_number(after, "after", 0, 2**62)

        def scan(tags: list[str]) -> list[ListingRow]:
            stored = wanted._replace(labels=tags)
            return read_by_index(self._database, lambda read: IndexScan(read, stored, limit, oldest_first).rows(after))

        rows = {row.position: row for tags in self._as_stored(wanted.labels) for row in scan(tags)}
        return [rows[position] for position in sorted(rows, reverse=not oldest_first)[:limit]]

    def _as_stored(self, tags: list[str]) -> list[list[str]]:
        """Each form that an execution may have them in. Plain comes first, since `encrypt` may be blinding them."""
        if not any(tag.startswith(PRIVATE) for tag in tags):
            return [tags]
        keyring, ledger = self._database.keyring, LedgerApplication(self._database).state(LedgerState, "")
        encryption = ledger.encryption if ledger else Encryption()
        if not encryption.keys:
            return [tags]
        if (secret := encryption.usable_secret) is None:
            raise encryption.refusal(keyring.ids if keyring else (), "it cannot search by lookup or error_type")
        return [tags] * (not encryption.is_complete) + [[blinded(tag, secret) for tag in tags]]

    def has_lookup(self, field: str) -> bool:
        """Whether any execution is found by that field."""
        label, prefix = self._tables.labels.c.label, lookup_prefix(field)
        return bool(self._database.rows(sa.select(label).where(label > prefix, label < prefix + "~").limit(1)))

    def due(self, flow: str | None, until: datetime | None, limit: int) -> list[ListingRow]:
        c, limit = self._tables.executions.c, _checked_limit(limit)
        query, due_at = self._tables.executions.select(), c.next_rerun_at.expression
        if flow is not None:
            pending = sum(each.executions for each in self.counts(flow) if each.status in _MAY_BE_DUE)
            if pending <= _FEW:  # Sorting them is quicker than looking for them among other flows' reruns.
                query, due_at = query.where(c.flow == flow, c.status.in_(_MAY_BE_DUE)), unindexed(due_at)
            else:
                query = query.where(c.flow + "" == flow)
        query = query.where(due_at.is_not(None) if until is None else due_at <= to_micros(as_utc(until)))
        query = query.order_by(due_at, c.position).limit(limit)
        return read_by_index(self._database, lambda read: list(map(ListingRow._make, read.rows(query))))

    def count_by_status(self, tag: str) -> dict[Status, int]:
        tagged, row = self._tables.labels.c, self._tables.executions.c
        status = sa.select(row.status).where(row.position == tagged.position).scalar_subquery()
        each = sa.select(status.label("status")).where(tagged.label == tag).subquery()
        query = sa.select(each.c.status, sa.func.count()).group_by(each.c.status)
        return {Status(status): count for status, count in self._database.rows(query)}

    def counts(self, flow: str | None) -> list[Count]:
        tallies = self._tables.tallies
        query = tallies.select().where(tallies.c.executions > 0)
        if flow is not None:
            query = query.where(tallies.c.flow == checked_name(flow, "flow"))
        return [
            Count(flow, Status(status), step or None, error or None, error_status or None, executions)
            for flow, status, step, error, error_status, executions in self._database.rows(query)
        ]


def _checked(filter: Filter) -> Wanted:
    for key in filter.keys() - Filter.__annotations__.keys():
        raise InvalidArgument(f"Unknown filter {key!r}.{nearest(key, Filter.__annotations__)}")
    values: dict[str, list[Any]] = {}
    for column, name in (("flow", filter.get("flow")), ("step", filter.get("step"))):
        if name is not None:
            values[column] = [checked_name(name, column)]
    if statuses := _statuses(filter):
        values["status"] = [each.value for each in statuses]
    values |= {column: [value] for column, value in error_wanted(filter.get("error")).items()}
    since, until = filter.get("since"), filter.get("until")
    return Wanted(
        values,
        tags_wanted(filter),
        to_micros(as_utc(since)) if since else None,
        to_micros(as_utc(until)) if until else None,
    )


def error_wanted(error: str | int | None) -> dict[str, str | int]:
    """What the filter `error` asks of a tally's columns, which are blank where there is none."""
    if error is None or error == _NONE:
        return {} if error is None else {"error": ""}
    if _is_number(error):
        return {"error_status": _checked_number(int(error), "An HTTP status", 1, 999)}
    kind, _, status = str(error).partition(":")
    if not (status == _NONE or _is_number(status)):
        return {"error": _one_of(error, _ERRORS, "kind of error")}
    by_status = {"error_status": 0} if status == _NONE else error_wanted(status)
    return {"error": _one_of(kind, _ERRORS, "kind of error"), **by_status}


def has_cause(filter: Filter, step: str | None, error: str | None, error_status: int | None) -> bool:
    own = {"error": error or "", "error_status": error_status or 0}
    return filter.get("step") in (None, step or None) and error_wanted(filter.get("error")).items() <= own.items()


def _is_number(error: object) -> bool:
    return isinstance(error, int) or (isinstance(error, str) and error.isdecimal() and len(error) < 4)


def tags_wanted(filter: Filter) -> list[str]:
    tags = [label_text(*label) for label in (checked_labels(filter.get("labels")) or {}).items()]
    if (reason := filter.get("reason")) is not None:
        tags.append(reason_tag(_one_of(reason, tuple(Reason), "reason")))
    if (error_type := filter.get("error_type")) is not None:
        tags.append(error_type_tag(checked_name(error_type, "error_type").rpartition(".")[2]))
    if (parent := filter.get("parent")) is not None:
        tags.append(parent_tag(checked_name(parent, "parent")))
    if (command_id := filter.get("granted_by")) is not None:
        tags.append(command_tag(checked_name(command_id, "granted_by")))
    if (preserved := filter.get("preserved")) is not None:
        if preserved is not True:
            raise InvalidArgument(f"preserved finds those under a legal hold: give True or None, not {preserved!r}.")
        tags.append(PRESERVED)
    lookup = filter.get("lookup") or {}
    is_plain = isinstance(lookup, Mapping) and all(isinstance(each, LOOKUP_VALUES) for each in lookup.values())
    if not is_plain or len(lookup) > MAX_LOOKUP_FIELDS:
        raise InvalidArgument(
            f'lookup must map at most {MAX_LOOKUP_FIELDS} fields to text or numbers, such as {{"number": "SO-77"}}.'
        )
    return tags + [lookup_tag(checked_name(field, "A lookup field"), value) for field, value in lookup.items()]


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
