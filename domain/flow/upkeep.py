"""What happens because time passes: a schedule's ticks, and the deadlines of held reruns."""

from datetime import datetime

import orjson

from ..enums import AttemptKind
from ..execution.owed_decisions import started_event
from ..execution.own_ids import variants
from ..execution.state import ExecutionState
from ..policy.budget import Budget, step_deadline
from ..work import Work
from .state import FlowState


def fire_schedule(work: Work, flow: FlowState) -> datetime | None:
    """Starts the latest tick, unless it has been started. Returns the time of the next."""
    schedule = flow.current.definition.schedule
    if schedule is None or flow.deleted or not flow.switched_on:
        return None
    tick = schedule.latest_tick(work.now, flow.schedule_since)
    # A pause counts as downtime: ticks do not pile up, and the latest starts on resuming.
    if tick and not flow.was_off_at(tick) and not (flow.pause or work.ledger().paused):
        _start_tick(work, flow, tick, {"scheduled_at": tick} if schedule.input is None else schedule.input)
    return schedule.tick_after(work.now, flow.schedule_since)


def _start_tick(work: Work, flow: FlowState, tick: datetime, value: object) -> None:
    """Its execution is named after its time, so it starts once however many workers look."""
    input = orjson.dumps(value)
    for id in variants(f"{flow.id}@{tick:%Y-%m-%dT%H:%M:%SZ}"):
        found = work.find_execution(id)
        if found and found.flow == flow.id and found.started_at >= tick and found.given_input in (input, None):
            return
        if not work.is_taken(id):
            work.record(ExecutionState(id), started_event(flow, None), input)
            return


def held_rerun_deadline(execution: ExecutionState, flow: FlowState) -> datetime | None:
    """The last moment at which its held rerun may begin, by the present policy."""
    pending, failure = execution.pending, execution.failure
    if not (pending and pending.hold and pending.grant and pending.grant.is_the_policys and failure):
        return None
    if pending.grant.flow_version == flow.current.number:
        return pending.grant.deadline
    if pending.grant.rule or pending.kind is AttemptKind.RECOVERY:
        return step_deadline(flow.policy, execution.spent, failure)
    return Budget(flow.policy, execution, failure).deadline
