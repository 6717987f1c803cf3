"""Erasing the data of many executions, and a flow's old config."""

import builtins
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import Unpack

from ...domain import flow_requests, requests
from ...domain.errors import InvalidArgument
from ...domain.execution import ExecutionState
from ...domain.flow import FlowState
from ...domain.names import checked_name
from ...domain.times import parse_duration, to_micros
from ...domain.vocabulary import LIVE, Reason
from ...domain.work import Work
from ...projections.due import lane_with
from ...scheduler.batch import Batch
from ...scheduler.chores import CHORES
from ...scheduler.holds import running_now
from ..sql.finding import MAX_PAGE, Filter, Finder
from .auditing import Auditing
from .bulk import Bulk, BulkOptions, filter_in
from .bulk_actions import NO_LONGER_MATCHES, BulkResult


class Erasing(Bulk, Auditing):
    def purge_many(
        self,
        ids: Iterable[str] | None = None,
        *,
        older_than: timedelta | str | None = None,
        **options: Unpack[BulkOptions],
    ) -> builtins.list[BulkResult]:
        """Purges each of `ids`, or all that match the filter. One in the middle of an attempt is refused.

        `older_than` keeps to those that ended at least that long ago, so it never calls a rerun off.
        """
        if options.get("note"):
            raise InvalidArgument("A purge takes no note: it erases notes.")
        cutoff = None if older_than is None else self.now() - parse_duration(older_than)
        self._absorb_inbox()
        if cutoff is not None and ids is None:
            ids = self._ended_by(cutoff, filter_in(options))
        results = self._act_on_many(partial(_purge, cutoff), ids, options)
        if not options.get("dry_run"):
            self._scrub()
        return results

    def purge_flow(self, flow_name: str, by: str | None = None) -> int:
        """Erases the config of the flow's superseded versions, or of all once it is deleted.

        Returns the last version whose config is erased; 0 if there is none. It is refused while an attempt that
        began on such a version is unfinished.
        """
        checked_name(flow_name, "A flow's name")
        through = self._write(lambda batch: self._purge_config(batch, batch.flow(flow_name)), by)
        self._scrub()
        return through

    def _purge_config(self, batch: Batch, flow: FlowState) -> int:
        def unfinished(through: int) -> Iterator[ExecutionState]:
            return map(batch.execution, self._unfinished_attempts(batch, flow, through))

        if before := flow_requests.purge_config(batch, flow, unfinished):
            batch.erase(flow, before)
        return flow.purged_through

    def _unfinished_attempts(self, batch: Batch, flow: FlowState, through: int) -> Iterator[str]:
        """Those that are running, and one from each lane that resumes attempts on a version up to `through`."""
        # An attempt that moves between the reads is running before or after, so it is seen at least once.
        yield from (each.id for each in running_now(batch) if each.flow == flow.id)
        lanes = map(lane_with, batch.store.lanes_of(flow.id))
        resuming = (lane for lane in lanes if lane.kind is None and lane.track not in CHORES)
        yield from (
            row.id for row in batch.store.first_rows([each.key for each in resuming if each.version <= through], 1)
        )
        yield from (each.id for each in running_now(batch) if each.flow == flow.id)

    def _ended_by(self, cutoff: datetime, filter: Filter) -> builtins.list[str]:
        if flow := filter.get("flow"):
            self.flow(flow)
        finder, latest, after, ids = Finder(self._store.database), to_micros(cutoff), 0, []
        while page := finder.page(filter, MAX_PAGE, after, oldest_first=True):
            ids += [row.id for row in page if row.rested_at is not None and row.rested_at <= latest]
            after = page[-1].position
        return ids


def _purge(cutoff: datetime | None, work: Work, execution: ExecutionState, note: object, zone: tzinfo) -> BulkResult:
    if cutoff and (execution.status in LIVE or execution.changed_at > cutoff):
        return BulkResult(execution.id, False, NO_LONGER_MATCHES, "It did not end that long ago. It is left alone.")
    had_data, was_live = execution.has_payloads, execution.status in LIVE
    requests.purge(work, execution)
    text = "Its data is erased" + (", and what was pending is called off." if was_live else ".")
    return BulkResult(execution.id, True, Reason.DATA_PURGED, text if had_data else "It was already purged.")
