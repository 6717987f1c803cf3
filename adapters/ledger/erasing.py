"""Erasing the data of executions and a flow's old config, and the legal holds that forbid it."""

import logging
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Unpack

from ...domain.errors import DamagedLog, InvalidArgument, NotAllowed, StoreUnavailable
from ...domain.execution.state import ExecutionState
from ...domain.moments import When, as_moment
from ...domain.names import WORKER_PREFIX
from ...domain.times import EPOCH, parse_duration, to_micros
from ...projections.tables.listing import ListingRow, listing_row
from ...scheduler.commands.bulk import change_under_purge
from ...scheduler.commands.executions import BulkResult, Purge, Refusable, SetPreserved
from ...scheduler.commands.flows import PurgeFlowConfig
from ..archive.files import Files
from ..sql.queries.list_queries import MAX_PAGE, Filter
from .actions import note_payload, request_of_one
from .archiving import archived_ids
from .bulk import BulkOptions, Selection, filter_in, matcher, request_of_many
from .core import Core
from .flows import act_on_flow
from .reading import flow_info

log = logging.getLogger("rerun_ledger")

_SCRUB_SECONDS = 2.0
_IN_WRITE_AHEAD_LOG = (
    "The old data is gone from the tables, but a long read keeps it in SQLite's write-ahead log. Once that "
    "read ends, this process clears it; or else a worker, or the next process that opens the ledger to write."
)
_IN_ARCHIVE_FILE = (
    "The old data is gone from the tables, but a long read still uses an archive file that has it. Once that "
    "read ends, a worker deletes the file; or else the next purge or `archive`."
)


def purge(core: Core, id: str, by: str | None = None, note: str | None = None, *, zone: tzinfo = UTC) -> None:
    """Erases its input, outputs, error text and notes. Its timeline and reasons stay.

    So does this purge's own note, until it is purged again without one.
    """
    _check_actor(by)
    request_of_one(core, id, "purge", Purge(noted := note_payload(note), zone=zone), by, noted)
    scrub(core)


def purge_many(
    core: Core,
    ids: Selection = None,
    *,
    older_than: timedelta | str | None = None,
    at: When | None = None,
    **options: Unpack[BulkOptions],
) -> list[BulkResult]:
    """Purges each of `ids`, or all that match the filter. One in the middle of an attempt is refused.

    `older_than` keeps to those that ended at least that long ago, so it never calls a rerun off. That age and
    `min_retention` are counted at `at`, if it has passed: give a dry run and its confirmation the same.
    """
    _check_actor(options.get("by"))
    note = note_payload(options.get("note"))
    if older_than is not None and options.get("unchanged_since") is not None and ids is None and at is None:
        raise InvalidArgument(
            "older_than would also take those that have reached that age since the dry run. "
            "Pass the dry run's results in place of ids, or give both calls the same `at`."
        )
    at = None if at is None else max(EPOCH, min(as_moment(at), core.now()))
    cutoff = None if older_than is None else (at or core.now()) - parse_duration(older_than)
    ids = _selection(core, options, cutoff) if ids is None else ids
    request = Refusable("purge", note, Purge(note, cutoff, options.get("zone", UTC), at))
    results = request_of_many(core, request, ids, options, change_under_purge)
    if not options.get("dry_run"):
        scrub(core)
    return results


def preserve_many(core: Core, ids: Selection = None, **options: Unpack[BulkOptions]) -> list[BulkResult]:
    """Puts each of `ids`, or all that match the filter now, under a legal hold. It reaches whatever a purge would."""
    request = SetPreserved(True, note_payload(options.get("note")))
    return request_of_many(core, request, _selection(core, options) if ids is None else ids, options)


def purge_flow(core: Core, flow_name: str, by: str | None = None, note: str | None = None) -> int:
    """Erases the config of the flow's superseded versions, and the notes of their time; all, once it is deleted.

    Returns the last version whose config is erased; 0 if there is none. It is refused while an attempt that
    began on such a version is unfinished.
    """
    through = act_on_flow(
        core, flow_name, "purge_flow", PurgeFlowConfig(flow_name, noted := note_payload(note)), by, noted
    )
    scrub(core)
    return through


def _check_actor(by: object) -> None:
    if isinstance(by, str) and by.startswith(WORKER_PREFIX):
        raise InvalidArgument(f"A purge by {by!r} would pass for a worker's, and fail `verify`. Give another name.")


def _selection(core: Core, options: BulkOptions, cutoff: datetime | None = None) -> list[str] | None:
    """None where the list alone can say who matches."""
    core.absorb_inbox()
    filter = filter_in(options)
    if core.store.archive.exists() and (cutoff or any(filter.values()) or options.get("everything")):
        return _with_archived(core, cutoff, filter)
    return None if cutoff is None else _ended_by(core, cutoff, filter)


def _with_archived(core: Core, cutoff: datetime | None, filter: Filter) -> list[str]:
    """The database is searched before and after the archive, since executions move both ways meanwhile."""
    listed, matches = _ended_by(core, cutoff, filter), matcher(filter)

    def is_wanted(execution: ExecutionState) -> bool:
        is_in_scope = not core.scope or core.scope.has(execution)
        return is_in_scope and _has_ended_by(listing_row(execution), cutoff) and matches(execution)

    archived = archived_ids(core, filter.get("flow"), is_wanted)
    return list(dict.fromkeys([*archived, *listed, *_ended_by(core, cutoff, filter)]))


def _has_ended_by(row: ListingRow, cutoff: datetime | None) -> bool:
    return cutoff is None or (row.rested_at is not None and row.rested_at <= to_micros(cutoff))


def _ended_by(core: Core, cutoff: datetime | None, filter: Filter) -> list[str]:
    if flow := filter.get("flow"):
        flow_info(core, flow)
    finder, after, ids = core.finder, 0, []
    while page := finder.page(filter, MAX_PAGE, after, oldest_first=True):
        ids += [row.id for row in page if _has_ended_by(row, cutoff)]
        after = page[-1].position
    return ids


def scrub(core: Core) -> list[str]:
    """Logs and returns where old data stays for the moment."""
    left = [] if core.store.scrubber.scrub(_SCRUB_SECONDS) else [_IN_WRITE_AHEAD_LOG]
    try:
        left += [] if Files(core.store).tidy(_SCRUB_SECONDS, spare_drafts=False) else [_IN_ARCHIVE_FILE]
    except (StoreUnavailable, DamagedLog, NotAllowed) as error:
        text = f"The old data is gone from the tables, but the archive may keep a copy. {error} Then do this again."
        raise type(error)(text) from error
    finally:
        for text in left:
            log.warning("%s", text)
    return left
