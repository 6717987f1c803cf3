"""Questions that are answered by folding the log itself. Most read all of it, in bounded memory."""

import builtins
from datetime import UTC, datetime, tzinfo

from ...domain.errors import InvalidArgument
from ...domain.flow import FlowState
from ...domain.policy import Policy
from ...domain.times import as_utc, to_micros
from ...domain.work import unknown_flow
from ...projections.due_then import due_then
from ...projections.flow_history import FlowEntry, flow_history
from ...projections.past import Past
from ...projections.stats import Stats, stats_of
from ...projections.views import Summary
from ...projections.what_if import WhatIf, what_if
from ...scheduler.flows import checked_policy
from ..audit.log import LAST, Log, Progress, no_progress
from .reading import AsOf, Reading, as_of

_READING = "Reading the log"


class Questioning(Reading):
    def due(
        self, *, flow: str | None = None, until: datetime | None = None, limit: int = 100, at: AsOf = None
    ) -> builtins.list[Summary]:
        """Pending reruns, soonest first: now, or as of a time or a log position, which reads the whole log."""
        present = super().due(flow=flow, until=until, limit=limit)  # Bad arguments are refused here.
        if at is None:
            return present
        begun_by = min(max(at, 0), LAST) if isinstance(at, int) else LAST
        with Log(self._store.database).snapshot() as log:
            histories = (as_of(each, at) for each in log.executions(_READING, no_progress, flow, begun_by))
            rows = due_then(histories, to_micros(as_utc(until)) if until else None, limit)
        return [Summary.of(row) for row in rows]

    def flow_history(self, name: str, *, zone: tzinfo = UTC) -> builtins.list[FlowEntry]:
        """The flow's own events, oldest first, each edit with what it changed."""
        if history := self._store.application.history(FlowState, name):
            return flow_history(history, zone)
        raise unknown_flow(name, self._store.flow_names())

    def stats(self, flow: str | None = None, progress: Progress | None = None) -> Stats:
        """Failures by step and cause, what each rerun rescued, time to recovery, usage, and what needs a person."""
        if flow is not None:
            self.flow(flow)  # A misspelt name should not look like a flow that never failed.
        with Log(self._store.database).snapshot() as log:
            return stats_of(log.executions(_READING, progress or no_progress, flow))

    def what_if(
        self,
        flow_name: str,
        policy: Policy,
        limit: int | None = None,
        *,
        zone: tzinfo = UTC,
        progress: Progress | None = None,
    ) -> WhatIf:
        """Which of the flow's decisions would have differed under `policy`. It changes nothing.

        `limit` keeps to that many of the newest executions on which a rerun was decided.
        """
        checked_policy(policy)
        self.flow(flow_name)
        if limit is not None and not (isinstance(limit, int) and 1 <= limit <= LAST):
            raise InvalidArgument(f"limit must be a whole number of at least 1, got {limit!r}.")
        with Log(self._store.database).snapshot() as log:
            histories = log.executions(_READING, progress or no_progress, flow_name, newest_first=True)
            return what_if(flow_name, policy, histories, Past(log.history), limit, zone)
