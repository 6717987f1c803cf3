"""One bounded round of a worker: record what its steps reported, sweep, claim, and start the next steps."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ...domain.enums import ErrorKind
from ...domain.errors import MissingKey, StoreUnavailable
from ...domain.execution.outcomes import Failed, error_detail
from ...domain.policy.admission import is_guarded
from ...domain.times import to_micros
from ..claiming.assignments import Assignment
from ..claiming.claimants import MOST_LANES_PER_LOOK, Claimant, Claims, lanes_for
from ..claiming.claims import claim_due
from ..claiming.reports import ReportOutcome
from ..failures.tracebacks import log_error
from ..maintenance.inbox import absorb_inbox
from ..maintenance.sweeper import Sweeper
from ..ports import SLEEPING, Backlog
from ..steps.context import Run
from ..steps.registry import StepRegistry
from ..writing.changes import LIMITS
from ..writing.unit_of_work import UnitOfWork
from ..writing.writer import OnConflict, Submission, Writer
from .lease import WorkerLease
from .pace import Pace
from .runner import Result, Runner

SWEEP_SECONDS = 1.0
"""Added to a lease before a lost attempt is recovered. Lower asks the database more often when idle."""

POLL_PAUSE_SECONDS = 0.02
"""How long a busy worker leaves the lanes and the inbox alone once it has taken all that they had."""

_TRIES_UNDER_LIMITS, _MOST_CONTESTED_LANES = 3, 1024
"""A look that others keep beating to the places under a limit then goes without them: the worker's next steps, its
heartbeat and its other flows all wait for that look."""

_UNRECORDED = Failed(ErrorKind.INTERNAL, error_detail("LedgerError", "Its outcome could not be recorded. See the log."))


class TickReport(NamedTuple):
    more: bool  # Another tick would find work at once.
    at_rest: bool  # Nothing is running, here or elsewhere, and nothing is due. Known only if asked for.
    awaits_hung_steps: bool  # But for work that must wait for steps which were given up on.
    moves: int  # How many outcomes it recorded, and claims it made.


class Ticker:
    def __init__(self, writer: Writer, worker_lease: WorkerLease, runner: Runner, registry: StepRegistry) -> None:
        self._writer, self._worker_lease, self._runner, self._registry = writer, worker_lease, runner, registry
        self._sweeper = Sweeper(worker_lease)
        self.foreign_lanes: set[str] = set()
        self.sweep_at = self._poll_at = 0.0
        self.expects_work = True  # Set by whoever learns that a lane may be due.
        self._has_inbox = self._is_draining = self._lacks_keys = False
        self._pace, self._lanes_per_look = Pace(), MOST_LANES_PER_LOOK
        self._must_sweep = True  # No look has been committed yet, or the last one was not.
        self._deferred_at: int | None = None  # `BlockedSteps.changes` when lanes were first passed over for them.

    def begin(self) -> None:
        self._worker_lease.working = self._must_sweep = True
        self._worker_lease.enter()

    def tick(self, capacity: int, stopping: bool = False, check_rest: bool = False) -> TickReport:
        runner, me = self._runner, self._worker_lease.id
        runner.stopping = stopping
        runner.gather()
        results, changes = runner.results, runner.blocked.changes
        stopping |= runner.interrupt is not None or time.monotonic() < runner.paused_until
        if self._deferred_at not in (None, changes) or time.monotonic() >= self.sweep_at:
            self.foreign_lanes.clear()
            self._deferred_at, self.expects_work = None, True
        repeat = OnConflict.REPEAT
        reports = [
            Submission(
                ReportOutcome.of(run.assignment, it, not stopping or runner.has_items_under_way(run)), me, repeat
            )
            for run, it in results
        ]
        self._is_draining, check_rest = check_rest, check_rest and not runner.runs
        look: Submission[Any] = Submission(_claim_nothing, me)
        if not stopping:
            look = Submission(self._planned_look(reports, capacity, check_rest), me, OnConflict.LEAVE_OUT)
        self._writer.run([*reports, look])
        runner.results = []
        moves: list[tuple[Run | None, Assignment | None]] = []
        for result, submission in zip(results, reports, strict=True):
            if submission.error is None:
                moves.append((result[0], submission.value))
            elif again := _to_report_instead(result, submission.error):
                runner.results.append(again)
            else:
                moves.append((result[0], None))
        if look.error is not None:
            self._must_sweep = True  # The next sweep finds claims that may have landed all the same.
            runner.carry_on(moves)
            raise look.error
        claims = look.value
        claimed: list[tuple[Run | None, Assignment | None]] = [(None, each) for each in claims.assignments]
        runner.carry_on([*moves, *claimed], self._worker_lease.term)
        self.foreign_lanes.update(claims.foreign_lanes)
        if claims.deferred and self._deferred_at is None:
            self._deferred_at = changes
        self._must_sweep &= stopping
        more = claims.more or bool(runner.results) or self._deferred_at not in (None, runner.blocked.changes)
        self.expects_work |= more
        more |= self._has_inbox and not stopping
        awaits_hung_steps = bool(claims.skipped_ids) or self._deferred_at is not None
        at_rest = False
        if self._is_draining and not (stopping or more or runner.runs or claims.no_room):
            backlog = self.poll(with_running=True)
            at_rest = not backlog.has_running and (bool(claims.skipped_ids) or self.seconds_until_work(backlog) > 0)
        return TickReport(more, at_rest, awaits_hung_steps, len(moves) + len(claimed))

    def poll(self, with_running: bool = False) -> Backlog:
        self._poll_at = time.monotonic() + POLL_PAUSE_SECONDS
        backlog = self._writer.store.backlog(self.foreign_lanes, with_running)
        if self._lacks_keys:  # It can neither move starts into the log nor recover attempts.
            backlog = backlog._replace(inbox_at=None, has_running=False)
        self._pace.note(backlog.position, self._sweeper.rank)
        is_due = self.seconds_until_work(backlog) <= 0
        self._has_inbox = is_due and backlog.inbox_at is not None
        self.expects_work |= is_due
        return backlog

    def seconds_until_work(self, backlog: Backlog) -> float:
        now, deference = to_micros(self._writer.store.now()), self.deference
        seconds = backlog.seconds_until_work(now)
        return seconds if not deference or (seconds <= 0 and backlog.seconds_waited(now) >= deference) else deference

    @property
    def deference(self) -> float:
        return 0 if self._is_draining else self._pace.deference

    def ask_to_be_woken(self) -> None:
        self._writer.submit(lambda work: work.set_memo(SLEEPING), self._worker_lease.id)

    def end(self) -> None:
        self._worker_lease.working = False
        self._runner.forget_runs()

        def command(work: UnitOfWork) -> None:
            self._sweeper.sweep(work, held_here=())
            self._worker_lease.renew(work)

        self._writer.submit(command, self._worker_lease.id)

    def _planned_look(
        self, reports: list[Submission[Assignment | None]], capacity: int, check_rest: bool
    ) -> Callable[[UnitOfWork], Claims]:
        """Settles what the look includes before it runs, since it may run more than once."""
        clock = time.monotonic()
        sweeps = check_rest or self._must_sweep or clock >= self.sweep_at
        if clock >= self.sweep_at:
            self.sweep_at = clock + min(SWEEP_SECONDS, self._worker_lease.lease.total_seconds() / 4)
        # An idle worker polls as it sleeps, so a start that wakes it need not wait for another look.
        if sweeps or clock >= self._poll_at + (0 if reports else 2 * self._writer.store.poll_interval):
            self.poll()
        elif not reports:
            self._poll_at = max(self._poll_at, clock + POLL_PAUSE_SECONDS)
        read_lanes, self.expects_work = self.expects_work, False
        return partial(self._look, reports, capacity, sweeps, read_lanes, count(1))

    def _look(
        self,
        reports: list[Submission[Assignment | None]],
        capacity: int,
        sweeps: bool,
        read_lanes: bool,
        tries: Iterator[int],
        work: UnitOfWork,
    ) -> Claims:
        runner, worker_lease = self._runner, self._worker_lease
        ended = [
            run
            for (run, _), submission in zip(runner.results, reports, strict=True)
            if submission.error or not submission.value
        ]
        if self._must_sweep or worker_lease.is_stale(work.now):
            worker_lease.renew(work)
            if not worker_lease.was_delayed:
                worker_lease.take_back_flows(work)
        if (lacks_keys := work.lacks_keys) != self._lacks_keys:
            work.after_commit(partial(setattr, self, "_lacks_keys", lacks_keys))
        if sweeps:
            self._sweeper.sweep(work, runner.runs)
        if self._has_inbox:
            inbox_has_more = absorb_inbox(work)
            work.after_commit(lambda: setattr(self, "_has_inbox", inbox_has_more))
        idle = runner.blocked.waiting_runs().union(ended)
        contested = _guarded_lanes(work) if next(tries) > _TRIES_UNDER_LIMITS and LIMITS in work.conflicts else None
        claimant = Claimant(
            room=capacity - len(runner.runs) + len(idle),
            has_code=self._registry.has_all,
            skip_lanes=self.foreign_lanes | contested if contested else self.foreign_lanes,
            skip_ids=runner.unclaimable(ended),
            may_run_apart=runner.running_apart.issubset(idle),
            skip_flows=runner.blocked.crowded_flows(capacity),
            is_alone=self._sweeper.is_alone,
            hung=runner.blocked.hung(),
            free_threads=runner.free_threads(idle),
            thread_share=runner.thread_share,
            lanes_per_look=self._lanes_per_look,
        )
        claims = claim_due(work, claimant, read_lanes)
        claims.more |= bool(contested)
        had_room = len(claims.assignments) < claimant.room and claims.threads_taken < claimant.free_threads
        if read_lanes and (had_room or claims.assignments):
            lanes = MOST_LANES_PER_LOOK if had_room else lanes_for(len(claims.assignments))
            work.after_commit(partial(setattr, self, "_lanes_per_look", lanes))
        if read_lanes and not (had_room and claimant.may_run_apart and not claimant.skip_ids):
            work.after_commit(lambda: setattr(self, "expects_work", True))
        return claims


def _to_report_instead(result: Result, error: Exception) -> Result | None:
    run, outcome = result
    if isinstance(error, StoreUnavailable):
        return result
    if isinstance(error, MissingKey) and outcome is not None:
        return run, None  # Handed back, for a worker that has the key.
    log_error(error, "Could not record a step of %r.", run.assignment.execution_id)
    # A failure spends budget, so it cannot go on for ever.
    return None if outcome is _UNRECORDED else (run, _UNRECORDED)


def _guarded_lanes(work: UnitOfWork) -> set[str]:
    rows = work.store.due_lanes(work.micros, _MOST_CONTESTED_LANES, ())
    work.preload_flows(row.flow for row in rows)
    return {row.key for row in rows if is_guarded(work.flow(row.flow))}


def _claim_nothing(work: UnitOfWork) -> Claims:
    return Claims()
