"""The store that the scheduler works on, over either database."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property

from ...domain.errors import StoreUnavailable
from ...domain.flow import FlowState
from ...domain.times import as_utc, to_micros
from ...scheduler.clock import Clock
from .application import A, LedgerApplication
from .database import Database, packed
from .statements import Statements
from .transaction import SqlTransaction

log = logging.getLogger("rerun_ledger")


class SqlStore:
    def __init__(self, database: Database, clock: Clock | None) -> None:
        self.database, self._clock = database, clock
        self.ledger_id, self.poll_interval = database.ledger_id, database.poll_interval
        self.listening, self.failures = database.listening, database.failures
        self.application = LedgerApplication(database)

    @cached_property
    def statements(self) -> Statements:
        return Statements(self.database, self.application.recorder)

    def now(self) -> datetime:
        return as_utc(self._clock.now()) if self._clock else self.database.now()

    @contextmanager
    def transaction(self) -> Iterator[SqlTransaction]:
        with self.database.locked() as locked:
            now = as_utc(self._clock.now()) if self._clock else locked.server_time or datetime.now(UTC)
            transaction = SqlTransaction(self.database, self.statements, locked, self.application, now)
            yield transaction
        if transaction.log.erased:
            try:
                self.database.scrub(patience=0)
            except StoreUnavailable as error:
                log.warning("Could not clear erased data out of the write-ahead log yet. %s", error)

    def states(self, kind: type[A], ids: Iterable[str]) -> dict[str, A]:
        """Those that exist, in one read."""
        states = {kind.prefix + id: kind(id) for id in ids if id.isprintable()}
        rows = self.database.rows(self.statements.read, {"streams": packed(states)})
        for recorded in self.application.mapper.unseal_rows(rows):
            states[recorded.originator_id].apply(recorded)
        return {state.id: state for state in states.values() if state.version}

    def flow_names(self) -> list[str]:
        return [row[0].removeprefix(FlowState.prefix) for row in self.database.rows(self.statements.flow_streams)]

    def has_mail(self) -> bool:
        """Whether hosts have committed starts that are not in the log yet."""
        return bool(self.database.rows(self.statements.outlook, {"skip": "[]"})[0][1])

    def seconds_until_work(self, skip_lanes: Collection[str]) -> float:
        [(look_at, has_mail)] = self.database.rows(self.statements.outlook, {"skip": packed(skip_lanes)})
        if has_mail:
            return 0
        return math.inf if look_at is None else (look_at - to_micros(self.now())) / 1e6
