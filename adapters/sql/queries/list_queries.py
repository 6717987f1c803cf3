"""Reads of the execution list and of the counts kept beside it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import sqlalchemy as sa

from ....domain.codes import code_in, kind_in, statuses_in
from ....domain.encryption import Encryption
from ....domain.enums import Ending, ErrorKind, Reason, Status
from ....domain.errors import InvalidArgument, NotAllowed, nearest, nearest_or_all
from ....domain.flow.definition import MAX_LOOKUP_FIELDS
from ....domain.flow.state import LedgerState
from ....domain.moments import When, as_moment
from ....domain.names import checked_labels, checked_name, label_text
from ....domain.numbers import checked_whole_number
from ....domain.scope import Scope
from ....domain.times import to_micros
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
from ..dialects.database import Database, Rows, unindexed
from ..log.application import LedgerApplication
from .index_scan import IndexScan, Read, Wanted, read_by_index
from .tagged_rows import tagged_rows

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
    """That failure's kind, its HTTP status ("503", "5xx"), or both ("http:429", "timeout:none"); "none" for none."""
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
    since: When | None
    """Started at or after."""
    until: When | None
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


def by_status(counts: Iterable[Count]) -> Counter[Status]:
    totals = Counter[Status]()
    for count in counts:
        totals[count.status] += count.executions
    return totals


def by_flow_and_status(counts: Iterable[Count]) -> defaultdict[str, Counter[Status]]:
    totals = defaultdict[str, Counter[Status]](Counter)
    for count in counts:
        totals[count.flow][count.status] += count.executions
    return totals


class Finder:
    """With a scope, it finds and counts only what is in that."""

    def __init__(self, database: Database, scope: Scope | None = None) -> None:
        self._database, self._tables, self._is_scoped = database, database.tables, scope is not None
        self._scope = scope or Scope()
        self._own_tags = tags_wanted(Filter(labels=self._scope.labels))

    def page(self, filter: Filter, limit: int, after: int | None, oldest_first: bool) -> list[ListingRow]:
        """By position, so a page costs the same however deep it lies."""
        wanted, limit = _checked(filter), _checked_limit(limit)
        if self._tables.format < 2 and any(tag.startswith(OWN) for tag in wanted.labels):
            raise NotAllowed("This filter needs the ledger's present format. Run `rerun-ledger migrate` first.")
        after = None if after is None else checked_whole_number(after, "after", 0, 2**62)
        if (flows := self._flows(filter.get("flow"))) == []:
            return []
        values = wanted.values if flows is None else wanted.values | {"flow": flows}
        wanted = wanted._replace(values=values, labels=list(dict.fromkeys([*wanted.labels, *self._own_tags])))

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
        """Whether any execution is found by that field. A scope is not told, since it may be another's."""
        label, prefix = self._tables.labels.c.label, lookup_prefix(field)
        query = sa.select(label).where(label > prefix, label < prefix + "~").limit(1)
        return not self._is_scoped and bool(self._database.rows(query))

    def due(self, flow: str | None, until: When | None, limit: int) -> list[ListingRow]:
        limit, flows, latest = _checked_limit(limit), self._flows(flow), to_micros(as_moment(until)) if until else None
        is_by_flow = flows is not None and not self._own_tags
        pending = sum(each.executions for each in self.counts(flow) if each.status in _MAY_BE_DUE) if is_by_flow else 0

        def soonest(read: Read) -> list[ListingRow]:
            rows = tagged_rows(read, self._own_tags) if self._own_tags else self._tables.executions
            query, c, due_at = sa.select(rows), rows.c, rows.c.next_rerun_at.expression
            if flows is not None and pending <= _FEW:  # Sorting them is quicker than looking among other flows' reruns.
                query, due_at = query.where(c.flow.in_(flows), c.status.in_(_MAY_BE_DUE)), unindexed(due_at)
            elif flows is not None:
                query = query.where((c.flow + "").in_(flows))
            query = query.where(due_at.is_not(None) if latest is None else due_at <= latest)
            return list(map(ListingRow._make, read.rows(query.order_by(due_at, c.position).limit(limit))))

        return read_by_index(self._database, soonest)

    def count_by_status(self, tag: str) -> dict[Status, int]:
        return {Status(status): count for status, count in self._count_tagged([tag], None, ["status"])}

    def counts(self, flow: str | None) -> list[Count]:
        """The tallies know no labels, so for a scope with labels it reads a row for each of its executions."""
        tallies, flows = self._tables.tallies, self._flows(flow)
        query = tallies.select().where(
            tallies.c.executions > 0, *([] if flows is None else [tallies.c.flow.in_(flows)])
        )
        key = [column.name for column in tallies.primary_key]
        rows = self._count_tagged([], flow, key) if self._own_tags else self._database.rows(query)
        return [
            Count(flow, Status(status), step or None, error or None, error_status or None, executions)
            for flow, status, step, error, error_status, executions in rows
        ]

    def _count_tagged(self, tags: list[str], flow: str | None, by: list[str]) -> Rows:
        flows = self._flows(flow)

        def count(read: Read) -> Rows:
            c = tagged_rows(read, [*tags, *self._own_tags]).c
            query = sa.select(*(key := [c[name] for name in by]), sa.func.count()).group_by(*key)
            return read.rows(query if flows is None else query.where(c.flow.in_(flows)))

        return sorted(read_by_index(self._database, count), key=lambda row: [str(each or "") for each in row])

    def _flows(self, flow: str | None) -> list[str] | None:
        """Those to look in; None for all."""
        if flow is not None:
            return [flow] * self._scope.has_flow(checked_name(flow, "flow"))
        return None if self._scope.flows is None else sorted(self._scope.flows)


def _checked(filter: Filter) -> Wanted:
    for key in filter.keys() - Filter.__annotations__.keys():
        raise InvalidArgument(f"Unknown filter {key!r}.{nearest(key, Filter.__annotations__)}")
    values: dict[str, list[Any]] = {}
    for column, name in (("flow", filter.get("flow")), ("step", filter.get("step"))):
        if name is not None:
            values[column] = [checked_name(name, column)]
    if statuses := statuses_wanted(filter):
        values["status"] = [each.value for each in statuses]
    values |= {column: list(any_of) for column, any_of in error_wanted(filter.get("error")).items()}
    since, until = filter.get("since"), filter.get("until")
    return Wanted(
        values,
        tags_wanted(filter),
        to_micros(as_moment(since)) if since else None,
        to_micros(as_moment(until)) if until else None,
    )


def error_wanted(error: str | int | None) -> dict[str, Collection[str | int]]:
    """The values that the filter `error` allows in a tally's columns, which are blank where there is none."""
    if error is None or error == _NONE:
        return {} if error is None else {"error": [""]}
    if statuses := _http_statuses(error):
        return {"error_status": statuses}
    kind, _, status = re.sub(r" (?=\d{3}$)", ":", str(error)).partition(":")  # `stats` prints "rate_limit 429".
    if not (statuses := range(1) if status == _NONE else _http_statuses(status)):
        return {"error": [_one_of(error, _ERRORS, "kind of error", kind_in)]}
    return {"error": [_one_of(kind, _ERRORS, "kind of error", kind_in)], "error_status": statuses}


def _http_statuses(words: str | int) -> range | None:
    if _is_number(words):
        return range(checked_whole_number(int(words), "An HTTP status", 1, 999), int(words) + 1)
    return range(ends[0], ends[1] + 1) if (ends := statuses_in(str(words))) else None


def has_cause(filter: Filter, step: str | None, error: str | None, error_status: int | None) -> bool:
    own: dict[str, str | int] = {"error": error or "", "error_status": error_status or 0}
    wanted = error_wanted(filter.get("error"))
    return filter.get("step") in (None, step or None) and all(own[column] in wanted[column] for column in wanted)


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


def statuses_wanted(filter: Filter) -> list[Status]:
    given = filter.get("status") or ()
    words = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(Status(_one_of(word, tuple(Status), "status")) for word in words))


def _one_of(word: Any, known: Sequence[str], what: str, read: Callable[[str], str] = code_in) -> str:
    if (code := read(str(word))) not in known:
        hint = nearest_or_all(code, list(known))
        raise InvalidArgument(f"Unknown {what} {word!r}.{hint}")
    return str(code)


def _checked_limit(limit: int) -> int:
    return checked_whole_number(limit, "limit", 1, MAX_PAGE)
