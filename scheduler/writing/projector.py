"""Works out what a commit's events change in the projections, the lanes and the guards."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from ...domain import events as e
from ...domain.aggregate import Aggregate
from ...domain.enums import LIVE, Edit
from ...domain.execution.parts import NEVER_DUE
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.flow.upkeep import held_rerun_deadline
from ...domain.policy.admission import counts_running, limit_key_of
from ...domain.times import to_micros
from ...projections.tables.due import NOT_HELD, SET_ASIDE, DueRow, Lane, due_at, due_row, lane_with
from ...projections.tables.listing import Tally, activity_of, ended_attempts, listing_row, tally_of
from ...projections.tables.tags import tag_sources, tags_of
from .changes import Changes, LaneRow
from .guards import FLOWS_GUARD, claims_guard, endings_guard

REVIEW, SCHEDULE, RETENTION, DEADLINE, CHILDREN = "review", "schedule", "retention", "deadline", "children"
"""The tracks of a flow's maintenance lanes."""

RECHECK_MICROS = 60_000_000
"""How often workers try to read an execution that is set aside."""


@dataclass(slots=True)
class Before:
    """An execution as the tables have it."""

    tally: Tally | None = None  # None for one that this commit starts.
    due_at: datetime | None = None
    ended_attempts: int = 0
    claim: int = 0
    group: str | None = None
    share: str | None = None
    tag_sources: tuple[object, ...] | None = None


_NEW = Before()


def deadline_lane(execution: ExecutionState, flow: FlowState) -> LaneRow | None:
    """A held lane sleeps, so a rerun in it that has a deadline gets a lane of its own, which wakes just after it."""
    deadline = held_rerun_deadline(execution, flow)
    return LaneRow(Lane(flow.id, DEADLINE, execution.id).key, flow.id, to_micros(deadline) + 1) if deadline else None


def children_lane(flow: str, batch: str, parent: str) -> str:
    """It wakes when one of the batch comes to rest. `flow` is the children's."""
    return Lane(flow, CHILDREN, batch, parent).key


def _may_replace_steps(flow: FlowState, edits: Collection[Edit]) -> bool:
    """Or end a hold for that."""
    if not (edits and flow.has_lost_steps):
        return False
    return (
        Edit.STRUCTURE in edits
        or flow.current.definition.renamed != flow.versions[flow.current.number - 1].definition.renamed
    )


class Projector:
    def __init__(self) -> None:
        self.changed: dict[ExecutionState, Before] = {}
        self.flows: dict[FlowState, bool] = {}  # True where its pending reruns need a review.
        self._wakes_all = False

    def before_change(self, it: ExecutionState) -> None:
        if it in self.changed:
            return
        if not it.version:
            self.changed[it] = _NEW
            return
        sources = () if it.unreadable else tag_sources(it)  # One that cannot be read may have any tags.
        self.changed[it] = Before(tally_of(it), due_at(it), ended_attempts(it), it.claim, it.group, it.share, sources)

    def note(self, aggregate: Aggregate, event: e.Event) -> None:
        """An event of a flow, or of the ledger, may release held work or call for maintenance."""
        if not isinstance(aggregate, FlowState):
            self._wakes_all = True
            return
        edits = event.edits if isinstance(event, e.FlowEdited) else ()
        calls_off = isinstance(event, e.FlowDeleted) or {Edit.POLICY, *aggregate.policy.call_off_on}.intersection(edits)
        self.flows[aggregate] = self.flows.get(aggregate, False) or bool(
            calls_off or _may_replace_steps(aggregate, edits)
        )

    def newly_due(self, now: datetime) -> list[ExecutionState]:
        """Executions that this commit makes due for a new attempt, or whose wait it ends. No worker has their rows."""
        return [
            execution
            for execution, before in self.changed.items()
            if (pending := execution.pending)
            and (pending.kind or execution.wait)
            and (due_at(execution) or NEVER_DUE) <= now < (before.due_at or NEVER_DUE)
        ]

    def project(self, changes: Changes, now: int, flow_named: Callable[[str], FlowState | None]) -> None:
        self._list(changes)
        wakes = _Wakes()
        for asked in changes.lanes_woken:  # One statement may not name a lane twice.
            wakes.lane(asked.key, asked.wake_at)
        for name, executions in groupby(self.changed, attrgetter("flow")):
            self._schedule(changes, wakes, now, flow_named(name), executions)
        for flow, needs_review in self.flows.items():
            changes.flows_woken.append((flow.id, now))
            if flow.defined_at < 0 and flow.defined_in == 1:
                changes.move_guards(FLOWS_GUARD)
            if flow.current.definition.schedule:
                wakes.lane(Lane(flow.id, SCHEDULE).key, now)
            if flow.policy.retention is not None:
                wakes.lane(Lane(flow.id, RETENTION).key, now)
            if needs_review:  # From the beginning, wherever an earlier review had got to.
                key = Lane(flow.id, REVIEW).key
                changes.lanes_set = [row for row in changes.lanes_set if row.key != key] + [LaneRow(key, flow.id, now)]
                changes.lanes_removed = [each for each in changes.lanes_removed if each != key]
        if self._wakes_all:
            changes.all_woken = [now]
        wakes.write(changes, now)

    def _schedule(
        self, changes: Changes, wakes: "_Wakes", now: int, flow: FlowState | None, executions: Iterable[ExecutionState]
    ) -> None:
        """Without a `flow`, it cannot be read, and may have any limits."""
        has_limits, retention = not flow or counts_running(flow), flow.policy.retention if flow else None
        for execution in executions:
            before, pending = self.changed[execution], execution.pending
            if row := due_row(execution) if pending else None:
                changes.due.append(row)
                if row.hold == NOT_HELD:
                    wakes.lane(row.lane, row.due_at)
                elif execution.set_aside:
                    wakes.lane(Lane(execution.flow, SET_ASIDE).key, now + RECHECK_MICROS)
            elif before.due_at:
                changes.due_removed.append(execution.position)
            if pending and pending.hold and flow and (lane := deadline_lane(execution, flow)):
                wakes.lane(lane.key, lane.wake_at)
            origin = execution.origin
            if (
                origin.batch
                and execution.status not in LIVE
                and (not before.tally or before.tally[1] != execution.status)
            ):
                wakes.batch(children_lane(execution.flow, origin.batch, origin.parent or ""), now)
            if has_limits or execution.group or before.group:
                wakes.limits_of(execution, before, bool(flow and flow.policy.concurrency.sequential), row)
            if retention is not None and not (row or execution.claim):
                wakes.lane(Lane(execution.flow, RETENTION).key, to_micros(execution.changed_at + retention))

    def _list(self, changes: Changes) -> None:
        tallies: dict[Tally, int] = {}
        activity: list[tuple[int, str]] = []
        for execution, before in self.changed.items():
            (changes.listing if before.tally else changes.listing_added).append(listing_row(execution))
            tally = tally_of(execution)
            tallies[tally] = tallies.get(tally, 0) + 1
            if before.tally:
                tallies[before.tally] = tallies.get(before.tally, 0) - 1
            if tag_sources(execution) != before.tag_sources:
                if before.tag_sources is not None:
                    changes.labels_cleared.append(execution.position)
                changes.labels += [(tag, execution.position) for tag in tags_of(execution)]
            if ended_attempts(execution) > before.ended_attempts:
                activity += activity_of(execution, skip=before.ended_attempts)
        changes.tallies = [(*tally, change) for tally, change in tallies.items() if change]
        changes.activity = [(*key, count) for key, count in Counter(activity).items()] if activity else []


class _Wakes:
    def __init__(self) -> None:
        self._lanes: dict[str, int] = {}
        self._batches: set[str] = set()  # The lanes of those of which a child came to rest.
        self._entered: set[str] = set()  # The keys of limits under which an attempt began,
        self._freed: set[str] = set()  # and of those that may now let something else begin.

    def lane(self, key: str, at: int) -> None:
        if at <= self._lanes.get(key, at):
            self._lanes[key] = at

    def batch(self, lane: str, now: int) -> None:
        self.lane(lane, now)
        self._batches.add(lane)

    def limits_of(self, execution: ExecutionState, before: Before, is_sequential: bool, row: DueRow | None) -> None:
        def keys(group: str | None, share: str | None) -> set[str]:
            """Of the whole flow, of its line, and of its two limits."""
            flow = execution.flow
            return {limit_key_of(flow, None, None), limit_key_of(flow, None, share), limit_key_of(flow, group, share)}

        if (execution.claim, execution.share) != (before.claim, before.share):
            if execution.claim:
                self._entered |= keys(execution.group, execution.share)
            if before.claim:
                self._freed |= keys(before.group, before.share)
        # A new start goes behind all others, and a hold changes no order.
        reorders = before.tally and not execution.claim and not (row and row.hold != NOT_HELD)
        if is_sequential and (reorders or execution.set_aside):
            self._freed |= keys(None, execution.share)

    def write(self, changes: Changes, now: int) -> None:
        changes.lanes_woken = [LaneRow(key, lane_with(key).flow, at) for key, at in self._lanes.items()]
        if self._batches:
            changes.move_guards(*map(endings_guard, self._batches))
        if self._entered or self._freed:
            changes.limits_woken = [(key, now) for key in self._freed]
            changes.move_guards(*map(claims_guard, self._entered), *map(endings_guard, self._freed))
