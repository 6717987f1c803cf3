"""The arithmetic of automatic reruns: how many are spent, and when the next is due."""

from datetime import datetime, timedelta
from typing import Any

from .execution import ExecutionState, Failure
from .policy import Policy


class Budget:
    """A policy's budget as it stands for one failure."""

    def __init__(self, policy: Policy, execution: ExecutionState, failure: Failure) -> None:
        spent = execution.spent
        self._policy, self._failure = policy, failure
        self.renewed = policy.manual.renews_budget and bool(spent.manual_slots) and execution.undecided
        self._manual = self._count(spent.manual_slots) if policy.manual.spends_budget else 0
        self.used = self._count(spent.slots) + self._manual
        self.limit = policy.reruns
        self.first_failure_at: datetime | None = None
        if policy.count_from == "first_failure":
            self.first_failure_at = (not self.renewed and spent.first_failure_at) or failure.at
        total = policy.manual.total_limit
        if total is not None and spent.auto + spent.manual >= total:
            self.used, self.limit, self._manual = spent.auto + spent.manual, total, spent.manual

    def _count(self, by_step: dict[str, int]) -> int:
        if self.renewed:
            return 0
        return by_step.get(self._failure.step, 0) if self._policy.count_per == "step" else sum(by_step.values())

    @property
    def exhausted(self) -> bool:
        return self.used >= self.limit

    def facts(self, number: int) -> dict[str, Any]:
        return {
            "number": number,
            "limit": self.limit,
            "manual_spent": self._manual or None,
            "per_step": self._policy.count_per == "step" or None,
            "first_failure_at": self.first_failure_at,
        }

    def missed_slot(self) -> datetime | None:
        """The next slot, if it had passed by the time of the failure."""
        if self.first_failure_at is None or self.first_failure_at == self._failure.at:
            return None
        slot = self.first_failure_at + self._policy.wait_before(self.used + 1)
        return slot if slot <= self._failure.at else None

    def next_rerun(self, draw: float) -> dict[str, Any]:
        """The due time of the next rerun, and the facts behind it."""
        policy, failure = self._policy, self._failure
        wait = policy.wait_before(self.used + 1)
        facts = self.facts(self.used + 1)
        facts["wait"] = wait.total_seconds()
        if policy.jitter:
            # Jitter only shortens, after the cap: waits stay spread at the cap and never pass it.
            facts["draw"] = draw
            wait *= 1 - policy.jitter * draw
        due_at = max((self.first_failure_at or failure.at) + wait, failure.at)
        if failure.retry_after is not None:
            facts["retry_after"] = failure.retry_after
            due_at, facts["retry_after_use"] = self._heed(failure.retry_after, due_at)
        facts["due_at"] = due_at
        return facts

    def _heed(self, asked: float, due_at: datetime) -> tuple[datetime, str]:
        cap = self._policy.retry_after_cap
        if cap is None or asked < 0:
            return due_at, "ignored" if cap is None else "unusable"
        if asked > cap.total_seconds():
            return max(due_at, self._failure.at + cap), "capped"
        earliest = self._failure.at + timedelta(seconds=asked)
        return (earliest, "used") if earliest > due_at else (due_at, "met")

    def slot_after(self, dropped_at: datetime) -> datetime:
        """When the slot after a dropped one is due."""
        return (self.first_failure_at or dropped_at) + self._policy.wait_before(self.used + 2)
