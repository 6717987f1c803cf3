"""Taking the history out of a ledger, reading it there, and putting it into another."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, tzinfo
from pathlib import Path
from typing import IO, Any, Literal, Self

import sqlalchemy as sa

from ...domain.errors import InvalidArgument
from ...projections.sheets import SHEETS
from ..audit.chain import head_text, parse_head
from ..audit.export_format import BadExport, File, export_lines
from ..audit.log import Log, Progress, no_progress
from ..audit.spreadsheet import csv_lines
from ..audit.staging import Staged
from ..audit.verifying import Verification
from .reading import Reading

log = logging.getLogger("rerun_ledger")


class Exporting(Reading):
    _staged: Staged | None = None  # Where this ledger is an opened export.

    def export(self, file: File, payloads: bool = True, progress: Progress | None = None) -> str:
        """Writes the log as JSON Lines, to a path or a binary file, and returns the head that it ends with."""
        source = self._whole_log()
        write_lines(file, export_lines(source, payloads and self._has_payloads, progress or no_progress))
        return head_text(source.head)

    def export_lines(self, payloads: bool = True, progress: Progress | None = None) -> Iterator[bytes]:
        """The lines of an export. It holds a connection until it is exhausted or closed."""
        return export_lines(self._whole_log(), payloads and self._has_payloads, progress or no_progress)

    def export_csv_lines(
        self, sheet: Literal["attempts", "decisions"], *, zone: tzinfo = UTC, progress: Progress | None = None
    ) -> Iterator[str]:
        """Every attempt, or every decision, as CSV that is safe to open in a spreadsheet. It has no payloads."""
        if sheet not in SHEETS:
            raise InvalidArgument(f"CSV is of 'attempts' or of 'decisions', got {sheet!r}.")
        return csv_lines(Log(self._store.database), SHEETS[sheet], zone, progress or no_progress)

    @classmethod
    def verify_export(cls, file: File, anchor: str | None = None, progress: Progress | None = None) -> Verification:
        """As `verify`, with no database. A file that is cut off, or is no export, raises `BadExport`."""
        with Staged(file, progress or no_progress, None if anchor is None else parse_head(anchor)) as staged:
            return staged.verify()

    @classmethod
    def open_export(
        cls, file: File, *, verified: bool = True, lists: bool = True, progress: Progress | None = None
    ) -> Self:
        """A read-only ledger on a temporary copy of the export, which `close` deletes.

        One that does not verify is refused; `verified=False` opens it all the same, to look into what is wrong.
        Without `lists` it opens sooner, and `list`, `counts` and the present `due` find nothing.
        """
        staged = Staged(file, progress or no_progress)
        try:
            if verified:
                staged.require_sound()
            if lists:
                staged.project()
            ledger = cls(sa.URL.create("sqlite", database=str(staged.path)), read_only=True)
        except BaseException:
            staged.close()
            raise
        ledger._staged = staged
        ledger._store.database.refusal_to_write = "An export can only be read. Import it to work on it."
        return ledger

    @classmethod
    def import_export(
        cls,
        file: File,
        url_or_engine: str | sa.URL | sa.Engine,
        *,
        anchor: str | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Self:
        """Verifies the export, copies all of it or none into a new or empty ledger, and returns that ledger, open.

        `options` are those of `Ledger`.
        """
        with Staged(file, progress or no_progress, None if anchor is None else parse_head(anchor)) as staged:
            if not staged.header.payloads:
                raise BadExport(f"{staged.name} has no payloads, so its executions could not go on. Export with them.")
            staged.require_sound()
            with cls(url_or_engine, **options) as empty:
                staged.copy_into(empty._store)
        return cls(url_or_engine, **options)

    def close(self) -> None:
        super().close()
        if self._staged:
            self._staged.close()

    @property
    def _has_payloads(self) -> bool:
        return self._staged is None or self._staged.header.payloads

    def _whole_log(self) -> Log:
        """Starts that hosts have committed are moved into the log first, so that a copy of it lacks none."""
        self._absorb_inbox()
        if self._store.database.refusal_to_write and self._store.in_inbox():
            log.warning("Some starts that hosts have committed are not in the log yet. Run a worker to move them in.")
        return Log(self._store.database)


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
