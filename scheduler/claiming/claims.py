"""Claims due work: at once where this commit has made it due, and otherwise by a look at the lanes."""

from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.policy.admission import find_hold, is_guarded
from ..steps.registry import steps_ahead
from ..writing.unit_of_work import UnitOfWork
from .claimants import Claimant, Claims, assign
from .look import Look
from .missing_keys import hold_due


def claim_due(work: UnitOfWork, claimant: Claimant, read_lanes: bool = True) -> Claims:
    """Without `read_lanes`, the caller has just seen that no other work is waiting."""
    if work.lacks_keys:
        return hold_due(work, claimant)
    work.keep_unclaimed()
    rows = work.store.due_lanes(work.micros, claimant.lanes_per_look, claimant.skip_lanes) if read_lanes else []
    # A first rerun keeps the place that its attempt had. Anything else must not pass work that is waiting.
    newly_due = [each for each in work.projector.newly_due(work.now) if not rows or len(each.attempts) == 1]
    claims = _claim_at_once(work, claimant, newly_due[: max(claimant.room, 0)])
    if rows:
        Look(work, claimant, claims, rows).run()
    elif read_lanes:
        work.evict_unclaimed()  # Other workers have taken them.
    return _confirmed(work, claims)


def claim_each(work: UnitOfWork, claimant: Claimant, ids: list[str]) -> Claims:
    """Those that are in the cache and that no limit applies to, with no look at the lanes."""
    if work.lacks_keys:
        return Claims()
    due = [each for each in map(work.execution, ids) if each.pending and each.pending.kind and not each.unreadable]
    claims = _claim_at_once(work, claimant, due)
    claims.more = True
    return _confirmed(work, claims)


def _confirmed(work: UnitOfWork, claims: Claims) -> Claims:
    def confirm() -> None:
        claims.more |= work.made_work_due or bool(work.withdrawn)
        if work.withdrawn:
            withdrawn = set(map(ExecutionState.id_in, work.withdrawn))
            claims.assignments = [each for each in claims.assignments if each.execution_id not in withdrawn]

    work.after_commit(confirm)
    return claims


def _claim_at_once(work: UnitOfWork, claimant: Claimant, executions: list[ExecutionState]) -> Claims:
    """Spares the trip through the due table, where no limit has a say."""
    claims = Claims()
    shares: dict[tuple[FlowState, object], float | None] = {}  # None where it cannot be claimed here and now.
    for execution in executions:
        flow, pending = work.flow(execution.flow), execution.pending
        if pending is None:
            continue  # An earlier claim of this commit has had a say in it.
        key = flow, pending.kind or (execution.attempts[-1].flow_version, pending.step)
        if key not in shares:
            version = flow.current if pending.kind else flow.versions[execution.attempts[-1].flow_version]
            steps = steps_ahead(version.definition, pending.step)
            held = is_guarded(flow) or find_hold(work, flow, pending.kind, None, ()) or flow.id in claimant.hung.flows
            is_free = not held and flow.id not in claimant.skip_flows and claimant.has_code(flow.id, steps)
            shares[key] = claimant.thread_share(flow.id, steps) if is_free else None
        share = shares[key]
        if share is None or (share and claims.threads_taken >= claimant.free_threads):
            continue
        ordinary = not execution.losses_in_a_row and execution.id not in claimant.skip_ids
        if ordinary and (assignment := assign(work, claimant, execution, flow)):
            claims.assignments.append(assignment)
            claims.threads_taken += share
    return claims
