"""Moving old history to the archive, and keeping purges and retention in force there."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from ...domain import events as e
from ...domain.errors import DamagedLog, InvalidArgument, LedgerError
from ...domain.execution.state import ExecutionState
from ...domain.flow.retention import purge_if_expired
from ...domain.flow.state import FlowState
from ...domain.times import parse_duration, to_micros
from ...scheduler.writing.changes import DRAFT, NEVER
from ...scheduler.writing.unit_of_work import UnitOfWork
from ..archive import ownership
from ..archive.files import Files
from ..archive.locations import checked_location
from ..archive.moving import ArchiveResult, Mover
from ..archive.restoring import state_of_rows
from ..audit.log import OnProgress, no_progress
from .actions import note_payload
from .core import Core

log = logging.getLogger("rerun_ledger")

Location = str | os.PathLike[str]
DEFAULT_AGE = "90d"

MAINTENANCE_SECONDS, ARCHIVE_SECONDS = 60.0, 600.0
"""How often a worker applies retention to the archive, and how often it archives. Lower makes more, smaller files."""

_READER_SECONDS = 1.0
_STOP_SECONDS = 5.0
_PURGED_AT_ONCE = 250


@dataclass(frozen=True)
class Archiving:
    """What a worker is asked to archive."""

    location: str
    age: timedelta

    @classmethod
    def of(cls, to: Location | None, older_than: timedelta | str | None) -> "Archiving | None":
        if to is None and older_than is not None:
            raise InvalidArgument("An age to archive after needs a place to archive to.")
        age = parse_duration(DEFAULT_AGE if older_than is None else older_than)
        return None if to is None else cls(checked_location(to), age)


def archive(
    core: Core,
    to: Location,
    older_than: timedelta | str = DEFAULT_AGE,
    *,
    adopt: bool = False,
    by: str | None = None,
    note: str | None = None,
    progress: OnProgress | None = None,
) -> ArchiveResult:
    """Moves executions that were closed at least that long ago to a folder or an fsspec URL. Workers may keep running.

    They can still be read and acted on by id. One that is live, failed or partial stays.

    adopt: first takes over the files that are at `to`, after the database or the archive has been moved or copied.
    """
    core.store.database.check_writable()
    asked, payload = Archiving(checked_location(to), parse_duration(older_than)), note_payload(note)
    head, report = core.store.head().position, progress or no_progress
    adopted = ownership.adopt(core.store.archive, asked.location) if adopt else 0
    maintain_archive(core)  # First, so that what it brings back to purge leaves again.
    mover = _mover(core, asked, by, payload, is_routine=False)
    for position in mover.run():
        report("Archiving", min(position, head), head)
    report("Archiving", head, head)
    return replace(mover.result, adopted=adopted)


def maintain_archive(core: Core, stop: threading.Event | None = None) -> None:
    """Applies retention to the archive, and removes the copies that are no longer needed. It logs what it cannot do."""
    if not core.store.archive.exists():
        return
    files = Files(core.store)
    with _logged("Retention could not be applied to the archive."):
        for flow, ids in _expired(core):
            for start in range(0, len(ids), _PURGED_AT_ONCE):
                purge = partial(_purge_expired, flow, ids[start : start + _PURGED_AT_ONCE])
                core.runtime.writer.submit(purge, core.runtime.worker_lease.id)
            if stop and stop.is_set():
                break
    with _logged("The archive may still have copies of purged data."):
        files.tidy(_READER_SECONDS)


@contextmanager
def archive_maintenance(core: Core, asked: Archiving | None) -> Iterator[None]:
    """For a worker. It has a thread of its own, so that slow storage holds up no step."""
    stop = threading.Event()
    thread = threading.Thread(
        target=_keep_maintaining, args=(core, asked, stop), name="rerun-ledger-archive", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_STOP_SECONDS)  # To be cut off is safe.


def archived_ids(core: Core, flow: str | None, matches: Callable[[ExecutionState], bool]) -> list[str]:
    """It reads every file that has an execution of the flow."""
    store, c = core.store, core.store.database.tables.archive_flows.c
    if not store.archive.exists():
        return []
    found, query = [], sa.select(c.file).distinct().where(*([] if flow is None else [c.flow == flow]))
    for (number,) in store.database.rows(query):
        members = (each for each in store.archive.present_members(number)[1] if flow in (None, each.flow))
        states = (state_of_rows(each.rows, store.application.mapper) for each in members)
        found += [(state.position, state.id) for state in states if matches(state)]
    return [id for _, id in sorted(found)]


def _keep_maintaining(core: Core, asked: Archiving | None, stop: threading.Event) -> None:
    archive_at, pause = 0.0, 0.0 if asked else MAINTENANCE_SECONDS
    while not stop.wait(pause):
        pause = MAINTENANCE_SECONDS
        with _logged("The upkeep of the archive, if there is one, will be tried again."):
            maintain_archive(core, stop)
            is_due = time.monotonic() >= archive_at
            if asked and is_due and not any(each.state == DRAFT for each in core.store.archive.loose()):
                archive_at = time.monotonic() + ARCHIVE_SECONDS
                _archive_as_worker(core, asked, stop)


def _archive_as_worker(core: Core, asked: Archiving, stop: threading.Event) -> None:
    mover = _mover(core, asked, core.runtime.worker_lease.id, None, is_routine=True)
    for _ in mover.run():
        if stop.is_set():
            break
    if mover.result.executions:
        log.info("Archived %d executions to %s.", mover.result.executions, asked.location)


def _mover(core: Core, asked: Archiving, by: str | None, note: bytes | None, is_routine: bool) -> Mover:
    def record(work: UnitOfWork) -> None:
        work.record(work.ledger(), e.ArchivingStarted(older_than=asked.age), note)

    return Mover(core.store, asked.location, core.now() - asked.age, partial(core.submit, record, by), is_routine)


def _expired(core: Core) -> Iterator[tuple[str, list[str]]]:
    """A flow and some of its ids, for each file that has any past their retention."""
    store, now, c = core.store, core.now(), core.store.database.tables.archive_flows.c
    for flow in store.states(FlowState, store.flow_names()).values():
        if (retention := flow.policy.retention) is None:
            continue
        deferral, until = flow.deferral_at(now), to_micros(now - retention)
        since = to_micros(deferral.rested_by) if deferral else -NEVER
        query = sa.select(c.file).where(c.flow == flow.id, c.rested_from <= until, c.rested_until > since)
        for (number,) in store.database.rows(query):
            try:
                members = store.archive.present_members(number)[1]
            except DamagedLog as error:
                log.error("Retention cannot be applied to a part of the archive. %s", error)
                continue
            own = (each for each in members if each.flow == flow.id and since < (each.rested_at or NEVER) <= until)
            yield flow.id, [each.stream.removeprefix(ExecutionState.prefix) for each in own]


def _purge_expired(flow_name: str, ids: list[str], work: UnitOfWork) -> None:
    work.is_divisible, flow = False, work.flow(flow_name)
    if flow.policy.retention is not None:
        work.preload(ids)
        for id in ids:
            purge_if_expired(work, work.execution(id), flow)


@contextmanager
def _logged(consequence: str) -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        log.warning("%s %s", consequence, error)
