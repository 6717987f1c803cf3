"""How soon and how late a rerun may begin."""

from datetime import datetime, timedelta

from ....domain.flow.steps import ErrorRule
from ....domain.times import MAX_DURATION
from .executions import ExecutionModel
from .hours import next_in_hours
from .spending import Failure


def not_before(model: ExecutionModel, failure: Failure) -> datetime:
    """The failure, or as long after it as the policy lets Retry-After ask."""
    cap = model.flow.policy.retry_after_cap
    asked = min(max(failure.retry_after or 0, 0), cap.total_seconds() if cap else 0)
    return failure.at + timedelta(seconds=asked)


def due_at(model: ExecutionModel, failure: Failure, by_the_wait: datetime) -> datetime:
    return next_in_hours(model.flow.policy.hours, max(by_the_wait, not_before(model, failure)))


def retry_due(model: ExecutionModel, failure: Failure, match: tuple[int, ErrorRule]) -> datetime:
    (number, rule), cap = match, MAX_DURATION if match[1].max_wait is None else match[1].max_wait
    seconds = rule.wait.total_seconds()
    for _ in range(model.spent.retries_of(failure, number) if rule.backoff > 1 else 0):
        seconds = min(seconds * rule.backoff, cap.total_seconds())
    return due_at(model, failure, failure.at + min(timedelta(seconds=seconds), cap))


def first_granted(model: ExecutionModel, failure: Failure, scope: str) -> datetime:
    """An item's time runs from any failure that was granted something; a wider budget's, from one that it counted."""
    counted = ("granted by the policy", "granted otherwise") if scope == "item" else ("granted by the policy",)
    entries = model.spent.entries_of(failure, scope)
    return next((each.failure.at for each in entries if each.what in counted), failure.at)


def deadline_from(model: ExecutionModel, since: datetime) -> datetime | None:
    span = model.flow.policy.give_up_after
    return None if span is None else since + span


def is_past(moment: datetime, deadline: datetime | None) -> bool:
    return deadline is not None and moment > deadline


def own_deadline(model: ExecutionModel, failure: Failure) -> datetime | None:
    """Of a rule's retry or a recovery. A manual rerun that came after their time was up gives them new time."""
    deadline = deadline_from(model, first_granted(model, failure, "item"))
    if (by_hand := model.spent.last_manual_at) and is_past(by_hand, deadline):
        return deadline_from(model, by_hand)
    return deadline
