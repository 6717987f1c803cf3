"""The decision that an execution is owed."""

from collections.abc import Mapping
from datetime import datetime

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Reason, Restart, Status
from ....domain.policy.model import Policy
from .allowance import Allowance, wait_before
from .answers import OWN_REFUSAL, answer, hold_or_release, objection_to_plan, undo_grant
from .deadlines import deadline_from, due_at, is_past, own_deadline, retry_due
from .effects import standing, uncertain
from .executions import ExecutionModel
from .expected import Verdict, no, yes
from .flows import FlowModel
from .matching import is_retryable
from .spending import Failure

_CLOSES_AS = {Reason.CANCELLED: Status.CANCELLED, Reason.RESOLVED: Status.RESOLVED, Reason.DATA_PURGED: Status.FAILED}
_POLICY_GAVE_UP = (
    Reason.AUTO_DISABLED,
    Reason.NOT_RETRYABLE,
    Reason.BUDGET_EXHAUSTED,
    Reason.NO_CHECKPOINT,
    Reason.DEADLINE_PASSED,
)


def owed(model: ExecutionModel, flows: Mapping[str, FlowModel], now: datetime, draw: float = 0) -> Verdict | None:
    verdict = _owed(model, flows, now, draw)
    if verdict and verdict.event is e.RerunNotScheduled:
        verdict.facts.update(_what_stands(model, verdict.facts["outcome"]), uncertain=uncertain(model))
    elif verdict and verdict.event is e.RerunScheduled and model.undoing:
        verdict.facts["restart"] = Restart.FAILED_STEP
    return verdict


def _what_stands(model: ExecutionModel, outcome: Status) -> dict[str, object]:
    """The effects that could be undone, and whether they are without a person asking."""
    if not (steps := standing(model)):
        return {"standing": None, "undo": None}
    if model.undoing or model.purged or model.flow.deleted or outcome in OWN_REFUSAL:
        return {"standing": steps, "undo": "stopped"}
    return {"standing": steps, "undo": "follows" if outcome in model.flow.policy.undo_on else "left"}


def _owed(model: ExecutionModel, flows: Mapping[str, FlowModel], now: datetime, draw: float) -> Verdict | None:
    upcoming = model.upcoming
    if model.asked:
        return answer(model, model.asked, now)
    if model.closing and (upcoming or model.undecided):
        return no(model.closing, _CLOSES_AS[model.closing])
    if model.undecided:
        return _after_failure(model, flows, draw)
    if upcoming is None:
        return undo_grant(model, now) if model.owes_undo else None
    if upcoming.kind is None:
        return _too_late_to_resume(model, flows, now)
    if upcoming.kind in (AttemptKind.INITIAL, AttemptKind.MANUAL, AttemptKind.UNDO) or upcoming.is_by_parent:
        return no(Reason.FLOW_DELETED) if model.flow.deleted else objection_to_plan(model)
    assert model.failure is not None
    failure, allowance = model.failure, Allowance(model, model.failure, renewed=False)
    if verdict := _objection(model, failure, allowance) or _dropped_slot(model, failure, upcoming.due_at, now):
        return verdict
    if is_past(max(now, upcoming.due_at), _deadline(model, failure, allowance)):
        verdict = no(Reason.DEADLINE_PASSED)
        return _with_last_resorts(verdict, model, flows) if _is_the_policys(model, failure) else verdict
    return hold_or_release(model)


def _too_late_to_resume(model: ExecutionModel, flows: Mapping[str, FlowModel], now: datetime) -> Verdict | None:
    """For a rerun that was handed back before any of its steps ended."""
    failure, verdict = model.failure, no(Reason.DEADLINE_PASSED)
    if model.begun is None or failure is None:
        return None
    if model.begun.rule or _is_recovery(model.flow.policy, failure):
        return verdict if is_past(now, own_deadline(model, failure)) else None
    deadline = deadline_from(model, Allowance(model, failure, renewed=False).since)
    return _with_last_resorts(verdict, model, flows) if is_past(now, deadline) else None


def _is_recovery(policy: Policy, failure: Failure) -> bool:
    return failure.ending is Ending.LOST and policy.recovery.as_error is None


def _is_the_policys(model: ExecutionModel, failure: Failure) -> bool:
    return not (_is_recovery(model.flow.policy, failure) or failure.rule)


def _deadline(model: ExecutionModel, failure: Failure, allowance: Allowance) -> datetime | None:
    return deadline_from(model, allowance.since) if _is_the_policys(model, failure) else own_deadline(model, failure)


def _objection(model: ExecutionModel, failure: Failure, allowance: Allowance) -> Verdict | None:
    """The first reason against a rerun, under the flow as it is now."""
    flow, policy = model.flow, model.flow.policy
    if failure.ending is Ending.LOOP_GUARD:
        return no(Reason.LOOP_GUARD)
    partial = failure.ending is Ending.PASSED_OVER and policy.passed_over == "partial"
    if partial and model.undecided:
        return no(Reason.STEP_RULE, Status.PARTIAL)
    if flow.deleted:
        return no(Reason.FLOW_DELETED)
    if any(edits.intersection(policy.call_off_on) for edits in flow.edits[model.version - 1 :]):
        return no(Reason.FLOW_CHANGED)
    if partial:
        return no(Reason.STEP_RULE, Status.PARTIAL)
    if _is_recovery(policy, failure):
        against = {
            Reason.RECOVERIES_EXHAUSTED: model.spent.recoveries >= policy.recovery.limit,
            Reason.NO_CHECKPOINT: model.lacks_checkpoint(policy.recovery.restart, AttemptKind.RECOVERY),
        }
    elif match := failure.rule:
        against = {
            Reason.NOT_RETRYABLE: not failure.retryable,
            Reason.STEP_RULE: model.spent.retries_of(failure, match[0]) >= match[1].retries,
        }
    else:
        wanted = is_retryable(policy, failure.error or policy.recovery.as_error, failure.status)
        against = {
            Reason.AUTO_DISABLED: policy.reruns == 0,
            Reason.NOT_RETRYABLE: not (wanted and failure.retryable),
            Reason.BUDGET_EXHAUSTED: allowance.is_spent,
            Reason.NO_CHECKPOINT: model.lacks_checkpoint(policy.restart, AttemptKind.AUTO),
        }
    return next((no(reason) for reason, applies in against.items() if applies), None)


def _after_failure(model: ExecutionModel, flows: Mapping[str, FlowModel], draw: float) -> Verdict:
    failure, policy = model.failure, model.flow.policy
    assert failure is not None
    renewed = policy.manual.renews_budget and any(each.what == "manual slot" for each in model.spent.entries)
    allowance = Allowance(model, failure, renewed)
    verdict = _objection(model, failure, allowance) or _next_rerun(model, failure, allowance, renewed, draw)
    if verdict.event is e.RerunScheduled:
        deadline = verdict.facts["deadline"] = _deadline(model, failure, allowance)
        if is_past(verdict.facts["due_at"], deadline):
            verdict = no(Reason.DEADLINE_PASSED)
    gave_up = verdict.reason in _POLICY_GAVE_UP and _is_the_policys(model, failure)
    return _with_last_resorts(verdict, model, flows) if gave_up else verdict


def _next_rerun(model: ExecutionModel, failure: Failure, allowance: Allowance, renewed: bool, draw: float) -> Verdict:
    policy = model.flow.policy
    if _is_recovery(policy, failure):
        count = {"number": model.spent.recoveries + 1, "limit": policy.recovery.limit}
        return yes(Reason.WORKER_LOST, AttemptKind.RECOVERY, policy.recovery.restart, failure.at, **count)
    if match := failure.rule:
        count = {"rule": match[0], "number": model.spent.retries_of(failure, match[0]) + 1, "limit": match[1].retries}
        return yes(Reason.STEP_RULE, AttemptKind.AUTO, Restart.FAILED_STEP, retry_due(model, failure, match), **count)
    number, since = allowance.used + 1, allowance.anchor or failure.at
    wait, made_up = wait_before(policy, number), None
    if since < failure.at and since + wait <= failure.at:
        if not (model.flow.paused or since < (model.flow.resumed_at or since)):
            return Verdict(e.SlotDropped, Reason.SLOT_MISSED, {"slot_at": since + wait, "number": number})
        made_up, since, wait = since + wait, failure.at, wait_before(policy, 1) or wait_before(policy, 2)
    return yes(
        Reason.RETRYABLE_ERROR,
        AttemptKind.AUTO,
        policy.restart,
        due_at(model, failure, since + wait - wait * (policy.jitter * draw)),
        number=number,
        limit=policy.reruns,
        rule=None,
        renewed=renewed or None,
        first_failure_at=allowance.anchor,
        makes_up=made_up,
    )


def _with_last_resorts(verdict: Verdict, model: ExecutionModel, flows: Mapping[str, FlowModel]) -> Verdict:
    """Where the policy has given up: switching the flow off, and handing the failure over."""
    flow, policy, reason, facts = model.flow, model.flow.policy, verdict.reason, verdict.facts
    if reason is Reason.BUDGET_EXHAUSTED and policy.switch_off_when_exhausted:
        facts["switches_off"] = (flow.off_since is None and not model.switched_flow_off) or None
    if (name := policy.on_error_flow) is not None and not model.undoing:
        handler = flows.get(name)
        problems = {
            "circular": name in (flow.name, *model.handed_through),
            "missing": handler is None,
            "deleted": handler and handler.deleted,
            "switched_off": handler and handler.off_since,
        }
        problem = next((problem for problem, applies in problems.items() if applies), None)
        facts.update(handler=name, handler_problem=problem, outcome=Status.FAILED if problem else Status.HANDED_OVER)
    return verdict


def _dropped_slot(model: ExecutionModel, failure: Failure, slot_at: datetime, now: datetime) -> Verdict | None:
    flow, policy = model.flow, model.flow.policy
    assert model.upcoming is not None
    is_slot = model.upcoming.kind is AttemptKind.AUTO and not (model.upcoming.rule or _is_recovery(policy, failure))
    was_off = flow.off_since is not None or any(off <= slot_at < on for off, on in flow.off_spells)
    if not (policy.when_switched_off == "drop" and is_slot and slot_at <= now and was_off):
        return None
    allowance = Allowance(model, failure, renewed=False)
    if allowance.used + 1 == policy.reruns:
        return no(Reason.FLOW_SWITCHED_OFF)
    following = (allowance.anchor or slot_at) + wait_before(policy, allowance.used + 2)
    return Verdict(e.SlotDropped, Reason.FLOW_SWITCHED_OFF, {"slot_at": slot_at, "due_at": following})
