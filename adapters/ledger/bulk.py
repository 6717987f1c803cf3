"""Acting on many executions at once.

The selection is fixed when the call begins, so each execution is acted on once, oldest first.
One that does not match the filter when its turn comes is left alone, even if it is among the `ids`.
The work is committed in pieces: after an error, the pieces already passed to `progress` stand.

Given the results of a dry run in place of ids, a call acts on those that the dry run accepted, and only if they have
not changed since. So it is safe to confirm late, and to send twice. It refuses to do anything other than they say.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cache
from typing import Any, Unpack, cast

from ...domain.errors import InvalidArgument
from ...domain.execution.state import ExecutionState
from ...domain.moments import as_moment
from ...domain.names import checked_name
from ...projections.tables.listing import tally_of
from ...projections.tables.tags import tags_of
from ...scheduler.commands.bulk import OtherChange, RequestOfEach, taken_along
from ...scheduler.commands.executions import (
    BulkResult,
    Cancel,
    Refusable,
    Request,
    Resolve,
    SetPreserved,
    Undo,
)
from ...scheduler.garbage import CollectionThreshold
from ...scheduler.maintenance.inbox import absorb_inbox
from ...scheduler.writing.unit_of_work import UnitOfWork
from ...scheduler.writing.writer import Command
from ..sql.queries.list_queries import MAX_PAGE, Filter, has_cause, statuses_wanted, tags_wanted
from .actions import note_payload
from .core import Core
from .read_ahead import ReadAhead
from .reading import check_lookup_fields, flow_info
from .repairing import asking

PIECE = 125
"""Executions to a commit. Higher holds up starts and workers for longer; lower spends more syncs."""

DRY_PIECE = 250
"""A dry run takes no lock, so it reads more at once."""

_PACED_COMMITS_PER_SECOND = 10


class BulkOptions(Filter, total=False):
    """A filter, and how to go about it."""

    by: str | None
    note: str | None
    dry_run: bool
    """Record nothing, and say what would happen. It works on a read-only ledger."""
    per_second: float | None
    """The most to act on in a second. Refusals do not count."""
    unchanged_since: int | None
    """A log position, such as a dry run's `as_of`. One that has changed since is left alone."""
    everything: bool
    """Needed to act with neither ids nor a filter."""
    zone: tzinfo
    progress: Callable[[list[BulkResult], int], None] | None
    """Called after each commit, with its results and the number selected."""


Selection = Iterable[str] | Iterable[BulkResult] | None
RequestFor = Callable[[ExecutionState, int], Request | BulkResult]


def filter_in(options: Mapping[str, Any], kind: type = BulkOptions) -> Filter:
    """With any unknown key left in, for the filter's own check to name."""
    own = kind.__annotations__.keys() - Filter.__annotations__.keys()
    return cast(Filter, {key: value for key, value in options.items() if key not in own})


def cancel_many(core: Core, ids: Selection = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Cancels each of `ids`, or all that match the filter."""
    note = note_payload(options.get("note"))
    return request_of_many(core, Refusable("cancel", note, Cancel(note)), ids, options)


def resolve_many(core: Core, ids: Selection = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Resolves each of `ids`, or all that match the filter."""
    note = note_payload(options.get("note"))
    return request_of_many(core, Refusable("resolve", note, Resolve(note)), ids, options)


def release_many(core: Core, ids: Selection = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Ends the legal hold of each of `ids`, or of all that match the filter."""
    return request_of_many(core, SetPreserved(False, note_payload(options.get("note"))), ids, options)


def undo_many(
    core: Core, ids: Selection = None, *, command_id: str | None = None, **options: Unpack[BulkOptions]
) -> list[BulkResult]:
    """Undoes each of `ids`, or all that match the filter. Refusals are recorded.

    One that has had a request with that `command_id` gets the same answer, and nothing is done again.
    """
    return request_of_many(core, Undo(asking(options.get("note"), command_id), options.get("zone", UTC)), ids, options)


def request_of_many(
    core: Core, request: Request, ids: Selection, options: BulkOptions, other_change: OtherChange | None = None
) -> list[BulkResult]:
    """These acts take effect at once, so the caller keeps their pace."""
    bulk = Bulk(core, ids, options, filter_in(options))
    size = None if bulk.is_dry else max(1, int(min(PIECE, bulk.pace / _PACED_COMMITS_PER_SECOND)))
    next_at = 0.0
    for piece in bulk.pieces(size):
        if not bulk.is_dry:
            time.sleep(max(0, next_at - time.monotonic()))
        began = time.monotonic()
        next_at = began + bulk.commit(piece, lambda *_: request, other_change) / bulk.pace
    return bulk.results


class Bulk:
    """One call's selection and results."""

    def __init__(self, core: Core, ids: Selection, options: BulkOptions, filter: Filter) -> None:
        self._core, self._by, self._progress = core, options.get("by"), options.get("progress")
        self.is_dry, self.pace = bool(options.get("dry_run")), _checked_pace(options.get("per_second"))
        if self._by is not None:
            checked_name(self._by, "by")
        listed, self._previewed = (None, {}) if ids is None else _checked_ids(ids)
        previewed_at = min((each.as_of or 0 for each in self._previewed.values()), default=None)
        self._since = _checked_position(options.get("unchanged_since"), previewed_at)
        core.absorb_inbox()
        self._as_of = core.store.head().position if self.is_dry else None
        self._selected = _select(core, listed, filter, options.get("everything", False))
        self._matches = matcher(filter) if any(filter.values()) else None
        if listed is None and self.is_dry and core.store.in_inbox():
            self._selected = list(dict.fromkeys([*self._selected, *core.rehearse(self._matching_in_inbox)]))
        self.results: list[BulkResult] = []
        self._along: dict[str, BulkResult] = {}

    def _matching_in_inbox(self, work: UnitOfWork) -> list[str]:
        """A read-only ledger cannot move them into the log, where the real call would find them."""
        while absorb_inbox(work):
            pass
        started = filter(None, map(work.find_in_scope, work.tables.inbox_removed))
        return [execution.id for execution in filter(self._matches, started)]

    def pieces(self, size: int | None = None) -> Iterator[list[str]]:
        size = size or (DRY_PIECE if self.is_dry else PIECE)
        store = self._core.store
        with CollectionThreshold(min(size, len(self._selected))), ThreadPoolExecutor(1, "rerun-ledger-bulk") as thread:
            # SQLite works in this process, where a second thread would only compete for the interpreter.
            self._read_ahead = ReadAhead(store.strict_histories, thread) if store.database.is_server else None
            for start in range(0, len(self._selected), size):
                self._next_ids = self._selected[start + size : start + 2 * size]
                yield self._selected[start : start + size]

    def commit(
        self,
        ids: list[str],
        request_for: RequestFor,
        other_change: OtherChange | None = None,
        new_ids: Collection[str] = (),
    ) -> int:
        """Returns how many of them were done."""
        command: Command[list[BulkResult]]
        along = {id: self._along[id] for id in ids if id in self._along}
        command = RequestOfEach(
            ids, request_for, self._matches, self._since, other_change, new_ids, self._previewed, along
        )
        if self._read_ahead:
            command = self._read_ahead.around(command, self._next_ids)
        if self.is_dry:
            answers = [replace(each, as_of=self._as_of) for each in self._core.rehearse(command)]
        else:
            answers = self._core.submit(command, self._by)
        self.results += answers
        for answer in answers:
            if answer.along:
                self._along |= taken_along(answer)
        if self._progress:
            self._progress(answers, len(self._selected))
        return sum(answer.done for answer in answers)


def _select(core: Core, ids: list[str] | None, filter: Filter, everything: bool) -> list[str]:
    finder = core.finder
    newest = finder.page(filter, 1, None, oldest_first=False)  # A misspelt filter is refused here.
    if flow := filter.get("flow"):
        flow_info(core, flow)  # A misspelt name should not look like a flow with nothing to do.
    if not newest:
        check_lookup_fields(core, filter)
    if ids is not None:
        return ids
    if not any(filter.values()) and not everything:
        raise InvalidArgument("Give ids or a filter. To act on every execution, pass everything=True.")
    selected: list[str] = []
    after = 0
    while newest and after < newest[0].position and (page := finder.page(filter, MAX_PAGE, after, True)):
        selected += [row.id for row in page if row.position <= newest[0].position]
        after = page[-1].position
    return selected


def matcher(filter: Filter) -> Callable[[ExecutionState], bool]:
    """It reads the filter once, so a time such as "2h ago" stays put."""
    tags, statuses = set(tags_wanted(filter)), statuses_wanted(filter)
    since, until = (None if time is None else as_moment(time) for time in (filter.get("since"), filter.get("until")))

    @cache
    def counts(flow: str, status: str, step: str, kind: str, error_status: int) -> bool:
        has_status = not statuses or status in statuses
        return filter.get("flow") in (None, flow) and has_status and has_cause(filter, step, kind, error_status)

    def matches(execution: ExecutionState) -> bool:
        return (
            counts(*tally_of(execution))
            and (not tags or tags.issubset(tags_of(execution)))
            and (since is None or since <= execution.started_at)
            and (until is None or execution.started_at < until)
        )

    return matches


def _checked_ids(ids: Selection) -> tuple[list[str], dict[str, BulkResult]]:
    """With the results of the dry run that they come from, if they do."""
    if not isinstance(ids, str) and isinstance(ids, Iterable):
        listed: list[Any] = list(ids)
        if all(isinstance(id, str) for id in listed):
            return list(dict.fromkeys(listed)), {}
        if all(isinstance(each, BulkResult) and each.as_of is not None for each in listed):
            accepted = {each.id: each for each in listed if each.done}
            return list(accepted), accepted
    raise InvalidArgument('ids must be a list of text, such as ["order-1"], or the results of a dry run.')


def _checked_position(given: object, otherwise: int | None) -> int | None:
    if given is None:
        return otherwise
    if type(given) is not int or given < 0:
        raise InvalidArgument(f"unchanged_since must be a position in the log, such as a dry run's as_of: {given!r}.")
    return given


def _checked_pace(per_second: float | None) -> float:
    if per_second is None:
        return math.inf
    if not isinstance(per_second, int | float) or not per_second >= 0.001:
        raise InvalidArgument(f"per_second must be a number of at least 0.001, got {per_second!r}.")
    return per_second
