"""Lets a commit use archived executions: those that it changes come back into the database first."""

from collections.abc import Collection
from contextlib import suppress

from ...domain.execution.state import ExecutionState
from ...projections.tables.due import Lane
from ...projections.tables.listing import listing_row
from ...projections.tables.tags import PRIVATE, tags_of
from ...scheduler.writing.changes import ARCHIVED, ArchiveFile, Changes, LaneRow, StaleRead
from ...scheduler.writing.projector import RETENTION
from ..sql.dialects.database import Rows
from ..sql.log.mapper import LedgerMapper, as_log_row
from .file_format import Archived
from .reader import Archive, FileReplaced

_WITHOUT_KEYS = LedgerMapper()


def beside_archive(archive: Archive, changes: Changes, conflict: StaleRead) -> Changes:
    """What to send in place of a commit that met archived executions. Any other conflict is raised."""
    archived = {key.removeprefix(ARCHIVED) for key in conflict.keys if key.startswith(ARCHIVED)}
    if not archived:
        raise conflict
    archive.is_known = True
    read = [each for each in (*changes.versions, *changes.versions_with_priority) if each[0] in archived]
    stale = {key for key in conflict.keys if not key.startswith(ARCHIVED)}
    if stale := stale | {stream for stream, version in read if not version}:
        raise StaleRead(stale | archived)
    changed = {each.originator_id for each in changes.records}
    changed.update(ExecutionState.prefix + row.id for row in changes.listing)
    restore(archive, archived & changed)
    unchanged, again = archived - changed, Changes(**vars(changes))
    again.versions = [each for each in changes.versions if each[0] not in unchanged]
    again.versions_with_priority = [each for each in changes.versions_with_priority if each[0] not in unchanged]
    again.archive_versions = [*changes.archive_versions, *(each for each in read if each[0] in unchanged)]
    return again


def restore(archive: Archive, streams: Collection[str]) -> None:
    """A commit for each file. It gives up on one that changes meanwhile, which its caller's next try will show."""
    for file, own in archive.locate(streams).items():
        if file:
            with suppress(FileReplaced, StaleRead):
                archive.database.commit((), _restoring(file, archive.executions(file, own)))


def state_of_rows(rows: Rows, mapper: LedgerMapper = _WITHOUT_KEYS) -> ExecutionState:
    """From rows with the columns of the events table."""
    return ExecutionState.of(map(mapper.to_domain_event, map(as_log_row, rows)))


def _restoring(file: ArchiveFile, executions: list[Archived]) -> Changes:
    changes, rests = Changes(archive_departures=[(file.number, len(executions))]), dict[str, int]()
    for execution in executions:
        state = state_of_rows(execution.rows)
        changes.archive_members_read.append((execution.stream, file.name))
        changes.archive_streams_removed.append(execution.stream)
        changes.archive_events_restored += execution.rows
        changes.listing.append(row := listing_row(state))
        tags = [*execution.tags, *(tag for tag in tags_of(state) if not tag.startswith(PRIVATE))]
        changes.labels += [(tag, state.position) for tag in tags]
        if row.rested_at is not None:
            rests[row.flow] = min(row.rested_at, rests.get(row.flow, row.rested_at))
    changes.lanes_woken = [LaneRow(Lane(flow, RETENTION).key, flow, at) for flow, at in rests.items()]
    return changes
