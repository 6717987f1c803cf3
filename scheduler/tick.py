"""One bounded round of a worker: record what its steps reported, sweep, claim, and start the next steps."""

import time
from typing import Any, NamedTuple

from ..domain import attempts
from ..domain.errors import StoreUnavailable
from ..domain.outcomes import Failed, Outcome, Report, error_detail
from ..domain.vocabulary import ErrorKind
from .assignments import Assignment
from .batch import Batch
from .claims import Claimant, Claims, claim_due
from .codebook import Codebook
from .context import Run
from .inbox import absorb_inbox
from .presence import Presence
from .runner import Runner
from .sweeper import Sweeper
from .tracebacks import log_error
from .writer import Job, Writer

SWEEP_SECONDS = 1.0
"""Added to a lease before a lost attempt is recovered. Lower takes the write lock more often when idle."""

GLANCE_SECONDS = 0.02
"""How long a busy worker leaves the inbox alone, and the lanes too while nothing has been added to them."""

_UNRECORDED = Failed(ErrorKind.INTERNAL, error_detail("LedgerError", "Its outcome could not be recorded. See the log."))


class TickReport(NamedTuple):
    more: bool  # Another tick would find work at once.
    at_rest: bool  # Nothing is running, here or elsewhere, and nothing is due. Known only if asked for.
    awaits_hung_steps: bool  # But for work that must wait for steps which were given up on.


class Ticker:
    def __init__(self, writer: Writer, presence: Presence, runner: Runner, codebook: Codebook) -> None:
        self._writer, self._presence, self._runner, self._codebook = writer, presence, runner, codebook
        self._sweeper = Sweeper(presence)
        self.foreign_lanes: set[str] = set()
        self.sweep_at = self._glance_at = 0.0
        self._took_all_at: int | None = None  # The log's position when a look last left nothing due.
        self._unsettled = True  # No look has been committed yet, or the last one was not.
        self._claimed_in = presence.term
        self._deferred_at: int | None = None  # `BlockedSteps.changes` when lanes were first passed over for them.

    def begin(self) -> None:
        self._presence.working = self._unsettled = True
        self._presence.enter()

    def tick(self, capacity: int, stopping: bool = False, check_rest: bool = False) -> TickReport:
        runner, me = self._runner, self._presence.id
        runner.stopping = stopping
        runner.gather()
        results, changes = runner.results, runner.blocked.changes
        stopping |= runner.interrupt is not None
        if self._deferred_at not in (None, changes) or time.monotonic() >= self.sweep_at:
            self.foreign_lanes.clear()
            self._deferred_at = self._took_all_at = None
        reports = [Job(_record_result, me, run.assignment, outcome, stopping) for run, outcome in results]
        look: Job[Any] = Job(_claim_nothing, me) if stopping else Job(self._look, me, reports, capacity, check_rest)
        self._writer.run([*reports, look])
        runner.results, moves = [], []
        for result, job in zip(results, reports, strict=True):
            if isinstance(job.error, StoreUnavailable):
                runner.results.append(result)
                continue
            if job.error is not None:
                log_error(job.error, "Could not record a step of %r.", result[0].assignment.execution_id)
                if result[1] is not _UNRECORDED:  # A failure spends budget, so the step cannot repeat for ever.
                    runner.results.append((result[0], _UNRECORDED))
                    continue
            moves.append((result[0], None if job.error else job.value))
        if look.error is not None:
            self._unsettled = True  # The next sweep finds claims that may have landed all the same.
            runner.carry_on(moves)
            raise look.error
        claims, is_quiet = look.value
        claimed: list[tuple[Run | None, Assignment | None]] = [(None, each) for each in claims.assignments]
        runner.carry_on([*moves, *claimed], self._claimed_in)
        self.foreign_lanes.update(claims.foreign_lanes)
        if claims.deferred and self._deferred_at is None:
            self._deferred_at = changes
        self._unsettled &= stopping
        more = claims.more or bool(runner.results) or self._deferred_at not in (None, runner.blocked.changes)
        more |= check_rest and not stopping and not runner.runs and is_quiet is None
        at_rest = bool(is_quiet) and not (more or runner.runs or claims.no_room)
        return TickReport(more, at_rest, bool(claims.skipped_ids) or self._deferred_at is not None)

    def end(self) -> None:
        self._presence.working = False
        self._runner.forget_runs()

        def command(batch: Batch) -> None:
            self._sweeper.sweep(batch, held_here=())
            self._presence.renew(batch)

        self._writer.submit(command, self._presence.id)

    def _look(
        self, batch: Batch, reports: list[Job[Assignment | None]], capacity: int, check_rest: bool
    ) -> tuple[Claims, bool | None]:
        """Also whether nothing was running on any worker, where that was checked."""
        runner, presence, clock = self._runner, self._presence, time.monotonic()
        ended = [run for (run, _), job in zip(runner.results, reports, strict=True) if job.error or not job.value]
        if self._unsettled:
            self.sweep_at = 0.0
        if self._unsettled or presence.is_stale(batch.now):
            presence.renew(batch)
            if not presence.shaken:
                presence.take_back_flows(batch)
        self._unsettled = True
        self._claimed_in, is_quiet = presence.term, None
        if sweep_is_due := clock >= self.sweep_at:
            self.foreign_lanes.clear()
            self.sweep_at = clock + min(SWEEP_SECONDS, presence.lease.total_seconds() / 4)
        check_rest &= not runner.runs
        if sweep_is_due or check_rest:
            self._sweeper.sweep(batch, runner.runs)
        if check_rest:
            batch.projector.write_listing()
            is_quiet = not batch.transaction.listing.anything_running()
        thorough = sweep_is_due or check_rest or clock >= self._glance_at
        more = thorough and absorb_inbox(batch)
        if thorough:
            self._glance_at = clock + GLANCE_SECONDS
        lanes_were_empty = bool(reports) and not thorough and self._took_all_at == batch.began_after
        idle = runner.blocked.waiting_runs().union(ended)
        claimant = Claimant(
            room=capacity - len(runner.runs) + len(idle),
            has_code=self._codebook.has_all,
            skip_lanes=self.foreign_lanes,
            skip_ids=runner.unclaimable(ended),
            may_run_apart=runner.running_apart.issubset(idle),
            skip_flows=runner.blocked.crowded_flows(capacity),
            hung=runner.blocked.hung(),
            free_threads=runner.free_threads(idle),
            thread_share=runner.thread_share,
        )
        claims = claim_due(batch, claimant, lanes_were_empty)
        claims.more |= more
        had_room = len(claims.assignments) < claimant.room and claims.threads_taken < claimant.free_threads
        took_all = had_room and not claims.more and not claimant.skip_ids
        self._took_all_at = batch.position if took_all and claimant.may_run_apart else None
        return claims, is_quiet


def _claim_nothing(batch: Batch) -> tuple[Claims, None]:
    return Claims(), None


def _record_result(batch: Batch, assignment: Assignment, outcome: Outcome | None, stopping: bool) -> Assignment | None:
    execution, flow = batch.execution(assignment.execution_id), batch.flow(assignment.flow)
    if outcome is not None:
        move = assignment.move
        report = Report(assignment.claim, move.step.name, move.visit, move.item, outcome)
        next_move = attempts.report(batch, execution, flow, report)
        if not stopping:
            return Assignment.of(execution, flow, next_move)
    attempts.hand_back(batch, execution, flow, assignment.claim)
    return None
