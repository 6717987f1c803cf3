"""The answers that a person's requests are owed, and what a deploy does to a rerun that is pending."""

from collections.abc import Mapping
from datetime import datetime
from itertools import takewhile

from ....domain import events as e
from ....domain.enums import LIVE, AttemptKind, Ending, Reason, Restart, Status
from ....domain.flow.steps import UNDO
from .allowance import wait_before
from .effects import standing, uncertain
from .executions import ExecutionModel
from .expected import Verdict, no, yes
from .flows import trigger_of
from .plans import Start, forecast, pending_start, visits_given
from .renames import new_names

OWN_REFUSAL = {
    Status.QUEUED: Reason.STILL_RUNNING,
    Status.RUNNING: Reason.STILL_RUNNING,
    Status.WAITING: Reason.DELAY_PENDING,
    Status.SUCCEEDED: Reason.ALREADY_SUCCEEDED,
    Status.HANDED_OVER: Reason.CLOSED,
    Status.RESOLVED: Reason.CLOSED,
    Status.UNDONE: Reason.CLOSED,
}


def answer(model: ExecutionModel, request: e.Request, now: datetime) -> Verdict:
    match request:
        case e.ManualRerunRequested():
            return _to_rerun(model, request, now)
        case e.ReplayRequested():
            return _to_replay(model, request, now)
        case e.UndoRequested():
            return _to_undo(model, now)
    plan = forecast(model, Start())
    assert plan is not None
    return yes(Reason.CHILDREN_MENDED, AttemptKind.MANUAL, Restart.FAILED_STEP, now, **plan.facts)


def parent_may_rerun(child: ExecutionModel, automatic: bool, now: datetime) -> bool:
    """Without a person, not what one has stopped, what said that it must not be rerun, or past a replaced step."""
    request = e.ManualRerunRequested(by_parent=True, automatic=automatic or None)
    if child.status in LIVE or (verdict := _to_rerun(child, request, now)).event is not e.RerunScheduled:
        return False
    is_barred = child.status is Status.CANCELLED or child.undoing or (child.failure and not child.failure.retryable)
    return not (automatic and (is_barred or verdict.facts["added"]))


def needs_new_children(child: ExecutionModel, now: datetime) -> bool:
    """Whether no manual rerun of its parent can get this child's outputs."""
    if child.status in (*LIVE, Status.SUCCEEDED):
        return child.purged
    return (
        child.undoing or bool(child.failure and child.failure.out_of_reach) or not parent_may_rerun(child, False, now)
    )


def undo_grant(model: ExecutionModel, now: datetime) -> Verdict:
    runs = tuple(UNDO + step for step in standing(model))
    return yes(Reason.UNDO, AttemptKind.UNDO, Restart.FAILED_STEP, now, runs=runs or None, uncertain=uncertain(model))


def replay_start(model: ExecutionModel, from_step: str | None) -> Start:
    return Start(from_step=from_step or model.flow.versions[-1].steps[0].name, is_by_hand=True, is_replay=True)


def hold_or_release(model: ExecutionModel) -> Verdict | None:
    """An automatic rerun that resumes is held while a new step before the failed one may be a lost one's successor."""
    if model.named_in == len(model.flow.versions) or model.undoing:
        return None
    start, added = pending_start(model), set[str]()
    plan = forecast(model, start)
    assert plan and model.failure
    if start.restart is not Restart.FIRST_STEP:
        failed = None if model.failure.ending is Ending.PASSED_OVER else model.failure.under(new_names(model)).step
        added = plan.added.intersection(takewhile(lambda step: step != failed, plan.runs))
    if model.hold is Reason.STEP_REPLACED:
        return None if added else Verdict(e.RerunReleased, Reason.STEP_REPLACED, {})
    return Verdict(e.RerunHeld, Reason.STEP_REPLACED, {"removed": plan.removed, "added": added}) if added else None


def objection_to_plan(model: ExecutionModel) -> Verdict | None:
    """What a person was granted is called off by an edit that takes it far from the plan that they saw."""
    assert model.upcoming is not None
    grant, version = model.upcoming.grant, len(model.flow.versions)
    if grant is None or version in (grant.flow_version, model.named_in) or model.undoing:
        return None
    start, names = pending_start(model), new_names(model)
    if model.attempts and not start.from_step and model.lacks_checkpoint(start.restart, AttemptKind.MANUAL):
        return no(Reason.NO_CHECKPOINT)
    plan = forecast(model, start)
    seen = {names.get(step, step) for step in grant.added or () if isinstance(grant, e.RerunScheduled)}
    resumes = start.from_step or start.restart is not Restart.FIRST_STEP
    return no(Reason.FLOW_CHANGED) if plan is None or (resumes and plan.added - seen) else None


def _first(model: ExecutionModel, refusal: type[e.Refused], against: Mapping[Reason, object]) -> Verdict | None:
    reason = next((each for each, applies in against.items() if applies), None)
    return Verdict(refusal, reason, {"outcome": model.status}) if reason else None


def _by_status(model: ExecutionModel, refusal: type[e.Refused]) -> Verdict | None:
    return _first(model, refusal, {OWN_REFUSAL[model.status]: True}) if model.status in OWN_REFUSAL else None


def _to_rerun(model: ExecutionModel, request: e.ManualRerunRequested, now: datetime) -> Verdict:
    flow, policy, manual, spent = model.flow, model.flow.policy, model.flow.policy.manual, model.spent
    window_over = (
        policy.count_from == "first_failure"
        and spent.first_failure_at is not None
        and policy.reruns > 0
        and now > spent.first_failure_at + wait_before(policy, policy.reruns)
    )
    is_coming = model.status is Status.SCHEDULED and model.hold is not Reason.STEP_REPLACED
    limits = (spent.by_hand, manual.limit), (spent.by_hand + spent.automatic, manual.total_limit)
    new_trigger = model.attempts and trigger_of(model.definition) != trigger_of(flow.versions[-1])
    lacks_checkpoint = model.attempts and model.lacks_checkpoint(policy.restart, AttemptKind.MANUAL)
    against = {
        Reason.FLOW_DELETED: flow.deleted,
        Reason.DATA_PURGED: model.purged,
        Reason.PARENT_UNDONE: model.parent_undone and not model.undoing,
        Reason.AUTO_WINDOW_OPEN: is_coming and not (manual.while_scheduled or window_over),
        Reason.MANUAL_LIMIT: not request.automatic
        and any(limit is not None and used >= limit for used, limit in limits),
        Reason.TRIGGER_CHANGED: new_trigger and not manual.after_trigger_change,
        Reason.NO_CHECKPOINT: lacks_checkpoint and not request.from_step,
        Reason.UNDO_BEGUN: model.undoing and request.from_step,
    }
    if refusal := _by_status(model, e.ManualRerunRefused) or _first(model, e.ManualRerunRefused, against):
        return refusal
    if request.automatic:
        plan = forecast(model, Start(policy.restart, AttemptKind.AUTO))
        assert plan is not None
        return yes(
            Reason.PARENT_RERUN, AttemptKind.AUTO, policy.restart, now, awaits_turn=request.awaits_turn, **plan.facts
        )
    start = Start(
        policy.restart, AttemptKind.MANUAL, request.from_step, visits_given(model, request.outputs or ()), True
    )
    facts: dict[str, object]
    if model.undoing:
        left = [UNDO + step for step in standing(model) if UNDO + step not in (request.outputs or ())]
        facts = {"runs": tuple(left) or None}
    elif plan := forecast(model, start):
        facts = plan.facts
    else:
        return Verdict(e.ManualRerunRefused, Reason.STEP_NOT_REACHED, {"outcome": model.status})
    facts |= {
        name: getattr(request, name) for name in ("from_step", "new_keys", "awaits_turn", "children", "out_of_reach")
    }
    facts |= {"number": spent.by_hand + 1, "given": request.outputs}
    return yes(Reason.MANUAL, AttemptKind.MANUAL, policy.restart, max(now, request.not_before or now), **facts)


def _to_replay(model: ExecutionModel, request: e.ReplayRequested, now: datetime) -> Verdict:
    plan = forecast(model, replay_start(model, request.from_step))
    undone = plan and {step for ((step, _), _, _), stands in plan.results.effects.items() if not stands}
    against = {
        Reason.DELAY_PENDING: model.status is Status.WAITING,
        Reason.STILL_RUNNING: model.status in LIVE,
        Reason.FLOW_DELETED: model.flow.deleted,
        Reason.DATA_PURGED: model.purged and (request.from_step or not request.corrects_input),
        Reason.STEP_NOT_REACHED: plan is None,
        Reason.UNDO_BEGUN: plan and plan.results.undone_by_hand.union(undone or ()).intersection(plan.reused),
    }
    if refusal := _first(model, e.ReplayRefused, against):
        return refusal
    assert plan is not None
    asked = {"replay": request.replay, "from_step": request.from_step, "due_at": max(now, request.not_before or now)}
    return Verdict(e.ReplayGranted, Reason.REPLAY, plan.facts | asked)


def _to_undo(model: ExecutionModel, now: datetime) -> Verdict:
    against = {
        Reason.FLOW_DELETED: model.flow.deleted,
        Reason.DATA_PURGED: model.purged,
        Reason.NOTHING_TO_UNDO: not (model.undoing or standing(model)),
    }
    return _by_status(model, e.UndoRefused) or _first(model, e.UndoRefused, against) or undo_grant(model, now)
