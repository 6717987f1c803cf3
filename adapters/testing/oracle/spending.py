"""An execution's failures, and the reruns that they have cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import dropwhile
from typing import Literal, NamedTuple

from ....domain.enums import Ending, ErrorKind
from ....domain.flow.steps import ErrorRule


class Failure(NamedTuple):
    ending: Ending
    step: str
    at: datetime
    error: ErrorKind | None = None
    status: int | None = None
    retry_after: float | None = None
    visit: int = 1
    item: int = -1  # Outside a loop's items.
    retryable: bool = True
    rule: tuple[int, ErrorRule] | None = None  # The step's own that takes it, with its number.
    apart: tuple[int, ...] = ()  # Where items have budgets of their own: this one, and those that failed with it.
    skipped: bool = False  # Its loop went on without the item.
    out_of_reach: bool = False
    is_left: bool = False  # Its whole step stays left out, for the sake of the steps that had its stand-in.

    def under(self, names: Mapping[str, str]) -> "Failure":
        return self._replace(step=names.get(self.step, self.step))

    def is_charged_for(self, earlier: "Failure") -> bool:
        return self.step == earlier.step and (self.item in earlier.apart if self.apart else not earlier.apart)


class Entry(NamedTuple):
    """Something that a failure led to."""

    what: Literal["granted by the policy", "granted otherwise", "slot", "manual slot"]
    failure: Failure


@dataclass
class Spending:
    entries: list[Entry] = field(default_factory=list)  # Since the budget was last renewed.
    retries: list[tuple[int, Failure]] = field(default_factory=list)  # By a step's own rule, with its number.
    by_hand: int = 0
    automatic: int = 0  # Retries by a step's own rule are neither.
    recoveries: int = 0
    last_manual_at: datetime | None = None
    first_failure_at: datetime | None = None

    def entries_of(self, failure: Failure, scope: str) -> list[Entry]:
        """Those of the failure's execution, step or item. Getting further in a loop leaves the earlier ones behind."""
        if scope != "item":
            return [each for each in self.entries if scope == "execution" or each.failure.step == failure.step]
        same = [
            each
            for each in self.entries
            if each.failure.visit == failure.visit and failure.is_charged_for(each.failure)
        ]
        if failure.apart:
            return same
        furthest = max([failure.item, *(each.failure.item for each in same)])
        return list(dropwhile(lambda each: each.failure.item < furthest, same))

    def retries_of(self, failure: Failure, rule: int) -> int:
        return sum(number == rule and failure.is_charged_for(earlier) for number, earlier in self.retries)

    def rename(self, names: Mapping[str, str]) -> None:
        self.entries = [Entry(what, failure.under(names)) for what, failure in self.entries]
        self.retries = [(number, failure.under(names)) for number, failure in self.retries]
