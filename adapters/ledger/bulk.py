"""Acting on many executions at once.

The selection is fixed when the call begins, so each execution is acted on once, oldest first.
One that does not match the filter when its turn comes is left alone, even if it is among the `ids`.
The work is committed in pieces: after an error, the pieces already passed to `progress` stand.
"""

import math
import time
from collections.abc import Callable, Iterable
from datetime import UTC, tzinfo
from functools import partial
from typing import Unpack, cast

from ...domain.errors import InvalidArgument
from ...domain.execution.state import ExecutionState
from ...domain.names import checked_name
from ...projections.tables.listing import listing_row
from ...scheduler.commands.executions import BulkResult, Cancel, Request, RequestOfEach, Rerun, Resolve
from ..sql.queries.list_queries import MAX_PAGE, Filter, Finder
from .actions import note_payload
from .core import Core
from .reading import flow_info

PIECE = 250
"""Executions to a commit. Higher holds up workers for longer; lower spends more syncs."""

_PACED_COMMITS_PER_SECOND = 10


class BulkOptions(Filter, total=False):
    """A filter, and how to go about it."""

    by: str | None
    note: str | None
    dry_run: bool
    """Record nothing, and say what would happen. It works on a read-only ledger."""
    per_second: float | None
    """The most to act on in a second of real time. Refusals do not count."""
    everything: bool
    """Needed to act with neither ids nor a filter."""
    zone: tzinfo
    progress: Callable[[list[BulkResult], int], None] | None
    """Called after each commit, with its results and the number selected."""


def filter_in(options: BulkOptions) -> Filter:
    """With any unknown key left in, for the filter's own check to name."""
    own = BulkOptions.__annotations__.keys() - Filter.__annotations__.keys()
    return cast(Filter, {key: value for key, value in options.items() if key not in own})


def rerun_many(core: Core, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Asks for a manual rerun of each of `ids`, or of all that match the filter. Refusals are recorded."""
    return request_of_many(core, Rerun(_note_in(options), zone=options.get("zone", UTC)), ids, options)


def cancel_many(core: Core, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Cancels each of `ids`, or all that match the filter."""
    return request_of_many(core, Cancel(_note_in(options)), ids, options)


def resolve_many(core: Core, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Resolves each of `ids`, or all that match the filter."""
    return request_of_many(core, Resolve(_note_in(options)), ids, options)


def request_of_many(core: Core, request: Request, ids: Iterable[str] | None, options: BulkOptions) -> list[BulkResult]:
    filter = filter_in(options)
    by, dry_run, progress = options.get("by"), options.get("dry_run"), options.get("progress")
    if by is not None:
        checked_name(by, "by")
    pace = _checked_pace(options.get("per_second"))
    core.absorb_inbox()
    selected = _select(core, ids, filter, options.get("everything", False))

    size = PIECE if dry_run else max(1, int(min(PIECE, pace / _PACED_COMMITS_PER_SECOND)))
    results, next_at = [], 0.0
    for start in range(0, len(selected), size):
        command = RequestOfEach(selected[start : start + size], request, partial(_matches, filter))
        if dry_run:
            answers = core.rehearse(command)
        else:
            time.sleep(max(0, next_at - time.monotonic()))
            began = time.monotonic()
            answers = core.submit(command, by)
            next_at = began + sum(answer.done for answer in answers) / pace
        results += answers
        if progress:
            progress(answers, len(selected))
    return results


def _select(core: Core, ids: Iterable[str] | None, filter: Filter, everything: bool) -> list[str]:
    finder = Finder(core.store.database)
    newest = finder.page(filter, 1, None, oldest_first=False)  # A misspelt filter is refused here.
    if flow := filter.get("flow"):
        flow_info(core, flow)  # A misspelt name should not look like a flow with nothing to do.
    if ids is not None:
        return _checked_ids(ids)
    if not any(filter.values()) and not everything:
        raise InvalidArgument("Give ids or a filter. To act on every execution, pass everything=True.")
    selected: list[str] = []
    after = 0
    while newest and after < newest[0].position and (page := finder.page(filter, MAX_PAGE, after, True)):
        selected += [row.id for row in page if row.position <= newest[0].position]
        after = page[-1].position
    return selected


def _matches(filter: Filter, execution: ExecutionState) -> bool:
    row, started_at = listing_row(execution), execution.started_at
    status, error = filter.get("status"), filter.get("error")
    since, until = filter.get("since"), filter.get("until")
    return (
        filter.get("flow") in (None, row.flow)
        and (not status or row.status in ([status] if isinstance(status, str) else status))
        and filter.get("step") in (None, row.step)
        and (error is None or str(error) in (row.error, str(row.error_status)))
        and (filter.get("labels") or {}).items() <= (execution.origin.labels or {}).items()
        and (since is None or since <= started_at)
        and (until is None or started_at < until)
    )


def _note_in(options: BulkOptions) -> bytes | None:
    return note_payload(options.get("note"))


def _checked_ids(ids: Iterable[str]) -> list[str]:
    if not isinstance(ids, str) and isinstance(ids, Iterable):
        listed = list(ids)
        if all(isinstance(id, str) for id in listed):
            return list(dict.fromkeys(listed))
    raise InvalidArgument('ids must be a list of text, such as ["order-1"].')


def _checked_pace(per_second: float | None) -> float:
    if per_second is None:
        return math.inf
    if not isinstance(per_second, int | float) or not per_second >= 0.001:
        raise InvalidArgument(f"per_second must be a number of at least 0.001, got {per_second!r}.")
    return per_second
