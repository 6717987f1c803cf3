"""The one policy model. Every preset, and any mix of their rules, is a value of `Policy`."""

import re
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from ..enums import Edit, ErrorKind, Restart
from ..settings import ONE_OR_MANY, Name, Section
from ..times import DURATION_SCHEMA, ZERO, Duration, grown, parse_duration, short_duration
from .hours import Hours
from .sections import PERMANENT_ERRORS, Breaker, Concurrency, Count, Errors, Limit, Manual, Ranges, Rate, Recovery

MAX_SLOTS = 1000
"""Each dropped slot is a recorded decision, so a schedule that can drop slots is kept short."""

_MINUTE = timedelta(minutes=1)
_ONLY_MINUTES = re.compile(r"\s*(?:and\s+)?(\d+(\.\d+)?)\s*m\s*")


def _retention(value: object) -> timedelta:
    if isinstance(value, str) and (minutes := _ONLY_MINUTES.fullmatch(value)):
        raise ValueError(
            f'"m" is minutes, and may have been meant as months. For months write "{float(minutes[1]) * 30:g}d"; '
            f'for minutes write "{minutes[1]} minutes" or "0h{minutes[1]}m"'
        )
    return parse_duration(value)


def retention_text(written: str) -> str:
    """A duration as `short_duration` writes it, in a form that a retention accepts."""
    return f"0h{written}" if _ONLY_MINUTES.fullmatch(written) else written


Retention = Annotated[
    timedelta,
    PlainValidator(_retention),
    PlainSerializer(lambda span: retention_text(short_duration(span)), return_type=str, when_used="json"),
    WithJsonSchema({**DURATION_SCHEMA, "not": {"pattern": f"^{_ONLY_MINUTES.pattern}$"}}),
]


Amount = TypeVar("Amount", int, timedelta)


def _range_text(lowest: Amount, highest: Amount) -> str:
    low, high = (short_duration(each) if isinstance(each, timedelta) else each for each in (lowest, highest))
    return f"from {low} to {high}"


class Policy(Section):
    """When a failed execution is rerun, from where, and what happens when it is not.

    With no arguments: three reruns a minute apart or as Retry-After asks, resuming at the failed step, for all
    but data and config errors and most 4xx statuses.
    """

    name: Name = Field(default="custom", description="Shown to people; it has no effect.")
    reruns: Count = Field(default=3, description="The budget of automatic reruns; 0 switches them off.")
    waits: Annotated[tuple[Duration, ...], Field(min_length=1, max_length=MAX_SLOTS), ONE_OR_MANY] = Field(
        default=(timedelta(minutes=1),),
        description="The wait before each rerun. The last one repeats, times `backoff` each time.",
    )
    backoff: float = Field(
        default=1, ge=1, le=1000, strict=True, description="The growth of the waits past those listed."
    )
    max_wait: Duration | None = Field(default=None, description="The cap on every wait.")
    jitter: float = Field(
        default=0, ge=0, le=1, strict=True, description="Each wait is shortened at random by up to this share."
    )
    count_from: Literal["last_failure", "first_failure"] = Field(
        default="last_failure", description="The moment the waits count from."
    )
    count_per: Literal["execution", "step", "item"] = Field(
        default="execution", description="What has a budget of its own. Item: each visit to a step, and each loop item."
    )
    give_up_after: Duration | None = Field(
        default=None, description="No automatic rerun begins later than this after its budget's first failure."
    )
    only: Errors | None = Field(default=None, description="Rerun these errors alone.")
    never: Errors | None = Field(
        default=PERMANENT_ERRORS, description="Never rerun these errors, even if `only` lists them."
    )
    retry_after_cap: Duration | None = Field(
        default=timedelta(hours=12), description="Wait as long as Retry-After asks, up to this. Unset: ignore it."
    )
    restart: Restart = Field(default=Restart.FAILED_STEP, description="Where a rerun begins.")
    passed_over: Literal["partial", "failure"] = Field(
        default="partial", description="How an attempt ends that continued past a failed step."
    )
    call_off_on: Annotated[tuple[Edit, ...], ONE_OR_MANY] = Field(
        default=(), description="Edits that call automatic reruns off."
    )
    when_switched_off: Literal["hold", "drop"] = Field(
        default="hold", description="What becomes of a rerun that comes due on a switched-off flow."
    )
    on_error_flow: Name | None = Field(default=None, description="The flow that takes over when no rerun is left.")
    switch_off_when_exhausted: bool = Field(default=False, description="A spent budget switches the flow off.")
    max_visits: Limit = Field(default=100, description="The loop guard: most visits to a step in one execution.")
    max_batch_bytes: Limit | None = Field(default=None, description="The flow's limit on one batch of inputs.")
    retention: Retention | None = Field(default=None, description="Purge an execution this long after it ends.")
    min_retention: Retention | None = Field(default=None, description="Refuse a purge until so long after it ends.")
    undo_on: Annotated[tuple[Literal["failed", "cancelled"], ...], ONE_OR_MANY] = Field(
        default=("failed", "cancelled"), description="The ends at which undo steps run with nobody asking."
    )
    manual: Manual = Field(default_factory=Manual)
    recovery: Recovery = Field(default_factory=Recovery)
    concurrency: Concurrency = Field(default_factory=Concurrency)
    rate: Rate | None = None
    hours: Hours | None = None
    breaker: Breaker | None = None
    ranges: Ranges | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_replaces_the_default_never(cls, data: Any) -> Any:
        return {"never": None} | data if isinstance(data, dict) and data.get("only") is not None else data

    @model_validator(mode="after")
    def _keeps_to_its_ranges(self) -> Self:
        """It sets the values in force through `vars`, since a policy is frozen."""
        ranges = self.ranges
        if ranges and ranges.reruns:
            [vars(self)["reruns"]] = self._within("reruns", [self.reruns], *ranges.reruns)
        if ranges and ranges.waits:
            if odd := [wait for wait in self.waits if wait % _MINUTE]:
                raise ValueError(f"waits must be whole minutes under this policy, got {short_duration(odd[0])}")
            vars(self)["waits"] = tuple(self._within("waits", self.waits, *ranges.waits))
            ends = self.wait_before(1), self.wait_before(max(self.reruns, 1))
            if min(ends) < ranges.waits[0] or max(ends) > ranges.waits[1]:
                raise ValueError(f"backoff or max_wait takes a wait out of its range, {_range_text(*ranges.waits)}")
        return self

    def _within(self, option: str, values: Sequence[Amount], lowest: Amount, highest: Amount) -> list[Amount]:
        allowed, kept = _range_text(lowest, highest), [max(lowest, min(value, highest)) for value in values]
        if option not in self.model_fields_set:
            raise ValueError(f"{option} is required by this policy: give a value {allowed}")
        if kept != list(values) and self.ranges and self.ranges.outside == "refuse":
            raise ValueError(f"{option} must be {allowed} under this policy. For more, start from another preset")
        return kept

    @model_validator(mode="after")
    def _times_make_sense(self) -> Self:
        if self.give_up_after == ZERO:
            raise ValueError("give_up_after must be longer than 0: unset it for no deadline, or set reruns to 0")
        if self.when_switched_off == "drop" and self.reruns > MAX_SLOTS:
            raise ValueError(f'with when_switched_off="drop", reruns is at most {MAX_SLOTS}')
        if self.count_from == "first_failure":
            if self.reruns > MAX_SLOTS:
                raise ValueError(f'with count_from="first_failure", reruns is at most {MAX_SLOTS}')
            if any(later <= earlier for earlier, later in pairwise(self.schedule())):
                raise ValueError(
                    'with count_from="first_failure" each wait must be longer than the one before: '
                    "list a growing wait for every rerun, or set backoff"
                )
        return self

    @property
    def labels_counted_by(self) -> tuple[str | None, bool, str | None]:
        """All that decides which executions share a limit or a line."""
        return self.concurrency.label, self.concurrency.orders_by_label, self.rate.label if self.rate else None

    def reruns_error(self, kind: ErrorKind, status: int | None) -> bool:
        if self.never is not None and self.never.includes(kind, status):
            return False
        return self.only is None or self.only.includes(kind, status)

    def wait_before(self, rerun: int) -> timedelta:
        """The wait before that rerun (1 for the first), without jitter."""
        listed = min(rerun, len(self.waits))
        return grown(self.waits[listed - 1], self.backoff, rerun - listed, self.max_wait)

    @property
    def make_up_wait(self) -> timedelta:
        """Before a slot that is made up after a pause of the flow. Without one, a long pause would end in a burst."""
        return self.wait_before(1) or self.wait_before(2)

    def schedule(self, most: int = MAX_SLOTS) -> list[timedelta]:
        """The waits before the first `most` reruns."""
        return [self.wait_before(rerun) for rerun in range(1, min(self.reruns, most) + 1)]

    def reruns_in_time(self) -> int:
        """How many reruns fit before the deadline, if every attempt fails at once and no jitter is drawn."""
        return self.reruns if self.give_up_after is None else self.last_rerun_within(self.give_up_after, after=0)

    def last_rerun_within(self, span: timedelta, after: int) -> int:
        """The number of the last rerun within that span of rerun `after`; with slots, of the first failure."""
        exact = min(self.reruns, after + MAX_SLOTS)
        for rerun in range(after + 1, exact + 1):
            wait = self.wait_before(rerun)
            if wait > span:
                return rerun - 1
            if self.count_from == "last_failure":
                span -= wait
        wait = self.wait_before(exact + 1)  # Later waits are no shorter, so this errs towards more reruns.
        return min(self.reruns, exact + span // wait) if wait else self.reruns

    def as_edit_of(self, before: "Policy") -> "Policy":
        """One that keeps the name keeps the ranges too, unless it gives its own or unsets them."""
        if before.ranges is None or self.name != before.name or "ranges" in self.model_fields_set:
            return self
        return Policy(**self.model_dump(exclude_unset=True), ranges=before.ranges)

    def replace(self, /, **changes: Any) -> "Policy":
        """A copy with other options. A section given as a dict keeps the options that it does not name.

        A new `only` replaces the default `never`, unless that is needed to narrow its kinds and bars nothing it lists.
        """
        options = self.model_dump()
        for key, value in changes.items():
            merges = isinstance(value, dict) and isinstance(options.get(key), dict)
            options[key] = options[key] | value if merges else value
        policy = Policy(**options)
        inherits_never = "only" in changes and "never" not in changes and self.never == PERMANENT_ERRORS
        if inherits_never and (only := policy.only) and (not only.kinds or only.overlaps(PERMANENT_ERRORS)):
            return policy.replace(never=None)
        return policy
