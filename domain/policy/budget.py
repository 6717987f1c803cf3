"""The arithmetic of automatic reruns: how many are spent, when the next is due, and when it is too late for one."""

from datetime import datetime, timedelta
from typing import Any

from ..execution.failure import Failure
from ..execution.spending import Spent
from ..execution.state import ExecutionState
from ..flow.steps import ErrorRule
from .model import Policy

Timing = dict[str, Any]
"""A rerun's `due_at` and `deadline`, with the facts behind them, under the names that a decision gives them."""


class Budget:
    """A policy's budget as it stands for one failure."""

    def __init__(self, policy: Policy, execution: ExecutionState, failure: Failure) -> None:
        spent = execution.spent
        self._policy, self._failure = policy, failure
        self.renewed = policy.manual.renews_budget and bool(spent.manual_slots) and execution.undecided
        automatic, by_hand, since = (0, 0, None) if self.renewed else self._count(spent)
        self._manual = by_hand if policy.manual.spends_budget else 0
        self.used = automatic + self._manual
        self.limit = policy.reruns
        self.first_failure_at: datetime | None = None
        if policy.count_from == "first_failure":
            if policy.count_per != "item" and not self.renewed:
                since = spent.first_failure_at
            self.first_failure_at = since or failure.at
        self.deadline = (since or failure.at) + policy.give_up_after if policy.give_up_after else None
        total = policy.manual.total_limit
        if total is not None and spent.auto + spent.manual >= total:
            self.used, self.limit, self._manual = spent.auto + spent.manual, total, spent.manual

    def _count(self, spent: Spent) -> tuple[int, int, datetime | None]:
        """The automatic and the manual reruns that this budget has had, and its first failure."""
        step = self._failure.step
        if self._policy.count_per == "item":
            count = spent.on_item(self._failure)
            return count.slots, count.manual_slots, count.first_failure_at
        if self._policy.count_per == "step":
            return spent.slots.get(step, 0), spent.manual_slots.get(step, 0), spent.counted_since.get(step)
        return (
            sum(spent.slots.values()),
            sum(spent.manual_slots.values()),
            next(iter(spent.counted_since.values()), None),
        )

    @property
    def exhausted(self) -> bool:
        return self.used >= self.limit

    def facts(self, number: int) -> dict[str, Any]:
        return {
            "number": number,
            "limit": self.limit,
            "manual_spent": self._manual or None,
            "per_step": self._policy.count_per == "step" or None,
            "item": self._failure.item if self._policy.count_per == "item" else None,
            "first_failure_at": self.first_failure_at,
        }

    def missed_slot(self) -> datetime | None:
        """The next slot, if it had passed by the time of the failure."""
        if self.first_failure_at is None or self.first_failure_at == self._failure.at:
            return None
        slot = self.first_failure_at + self._policy.wait_before(self.used + 1)
        return slot if slot <= self._failure.at else None

    def next_rerun(self, draw: float) -> Timing:
        """A missed slot that the caller has not dropped is made up."""
        policy, failure = self._policy, self._failure
        wait = policy.wait_before(self.used + 1)
        timing = self.facts(self.used + 1)
        timing["wait"], timing["deadline"] = wait.total_seconds(), self.deadline
        since = self.first_failure_at or failure.at
        if missed := self.missed_slot():
            since, wait = failure.at, policy.make_up_wait
            timing["makes_up"], timing["wait"] = missed, wait.total_seconds()
        if policy.jitter:
            # Jitter only shortens, after the cap: waits stay spread at the cap and never pass it.
            timing["draw"] = draw
            wait *= 1 - policy.jitter * draw
        timing["due_at"] = max(since + wait, failure.at)
        return _within_hours(_with_retry_after(timing, failure, policy.retry_after_cap), policy)

    def slot_after(self, dropped_at: datetime) -> datetime:
        """When the slot after a dropped one is due."""
        return (self.first_failure_at or dropped_at) + self._policy.wait_before(self.used + 2)


def next_retry(
    match: tuple[int, ErrorRule], policy: Policy, spent: Spent, failure: Failure, heeds_retry_after: bool = True
) -> Timing:
    """The next retry under a step's own rule, which comes with its number."""
    wait = match[1].wait_before(spent.on_rule(failure, match[0]) + 1)
    timing = {
        "due_at": failure.at + wait,
        "wait": wait.total_seconds(),
        "deadline": step_deadline(policy, spent, failure),
    }
    return _within_hours(
        _with_retry_after(timing, failure, policy.retry_after_cap if heeds_retry_after else None), policy
    )


def step_deadline(policy: Policy, spent: Spent, failure: Failure) -> datetime | None:
    """The deadline of a rule's retries and of recoveries, which counts from the first failure of the step or item.

    A person who reruns the execution after it has chosen to call the step again, so it then counts from that rerun.
    """
    if policy.give_up_after is None:
        return None
    deadline = (spent.on_item(failure).first_failure_at or failure.at) + policy.give_up_after
    by_hand = spent.last_manual_at
    return by_hand + policy.give_up_after if by_hand and by_hand > deadline else deadline


def is_too_late(timing: Timing) -> bool:
    return timing["deadline"] is not None and timing["due_at"] > timing["deadline"]


def _within_hours(timing: Timing, policy: Policy) -> Timing:
    if policy.hours and (opens := policy.hours.first_open(timing["due_at"])) > timing["due_at"]:
        timing["outside_hours"], timing["due_at"] = timing["due_at"], opens
    return timing


def _with_retry_after(timing: Timing, failure: Failure, cap: timedelta | None) -> Timing:
    if failure.retry_after is not None:
        timing["retry_after"] = failure.retry_after
        timing["due_at"], timing["retry_after_use"] = _heed(failure.retry_after, cap, failure.at, timing["due_at"])
    return timing


def _heed(asked: float, cap: timedelta | None, failed_at: datetime, due_at: datetime) -> tuple[datetime, str]:
    if cap is None or asked < 0:
        return due_at, "ignored" if cap is None else "unusable"
    if asked > cap.total_seconds():
        return max(due_at, failed_at + cap), "capped"
    earliest = failed_at + timedelta(seconds=asked)
    return (earliest, "used") if earliest > due_at else (due_at, "met")
