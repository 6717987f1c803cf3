"""The groups of options within a policy."""

from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from ..codes import HTTP_STATUS, kind_in, statuses_in
from ..enums import ErrorKind, Restart
from ..settings import ONE_OR_MANY, Name, Section, listed
from ..times import ZERO, Duration

_KINDS = frozenset(ErrorKind)


def _status_or_range(value: object) -> int | str:
    if isinstance(value, int) and 100 <= value <= 599:
        return int(value)
    if isinstance(value, str) and (named := _status_or_range_in(value)):
        return named
    raise ValueError(f'expected an HTTP status such as 503 or a range such as "5xx" or "500-599", got {value!r}')


@lru_cache(maxsize=256)  # Stored policies repeat a few ranges.
def _status_or_range_in(words: str) -> int | str | None:
    if (ends := statuses_in(words)) is None or ends[0] > ends[1]:
        return None
    return f"{ends[0]}-{ends[1]}" if ends[0] < ends[1] or words == f"{ends[0]}-{ends[1]}" else ends[0]


def _kinds(value: object) -> object:
    kinds = listed(value)
    if not isinstance(kinds, list | tuple):
        return kinds
    return [kind_in(each) if isinstance(each, str) and each not in _KINDS else each for each in kinds]


StatusOrRange = Annotated[
    int | str,
    PlainValidator(_status_or_range),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "integer", "minimum": 100, "maximum": 599},
                {"type": "string", "pattern": f"^{HTTP_STATUS}$"},
            ]
        }
    ),
]
Count = Annotated[int, Field(ge=0, le=1_000_000_000, strict=True)]
Limit = Annotated[int, Field(ge=1, le=1_000_000_000, strict=True)]


class Errors(Section):
    """A set of errors: those of any of these kinds, and those with any of these HTTP statuses."""

    kinds: Annotated[tuple[ErrorKind, ...], BeforeValidator(_kinds)] = ()
    statuses: Annotated[tuple[StatusOrRange, ...], ONE_OR_MANY] = Field(
        default=(), description="HTTP statuses or ranges, such as 429, 5xx or 520-527."
    )

    def includes(self, kind: ErrorKind, status: int | None) -> bool:
        if kind in self.kinds:
            return True
        return status is not None and self._has_status(status)

    def _has_status(self, status: int) -> bool:
        return any(
            status == each if isinstance(each, int) else int(each[:3]) <= status <= int(each[4:])
            for each in self.statuses
        )

    @property
    def is_empty(self) -> bool:
        return not (self.kinds or self.statuses)

    @property
    def each_status(self) -> list[int]:
        return [status for status in range(100, 600) if self._has_status(status)]

    def overlaps(self, other: "Errors") -> bool:
        """Whether the two list a kind or a status in common."""
        return not set(self.kinds).isdisjoint(other.kinds) or any(map(other._has_status, self.each_status))


PERMANENT_ERRORS = Errors.model_construct(
    kinds=(ErrorKind.DATA, ErrorKind.CONFIG), statuses=("400-407", "410-424", "426-428", "430-499")
)
"""Those that waiting cannot mend. The statuses are every 4xx but 408, 409, 425 and 429."""


class Manual(Section):
    """What a person's rerun may do, and what it costs."""

    limit: Count | None = Field(default=None, description="Most manual reruns of one execution.")
    total_limit: Count | None = Field(default=None, description="Most reruns, manual and automatic together.")
    spends_budget: bool = Field(default=False, description="A manual rerun counts as one of the automatic ones.")
    renews_budget: bool = Field(default=False, description="A manual rerun that fails starts the schedule afresh.")
    while_scheduled: bool = Field(default=True, description="Allowed while an automatic rerun is pending.")
    after_trigger_change: bool = Field(default=True, description="Allowed once the flow has another trigger.")


class Recovery(Section):
    """What follows a lost worker."""

    limit: Count = Field(default=5, description="Most recoveries of one execution; apart from the reruns.")
    restart: Restart = Field(default=Restart.FAILED_STEP, description="Where a recovery begins.")
    as_error: ErrorKind | None = Field(
        default=None, description="Treat the loss as an error of this kind, on the rerun schedule, instead."
    )


class Concurrency(Section):
    """How much may run at once, across all workers."""

    attempts: Limit | None = Field(default=None, description="Most attempts running at once.")
    reruns: Limit | None = Field(default=None, description="Most reruns running at once.")
    group: Name | None = Field(default=None, description="Flows that name the same group share the two limits.")
    label: Name | None = Field(default=None, description="The limits and the order apply to each value of this label.")
    sequential: bool = Field(default=False, description="The flow's executions run one at a time, in order.")
    failed_blocks: bool = Field(default=False, description="When sequential, a failed execution holds the rest.")

    @property
    def orders_by_label(self) -> bool:
        return self.sequential and self.label is not None

    @property
    def limited(self) -> bool:
        return self.sequential or self.attempts is not None or self.reruns is not None


class Breaker(Section):
    """Holds a flow's automatic reruns during an outage, so that they keep their budgets."""

    failures: Limit = Field(default=5, description="Retryable failures in a row that open it.")
    probe_every: Duration = Field(default=timedelta(seconds=30), description="The gap between probes while open.")
    release_per_second: Limit = Field(default=10, description="The pace of the backlog once it has closed.")


class Rate(Section):
    """How many attempts may begin in any period, across all workers."""

    limit: Limit = Field(description="Most attempts, first ones and reruns alike, that begin in any one period.")
    per: Duration = Field(description="The length of that period.")
    label: Name | None = Field(default=None, description="The limit applies to each value of this label.")

    @model_validator(mode="after")
    def _has_a_period(self) -> Self:
        if self.per == ZERO:
            raise ValueError("per must be longer than 0")
        return self


class Ranges(Section):
    """What an edit may make of the policy's two main numbers. Each option that has a range must be given."""

    reruns: tuple[Count, Count] | None = Field(default=None, description="The fewest and the most.")
    waits: tuple[Duration, Duration] | None = Field(
        default=None, description="The shortest and the longest. Each wait is then a whole number of minutes."
    )
    outside: Literal["refuse", "nearest"] = Field(
        default="refuse", description="A value outside its range is refused, or moved to the nearest one within."
    )

    @model_validator(mode="after")
    def _run_upwards(self) -> Self:
        if (self.reruns and self.reruns[0] > self.reruns[1]) or (self.waits and self.waits[0] > self.waits[1]):
            raise ValueError("a range must run from low to high")
        return self
