"""Loads an export into a scratch file, where it can be read one execution at a time; and from there into a ledger."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

import orjson
import sqlalchemy as sa

from ...domain.chain import SALT_BYTES
from ...domain.errors import NotAllowed
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...projections.verification.problems import ProblemKind, Problems
from ...scheduler.writing.changes import Changes, Head
from ..sql.dialects.database import Rows
from ..sql.dialects.sqlite import Sqlite
from ..sql.log.keyring import Keyring
from ..sql.opening import create_ledger
from ..sql.store import SqlStore
from .chain import ChainCheck, head_text
from .comparing import Counts, Expected
from .export_format import BadExport, File, Header, open_export
from .lanes import maintenance_lanes
from .log import Log, OnProgress
from .verifying import HistoryCheck, Verification, report

logger = logging.getLogger("rerun_ledger")

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 2048, 8 * 1024 * 1024
_EXECUTIONS_AT_ONCE = 1000
_PAYLOAD_TYPES = {"StepFailed": dict, "FlowCreated": dict, "FlowEdited": dict, "LoopStarted": list}


class Staged:
    """An export's rows in a private temporary folder, which `close` deletes. Its chain is checked on the way in."""

    header: Header
    name: str

    def __init__(self, file: File, progress: OnProgress, keyring: Keyring | None, anchor: Head | None = None) -> None:
        self._progress, self._anchor, self.problems = progress, anchor, Problems()
        self._folder = tempfile.TemporaryDirectory(prefix="rerun-ledger-")
        self.path = Path(self._folder.name).resolve() / "export.db"
        self.database = Sqlite(self.path, read_only=False, may_create=True)
        self.database.keyring = keyring
        try:
            self._load(file)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()
        self._folder.cleanup()

    @property
    def has_plain_payloads(self) -> bool:
        return self._chain.plain > 0

    @property
    def reached(self) -> datetime | None:
        """The latest time of any event."""
        return self._chain.times.bounds.reached

    def verify(self) -> Verification:
        with Log(self.database).snapshot() as log:
            rows = log.read(sa.select(sa.func.count()).select_from(log.tables.events))[0][0]
            decisions = HistoryCheck(log, self.problems, self.header.payloads, now=None).run(rows, self._progress)
            return report(log, self.problems, self._chain, decisions, self._anchor, self.header.payloads)

    def require_sound(self) -> None:
        if self.problems.count or not self.verify().ok:
            raise BadExport(f"{self.name} does not verify. {self.problems.first[0]} `verify` lists all that is wrong.")

    def project(self) -> None:
        """Makes the scratch copy's own projections."""
        with self.database.exclusive() as connection:
            log = Log(self.database)
            log.connection, log.head = connection, self.header.head
            _project(log, partial(self.database.apply, connection), self._progress, self.database.now())

    def copy_into(self, store: SqlStore) -> None:
        """In one transaction, so that a crash leaves the ledger as empty as it was."""
        database, tables, now = store.database, store.database.tables, store.now()
        flows = SqlStore(self.database, None).flow_names()
        with Log(self.database).snapshot() as log, database.exclusive() as connection:
            if connection.scalar(sa.select(sa.func.max(tables.events.c.position))):
                raise NotAllowed(f"{database.where} already has a history. Import into a new or empty ledger.")
            connection.execute(tables.meta.update().values(ledger_id=self.header.ledger_id))
            _insert_all(partial(database.insert, connection, tables.events), log.rows("Importing", self._progress))
            _project(log, partial(database.apply, connection), self._progress, now)
            database.apply(connection, self._chain.times.bounds.as_changes())
            if log.encryption().is_beyond(self.database.keyring.ids if self.database.keyring else ()):
                logger.warning(
                    "Without the keys, lookups and error types are not indexed. Run `rerun-ledger rebuild` with them."
                )
            for name in flows:
                database.apply(connection, maintenance_lanes([log.history(FlowState.prefix + name)], now))

    def _load(self, file: File) -> None:
        database = self.database
        with open_export(file) as reader:
            self.header, self.name = reader.header, reader.name
            create_ledger(database, shared=False, ledger_id=self.header.ledger_id)
            database.ledger_id = self.header.ledger_id
            with database.connect() as connection:  # A scratch copy need not survive a crash.
                connection.exec_driver_sql("PRAGMA journal_mode = OFF").all()
                connection.exec_driver_sql("PRAGMA synchronous = OFF")
            self._chain = ChainCheck(self.header.ledger_id, self._anchor, self.problems, database.keyring)
            with database.exclusive() as connection:
                # The chain or the replay reports rows that collide; they must not stop the load.
                events = database.tables.events
                insert = partial(database.insert, connection, events, on_conflict="IGNORE")
                _insert_all(insert, self._checked(reader.rows()))
                database.apply(connection, self._chain.times.bounds.as_changes())
                stored = connection.scalar(sa.select(sa.func.count()).select_from(events))
        self._chain.finish()
        found = Head(self._chain.position, self._chain.hash)
        if found != self.header.head:
            text = f"The export ends with {head_text(found)}, not with the head that its header gives."
            self.problems.add(found.position, ProblemKind.CHAIN, text)
        if stored != self._chain.rows:
            self.problems.add(None, ProblemKind.HISTORY, "Two events have the same position, or stream and version.")

    def _checked(self, rows: Iterable[Sequence[Any]]) -> Iterable[Sequence[Any]]:
        chain, total = self._chain, self.header.head.position
        for row in rows:
            if (salted := chain.check(row)) is not None and not _is_payload_of(row[3], salted):
                self.problems.add(row[0], ProblemKind.PAYLOAD, "The payload is not the JSON that such an event has.")
            if not chain.rows % _ROWS_AT_ONCE:
                self._progress("Reading the export", chain.rows, total)
            yield row
        self._progress("Reading the export", chain.rows, total)


def _is_payload_of(name: str, salted: bytes) -> bool:
    try:
        return isinstance(orjson.loads(salted[SALT_BYTES:]), _PAYLOAD_TYPES.get(name, object))
    except orjson.JSONDecodeError:
        return False


def _insert_all(insert: Callable[[Rows], None], rows: Iterable[Sequence[Any]]) -> None:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[4]) + len(row[6] or b"")
        if len(batch) == _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
            insert(batch)
            batch, size = [], 0
    insert(batch)


def _project(log: Log, write: Callable[[Changes], None], progress: OnProgress, now: datetime) -> None:
    """Fills empty projections."""
    counts, expected, encryption = Counts(), Expected(), log.encryption()
    for history in log.executions("Making the lists", progress):
        counts.add(execution := ExecutionState.of(history))
        expected.put(execution)
        if len(expected.listing) == _EXECUTIONS_AT_ONCE:
            write(expected.as_changes(encryption))
            write(expected.rate_places(now))
            expected = Expected()
    write(expected.as_changes(encryption))
    write(expected.rate_places(now))
    write(counts.as_changes())
