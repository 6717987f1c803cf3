"""Reading executions and flows. Nothing here needs any flow's code."""

import builtins
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from typing import Unpack

import sqlalchemy as sa

from ...domain import events as e
from ...domain.errors import UnknownExecution
from ...domain.execution import ExecutionState
from ...domain.flow import FlowState, LedgerState
from ...domain.times import as_utc, from_micros, to_micros
from ...domain.work import unknown_execution, unknown_flow
from ...projections.timeline import Entry, timeline
from ...projections.views import Decision, Execution, FlowInfo, Summary
from ..sql.finding import Count, Filter, Finder
from .core import Core

AsOf = datetime | int | None
"""A time or a log position; None for now."""


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    place: str  # Host and process id.
    lease_ends_at: datetime


class Reading(Core):
    def get(self, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> Execution:
        """Now, or as of a time or a log position. `zone` is for the times in sentences."""
        return Execution.of(self._history(id, at), zone)

    def why(self, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> builtins.list[Decision]:
        """Every decision on rerunning it, oldest first."""
        return [Decision.of(each, zone) for each in self._history(id, at) if isinstance(each.event, e.Decision)]

    def timeline(self, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> builtins.list[Entry]:
        """Everything that happened to it, oldest first, with the flow's events that touched it."""
        own, application = self._history(id, at), self._store.application
        assert isinstance(own[0].event, e.ExecutionStarted)
        around = (application.history(FlowState, own[0].event.flow), application.history(LedgerState, ""))
        return timeline(own, [each for history in around for each in as_of(history, at)], zone)

    def list(
        self,
        *,
        limit: int = 100,
        after: int | None = None,
        oldest_first: bool = False,
        **filter: Unpack[Filter],
    ) -> builtins.list[Summary]:
        """One page, newest first. For the next, pass the last one's `position` as `after`."""
        self._absorb_inbox()
        return [Summary.of(row) for row in Finder(self._store.database).page(filter, limit, after, oldest_first)]

    def due(
        self, *, flow: str | None = None, until: datetime | None = None, limit: int = 100
    ) -> builtins.list[Summary]:
        """Pending reruns, soonest first."""
        return [Summary.of(row) for row in Finder(self._store.database).due(flow, until, limit)]

    def counts(self, flow: str | None = None) -> builtins.list[Count]:
        """Executions by flow, status and cause. It costs the same however many there are."""
        self._absorb_inbox()
        return Finder(self._store.database).counts(flow)

    def flow(self, name: str, at: AsOf = None) -> FlowInfo:
        state = FlowState.fold(None, as_of(self._store.application.history(FlowState, name), at))
        if state is None:
            raise unknown_flow(name, self._store.flow_names())
        return FlowInfo.of(state)

    def flows(self, *, limit: int | None = None, after: str = "") -> builtins.list[FlowInfo]:
        """By name. For the next page, pass the last one's name as `after`."""
        names = [name for name in self._store.flow_names() if name > after][:limit]
        return [FlowInfo.of(state) for state in self._store.states(FlowState, names).values()]

    def is_paused(self) -> bool:
        state = self._store.application.state(LedgerState, "")
        return state is not None and state.paused

    def workers(self) -> builtins.list[WorkerInfo]:
        """Those that are running now."""
        database = self._store.database
        c = database.tables.workers.c
        live = sa.select(c.id, c.place, c.expires_at).where(
            c.working, c.place != "", c.expires_at > to_micros(self.now())
        )
        return [WorkerInfo(id, place, from_micros(expires_at)) for id, place, expires_at in database.rows(live)]

    def _history(self, id: str, at: AsOf = None) -> builtins.list[e.Recorded]:
        store = self._store
        history = store.application.history(ExecutionState, str(id))
        if not history:
            self._absorb_inbox()  # A start that the host committed is there at once, worker or no worker.
            history = store.application.history(ExecutionState, str(id))
        if not history:
            raise unknown_execution(id)
        if visible := as_of(history, at):
            return visible
        raise UnknownExecution(
            f"{id!r} did not exist yet: it began at {history[0].at}, position {history[0].position}."
        )


def as_of(history: list[e.Recorded], at: AsOf) -> list[e.Recorded]:
    if at is None:
        return history
    if isinstance(at, int):
        return [each for each in history if each.position <= at]
    moment = as_utc(at)
    return list(takewhile(lambda each: each.at <= moment, history))
