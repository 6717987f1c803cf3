"""The statements of the write path, built once for each database."""

import sqlalchemy as sa

from ...domain.flow import FlowState
from ...domain.vocabulary import Status
from .database import Database, Delete, Insert, unindexed
from .recorder import Recorder

_p = sa.bindparam


class Statements:
    def __init__(self, database: Database, recorder: Recorder) -> None:
        self._tables, self._among = database.tables, database.among
        self.lane_heads = database.lane_heads()
        self._for_log(recorder)
        self._for_listing()
        self._for_lanes()
        self._for_roster()

    def _for_log(self, recorder: Recorder) -> None:
        events, inbox = self._tables.events, self._tables.inbox
        c = events.c
        self.hash_at = sa.select(c.hash).where(c.position == _p("position"))
        self.streams_after = sa.select(c.stream).where(c.position > _p("position"))
        by_stream = self._among(c.stream, "streams"), unindexed(c.position) > _p("position")
        self.streams_after_among = sa.select(c.stream).where(*by_stream)
        self.read = sa.select(*recorder.columns).where(self._among(c.stream, "streams")).order_by(c.stream, c.version)
        is_flow = (c.stream > FlowState.prefix) & (c.stream < FlowState.prefix[:-1] + ";")
        self.flow_streams = sa.select(c.stream).where(is_flow, c.version == 1).order_by(c.stream)
        self.erase = (
            events.update()
            .where(c.stream == _p("of"), c.version < _p("before"), c.payload.is_not(None))
            .values(payload=None)
        )
        self.inbox_sizes = sa.select(inbox.c.id, sa.func.length(inbox.c.input)).order_by(inbox.c.at).limit(_p("limit"))
        self.read_inbox = inbox.select().where(self._among(inbox.c.id, "ids")).order_by(inbox.c.at)
        self.clear_inbox = inbox.delete().where(self._among(inbox.c.id, "ids"))

    def _for_listing(self) -> None:
        tables = self._tables
        c = tables.executions.c
        fixed = ("position", "id", "flow", "started_at", "labels")
        self.save_listing = Insert.updating(tables.executions, *(each.name for each in c if each.name not in fixed))
        self.add_labels = Insert(tables.labels, "ON CONFLICT DO NOTHING")
        self.add_tallies = Insert.updating(tables.tallies, to="{1}.{0} + excluded.{0}")
        self.add_activity = Insert.updating(tables.activity, to="{1}.{0} + excluded.{0}")
        self.running = sa.select(c.id, c.flow, c.line, c.kind, c.worker).where(
            c.status == Status.RUNNING.value, sa.not_(self._among(c.worker, "workers"))
        )
        self.one_running = self.running.limit(1)
        self.oldest = (
            sa.select(c.position, c.id)
            .where(c.flow == _p("flow"), c.status == _p("status"), c.position > _p("after"))
            .order_by(c.position)
            .limit(_p("limit"))
        )
        self.longest_at_rest = (
            sa.select(c.rested_at, c.id)
            .where(c.flow == _p("flow"), c.rested_at.is_not(None))
            .order_by(c.rested_at)
            .limit(_p("limit"))
        )

    def _for_lanes(self) -> None:
        due, lanes, gauges = self._tables.due, self._tables.lanes, self._tables.gauges
        self.save_due = Insert.updating(due, "lane", "hold", "due_at")
        self.drop_due = Delete(due)
        in_lane = (
            due.select()
            .where(due.c.lane == _p("lane"))
            .order_by(due.c.hold, due.c.due_at, due.c.position)
            .limit(_p("limit"))
        )
        self.not_held_by = in_lane.where(due.c.hold < _p("reason")), in_lane.where(due.c.hold > _p("reason"))
        c = lanes.c
        in_turn = lanes.select().order_by(c.look_at, c.turn)
        self.due_lanes = in_turn.where(c.look_at <= _p("now")).limit(_p("limit"))
        next_look = sa.select(c.look_at).where(c.key.not_in(self._skipped())).order_by(c.look_at).limit(1)
        self.outlook = sa.select(next_look.scalar_subquery(), sa.exists(self._tables.inbox.select()))
        self.due_lanes_but = self.due_lanes.where(c.key.not_in(self._skipped()))
        self.find_lane = lanes.select().where(c.key == _p("key"))
        self.set_lanes = Insert.updating(lanes, "look_at", "turn", "line", "cursor")
        self.drop_lanes = Delete(lanes)
        self.wake_lanes = Insert.updating(lanes, "look_at", where=f"WHERE excluded.look_at < {lanes.name}.look_at")
        self.wake_all = lanes.update().where(c.look_at > _p("now")).values(look_at=_p("now"))
        self.wake_flows = self.wake_all.where(self._among(c.flow, "flows"))
        self.wake_lines = self.wake_all.where(sa.text("line <> ''"), self._among(c.line, "lines"))
        self.gauge = sa.select(gauges.c.failures, gauges.c.next_at).where(gauges.c.flow == _p("flow"))
        self.save_gauges = Insert.updating(gauges)

    def _skipped(self) -> sa.Select[tuple[str]]:
        lanes = self._tables.lanes.alias()
        return sa.select(lanes.c.key).where(self._among(lanes.c.key, "skip"))

    def _for_roster(self) -> None:
        workers, holdings = self._tables.workers, self._tables.holdings
        self.workers = workers.select()
        self.renew = workers.update().where(workers.c.id == _p("worker"))
        self.enter = Insert(workers)
        self.hold = Insert.updating(holdings)
        self.holdings = holdings.select().where(self._among(holdings.c.flow, "flows"))
        self.remove_workers = (
            workers.delete().where(self._among(workers.c.id, "ids")),
            holdings.delete().where(self._among(holdings.c.worker, "ids")),
        )
