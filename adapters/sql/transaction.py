"""The scheduler's view of one locked transaction, a class for each group of tables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ...domain.admission import Running
from ...domain.events import Recorded
from ...domain.flow import FlowState
from ...projections.due import DueRow
from ...projections.listing import ListingRow, Tally
from ...scheduler.store import Head, Holding, InboxRow, LaneRow, WorkerRow
from ...scheduler.writer import MAX_BATCH_PAYLOAD_BYTES
from .application import LedgerApplication
from .database import Database, Locked, Rows, packed
from .statements import Statements


class _Part:
    def __init__(self, database: Database, statements: Statements, locked: Locked) -> None:
        self._database, self._sql, self._locked = database, statements, locked

    def _rows(self, statement: sa.Executable, **parameters: Any) -> Rows:
        return self._locked.connection.execute(statement, parameters).all()

    def _run(self, statement: sa.Executable, **parameters: Any) -> int:
        return self._locked.connection.execute(statement, parameters).rowcount


class SqlLog(_Part):
    application: LedgerApplication
    erased = False

    @property
    def head(self) -> Head:
        return self._locked.head

    def hash_at(self, position: int) -> bytes | None:
        return next((row[0] for row in self._rows(self._sql.hash_at, position=position)), None)

    def streams_after(self, position: int, among: Collection[str] | None = None) -> Iterable[str]:
        statement = self._sql.streams_after if among is None else self._sql.streams_after_among
        return {row[0] for row in self._rows(statement, position=position, streams=packed(among or ()))}

    def read(self, streams: Collection[str]) -> Iterable[Recorded]:
        return self.application.mapper.unseal_rows(self._rows(self._sql.read, streams=packed(streams)))

    def flow_names(self) -> list[str]:
        return [row[0].removeprefix(FlowState.prefix) for row in self._rows(self._sql.flow_streams)]

    def append(self, records: Sequence[Recorded]) -> None:
        if records:
            self.application.recorder.append(self._locked, self.application.mapper.seal(records))

    def erase(self, stream: str, before_version: int) -> None:
        self._run(self._sql.erase, of=stream, before=before_version)
        self.erased = True


class SqlListing(_Part):
    def save(self, rows: Sequence[ListingRow], labels: Sequence[tuple[str, int]]) -> None:
        self._locked.write(self._sql.save_listing, rows)
        self._locked.write(self._sql.add_labels, labels)

    def count(self, tallies: Mapping[Tally, int], activity: Mapping[tuple[int, str], int]) -> None:
        for insert, counts in ((self._sql.add_tallies, tallies), (self._sql.add_activity, activity)):
            self._locked.write(insert, [(*key, change) for key, change in counts.items() if change])

    def running(self, but_on: Collection[str] = ()) -> list[Running]:
        return list(map(Running._make, self._rows(self._sql.running, workers=packed(but_on))))

    def anything_running(self) -> bool:
        return bool(self._rows(self._sql.one_running, workers=packed(())))

    def oldest(self, flow: str, statuses: Iterable[str], after: int, limit: int) -> list[tuple[int, str]]:
        return sorted(
            (position, id)
            for status in statuses
            for position, id in self._rows(self._sql.oldest, flow=flow, status=str(status), after=after, limit=limit)
        )[:limit]

    def longest_at_rest(self, flow: str, limit: int) -> list[tuple[int, str]]:
        return [(at, id) for at, id in self._rows(self._sql.longest_at_rest, flow=flow, limit=limit)]


class SqlLanes(_Part):
    def save_due(self, rows: Sequence[DueRow], gone: Sequence[int]) -> None:
        self._locked.write(self._sql.save_due, rows)
        self._locked.write(self._sql.drop_due, gone)

    def due(self, now: int, limit: int, skip_lanes: Collection[str]) -> list[LaneRow]:
        statement = self._sql.due_lanes_but if skip_lanes else self._sql.due_lanes
        return list(map(LaneRow._make, self._rows(statement, now=now, limit=limit, skip=packed(skip_lanes))))

    def find(self, key: str) -> LaneRow | None:
        return next(map(LaneRow._make, self._rows(self._sql.find_lane, key=key)), None)

    def heads(self, keys: Sequence[str], limit: int) -> list[DueRow]:
        return list(map(DueRow._make, self._rows(self._sql.lane_heads, keys=packed(keys), limit=limit)))

    def not_held_by(self, key: str, reason: str, limit: int) -> list[DueRow]:
        sides = (self._rows(side, lane=key, reason=str(reason), limit=limit) for side in self._sql.not_held_by)
        return [DueRow._make(row) for rows in sides for row in rows][:limit]

    def set(self, rows: Sequence[LaneRow], gone: Sequence[str]) -> None:
        self._locked.write(self._sql.set_lanes, rows)
        self._locked.write(self._sql.drop_lanes, gone)

    def wake(self, rows: Sequence[LaneRow]) -> None:
        self._locked.write(self._sql.wake_lanes, rows)

    def wake_flows(self, flows: Collection[str] | None, now: int) -> None:
        if flows is None:
            self._run(self._sql.wake_all, now=now)
        else:
            self._run(self._sql.wake_flows, now=now, flows=packed(flows))

    def wake_lines(self, lines: Collection[str], now: int) -> None:
        self._run(self._sql.wake_lines, now=now, lines=packed(lines))

    def gauge(self, flow: str) -> tuple[int, int | None] | None:
        return next(((failures, at) for failures, at in self._rows(self._sql.gauge, flow=flow)), None)

    def save_gauges(self, rows: Sequence[tuple[str, int, int | None]]) -> None:
        self._locked.write(self._sql.save_gauges, rows)


class SqlRoster(_Part):
    def workers(self) -> list[WorkerRow]:
        return list(map(WorkerRow._make, self._rows(self._sql.workers)))

    def renew(self, row: WorkerRow) -> bool:
        if self._run(self._sql.renew, worker=row.id, working=row.working, expires_at=row.expires_at, beats=row.beats):
            return True
        self._locked.write(self._sql.enter, [row])
        return False

    def hold(self, holdings: Sequence[Holding]) -> None:
        self._locked.write(self._sql.hold, holdings)

    def holdings(self, flows: Collection[str]) -> list[Holding]:
        return list(map(Holding._make, self._rows(self._sql.holdings, flows=packed(flows))))

    def remove(self, workers: Collection[str]) -> None:
        for statement in self._sql.remove_workers:
            self._run(statement, ids=packed(workers))


class SqlTransaction(_Part):
    def __init__(
        self,
        database: Database,
        statements: Statements,
        locked: Locked,
        application: LedgerApplication,
        now: datetime,
    ) -> None:
        parts = database, statements, locked
        super().__init__(*parts)
        self.log, self.listing = SqlLog(*parts), SqlListing(*parts)
        self.lanes, self.roster = SqlLanes(*parts), SqlRoster(*parts)
        self.log.application = application
        self.now = now
        self.up_since = locked.up_since if now is locked.server_time else None

    @property
    def connection(self) -> sa.Connection:
        return self._locked.connection

    def take_inbox(self, limit: int) -> list[InboxRow]:
        ids, size = [], 0
        for id, length in self._rows(self._sql.inbox_sizes, limit=limit):
            if size < MAX_BATCH_PAYLOAD_BYTES:
                ids.append(id)
                size += length
        if not ids:
            return []
        rows = list(map(InboxRow._make, self._rows(self._sql.read_inbox, ids=packed(ids))))
        self._run(self._sql.clear_inbox, ids=packed(ids))
        return rows

    def commit(self, wake_workers: bool) -> None:
        self._database.commit(self._locked, wake_workers)
