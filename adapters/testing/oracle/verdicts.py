"""The decision that an execution is owed."""

from collections.abc import Mapping
from datetime import datetime

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Reason, Restart, Status
from ....domain.policy.model import Policy
from .allowance import Allowance, wait_before
from .answers import OWN_REFUSAL, answer, hold_or_release, objection_to_plan, undo_grant
from .books import Book
from .deadlines import deadline_from, due_at, is_past, own_deadline, retry_due
from .effects import standing, uncertain
from .expected import Verdict, no, yes
from .flows import FlowBook
from .matching import is_retryable
from .spending import Mishap

_CLOSES_AS = {Reason.CANCELLED: Status.CANCELLED, Reason.RESOLVED: Status.RESOLVED, Reason.DATA_PURGED: Status.FAILED}
_POLICY_GAVE_UP = (
    Reason.AUTO_DISABLED,
    Reason.NOT_RETRYABLE,
    Reason.BUDGET_EXHAUSTED,
    Reason.NO_CHECKPOINT,
    Reason.DEADLINE_PASSED,
)


def owed(book: Book, flows: Mapping[str, FlowBook], now: datetime, draw: float = 0) -> Verdict | None:
    verdict = _owed(book, flows, now, draw)
    if verdict and verdict.event is e.RerunNotScheduled:
        verdict.facts.update(_what_stands(book, verdict.facts["outcome"]), uncertain=uncertain(book))
    elif verdict and verdict.event is e.RerunScheduled and book.undoing:
        verdict.facts["restart"] = Restart.FAILED_STEP
    return verdict


def _what_stands(book: Book, outcome: Status) -> dict[str, object]:
    """The effects that could be undone, and whether they are without a person asking."""
    if not (steps := standing(book)):
        return {"standing": None, "undo": None}
    if book.undoing or book.purged or book.flow.deleted or outcome in OWN_REFUSAL:
        return {"standing": steps, "undo": "stopped"}
    return {"standing": steps, "undo": "follows" if outcome in book.flow.policy.undo_on else "left"}


def _owed(book: Book, flows: Mapping[str, FlowBook], now: datetime, draw: float) -> Verdict | None:
    upcoming = book.upcoming
    if book.asked:
        return answer(book, book.asked, now)
    if book.closing and (upcoming or book.undecided):
        return no(book.closing, _CLOSES_AS[book.closing])
    if book.undecided:
        return _after_failure(book, flows, draw)
    if upcoming is None:
        return undo_grant(book, now) if book.owes_undo else None
    if upcoming.kind is None:
        return _too_late_to_resume(book, flows, now)
    if upcoming.kind in (AttemptKind.INITIAL, AttemptKind.MANUAL, AttemptKind.UNDO) or upcoming.is_by_parent:
        return no(Reason.FLOW_DELETED) if book.flow.deleted else objection_to_plan(book)
    assert book.mishap is not None
    mishap, allowance = book.mishap, Allowance(book, book.mishap, renewed=False)
    if verdict := _objection(book, mishap, allowance) or _dropped_slot(book, mishap, upcoming.due_at, now):
        return verdict
    if is_past(max(now, upcoming.due_at), _deadline(book, mishap, allowance)):
        verdict = no(Reason.DEADLINE_PASSED)
        return _with_last_resorts(verdict, book, flows) if _is_the_policys(book, mishap) else verdict
    return hold_or_release(book)


def _too_late_to_resume(book: Book, flows: Mapping[str, FlowBook], now: datetime) -> Verdict | None:
    """For a rerun that was handed back before any of its steps ended."""
    mishap, verdict = book.mishap, no(Reason.DEADLINE_PASSED)
    if book.begun is None or mishap is None:
        return None
    if book.begun.rule or _is_recovery(book.flow.policy, mishap):
        return verdict if is_past(now, own_deadline(book, mishap)) else None
    deadline = deadline_from(book, Allowance(book, mishap, renewed=False).since)
    return _with_last_resorts(verdict, book, flows) if is_past(now, deadline) else None


def _is_recovery(policy: Policy, mishap: Mishap) -> bool:
    return mishap.ending is Ending.LOST and policy.recovery.as_error is None


def _is_the_policys(book: Book, mishap: Mishap) -> bool:
    return not (_is_recovery(book.flow.policy, mishap) or mishap.rule)


def _deadline(book: Book, mishap: Mishap, allowance: Allowance) -> datetime | None:
    return deadline_from(book, allowance.since) if _is_the_policys(book, mishap) else own_deadline(book, mishap)


def _objection(book: Book, mishap: Mishap, allowance: Allowance) -> Verdict | None:
    """The first reason against a rerun, under the flow as it is now."""
    flow, policy = book.flow, book.flow.policy
    if mishap.ending is Ending.LOOP_GUARD:
        return no(Reason.LOOP_GUARD)
    partial = mishap.ending is Ending.PASSED_OVER and policy.passed_over == "partial"
    if partial and book.undecided:
        return no(Reason.STEP_RULE, Status.PARTIAL)
    if flow.deleted:
        return no(Reason.FLOW_DELETED)
    if any(edits.intersection(policy.call_off_on) for edits in flow.edits[book.version - 1 :]):
        return no(Reason.FLOW_CHANGED)
    if partial:
        return no(Reason.STEP_RULE, Status.PARTIAL)
    if _is_recovery(policy, mishap):
        against = {
            Reason.RECOVERIES_EXHAUSTED: book.spent.recoveries >= policy.recovery.limit,
            Reason.NO_CHECKPOINT: book.lacks_checkpoint(policy.recovery.restart, AttemptKind.RECOVERY),
        }
    elif match := mishap.rule:
        against = {
            Reason.NOT_RETRYABLE: not mishap.retryable,
            Reason.STEP_RULE: book.spent.retries_of(mishap, match[0]) >= match[1].retries,
        }
    else:
        wanted = is_retryable(policy, mishap.error or policy.recovery.as_error, mishap.status)
        against = {
            Reason.AUTO_DISABLED: policy.reruns == 0,
            Reason.NOT_RETRYABLE: not (wanted and mishap.retryable),
            Reason.BUDGET_EXHAUSTED: allowance.is_spent,
            Reason.NO_CHECKPOINT: book.lacks_checkpoint(policy.restart, AttemptKind.AUTO),
        }
    return next((no(reason) for reason, applies in against.items() if applies), None)


def _after_failure(book: Book, flows: Mapping[str, FlowBook], draw: float) -> Verdict:
    mishap, policy = book.mishap, book.flow.policy
    assert mishap is not None
    renewed = policy.manual.renews_budget and any(each.what == "manual slot" for each in book.spent.entries)
    allowance = Allowance(book, mishap, renewed)
    verdict = _objection(book, mishap, allowance) or _next_rerun(book, mishap, allowance, renewed, draw)
    if verdict.event is e.RerunScheduled:
        deadline = verdict.facts["deadline"] = _deadline(book, mishap, allowance)
        if is_past(verdict.facts["due_at"], deadline):
            verdict = no(Reason.DEADLINE_PASSED)
    gave_up = verdict.reason in _POLICY_GAVE_UP and _is_the_policys(book, mishap)
    return _with_last_resorts(verdict, book, flows) if gave_up else verdict


def _next_rerun(book: Book, mishap: Mishap, allowance: Allowance, renewed: bool, draw: float) -> Verdict:
    policy = book.flow.policy
    if _is_recovery(policy, mishap):
        count = {"number": book.spent.recoveries + 1, "limit": policy.recovery.limit}
        return yes(Reason.WORKER_LOST, AttemptKind.RECOVERY, policy.recovery.restart, mishap.at, **count)
    if match := mishap.rule:
        count = {"rule": match[0], "number": book.spent.retries_of(mishap, match[0]) + 1, "limit": match[1].retries}
        return yes(Reason.STEP_RULE, AttemptKind.AUTO, Restart.FAILED_STEP, retry_due(book, mishap, match), **count)
    number, since = allowance.used + 1, allowance.anchor or mishap.at
    wait, made_up = wait_before(policy, number), None
    if since < mishap.at and since + wait <= mishap.at:
        if not (book.flow.paused or since < (book.flow.resumed_at or since)):
            return Verdict(e.SlotDropped, Reason.SLOT_MISSED, {"slot_at": since + wait, "number": number})
        made_up, since, wait = since + wait, mishap.at, wait_before(policy, 1) or wait_before(policy, 2)
    return yes(
        Reason.RETRYABLE_ERROR,
        AttemptKind.AUTO,
        policy.restart,
        due_at(book, mishap, since + wait - wait * (policy.jitter * draw)),
        number=number,
        limit=policy.reruns,
        rule=None,
        renewed=renewed or None,
        first_failure_at=allowance.anchor,
        makes_up=made_up,
    )


def _with_last_resorts(verdict: Verdict, book: Book, flows: Mapping[str, FlowBook]) -> Verdict:
    """Where the policy has given up: switching the flow off, and handing the failure over."""
    flow, policy, reason, facts = book.flow, book.flow.policy, verdict.reason, verdict.facts
    if reason is Reason.BUDGET_EXHAUSTED and policy.switch_off_when_exhausted:
        facts["switches_off"] = (flow.off_since is None and not book.switched_flow_off) or None
    if (name := policy.on_error_flow) is not None and not book.undoing:
        handler = flows.get(name)
        problems = {
            "circular": name in (flow.name, *book.handed_through),
            "missing": handler is None,
            "deleted": handler and handler.deleted,
            "switched_off": handler and handler.off_since,
        }
        problem = next((problem for problem, applies in problems.items() if applies), None)
        facts.update(handler=name, handler_problem=problem, outcome=Status.FAILED if problem else Status.HANDED_OVER)
    return verdict


def _dropped_slot(book: Book, mishap: Mishap, slot_at: datetime, now: datetime) -> Verdict | None:
    flow, policy = book.flow, book.flow.policy
    assert book.upcoming is not None
    is_slot = book.upcoming.kind is AttemptKind.AUTO and not (book.upcoming.rule or _is_recovery(policy, mishap))
    was_off = flow.off_since is not None or any(off <= slot_at < on for off, on in flow.off_spells)
    if not (policy.when_switched_off == "drop" and is_slot and slot_at <= now and was_off):
        return None
    allowance = Allowance(book, mishap, renewed=False)
    if allowance.used + 1 == policy.reruns:
        return no(Reason.FLOW_SWITCHED_OFF)
    following = (allowance.anchor or slot_at) + wait_before(policy, allowance.used + 2)
    return Verdict(e.SlotDropped, Reason.FLOW_SWITCHED_OFF, {"slot_at": slot_at, "due_at": following})
