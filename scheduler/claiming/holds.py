"""Judges a lane that is due: whether its work may start now, and if not, puts the cause on record."""

from functools import partial

from ...domain.enums import AttemptKind, Reason
from ...domain.execution import attempts
from ...domain.execution.setting_aside import set_aside_if_unreadable
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.policy.admission import (
    BY_THE_CLOCK,
    Hold,
    Running,
    counts_running,
    find_hold,
    is_guarded,
    limit_hold,
    limit_key_of,
    line_of,
    note_hold,
)
from ...domain.policy.decisions import decide
from ...domain.policy.rate import rate_key_of
from ...domain.policy.sequence import first_in_line
from ...domain.times import to_micros
from ...projections.tables.due import DueRow, due_row, is_overlong, lane_of, lane_with
from ..maintenance.lanes import PIECE
from ..worker.blocked_steps import Hung
from ..writing.changes import NEVER, HeldLane, LaneRow
from ..writing.guards import claims_guard, endings_guard
from ..writing.unit_of_work import UnitOfWork
from .lines import Lines


class DueLane:
    def __init__(self, row: LaneRow, flow: FlowState) -> None:
        self.row, self.flow = row, flow
        self.lane = lane = lane_with(row.key)
        self.kind, self.resumes_rerun, self.runs_apart = lane.kind, lane.resumes_rerun, lane.runs_apart
        self.guarded = is_guarded(flow)
        has_rate = flow.policy.rate and self.kind
        self.rate_key = rate_key_of(flow.id, flow.rate_since, lane.rate_share) if has_rate else None
        # Lanes under one limit make one queue, in which the oldest goes first.
        self.queue_key = self.limit_key if flow.policy.concurrency.limited else self.rate_key
        self.candidates: list[DueRow] = []
        self.first_rows: list[DueRow] = []  # Whoever has reserved them. Read only under a limit.
        self.thread_share = 0.0  # Of each claim from it.
        self.asked_for = 0  # How many rows were to be reserved.

    @property
    def limit_key(self) -> str:
        return limit_key_of(self.flow.id, self.flow.policy.concurrency.group, self.lane.share)

    @property
    def is_plain(self) -> bool:
        """Whether its rows can be claimed with no regard to what else is running."""
        return not (self.guarded or self.runs_apart) and self.kind is not None

    @property
    def line(self) -> str | None:
        return line_of(self.flow, self.lane.share or None)

    @property
    def line_key(self) -> str:
        return limit_key_of(self.flow.id, None, self.line)

    @property
    def is_rerun(self) -> bool:
        return self.resumes_rerun or self.kind not in (None, AttemptKind.INITIAL)


class Holds:
    """For the length of one look."""

    def __init__(self, work: UnitOfWork, hung: Hung) -> None:
        self._work, self._hung = work, hung
        self._running: list[Running] | None = None  # Read only once a lane has a limit.
        self._lines = Lines(work)

    def read_ahead(self, lanes: list[DueLane]) -> None:
        """A few queries for all of them, in place of a few for each."""
        guarded = [each for each in lanes if each.guarded and each.kind]
        if limits := {
            each.rate_key: rate.limit for each in guarded if each.rate_key and (rate := each.flow.policy.rate)
        }:
            self._work.rates.read(limits, self._work.now)
        if ordered := [each for each in guarded if each.flow.policy.concurrency.sequential and each.line]:
            self._lines.read_ahead((each.flow.id, each.lane.share) for each in ordered)

    def most_at_once(self, due: DueLane) -> int:
        """A bound on what one look can start from an open lane, so that no more than that is loaded."""
        limits = due.flow.policy.concurrency
        if due.runs_apart or limits.sequential or (due.kind is AttemptKind.AUTO and due.flow.breaker_open):
            return 1
        by_rate = self._work.rates.free_places(due.rate_key) if due.rate_key and not due.flow.deleted else NEVER
        return min(limits.attempts or NEVER, (due.is_rerun and limits.reruns) or NEVER, max(by_rate, 1))

    def on(self, due: DueLane) -> Hold | None:
        """What holds the lane, a sequential flow's order apart."""
        if due.guarded and self._running is None and counts_running(due.flow):
            self._running = running_now(self._work)
        lane, running = due.lane, self._running or ()
        hold = find_hold(
            self._work, due.flow, due.kind, lane.share or None, running, due.resumes_rerun, lane.rate_share
        )
        return hold or (Hold(Reason.STEPS_HUNG) if self._hung.attempts and self._is_held_by_hung_steps(due) else None)

    def _is_held_by_hung_steps(self, due: DueLane) -> bool:
        """A hung step keeps its attempt's place under the policy's limits."""
        flow, lane = due.flow, due.lane
        if flow.deleted and due.kind:
            return False
        if flow.id in self._hung.flows:
            return True
        if not flow.policy.concurrency.limited:
            return False
        busy = {each.id: each for each in (*self._hung.attempts, *(self._running or ()))}
        return limit_hold(flow, due.kind, lane.share or None, list(busy.values()), due.resumes_rerun) is not None

    def out_of_turn(self, due: DueLane) -> Hold | None:
        """Where the first in a sequential flow's line is in this lane, it becomes the lane's only candidate."""
        work = self._work
        if not due.flow.policy.concurrency.sequential:
            return None
        if ahead := first_in_line(due.flow, due.kind, partial(self._lines.oldest, due.flow.id, due.line)):
            row = due_row(ahead)
            if row is None or row.lane != due.row.key or row.due_at > work.micros:
                return Hold(Reason.SEQUENTIAL, behind=ahead.id, behind_status=ahead.status)
            due.candidates = [row]
        return None

    def count_in(self, due: DueLane, execution: ExecutionState) -> None:
        """It was claimed in this look, and takes a place from now on."""
        limits = due.flow.policy.concurrency
        if limits.sequential:
            self._work.check_guards(claims_guard(due.line_key), endings_guard(due.line_key))
        if limits.attempts is not None or (limits.reruns is not None and due.is_rerun):
            self._work.check_guards(claims_guard(due.limit_key))
        if due.kind is AttemptKind.AUTO and due.flow.breaker_open:  # A rerun may resume without touching the breaker.
            self._work.check_guards(claims_guard(limit_key_of(due.flow.id, None, None)))
        # An earlier look of the same commit may have claimed it, and then it is counted already.
        if self._running is not None and execution.claim and all(each.id != execution.id for each in self._running):
            self._running.append(running_as(execution))

    def record(self, due: DueLane, hold: Hold) -> bool:
        """Notes the hold on a piece of the lane's due rows, and lets the lane sleep. Says whether rows are left."""
        work, flow, key = self._work, due.flow, due.row.key
        if hold.reason is Reason.STEPS_HUNG and not self._hung.is_lasting:
            return False
        unmarked = work.store.not_held_by(key, hold.reason, PIECE)
        overdue = [each for each in unmarked if each.due_at <= work.micros]
        recorded, rows = len(work.records), load_due(work, overdue)
        if hold.until and hold.until <= work.now:
            return True  # It ended while they were being read.
        for row in rows:
            execution = work.execution(row.id)
            if work.lacks_keys and flow.policy.on_error_flow and decide(execution, flow, work.now):
                continue  # Its error handler may be owed a copy of its input.
            if is_in_lane(execution, key) and attempts.is_ready(work, execution, flow):
                note_hold(work, execution, flow, hold)
        limit_key = _woken_by(due, hold)
        by_others = hold.reason in (Reason.PARALLEL_LIMIT, Reason.SEQUENTIAL, Reason.BREAKER_OPEN)
        if by_others and len(work.records) > recorded:
            work.check_guards(endings_guard(limit_key))
        if due.rate_key and hold.reason is Reason.RATE_LIMIT and len(work.records) > recorded:
            work.rates.rely_on(due.rate_key)
        until = to_micros(hold.until) if hold.until else NEVER
        if hold.reason in (Reason.CODE_MISSING, Reason.KEY_MISSING, Reason.STEPS_HUNG):
            until = work.micros  # Other workers must find the lane due.
        read_at = work.begin_guarded_reads() if by_others else NEVER
        if key not in (each.key for each in work.tables.lanes_held):
            held = HeldLane(key, hold.reason, until, limit_key, endings_guard(limit_key), read_at)
            work.tables.lanes_held.append(held)
        is_stuck = work.lacks_keys and len(work.records) == recorded
        return not is_stuck and (len(overdue) == PIECE or len(rows) < len(overdue))


def _woken_by(due: DueLane, hold: Hold) -> str:
    """The key of the limit under which an attempt's end may lift the hold."""
    if hold.reason in BY_THE_CLOCK:
        return hold.reason  # No limit has such a key.
    keys = {Reason.PARALLEL_LIMIT: due.limit_key, Reason.SEQUENTIAL: due.line_key}
    return keys.get(hold.reason) or limit_key_of(due.flow.id, None, None)


def running_as(execution: ExecutionState) -> Running:
    attempt, limit_key = execution.attempts[-1], limit_key_of(execution.flow, execution.group, execution.share)
    return Running(execution.id, execution.flow, limit_key, attempt.kind, attempt.worker)


def running_now(work: UnitOfWork) -> list[Running]:
    """On any worker, once this unit of work is committed."""
    work.begin_guarded_reads()
    changed = {each.id: each for each in work.projector.changed}
    head, running = work.store.running_at_head()
    work.anchor(head)  # A commit shows before it is synced, so a crash may take back a claim or an ending in it.
    others = [each for each in running if each.id not in changed]
    return others + [running_as(each) for each in changed.values() if each.claim]


def load_due(work: UnitOfWork, rows: list[DueRow]) -> list[DueRow]:
    """Those of them that one commit should load."""
    for row in rows:
        work.evict_if(row.id, lambda cached, row=row: due_row(cached) != row)  # type: ignore[misc]
    loaded = set(work.preload_some([row.id for row in rows]))
    rows = [row for row in rows if row.id in loaded]
    overlong = set(filter(is_overlong, {row.lane for row in rows}))
    for row in rows:
        execution = work.execution(row.id)
        if execution.unreadable and execution.pending:
            set_aside_if_unreadable(work, execution)
        elif row.lane in overlong:
            work.projector.before_change(execution)  # Its row moves to the lane with the shortened key.
    return rows


def is_in_lane(execution: ExecutionState, key: str) -> bool:
    """It may have moved on since its row was read, in this commit or another."""
    return execution.pending is not None and lane_of(execution) == key
