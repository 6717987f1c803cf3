"""The store that the scheduler works on, over either database."""

import os
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, get_args

import sqlalchemy as sa
from eventsourcing.persistence import IntegrityError

from ...domain.errors import RowRefused
from ...domain.events import Event
from ...domain.flow.state import FlowState, LedgerState
from ...domain.policy.admission import Running
from ...domain.times import as_utc, to_micros
from ...projections.tables.due import DueRow, new_due_row
from ...projections.tables.tags import Standing, batch_tag
from ...scheduler.clock import Clock
from ...scheduler.ports import Backlog, Batch, Histories, InboxRow, RateRow
from ...scheduler.writing.changes import Changes, Head, Holding, LaneRow, StaleRead, WorkerRow
from ..archive.restoring import beside_archive
from .dialects.database import EMPTY, Database
from .log.application import A, LedgerApplication
from .log.histories import HistoryReader
from .log.inbox_reader import InboxReader
from .log.mapper import LedgerMapper
from .queries import scheduler_queries as q
from .scrubbing import Scrubber

_IN_TURN = attrgetter("hold", "due_at", "position")


class SqlStore:
    """See `Store` for what each method promises."""

    def __init__(self, database: Database, clock: Clock | None) -> None:
        self.database, self._clock, self._query = database, clock, database.query
        self.ledger_id, self.poll_interval = database.ledger_id, database.poll_interval
        self.listening = database.listening
        self.key_ids = database.keyring.ids if database.keyring else ()
        self.application = LedgerApplication(database)
        self.archive = self.application.recorder.archive
        self._owner = secrets.randbits(40) << 22  # Of reservations; the process id is added.
        self._next_flow, self.scrubber = "", Scrubber(database)

    @cached_property
    def histories(self) -> HistoryReader:
        return HistoryReader(self.database, self.application.mapper, self.archive)

    @property
    def _is_of_a_flow(self) -> sa.ColumnElement[bool]:
        stream = self.database.tables.events.c.stream
        return (stream > FlowState.prefix) & (stream < FlowState.prefix[:-1] + ";")

    @cached_property
    def _flow_streams(self) -> sa.Executable:
        c = self.database.tables.events.c
        return sa.select(c.stream).where(self._is_of_a_flow, c.version == 1).order_by(c.stream)

    @cached_property
    def strict_histories(self) -> HistoryReader:
        return HistoryReader(self.database, LedgerMapper(self.database.keyring, strict=True), self.archive)

    @cached_property
    def _inbox(self) -> InboxReader:
        return InboxReader(self.database, self.archive)

    def now(self) -> datetime:
        return as_utc(self._clock.now()) if self._clock else self.database.now()

    def local_now(self) -> datetime:
        """Without asking the database, for a caller that is inside a transaction of its own."""
        return as_utc(self._clock.now()) if self._clock else datetime.now(UTC)

    def up_since(self) -> datetime | None:
        return None if self._clock else self.database.up_since()

    # The log

    def commit(self, changes: Changes) -> Head:
        events = self.application.mapper.to_stored_events(changes.records, *vars(changes).get("key", ()))
        while True:
            try:
                head = self.application.recorder.insert_events(events, changes=changes).head
                break
            except IntegrityError as error:
                raise RowRefused(str(error)) from error
            except StaleRead as conflict:
                changes = beside_archive(self.archive, changes, conflict)
        if changes.erasures:
            self.scrubber.scrub()
        return head

    def resume_scrub(self) -> None:
        self.scrubber.resume()

    def landed(self, changes: Changes) -> Head | None:
        found = self.read(list({each.originator_id for each in changes.records}))
        stored, last = found.events, None
        for stream, version, _, *rest in changes.records:
            last = next(iter(stored.get(stream, [])[version - 1 : version]), None)
            if last is None or list(last[3:6]) != rest[:3] or last.payload not in (None, rest[3]):
                return None
        if last is None or found.newest is None:
            return None
        heads = [Head(row.id, row.hash) for row in self.application.recorder.select_notifications(last.position, 1)]
        self.commit(Changes(anchors=[found.newest, *heads]))  # Syncs them, unless a crash has just taken them back.
        return heads[0]

    def head(self) -> Head:
        return self.application.recorder.head()

    def read(self, streams: Sequence[str], bounded: bool = False) -> Histories:
        return self.histories.read(streams, bounded)

    def states(self, kind: type[A], ids: Iterable[str]) -> dict[str, A]:
        """Those that exist, in one read."""
        found = self.read([kind.prefix + id for id in ids if id.isprintable()]).all_readable()
        return {state.id: state for history in found.values() if (state := kind.fold(None, history))}

    def ledger(self) -> LedgerState:
        return self.application.state(LedgerState, "") or LedgerState("")

    def flow_names(self, connection: sa.Connection | None = None) -> list[str]:
        rows = connection.execute(self._flow_streams) if connection else self.database.rows(self._flow_streams)
        return [row[0].removeprefix(FlowState.prefix) for row in rows]

    def flows_that_had(self, kind: type[Event]) -> list[str]:
        c = self.database.tables.events.c
        rows = self.database.rows(sa.select(c.stream).where(self._is_of_a_flow, c.name == kind.__name__).distinct())
        return [row[0].removeprefix(FlowState.prefix) for row in rows]

    def in_inbox(self, ids: Collection[str] | None = None) -> bool:
        return self._inbox.first_at() is not None if ids is None else self._inbox.has_any(ids)

    def inbox_span(self) -> tuple[int | None, int | None]:
        """When its oldest and its newest row were written."""
        return self._inbox.span()

    def inbox(self, limit: int) -> list[InboxRow]:
        return self._inbox.oldest(limit)

    # Due work

    def backlog(self, skip_lanes: Collection[str] = (), with_running: bool = False) -> Backlog:
        backlog = Backlog(*self._query(q.BACKLOG, {"keys": list(skip_lanes), "with_running": int(with_running)})[0])
        if backlog.inbox_at is not None and self._inbox.passed_over:
            backlog = backlog._replace(inbox_at=self._inbox.first_at())
        return backlog if self.database.wakes_workers else backlog._replace(will_wake=True)

    def due_lanes(self, now: int, limit: int, skip_lanes: Collection[str]) -> list[LaneRow]:
        given = {"now": now, "most": limit, "keys": list(skip_lanes)}
        rows = list(map(LaneRow._make, self._query(q.DUE_LANES, given)))
        seen = {row.flow for row in rows}
        if len(seen) < len(rows) == limit:  # One flow's many lanes may hide another's.
            flows = self._query(q.DUE_LANE_OF_EACH_FLOW, {**given, "after": self._next_flow})
            self._next_flow = flows[-1][0] or ""
            if hidden := [key for flow, key in flows if key and flow not in seen]:
                rows += map(LaneRow._make, self._query(q.LANES, {"keys": hidden}))
        return rows

    def lanes_of(self, flow: str) -> list[str]:
        return [key for (key,) in self._query(q.LANES_OF, {"flow": flow})]

    def find_lane(self, key: str) -> LaneRow | None:
        return next(map(LaneRow._make, self._query(q.LANES, {"keys": [key]})), None)

    def due_rows(self, counts: Mapping[str, int], now: int) -> list[DueRow]:
        rows = map(new_due_row, self._query(q.FIRST_ROWS, *_by_count(counts)))
        return sorted((row for row in rows if row.due_at <= now), key=_IN_TURN)

    def reserve(self, counts: Mapping[str, int], now: int) -> list[DueRow]:
        given = {"now": now, "real_now": to_micros(self.database.now()), "owner": self._owner + os.getpid()}
        rows = self._query(q.RESERVE, *({"lane": key, "most": most, **given} for key, most in counts.items()))
        return sorted(map(new_due_row, rows), key=_IN_TURN)

    def not_held_by(self, key: str, reason: str, limit: int) -> list[DueRow]:
        return list(map(new_due_row, self._query(q.NOT_HELD_BY, {"lane": key, "reason": str(reason), "most": limit})))

    # The execution list

    def running(self, but_on: Collection[str]) -> list[Running]:
        return list(map(Running._make, self._query(q.RUNNING, {"keys": list(but_on)})))

    def running_at_head(self) -> tuple[Head, list[Running]]:
        rows = self._query(q.RUNNING_AT_HEAD, {"keys": []})
        head = Head(rows[0][0], bytes.fromhex(rows[0][1])) if rows else EMPTY
        return head, [Running._make(row[2:]) for row in rows if row[2] is not None]

    def oldest(self, flow: str, statuses: Iterable[str], after: int, limit: int) -> list[tuple[int, str]]:
        calls = ({"keys": [flow], "status": str(each), "position": after, "most": limit} for each in statuses)
        return sorted((position, id) for position, id in self._query(q.OLDEST, *calls))[:limit]

    def longest_at_rest(self, flow: str, since: int, limit: int) -> list[tuple[int, str]]:
        return [(at, id) for at, id in self._query(q.LONGEST_AT_REST, {"flow": flow, "since": since, "most": limit})]

    def count_at_rest(self, flow: str, rested_by: int) -> int:
        listed = int(self._query(q.COUNT_AT_REST, {"flow": flow, "now": rested_by})[0][0])
        return listed + self.archive.count_at_rest(flow, rested_by)

    def batch(self, name: str, limit: int) -> Batch:
        rows = self._query(q.BATCH, {"most": limit, **{each: batch_tag(name, each) for each in get_args(Standing)}})
        return Batch(rows[0][0], bool(rows[0][1]), [id for _, _, id in rows if id is not None])

    def tagged(self, tag: str) -> list[str]:
        return [id for (id,) in self._query(q.TAGGED, {"tag": tag})]

    def first_tagged(self, tags: Iterable[str], after: int, limit: int) -> list[tuple[str, int, str]]:
        rows = self._query(q.FIRST_TAGGED, *({"tag": tag, "position": after, "most": limit} for tag in tags))
        return [(tag, position, id) for tag, position, id in rows]

    # Rates, breakers and workers

    def rates(self, lookbacks: Mapping[str, int], now: int) -> list[RateRow]:
        rows = {row[0]: row[1:] for row in self._query(q.RATES, *_by_count(lookbacks, now=now))}
        return [RateRow(*rows[key]) for key in lookbacks]

    def breaker(self, flow: str) -> tuple[int, int | None]:
        return next(((failures, at) for failures, at in self._query(q.BREAKER, {"flow": flow})), (0, None))

    def workers(self) -> list[WorkerRow]:
        return list(map(WorkerRow._make, self._query(q.WORKERS, {})))

    def holdings(self, flows: Collection[str]) -> list[Holding]:
        return list(map(Holding._make, self._query(q.HOLDINGS, {"keys": list(flows)})))


def _by_count(counts: Mapping[str, int], **others: int) -> list[dict[str, Any]]:
    """One call of a query for all the keys that have the same count."""
    keys: dict[int, list[str]] = {}
    for key, most in counts.items():
        keys.setdefault(most, []).append(key)
    return [{"keys": same, "most": most, **others} for most, same in keys.items()]
