"""Acting on many executions at once."""

import builtins
import math
import time
from collections.abc import Callable, Iterable
from datetime import UTC, tzinfo
from functools import partial
from typing import Unpack, cast

from ...domain.errors import InvalidArgument
from ...domain.names import checked_name
from ...scheduler.batch import Batch
from ...scheduler.inbox import require_in_log
from ..sql.finding import MAX_PAGE, Filter, Finder
from .bulk_actions import Action, BulkResult, act_on_each, cancel, rerun, resolve
from .operating import Operating, note_payload
from .reading import Reading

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


class Bulk(Operating, Reading):
    """The selection is fixed when the call begins, so each execution is acted on once, oldest first.

    One that does not match the filter when its turn comes is left alone, even if it is among the `ids`.
    The work is committed in pieces: after an error, the pieces already passed to `progress` stand.
    """

    def rerun_many(self, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]) -> builtins.list[BulkResult]:
        """Asks for a manual rerun of each of `ids`, or of all that match the filter. Refusals are recorded."""
        return self._act_on_many(rerun, ids, options)

    def cancel_many(
        self, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]
    ) -> builtins.list[BulkResult]:
        """Cancels each of `ids`, or all that match the filter."""
        return self._act_on_many(cancel, ids, options)

    def resolve_many(
        self, ids: Iterable[str] | None = None, **options: Unpack[BulkOptions]
    ) -> builtins.list[BulkResult]:
        """Resolves each of `ids`, or all that match the filter."""
        return self._act_on_many(resolve, ids, options)

    def _act_on_many(
        self, action: Action, ids: Iterable[str] | None, options: BulkOptions
    ) -> builtins.list[BulkResult]:
        filter = filter_in(options)
        by, dry_run, progress = options.get("by"), options.get("dry_run"), options.get("progress")
        if by is not None:
            checked_name(by, "by")
        pace = _checked_pace(options.get("per_second"))
        act = partial(act_on_each, action, note_payload(options.get("note")), filter, options.get("zone", UTC))
        self._absorb_inbox()
        selected = self._select(ids, filter, options.get("everything", False))

        def command(piece: builtins.list[str], batch: Batch) -> builtins.list[BulkResult]:
            require_in_log(batch, [id for id in piece if id.isprintable()])
            return act(batch, piece)

        size = PIECE if dry_run else max(1, int(min(PIECE, pace / _PACED_COMMITS_PER_SECOND)))
        results, next_at = [], 0.0
        for start in range(0, len(selected), size):
            piece = selected[start : start + size]
            if dry_run:
                answers = self._rehearse(partial(command, piece))
            else:
                time.sleep(max(0, next_at - time.monotonic()))
                began = time.monotonic()
                answers = self._write(partial(command, piece), by)
                next_at = began + sum(answer.done for answer in answers) / pace
            results += answers
            if progress:
                progress(answers, len(selected))
        return results

    def _select(self, ids: Iterable[str] | None, filter: Filter, everything: bool) -> builtins.list[str]:
        finder = Finder(self._store.database)
        newest = finder.page(filter, 1, None, oldest_first=False)  # A misspelt filter is refused here.
        if flow := filter.get("flow"):
            self.flow(flow)  # A misspelt name should not look like a flow with nothing to do.
        if ids is not None:
            return _checked_ids(ids)
        if not any(filter.values()) and not everything:
            raise InvalidArgument("Give ids or a filter. To act on every execution, pass everything=True.")
        selected: builtins.list[str] = []
        after = 0
        while newest and after < newest[0].position and (page := finder.page(filter, MAX_PAGE, after, True)):
            selected += [row.id for row in page if row.position <= newest[0].position]
            after = page[-1].position
        return selected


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
