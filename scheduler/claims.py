"""One look at the lanes that are due: does their chores, records their holds, and claims from the rest."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from ..domain import attempts
from ..domain.admission import Hold, Running, find_hold, is_guarded, line_of, note_hold
from ..domain.definition import StepSpec
from ..domain.flow import FlowState
from ..domain.times import to_micros
from ..domain.vocabulary import LIVE, AttemptKind, Reason, Status
from ..projections.due import DueRow, Lane, due_row, lane_with
from .assignments import Assignment
from .batch import Batch
from .chores import CHORES, PIECE, do_chore
from .codebook import steps_ahead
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


@dataclass
class Claims:
    assignments: list[Assignment] = field(default_factory=list)
    foreign_lanes: list[str] = field(default_factory=list)
    skipped_ids: set[str] = field(default_factory=set)
    no_room: bool = False
    more: bool = False  # Another look now would find more to do.


def claim_due(batch: Batch, claimant: Claimant) -> Claims:
    batch.projector.write_due()
    batch.projector.unseen_work = False
    rows = batch.transaction.lanes.due(batch.micros, LANES_PER_LOOK, claimant.skip_lanes)
    return _Look(batch, claimant).over(rows) if rows else Claims()


@dataclass
class _OpenLane:
    row: LaneRow
    lane: Lane
    flow: FlowState
    guarded: bool
    candidates: list[DueRow] = field(default_factory=list)
    complete: bool = False  # The candidates are all the rows it has.


class _Look:
    def __init__(self, batch: Batch, claimant: Claimant) -> None:
        self._batch, self._claimant, self._lanes = batch, claimant, batch.transaction.lanes
        self._claims, self._room = Claims(), claimant.room
        self._may_run_apart = claimant.may_run_apart
        self._running: list[Running] | None = None
        self._moved: list[LaneRow] = []
        self._emptied: list[str] = []

    def over(self, rows: list[LaneRow]) -> Claims:
        batch, start, open_lanes = self._batch, self._batch.position, []
        batch.preload_flows(row.flow for row in rows)
        for row in rows:
            if batch.position - start >= PIECE:
                break
            if lane_with(row.key).track in CHORES:
                self._claims.more |= do_chore(batch, row)
            elif open_lane := self._judge(row):
                open_lanes.append(open_lane)
        if self._room > 0:
            self._serve(open_lanes)
        else:
            self._claims.no_room = bool(open_lanes)
        self._lanes.set(self._moved, self._emptied)
        upkeep = batch.position - start > len(self._claims.assignments)
        moved = bool(self._moved or self._emptied or self._claims.foreign_lanes or not open_lanes)
        self._claims.more |= upkeep or (moved and len(rows) == LANES_PER_LOOK)
        return self._claims

    def _judge(self, row: LaneRow) -> _OpenLane | None:
        lane, flow = lane_with(row.key), self._batch.flow(row.flow)
        open_lane = _OpenLane(row, lane, flow, is_guarded(flow))
        hold = self._find_hold(open_lane)
        if hold is None and flow.policy.concurrency.sequential and lane.kind and not flow.deleted:
            hold = self._keep_order(open_lane)
        if hold:
            self._hold(open_lane, hold)
            return None
        version = flow.current if lane.kind else flow.versions[lane.version]
        steps = steps_ahead(version.definition, None if lane.kind else lane.detail)
        if self._claimant.has_code(flow.id, steps) or (flow.deleted and lane.kind):
            return open_lane
        if someone_holds(self._batch, flow.id, steps) or not self._hold(open_lane, Hold(Reason.CODE_MISSING)):
            self._claims.foreign_lanes.append(row.key)
        return None

    def _find_hold(self, open_lane: _OpenLane) -> Hold | None:
        if open_lane.guarded and self._running is None:
            self._batch.projector.write_listing()
            self._running = self._batch.transaction.listing.running()
        lane = open_lane.lane
        return find_hold(self._batch, open_lane.flow, lane.kind, lane.share, self._running or (), lane.resumes_rerun)

    def _keep_order(self, open_lane: _OpenLane) -> Hold | None:
        """In a sequential flow only the oldest unfinished execution may go, or one a person reruns."""
        batch, flow = self._batch, open_lane.flow
        batch.projector.write_listing()
        first = batch.transaction.listing.oldest(flow.id, [Status.WAITING], 0, 1)
        if not first and open_lane.lane.kind is not AttemptKind.MANUAL:
            blocking = [*LIVE, Status.FAILED] if flow.policy.concurrency.failed_blocks else LIVE
            first = batch.transaction.listing.oldest(flow.id, blocking, 0, 1)
        for _, id in first:
            ahead = batch.execution(id)
            row = due_row(ahead)
            if row is None or row.lane != open_lane.row.key or row.due_at > batch.micros:
                return Hold(Reason.SEQUENTIAL, behind=id, behind_status=ahead.status)
            open_lane.candidates = [row]
        return None

    def _hold(self, open_lane: _OpenLane, hold: Hold) -> bool:
        """Puts the hold on record for the lane's due rows, and says whether some are left for later."""
        batch, flow, row = self._batch, open_lane.flow, open_lane.row
        unmarked = self._lanes.not_held_by(row.key, hold.reason, PIECE)
        due = [each for each in unmarked if each.due_at <= batch.micros]
        batch.preload(each.id for each in due)
        for each in due:
            execution = batch.execution(each.id)
            if attempts.is_ready(batch, execution, flow):
                note_hold(batch, execution, flow, hold)
        unfinished = len(due) == PIECE
        times = [each.due_at for each in unmarked if each.due_at > batch.micros]
        if hold.until:
            times.append(to_micros(hold.until))
        if unfinished or hold.reason is Reason.CODE_MISSING:
            times.append(batch.micros)  # A worker that has the code must find the lane due.
        limits = flow.policy.concurrency
        shared = hold.reason is Reason.PARALLEL_LIMIT
        line = line_of(flow.id, limits.group, open_lane.lane.share) if shared else line_of(flow.id, None, None)
        self._moved.append(row._replace(look_at=min(times, default=_NEVER), turn=batch.position, line=line))
        return unfinished

    def _serve(self, open_lanes: list[_OpenLane]) -> None:
        batch = self._batch
        self._fetch_candidates([each for each in open_lanes if not each.candidates])
        chosen: list[tuple[_OpenLane, DueRow]] = []
        for open_lane, row in self._in_turn(open_lanes):
            if len(chosen) == self._room:
                break
            if row.id in self._claimant.skip_ids:
                self._claims.skipped_ids.add(row.id)
            else:
                chosen.append((open_lane, row))
        batch.preload(row.id for _, row in chosen)
        served = {row.id for open_lane, row in chosen if self._offer(open_lane, row)}
        for open_lane in open_lanes:
            self._requeue(open_lane, served)

    def _fetch_candidates(self, open_lanes: list[_OpenLane]) -> None:
        if not open_lanes:
            return
        # Twice an even share lets busy lanes use what quiet ones leave.
        share = min(self._room, -(-2 * self._room // len(open_lanes)))
        limit = max(min(share, _most_at_once(each)) for each in open_lanes) + len(self._claimant.skip_ids) + 1
        by_lane = defaultdict(list)
        for row in self._lanes.heads([each.row.key for each in open_lanes], limit):
            by_lane[row.lane].append(row)
        for each in open_lanes:
            each.candidates = by_lane[each.row.key]
            each.complete = len(each.candidates) < limit

    def _in_turn(self, open_lanes: list[_OpenLane]) -> Iterator[tuple[_OpenLane, DueRow]]:
        """One from each lane in turn; lanes that share a limit make one queue, oldest first."""
        queues: dict[str, list[tuple[_OpenLane, DueRow]]] = defaultdict(list)
        for each in open_lanes:
            limits = each.flow.policy.concurrency
            name = line_of(each.flow.id, limits.group, each.lane.share) if limits.limited else each.row.key
            due = [(each, row) for row in each.candidates if row.due_at <= self._batch.micros]
            queues[name] += due[: _most_at_once(each) + len(self._claimant.skip_ids)]
            if limits.limited:
                queues[name].sort(key=lambda candidate: candidate[1].position)
        return (candidate for one_each in zip_longest(*queues.values()) for candidate in one_each if candidate)

    def _offer(self, open_lane: _OpenLane, row: DueRow) -> bool:
        """Says whether the row was dealt with."""
        batch, flow, runs_apart = self._batch, open_lane.flow, open_lane.lane.runs_apart
        if runs_apart and not self._may_run_apart:
            return False
        if open_lane.guarded and self._find_hold(open_lane):
            self._claims.more = True  # The next look puts the hold on record.
            return False
        execution = batch.execution(row.id)
        if attempts.is_ready(batch, execution, flow) and (
            assignment := Assignment.of(execution, flow, attempts.claim(batch, execution, flow))
        ):
            self._claims.assignments.append(assignment)
            self._room -= 1
            self._may_run_apart &= not runs_apart
            if self._running is not None:
                line = line_of(flow.id, execution.group, execution.origin.share)
                self._running.append(Running(row.id, flow.id, line, execution.attempts[-1].kind, batch.by))
        else:
            self._claims.more = True
        return True

    def _requeue(self, open_lane: _OpenLane, served: set[str]) -> None:
        """A lane that was served goes to the back; one that found no room keeps its place."""
        now, row = self._batch.micros, open_lane.row
        left = [each.due_at for each in open_lane.candidates if each.id not in served]
        was_served = len(left) < len(open_lane.candidates)
        if not left and open_lane.complete:
            self._emptied.append(row.key)
        elif was_served or min(left) > now:
            look_at = max(min(left, default=now), now)
            self._moved.append(row._replace(look_at=look_at, turn=self._batch.position, line=""))
            self._claims.more |= look_at == now and self._room > 0


_NEVER = 2**62


def _most_at_once(open_lane: _OpenLane) -> int:
    """A bound on what one look can start from the lane, so that no more than that is loaded."""
    lane, policy = open_lane.lane, open_lane.flow.policy
    if lane.runs_apart or policy.concurrency.sequential:
        return 1
    bounds = [policy.concurrency.attempts]
    if lane.resumes_rerun or lane.kind not in (None, AttemptKind.INITIAL):
        bounds.append(policy.concurrency.reruns)
    if lane.kind is AttemptKind.AUTO and open_lane.flow.breaker_open:
        bounds.append(1)
    return min((bound for bound in bounds if bound), default=_NEVER)
