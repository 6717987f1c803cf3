"""What workers do to an execution: claim it, report on it, hand it back, or lose it."""

from .. import events as e
from ..enums import OWN_HOLDS, AttemptKind, Ending
from ..errors import DamagedLog
from ..flow.state import FlowState
from ..policy import breaker
from ..policy.decisions import LOGIC
from ..policy.rate import rate_key_of
from ..work import Work
from .children import await_children
from .evaluating import evaluated
from .outcomes import Items, Outcome, Report, Succeeded
from .owed_decisions import record_decisions
from .planning import kept, stand_ins_left, start_of, uncertain_effects
from .recording import end_loop, record_outcome, start_delay
from .renames import record_renames
from .setting_aside import set_aside, set_aside_if_unreadable
from .shares import update_shares
from .state import ExecutionState
from .undoing import UndoWalk
from .waiting import await_signal
from .walk import Action, Move, Walk

_FOR_WORKERS = (Action.RUN, Action.LIST_ITEMS, Action.JOIN)
_GUARD = Action.GUARD

_started, _succeeded = e.shared(e.AttemptStarted), e.shared(e.ExecutionSucceeded)


def is_ready(work: Work, execution: ExecutionState, flow: FlowState) -> bool:
    """Checks the flow once more, so that nothing slips past an edit, and says whether work is due."""
    if set_aside_if_unreadable(work, execution):
        return False
    record_decisions(work, execution, flow)
    pending = execution.pending
    if flow.has_shares and pending and update_shares(work, execution, flow):
        return False  # It has moved in with others, and is judged with them.
    return pending is not None and pending.due_at <= work.now and pending.hold not in OWN_HOLDS


def claim(work: Work, execution: ExecutionState, flow: FlowState) -> Move | None:
    """Gives a ready and admitted execution to the acting worker. None if there is no step to run yet."""
    pending = execution.pending
    assert pending is not None
    if pending.kind is None:
        work.record(execution, e.AttemptResumed(attempt=len(execution.attempts), logic=LOGIC))
        return _advance(work, execution, flow)
    if execution.named_in != flow.current.number:
        record_renames(work, execution, flow)
    if pending.kind is AttemptKind.AUTO:
        breaker.note_rerun(work, flow, pending)
    started = attempt_started(execution, flow)
    if rate := flow.policy.rate:
        until = work.now + rate.per
        place = work.take_rate_place(rate_key_of(flow.id, flow.rate_since, execution.rate_share), until)
        started = started.model_copy(update={"rate_place": place, "rate_since": flow.rate_since, "rate_until": until})
    work.record(execution, started)
    return _advance(work, execution, flow)


def attempt_started(execution: ExecutionState, flow: FlowState, logic: int = LOGIC) -> e.AttemptStarted:
    """The event that begins the pending attempt. It lists what stands only where a count cannot say that."""
    pending, progress, keeps, leaves = execution.pending, execution.progress, None, None
    assert pending is not None and pending.kind is not None
    grant, reuses = pending.grant, len(progress.results)
    if grant:
        reuses = progress.reusable(grant.restart, pending.kind is AttemptKind.RECOVERY)
        lasts = progress.has_lasting or progress.calls or progress.stand_ins
        if logic >= 2 and (grant.flow_version != flow.current.number or pending.from_step or lasts):
            start = start_of(execution, flow, {})
            if start.from_step or start.restart is not grant.restart or lasts:
                keeps = kept(progress, flow.current.definition, start) or ()
                leaves = stand_ins_left(progress, flow.current.definition, start) or None
                reuses = sum(visit in progress.results for visit in keeps)
    return _started(
        attempt=len(execution.attempts) + 1,
        kind=pending.kind,
        flow_version=flow.current.number,
        reuses=reuses,
        keeps=keeps,
        leaves=leaves,
        group=flow.policy.concurrency.group,
        logic=logic,
    )


def report(work: Work, execution: ExecutionState, flow: FlowState, report: Report) -> Move | None:
    """Records an outcome once, and returns the claim's next move. None means that the claim is over."""
    claim, step, visit, item, outcome = report.claim, report.step, report.visit, report.item, report.outcome
    if not claim or claim != execution.claim:
        if attempt := execution.broken_claims.get(claim):
            name = type(outcome).__name__.lower()
            work.record(execution, e.LateReportNoted(attempt=attempt, step=step, visit=visit, item=item, outcome=name))
        return None
    try:
        if type(outcome) is Items:
            was_new = sum(_record(work, execution, flow, step, visit, *each) for each in outcome.outcomes) > 0
        else:
            was_new = _record(work, execution, flow, step, visit, item, outcome)
        if not was_new:
            return _with_outputs(work, execution, current_move(execution, flow))
    except DamagedLog:
        set_aside(work, execution)
        return None
    return _advance(work, execution, flow)


def _record(
    work: Work, execution: ExecutionState, flow: FlowState, step: str, visit: int, item: int | None, outcome: Outcome
) -> bool:
    """False for a repeat of an earlier report."""
    move = (execution.walk or walk_of(execution, flow)).next_move(execution)
    if move is None or not move.is_for(step, visit, item):
        return False
    loop = execution.progress.loops.get((step, visit))
    if loop and (loop.closes_on_unread_items if type(outcome) is Succeeded else loop.is_stale):
        work.read_outputs(execution, loop, visit)
    record_outcome(work, execution, flow, move if item == move.item else move.for_item(item), outcome)
    return True


def hand_back(work: Work, execution: ExecutionState, flow: FlowState, claim: int) -> None:
    if claim and claim == execution.claim:
        step = current_move(execution, flow).step.name
        under_way = walk_of(execution, flow).under_way(step)
        work.record(execution, e.AttemptHandedBack(attempt=len(execution.attempts), step=step, under_way=under_way))
        record_decisions(work, execution, flow)


def lose(work: Work, execution: ExecutionState, flow: FlowState) -> None:
    """The lease of the worker that holds the execution has run out."""
    if execution.claim:
        attempt, move = execution.attempts[-1], current_move(execution, flow)
        lost = e.AttemptLost(
            attempt=attempt.number,
            worker=attempt.worker,
            step=move.step.name,
            visit=move.visit,
            item=move.item,
            open=tuple(move.open) if move.open else None,
            under_way=walk_of(execution, flow).under_way(move.step.name),
        )
        work.record(execution, lost)
        record_decisions(work, execution, flow)


def take_back(work: Work, execution: ExecutionState, flow: FlowState) -> None:
    """Raises `DamagedLog` if it still cannot be read. An attempt that was running counts as lost."""
    if execution.unreadable:
        raise execution.unreadable
    if execution.set_aside:
        work.record(execution, e.ExecutionTakenBack())
        lose(work, execution, flow)
        record_decisions(work, execution, flow)


def walk_of(execution: ExecutionState, flow: FlowState) -> Walk:
    if execution.walk is None:
        definition = flow.versions[execution.attempts[-1].flow_version].definition
        execution.walk = UndoWalk(definition) if execution.is_undoing else Walk(definition)
    return execution.walk


def current_move(execution: ExecutionState, flow: FlowState) -> Move:
    """What the worker that holds the execution is doing."""
    move = walk_of(execution, flow).next_move(execution)
    assert move is not None, "an attempt ends in the same commit as its last step"
    return move


def _advance(work: Work, execution: ExecutionState, flow: FlowState) -> Move | None:
    """Makes the moves that need no worker, until one does or the claim is over."""
    while execution.claim:
        walk = execution.walk or walk_of(execution, flow)
        move = walk.next_move(execution)
        if move is None:
            _end(work, execution, flow)
        elif (execution.closing and not _has_items_under_way(execution, move)) or move.action is _GUARD:
            _stop(work, execution, walk, move)
        elif move.step.is_plain and move.action in _FOR_WORKERS and not move.undoes:
            return move
        else:
            try:
                if _needs_worker(work, execution, flow, walk, move):
                    return _with_outputs(work, execution, move)
            except DamagedLog:
                set_aside(work, execution)
    if execution.undecided:
        record_decisions(work, execution, flow)
        breaker.note_failure(work, flow, execution)
    return None


def _needs_worker(work: Work, execution: ExecutionState, flow: FlowState, walk: Walk, move: Move) -> bool:
    """Otherwise it makes the move."""
    step, action = move.step, move.action
    if (outcome := evaluated(execution, flow, walk, move)) is not None:
        _record(work, execution, flow, step.name, move.visit, move.item, outcome)
        return False
    if action in _FOR_WORKERS:
        return True
    if move.lacks:
        attempt, blocked = len(execution.attempts), walk.failed_at(execution.progress, move.lacks) or None
        skipped = e.StepSkipped(attempt=attempt, step=step.name, visit=move.visit, needs=move.lacks, blocked=blocked)
        work.record(execution, skipped)
    elif action is Action.DELAY and step.delay is not None:
        start_delay(work, execution, move, work.now + step.delay)
    elif action is Action.END_LOOP:
        end_loop(work, execution, flow, move)
    elif outcome := (await_signal if action is Action.AWAIT_SIGNAL else await_children)(work, execution, move):
        record_outcome(work, execution, flow, move, outcome)
    return False


def _with_outputs(work: Work, execution: ExecutionState, move: Move) -> Move:
    """An undo step gets the output of the item that it undoes."""
    if move.undoes and move.undoes.result.loop:
        work.read_outputs(execution, move.undoes.result.loop, move.undoes.made_in)
    return move


def _has_items_under_way(execution: ExecutionState, move: Move) -> bool:
    """Those that were open at the cancel are let finish."""
    return move.open is not None and bool(execution.progress.loops[move.step.name, move.visit].closed_slots)


def _stop(work: Work, execution: ExecutionState, walk: Walk, move: Move) -> None:
    ending, step = Ending.CANCELLED if execution.closing else Ending.LOOP_GUARD, move.step.name
    stopped = e.AttemptStopped(
        attempt=len(execution.attempts), ending=ending, step=step, under_way=walk.under_way(step)
    )
    work.record(execution, stopped)


def _end(work: Work, execution: ExecutionState, flow: FlowState) -> None:
    if execution.signals and execution.signals.count and (execution.is_undoing or not execution.passed_over):
        work.record(execution, e.SignalsUnused(names=tuple(execution.signals.names())))
    if execution.is_undoing:
        work.record(execution, e.ExecutionUndone(uncertain=uncertain_effects(execution, flow) or None))
    elif passed_over := execution.passed_over:
        attempt = len(execution.attempts)
        work.record(execution, e.AttemptStopped(attempt=attempt, ending=Ending.PASSED_OVER, step=passed_over.step))
    else:
        work.record(execution, _succeeded())
        breaker.note_success(work, flow, execution)
