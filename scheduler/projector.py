"""Keeps the projections and the lanes' hints in step with a batch, inside its transaction."""

from collections import Counter
from collections.abc import Callable

from ..domain import events as e
from ..domain.admission import is_guarded, line_of
from ..domain.aggregate import Aggregate
from ..domain.execution import ExecutionState
from ..domain.flow import FlowState
from ..domain.times import to_micros
from ..domain.vocabulary import Edit
from ..projections.due import NOT_HELD, Lane, due_row, lane_with
from ..projections.listing import Tally, activity_of, ended_attempts, label_rows, listing_row, tally_of
from .store import LaneRow, Transaction

REVIEW, SCHEDULE, RETENTION = "review", "schedule", "retention"
"""The tracks of a flow's chore lanes."""


class Projector:
    def __init__(self, transaction: Transaction, flow_named: Callable[[str], FlowState]) -> None:
        self._transaction, self._flow_named = transaction, flow_named
        self._now = to_micros(transaction.now)
        self.added_work = False
        self.unseen_work = False  # Added since this batch's claim looked at the lanes.
        # Executions whose rows are stale, each with what the old row said.
        self._stale_due: dict[ExecutionState, bool] = {}
        self._stale_listing: dict[ExecutionState, tuple[Tally | None, int]] = {}
        self._tallies: Counter[Tally] = Counter()
        self._activity: Counter[tuple[int, str]] = Counter()
        self._lanes: dict[str, int] = {}
        self._lines: set[str] = set()
        self._flows: set[str] = set()
        self._reviews: set[str] = set()
        self._wake_all = False

    def before_change(self, execution: ExecutionState) -> None:
        if execution not in self._stale_due:
            self._stale_due[execution] = execution.pending is not None
            if execution.claim:
                self._free_its_line(execution)
        if execution not in self._stale_listing:
            tally = tally_of(execution) if execution.version else None
            self._stale_listing[execution] = tally, ended_attempts(execution)

    def note(self, aggregate: Aggregate, event: e.Event) -> None:
        """An event of a flow, or of the ledger, may release held work or call for a chore."""
        if not isinstance(aggregate, FlowState):
            self._wake_all = True
            return
        self._flows.add(aggregate.id)
        if aggregate.current.definition.schedule:
            self._wake(Lane(aggregate.id, SCHEDULE).key, self._now)
        if aggregate.policy.retention is not None:
            self._wake(Lane(aggregate.id, RETENTION).key, self._now)
        edits = event.edits if isinstance(event, e.FlowEdited) else ()
        if isinstance(event, e.FlowDeleted) or {Edit.POLICY, *aggregate.policy.call_off_on}.intersection(edits):
            self._reviews.add(aggregate.id)

    def newly_due(self) -> list[ExecutionState]:
        """Executions that this batch has made due for a new attempt, and that have no row yet."""
        now = self._transaction.now
        return [
            execution
            for execution, had_row in self._stale_due.items()
            if not had_row and (pending := execution.pending) and pending.kind and pending.due_at <= now
        ]

    def write_due(self) -> None:
        rows, gone = [], []
        for execution, had_row in self._stale_due.items():
            if row := due_row(execution):
                rows.append(row)
                if row.hold == NOT_HELD:
                    self._wake(row.lane, row.due_at)
            elif had_row:
                gone.append(execution.position)
            flow = self._flow_named(execution.flow)
            if flow.policy.concurrency.sequential and not execution.claim and not (row and row.hold != NOT_HELD):
                self._lines.add(line_of(flow.id, None, None))
            if flow.policy.retention is not None and not (row or execution.claim):
                self._wake(Lane(flow.id, RETENTION).key, to_micros(execution.changed_at + flow.policy.retention))
        self._stale_due.clear()
        self._transaction.lanes.save_due(rows, gone)
        self._write_hints()

    def write_listing(self) -> None:
        rows, labels, tallies = [], [], self._tallies
        for execution, (tally, ended) in self._stale_listing.items():
            rows.append(listing_row(execution))
            tallies[tally_of(execution)] += 1
            if tally:
                tallies[tally] -= 1
                for happening in activity_of(execution, skip=ended):
                    self._activity[happening] += 1
            elif execution.origin.labels:
                labels += label_rows(execution)
        self._stale_listing.clear()
        self._transaction.listing.save(rows, labels)

    def write_all(self) -> None:
        self.write_due()
        self.write_listing()
        self._transaction.listing.count(self._tallies, self._activity)

    def _free_its_line(self, execution: ExecutionState) -> None:
        flow = self._flow_named(execution.flow)
        if execution.group or is_guarded(flow):
            self._lines.add(line_of(flow.id, execution.group, execution.origin.share))
            self._lines.add(line_of(flow.id, None, None))

    def _wake(self, key: str, at: int) -> None:
        if at <= self._lanes.get(key, at):
            self._lanes[key] = at

    def _write_hints(self) -> None:
        lanes, turn = self._transaction.lanes, self._transaction.log.head.position
        if self._lanes:
            lanes.wake([LaneRow(key, lane_with(key).flow, at, turn) for key, at in self._lanes.items()])
        if self._reviews:
            lanes.set([LaneRow(Lane(flow, REVIEW).key, flow, self._now, turn) for flow in self._reviews], [])
        if self._flows or self._wake_all:
            lanes.wake_flows(None if self._wake_all else self._flows, self._now)
        if self._lines:
            lanes.wake_lines(self._lines, self._now)
        if self._lanes or self._flows or self._lines or self._wake_all:
            self.added_work = self.unseen_work = True
        self._lanes, self._lines, self._flows, self._reviews = {}, set(), set(), set()
        self._wake_all = False
