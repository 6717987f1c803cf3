"""One look at the lanes that are due: does their chores, records their holds, and claims from the rest."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from ..domain import attempts
from ..domain.admission import Hold, find_hold, is_guarded
from ..domain.definition import StepSpec
from ..domain.execution import ExecutionState
from ..domain.flow import FlowState
from ..domain.vocabulary import Reason
from ..projections.due import DueRow, lane_with
from .assignments import Assignment
from .batch import Batch
from .blocked_steps import Hung
from .chores import CHORES, PIECE, do_chore
from .codebook import steps_ahead
from .holds import DueLane, Holds
from .presence import someone_holds
from .store import LaneRow

LANES_PER_LOOK = 128
"""Higher shares a tick among more flows, and reads more rows that it has no room for."""


@dataclass
class Claimant:
    """Who is claiming, and what it cannot take."""

    room: int
    has_code: Callable[[str, list[StepSpec]], bool]
    skip_lanes: Collection[str] = ()  # Found earlier to need code that it lacks.
    skip_ids: Collection[str] = ()
    may_run_apart: bool = True
    skip_flows: Collection[str] = ()
    hung: Hung = field(default_factory=Hung)
    free_threads: float = math.inf
    thread_share: Callable[[str, list[StepSpec]], float] = lambda flow, steps: 0.0


@dataclass
class Claims:
    assignments: list[Assignment] = field(default_factory=list)
    foreign_lanes: list[str] = field(default_factory=list)  # Due, but not for this claimant.
    deferred: bool = False  # Some of those are only waiting for its hung or waiting steps to return.
    threads_taken: float = 0.0
    skipped_ids: set[str] = field(default_factory=set)
    no_room: bool = False
    more: bool = False  # Another look now would find more to do.


def claim_due(batch: Batch, claimant: Claimant, lanes_were_empty: bool = False) -> Claims:
    """With `lanes_were_empty`, the caller knows that only this batch can have made anything due."""
    lanes, projector = batch.transaction.lanes, batch.projector
    newly_due = projector.newly_due()[: max(claimant.room, 0)]
    # A first rerun keeps the place that its attempt had. Anything else must not pass work that is waiting.
    if not lanes_were_empty and any(len(each.attempts) != 1 for each in newly_due):
        lanes_were_empty = not lanes.due(batch.micros, 1, claimant.skip_lanes)
    claims = _claim_at_once(batch, claimant, [e for e in newly_due if lanes_were_empty or len(e.attempts) == 1])
    projector.write_due()
    projector.unseen_work = False
    if lanes_were_empty and not projector.added_work:
        return claims
    rows = lanes.due(batch.micros, LANES_PER_LOOK, claimant.skip_lanes)
    return _Look(batch, claimant, claims).over(rows) if rows else claims


def _claim_at_once(batch: Batch, claimant: Claimant, executions: list[ExecutionState]) -> Claims:
    """Spares the trip through the due table, where no limit has a say."""
    claims = Claims()
    shares: dict[tuple[FlowState, object], float | None] = {}  # None where it cannot be claimed here and now.
    for execution in executions:
        flow, kind = batch.flow(execution.flow), execution.pending.kind if execution.pending else None
        if (flow, kind) not in shares:
            steps = steps_ahead(flow.current.definition, None)
            held = is_guarded(flow) or find_hold(batch, flow, kind, None, ()) or flow.id in claimant.hung.flows
            is_free = not held and flow.id not in claimant.skip_flows and claimant.has_code(flow.id, steps)
            shares[flow, kind] = claimant.thread_share(flow.id, steps) if is_free else None
        share = shares[flow, kind]
        if share is None or (share and claims.threads_taken >= claimant.free_threads):
            continue
        ordinary = not execution.losses_in_a_row and execution.id not in claimant.skip_ids
        if ordinary and (assignment := _assign(batch, execution, flow)):
            claims.assignments.append(assignment)
            claims.threads_taken += share
    return claims


def _assign(batch: Batch, execution: ExecutionState, flow: FlowState) -> Assignment | None:
    """None if it was called off after all, or has no step to run yet."""
    if attempts.is_ready(batch, execution, flow):
        return Assignment.of(execution, flow, attempts.claim(batch, execution, flow))
    return None


class _Look:
    def __init__(self, batch: Batch, claimant: Claimant, so_far: Claims) -> None:
        self._batch, self._claimant, self._lanes = batch, claimant, batch.transaction.lanes
        self._claims, self._room = so_far, claimant.room - len(so_far.assignments)
        self._may_run_apart = claimant.may_run_apart
        self._holds = Holds(batch, claimant.hung)
        self._moved: list[LaneRow] = []
        self._emptied: list[str] = []

    def over(self, rows: list[LaneRow]) -> Claims:
        batch, start, room, open_lanes = self._batch, self._batch.position, self._room, []
        batch.preload_flows(row.flow for row in rows)
        for row in rows:
            if batch.position - start >= PIECE:
                break
            if lane_with(row.key).track in CHORES:
                self._claims.more |= do_chore(batch, row)
            elif open_lane := self._judge(row):
                open_lanes.append(open_lane)
        with_room = [each for each in open_lanes if self._has_room(each)]
        self._claims.no_room = len(with_room) < len(open_lanes)
        self._serve(with_room)
        self._lanes.set(self._moved, self._emptied)
        upkeep = batch.position - start > room - self._room
        moved = bool(self._moved or self._emptied or self._claims.foreign_lanes or not open_lanes)
        self._claims.more |= upkeep or (moved and len(rows) == LANES_PER_LOOK)
        return self._claims

    def _has_room(self, due: DueLane) -> bool:
        return self._room > 0 and (not due.thread_share or self._claims.threads_taken < self._claimant.free_threads)

    def _judge(self, row: LaneRow) -> DueLane | None:
        lane, flow = lane_with(row.key), self._batch.flow(row.flow)
        due = DueLane(row, lane, flow)
        if hold := self._holds.on(due) or self._holds.out_of_turn(due):
            self._hold(due, hold)
            return None
        version = flow.current if lane.kind else flow.versions[lane.version]
        steps = steps_ahead(version.definition, None if lane.kind else lane.detail)
        if flow.deleted and lane.kind:
            return due
        if flow.id in self._claimant.skip_flows:
            self._defer(due)
            return None
        if self._claimant.has_code(flow.id, steps):
            due.thread_share = self._claimant.thread_share(flow.id, steps)
            return due
        if someone_holds(self._batch, flow.id, steps) or not self._hold(due, Hold(Reason.CODE_MISSING)):
            self._claims.foreign_lanes.append(row.key)
        return None

    def _hold(self, due: DueLane, hold: Hold, served: Collection[str] = ()) -> bool:
        """Says whether some of the lane's rows are left for a later look."""
        row, unfinished = self._holds.record(due, hold, served)
        self._moved.append(row)
        self._claims.more |= unfinished
        if hold.reason is Reason.STEPS_HUNG and not unfinished:
            self._defer(due)
        return unfinished

    def _defer(self, due: DueLane) -> None:
        self._claims.foreign_lanes.append(due.row.key)
        self._claims.deferred = True

    def _serve(self, open_lanes: list[DueLane]) -> None:
        if not open_lanes:
            return
        batch = self._batch
        self._fetch_candidates([each for each in open_lanes if not each.candidates])
        chosen: list[tuple[DueLane, DueRow]] = []
        for open_lane, row in self._in_turn(open_lanes):
            if len(chosen) == self._room:
                break
            if row.id in self._claimant.skip_ids:
                self._claims.skipped_ids.add(row.id)
            elif self._has_room(open_lane):
                chosen.append((open_lane, row))
                self._claims.threads_taken += open_lane.thread_share
        batch.preload(row.id for _, row in chosen)
        served = {row.id for open_lane, row in chosen if self._offer(open_lane, row)}
        for open_lane in open_lanes:
            self._requeue(open_lane, served)

    def _fetch_candidates(self, open_lanes: list[DueLane]) -> None:
        if not open_lanes:
            return
        # Twice an even share lets busy lanes use what quiet ones leave.
        share = min(self._room, -(-2 * self._room // len(open_lanes)))
        limit = max(min(share, self._most_from(each)) for each in open_lanes) + len(self._claimant.skip_ids) + 1
        by_lane = defaultdict(list)
        for row in self._lanes.heads([each.row.key for each in open_lanes], limit):
            by_lane[row.lane].append(row)
        for each in open_lanes:
            each.candidates = by_lane[each.row.key]
            each.complete = len(each.candidates) < limit

    def _most_from(self, due: DueLane) -> int:
        free = self._claimant.free_threads - self._claims.threads_taken
        by_threads = math.ceil(min(free / due.thread_share, self._room)) if due.thread_share else self._room
        return min(by_threads, due.most_at_once)

    def _in_turn(self, open_lanes: list[DueLane]) -> Iterator[tuple[DueLane, DueRow]]:
        """One from each lane in turn; lanes that share a limit make one queue, oldest first."""
        queues: dict[str, list[tuple[DueLane, DueRow]]] = defaultdict(list)
        for each in open_lanes:
            limits = each.flow.policy.concurrency
            name = each.line if limits.limited else each.row.key
            due = [(each, row) for row in each.candidates if row.due_at <= self._batch.micros]
            queues[name] += due[: each.most_at_once + len(self._claimant.skip_ids)]
            if limits.limited:
                queues[name].sort(key=lambda candidate: candidate[1].position)
        return (candidate for one_each in zip_longest(*queues.values()) for candidate in one_each if candidate)

    def _offer(self, open_lane: DueLane, row: DueRow) -> bool:
        """Says whether the row was dealt with."""
        batch, flow, runs_apart = self._batch, open_lane.flow, open_lane.lane.runs_apart
        if runs_apart and not self._may_run_apart:
            return False
        if open_lane.guarded and self._holds.on(open_lane):
            return False
        execution = batch.execution(row.id)
        if assignment := _assign(batch, execution, flow):
            self._claims.assignments.append(assignment)
            self._room -= 1
            self._may_run_apart &= not runs_apart
            self._holds.count_in(execution)
        else:
            self._claims.more = True
        return True

    def _requeue(self, open_lane: DueLane, served: set[str]) -> None:
        """A lane that was served goes to the back; one that found no room keeps its place."""
        now, row = self._batch.micros, open_lane.row
        left = [each.due_at for each in open_lane.candidates if each.id not in served]
        was_served = len(left) < len(open_lane.candidates)
        if not left and open_lane.complete:
            self._emptied.append(row.key)
        elif open_lane.guarded and (hold := self._holds.on(open_lane)):
            self._hold(open_lane, hold, served)  # This look's own claims took the last place.
        elif was_served or min(left) > now:
            look_at = max(min(left, default=now), now)
            self._moved.append(row._replace(look_at=look_at, turn=self._batch.position, line=""))
            self._claims.more |= look_at == now and self._has_room(open_lane)
