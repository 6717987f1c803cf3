"""Taking the history out of a ledger, reading it there, and putting it into another."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, tzinfo
from pathlib import Path
from typing import IO, get_args

from ...domain.errors import DamagedLog, InvalidArgument, RowRefused, StoreUnavailable
from ...domain.events import Exported, Sheet
from ...domain.moments import When
from ...domain.names import checked_name
from ...projections.reports.tabular import ACTION_COLUMNS, CSV_TABLES, action_row
from ..audit.acts import read_acts
from ..audit.chain import head_text, parse_head
from ..audit.export_format import BadExport, File
from ..audit.export_format import export_lines as lines_of
from ..audit.log import Log, OnProgress, no_progress
from ..audit.prefixes import positions_in
from ..audit.spreadsheet import csv_lines, table_rows
from ..audit.staging import Staged
from ..audit.verifying import Verification
from ..sql.log.keyring import Keys, keyring_of
from .actions import note_payload
from .core import Core

log = logging.getLogger("rerun_ledger")


def export(
    core: Core,
    file: File,
    payloads: bool = True,
    progress: OnProgress | None = None,
    *,
    by: str | None = None,
    note: str | None = None,
) -> str:
    """Writes the log as JSON Lines, to a path or a binary file, and returns the head that it ends with.

    Unless the ledger is read-only, each export is put on record first, so the file has its own event.
    """
    source = _whole_log(core)

    def lines() -> Iterator[bytes]:  # Nothing is recorded unless the file can be opened.
        record_export(core, None, payloads, by, note)
        yield from lines_of(source, payloads and core.has_payloads, progress or no_progress)

    write_lines(file, lines())
    return head_text(source.head)


def export_lines(
    core: Core,
    payloads: bool = True,
    progress: OnProgress | None = None,
    *,
    by: str | None = None,
    note: str | None = None,
) -> Iterator[bytes]:
    """The lines of an export. It holds a connection until it is exhausted or closed."""
    source = _whole_log(core)
    record_export(core, None, payloads, by, note)
    return lines_of(source, payloads and core.has_payloads, progress or no_progress)


def export_csv_lines(
    core: Core,
    sheet: Sheet,
    *,
    since: When | None = None,
    until: When | None = None,
    actor: str | None = None,
    payloads: bool = True,
    zone: tzinfo = UTC,
    progress: OnProgress | None = None,
    by: str | None = None,
    note: str | None = None,
) -> Iterator[str]:
    """The attempts, decisions or acts of a period, as CSV that is safe to open in a spreadsheet.

    The only payloads in any of them are the notes of acts. `actor` keeps to one person's acts.
    """
    if sheet not in get_args(Sheet):
        raise InvalidArgument(f"CSV is of 'attempts', 'decisions' or 'actions', got {sheet!r}.")
    if actor is not None and sheet != "actions":
        raise InvalidArgument(f"Only the CSV of actions can keep to one actor, not that of {sheet}.")
    actor, period = None if actor is None else checked_name(actor, "actor"), positions_in(core.store, since, until)
    source, progress = core.log(), progress or no_progress
    record_export(core, sheet, payloads, by, note)
    if sheet == "actions":
        acts = read_acts(source, period, actor, zone, payloads, progress)
        return csv_lines(ACTION_COLUMNS, map(action_row, acts), zone)
    return csv_lines(CSV_TABLES[sheet].columns, table_rows(source, CSV_TABLES[sheet], period, zone, progress), zone)


def record_export(core: Core, sheet: Sheet | None, payloads: bool, by: str | None, note: str | None) -> None:
    """Does nothing where the ledger cannot be written: an export is how such a one is rescued, so it goes ahead."""
    event = Exported(sheet=sheet, with_payloads=bool(payloads) and sheet in (None, "actions"))
    noted = note_payload(note)
    if core.store.database.refusal_to_write:
        return
    try:
        core.submit(lambda work: work.record(work.ledger(), event, noted), by)
    except (StoreUnavailable, DamagedLog, RowRefused) as error:
        log.warning("This export is not on record. %s", error)


def verify_export(
    file: File, anchor: str | None = None, progress: OnProgress | None = None, *, keys: Keys | None = None
) -> Verification:
    """As `verify`, with no database. A file that is cut off, or is no export, raises `BadExport`."""
    with Staged(
        file, progress or no_progress, keyring_of(keys), None if anchor is None else parse_head(anchor)
    ) as staged:
        return staged.verify()


@contextmanager
def staged_for_reading(
    file: File, verified: bool, lists: bool, progress: OnProgress | None, keys: Keys | None
) -> Iterator[Staged]:
    """The copy is deleted if the block fails, and is otherwise its caller's to close."""
    with ExitStack() as stack:
        staged = stack.enter_context(Staged(file, progress or no_progress, keyring_of(keys)))
        if verified:
            staged.require_sound()
        if lists:
            staged.project()
        yield staged
        stack.pop_all()


@contextmanager
def staged_for_import(
    file: File, anchor: str | None, progress: OnProgress | None, keys: Keys | None
) -> Iterator[Staged]:
    with Staged(
        file, progress or no_progress, keyring_of(keys), None if anchor is None else parse_head(anchor)
    ) as staged:
        if not staged.header.payloads:
            raise BadExport(f"{staged.name} has no payloads, so its executions could not go on. Export with them.")
        staged.require_sound()
        yield staged


def _whole_log(core: Core) -> Log:
    """Starts that hosts have committed are moved into the log first, so that a copy of it lacks none."""
    core.absorb_inbox()
    if core.store.in_inbox() and (core.store.database.refusal_to_write or core.lacks_keys):
        log.warning("Some starts that hosts have committed are not in the log yet. Run a worker to move them in.")
    return Log(core.store.database)


def write_lines(file: File, lines: Iterable[bytes]) -> None:
    if isinstance(file, str | os.PathLike):
        with _replacing(Path(file)) as stream:
            stream.writelines(lines)
    else:
        file.writelines(lines)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, readable by its owner alone, and never in place of a database."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device.
            with path.open("wb") as device:
                yield device
            return
        path = path.resolve()
        if _is_database(path):
            raise InvalidArgument(f"{path} is a database, or part of one. Name another file for the export.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".rerun-ledger-") as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(stream.name, path)
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from None


def _is_database(path: Path) -> bool:
    """One that is in use is known by its name: closing a file here would drop SQLite's locks on it."""
    stem = re.sub(r"-(wal|shm)$", "", str(path))
    if os.path.exists(f"{stem}-wal"):
        return True
    with suppress(FileNotFoundError), open(stem, "rb") as existing:
        return existing.read(16) == b"SQLite format 3\0"
    return False
