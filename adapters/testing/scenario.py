"""What is being verified, and the failures and changes that are worth trying on it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ...domain.enums import ErrorKind, Restart
from ...domain.errors import InvalidArgument
from ...domain.flow.definition import Definition
from ...domain.flow.steps import StepSpec
from ...domain.policy.model import Policy
from ...domain.policy.sections import Errors
from .invariants import Check
from .oracle.matching import first_rule, is_among, is_retryable, status_ranges
from .stand_ins import LABEL, inputs_for

DEPTH = 300
CROWD = 120
STATUSES = range(100, 600)
COMMON_STATUSES = (503, 400, 401, 402, 404, 408, 409, 422, 425, 429, 500, 502, 504)


class Error(NamedTuple):
    kind: ErrorKind
    status: int | None = None
    retryable: bool = True


class Place(NamedTuple):
    """Where something can fail. In a loop, no item means the listing of its items."""

    step: str
    item: int | None = None


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    definition: Definition
    routes: Mapping[str, Sequence[str]]
    checks: Sequence[Check]
    changes_to: Sequence[Policy] | None  # None: policies near this one, of which the invariants say nothing.
    across_repairs: bool
    stays_as_written: bool = False  # No edit is made after which the invariants would stop applying.
    most_routes: int | None = None  # How often in a row a route is taken. None: until the loop guard stops it.
    depth: int = DEPTH  # The most failures of one execution in an enumerated run.
    crowd: int = CROWD  # The most executions in one.
    items: int = 2  # Of a loop in one.

    @property
    def policy(self) -> Policy:
        return self.definition.policy

    @cached_property
    def steps(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.definition.steps)

    @cached_property
    def working_steps(self) -> list[str]:
        """Those at which a worker has something to do."""
        return [step.name for step in self._all_steps if step.needs_code] or [self.steps[0]]

    @cached_property
    def step_names(self) -> tuple[str, ...]:
        return (*self.steps, *self.definition.undo_steps)

    @cached_property
    def places(self) -> list[Place]:
        """In the order in which an execution comes to them, were it undone at its end."""
        steps, found = self.definition.steps, []
        for step in steps:
            if step.loops and not step.calls:
                found += [Place(step.name, item) for item in range(self.items)]
            elif step.needs_code or step.calls or (step.timeout and not step.on_timeout):
                found.append(Place(step.name))
        for step in reversed(steps):
            if step.undo:
                items: list[int | None] = [*range(self.items)] if step.loops else [None]
                found += [Place(step.undo.name, item) for item in reversed(items)]
        return found or [Place(steps[0].name)]

    @cached_property
    def error_places(self) -> list[Place]:
        """Those at which any error can come."""
        listings = [Place(it.name) for it in self.definition.steps if it.loops and not (it.for_each or it.calls)]
        steps = ((place, self.definition.step(place.step)) for place in self.places)
        return [place for place, step in steps if step.needs_code or step.calls] + listings

    @cached_property
    def last_place(self) -> Place:
        return next(place for place in reversed(self.places) if place.step in self.steps or len(self.places) == 1)

    @cached_property
    def inputs(self) -> list[bytes]:
        return inputs_for(self.definition.steps, self.items)

    @cached_property
    def _all_steps(self) -> list[StepSpec]:
        return [*self.definition.undo_steps.values(), *self.definition.steps]

    @cached_property
    def errors(self) -> list[Error]:
        """Every kind, and the statuses on both sides of each edge that the policy or a rule draws."""
        named: list[Errors | None] = [self.policy.only, self.policy.never]
        named += [rule for step in self._all_steps for rule in step.on_error]
        spans = [span for errors in named if errors for span in status_ranges(errors)]
        edges = [status for span in spans for status in (span[0] - 1, span[0], span[-1], span[-1] + 1)]
        statuses = dict.fromkeys(status for status in (*COMMON_STATUSES, *edges) if 100 <= status <= 599)
        errors = [Error(ErrorKind.HTTP, status) for status in statuses] + [Error(kind) for kind in ErrorKind]
        errors += [Error(ErrorKind.RATE_LIMIT, 429), Error(ErrorKind.DATA, 503), Error(ErrorKind.TIMEOUT, 400)]
        return [*errors, Error(ErrorKind.HTTP, 503, retryable=False)]

    @cached_property
    def error_classes(self) -> list[Error]:
        """Every kind with every status of `errors`, so at least one of all that the policy and rules tell apart."""
        plain = [error for error in self.errors if error.retryable]
        statuses = dict.fromkeys(error.status for error in plain if error.status)
        return list(dict.fromkeys([*plain, *(Error(kind, status) for kind in ErrorKind for status in statuses)]))

    def errors_by_rule(self, step: StepSpec) -> dict[int | None, Error]:
        """By number, an error that each of the step's rules takes; under None, one that the policy reruns."""
        return self._errors_by_rule[step.name]

    def passing_error(self, step: StepSpec) -> Error | None:
        """One past which the flow goes on, and which the policy reruns if there is such a one."""
        errors = self.errors_by_rule(step)
        passing = [errors[number] for number in errors if number and step.on_error[number - 1].then != "stop"]
        return min(passing, key=self._is_final, default=None)

    def _is_final(self, error: Error) -> bool:
        return not is_retryable(self.policy, error.kind, error.status)

    @cached_property
    def _errors_by_rule(self) -> dict[str, dict[int | None, Error]]:
        found: dict[str, dict[int | None, Error]] = {}
        errors = sorted(self.error_classes, key=self._is_final)
        for step in self._all_steps:
            own = found[step.name] = {}
            for error in [Error(ErrorKind.TIMEOUT)] if step.waits else errors[: None if step.on_error else 1]:
                if (match := first_rule(step, error.kind, error.status)) or not self._is_final(error):
                    own.setdefault(match[0] if match else None, error)
        return found

    @cached_property
    def retryable_errors(self) -> list[Error]:
        wanted = (error for error in self.errors if is_retryable(self.policy, error.kind, error.status))
        return [error for error in wanted if error.retryable] or self.errors

    @cached_property
    def ruled_errors(self) -> list[tuple[str, Error]]:
        """For each rule of a step, an error that it names: plain, and marked as not retryable."""
        named = [
            (step.name, next((each for each in self.errors if is_among(rule, each.kind, each.status)), self.errors[0]))
            for step in self._all_steps
            for rule in step.on_error
        ]
        return named + [(step, error._replace(retryable=False)) for step, error in named]

    @cached_property
    def other_policies(self) -> list[Policy]:
        return [*(_neighbours(self.definition) if self.changes_to is None else self.changes_to), self.policy]


def _neighbours(definition: Definition) -> Iterator[Policy]:
    policy = definition.policy
    changes: list[dict[str, Any]] = [
        {"reruns": 0},
        {"reruns": 1},
        {"reruns": policy.reruns + 1},
        {"waits": [wait * 2 for wait in policy.waits]},
        {"never": {"statuses": [503], "kinds": ["connection", "timeout", "agent"]}},
        *({"restart": restart} for restart in Restart if restart is not policy.restart),
        {"recovery": {"limit": 0}, "breaker": None},
        {"give_up_after": "30s", "count_per": "execution" if policy.count_per == "item" else "item"},
        {
            "rate": None if policy.rate else {"limit": 2, "per": "10m", "label": LABEL},
            "hours": {"between": "14:00-15:00"},
        },
        {"concurrency": {"sequential": True, "label": None if policy.concurrency.label else LABEL}},
    ]
    if definition.undo_steps:
        changes += [{"undo_on": []}, {"undo_on": ["cancelled"]}]
    for change in changes:
        with suppress(InvalidArgument):  # Such as one more slot than the schedule lists.
            yield policy.replace(**change)
