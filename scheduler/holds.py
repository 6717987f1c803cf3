"""Judges a lane that is due: whether its work may start now, and if not, puts the cause on record."""

from collections.abc import Collection
from dataclasses import dataclass, field

from ..domain import attempts
from ..domain.admission import Hold, Running, find_hold, is_guarded, limit_hold, line_of, note_hold
from ..domain.execution import ExecutionState
from ..domain.flow import FlowState
from ..domain.times import to_micros
from ..domain.vocabulary import LIVE, AttemptKind, Reason, Status
from ..projections.due import DueRow, Lane, due_row
from .batch import Batch
from .blocked_steps import Hung
from .chores import PIECE
from .store import LaneRow

NEVER = 2**62


@dataclass
class DueLane:
    row: LaneRow
    lane: Lane
    flow: FlowState
    candidates: list[DueRow] = field(default_factory=list)
    thread_share: float = 0.0  # Of each claim from it.
    complete: bool = False  # The candidates are all the rows it has.

    def __post_init__(self) -> None:
        self.guarded = is_guarded(self.flow)

    @property
    def line(self) -> str:
        return line_of(self.flow.id, self.flow.policy.concurrency.group, self.lane.share)

    @property
    def most_at_once(self) -> int:
        """A bound on what one look can start from the lane, so that no more than that is loaded."""
        lane, limits = self.lane, self.flow.policy.concurrency
        if lane.runs_apart or limits.sequential or (lane.kind is AttemptKind.AUTO and self.flow.breaker_open):
            return 1
        is_rerun = lane.resumes_rerun or lane.kind not in (None, AttemptKind.INITIAL)
        return min(limits.attempts or NEVER, (is_rerun and limits.reruns) or NEVER)


class Holds:
    """For the length of one look."""

    def __init__(self, batch: Batch, hung: Hung) -> None:
        self._batch, self._hung = batch, hung
        self._running: list[Running] | None = None  # Read only once a lane has a limit.

    def on(self, due: DueLane) -> Hold | None:
        """What holds the lane, a sequential flow's order apart."""
        if due.guarded and self._running is None:
            self._batch.projector.write_listing()
            self._running = self._batch.transaction.listing.running()
        lane = due.lane
        hold = find_hold(self._batch, due.flow, lane.kind, lane.share, self._running or (), lane.resumes_rerun)
        return hold or (Hold(Reason.STEPS_HUNG) if self._hung.attempts and self._is_held_by_hung_steps(due) else None)

    def _is_held_by_hung_steps(self, due: DueLane) -> bool:
        """A hung step keeps its attempt's place under the policy's limits."""
        flow, lane = due.flow, due.lane
        if flow.deleted and lane.kind:
            return False
        if flow.id in self._hung.flows:
            return True
        if not flow.policy.concurrency.limited:
            return False
        busy = {each.id: each for each in (*self._hung.attempts, *(self._running or ()))}
        return limit_hold(flow, lane.kind, lane.share, list(busy.values()), lane.resumes_rerun) is not None

    def out_of_turn(self, due: DueLane) -> Hold | None:
        """In a sequential flow only the oldest unfinished execution may go, or one a person reruns.

        Where that one is in this lane, it becomes the lane's only candidate.
        """
        batch, flow = self._batch, due.flow
        if not flow.policy.concurrency.sequential or due.lane.kind is None or flow.deleted:
            return None
        batch.projector.write_listing()
        first = batch.transaction.listing.oldest(flow.id, [Status.WAITING], 0, 1)
        if not first and due.lane.kind is not AttemptKind.MANUAL:
            blocking = [*LIVE, Status.FAILED] if flow.policy.concurrency.failed_blocks else LIVE
            first = batch.transaction.listing.oldest(flow.id, blocking, 0, 1)
        for _, id in first:
            ahead = batch.execution(id)
            row = due_row(ahead)
            if row is None or row.lane != due.row.key or row.due_at > batch.micros:
                return Hold(Reason.SEQUENTIAL, behind=id, behind_status=ahead.status)
            due.candidates = [row]
        return None

    def count_in(self, execution: ExecutionState) -> None:
        """It was claimed in this look, and takes a place from now on."""
        if self._running is not None:
            line = line_of(execution.flow, execution.group, execution.origin.share)
            kind = execution.attempts[-1].kind
            self._running.append(Running(execution.id, execution.flow, line, kind, self._batch.by))

    def record(self, due: DueLane, hold: Hold, served: Collection[str] = ()) -> tuple[LaneRow, bool]:
        """Notes the hold on a piece of the lane's due rows. Returns its new hint, and whether rows are left."""
        batch, flow = self._batch, due.flow
        if hold.reason is Reason.STEPS_HUNG and not self._hung.is_lasting:
            return due.row, False
        unmarked = batch.transaction.lanes.not_held_by(due.row.key, hold.reason, PIECE)
        overdue = [each.id for each in unmarked if each.due_at <= batch.micros]
        batch.preload(overdue)
        for id in overdue:
            execution = batch.execution(id)
            if id not in served and attempts.is_ready(batch, execution, flow):
                note_hold(batch, execution, flow, hold)
        unfinished = len(overdue) == PIECE
        times = [each.due_at for each in unmarked if each.due_at > batch.micros]
        if hold.until:
            times.append(to_micros(hold.until))
        if unfinished or hold.reason in (Reason.CODE_MISSING, Reason.STEPS_HUNG):
            times.append(batch.micros)  # Other workers must find the lane due.
        line = due.line if hold.reason is Reason.PARALLEL_LIMIT else line_of(flow.id, None, None)
        return due.row._replace(look_at=min(times, default=NEVER), turn=batch.position, line=line), unfinished
