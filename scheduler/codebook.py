"""The code that this process holds, and which versions of a flow it is enough for."""

from collections.abc import Set
from typing import NamedTuple

import orjson

from ..domain.definition import Definition, StepSpec
from .flows import StepCode
from .store import Holding

STEP_TYPES = ""
"""Step types serve every flow, so they are held under a name that no flow can have."""


class Registration(NamedTuple):
    definition: Definition
    settings: bytes
    origin: int
    code: dict[str, StepCode]


class Codebook:
    def __init__(self) -> None:
        self.flows: dict[str, Registration] = {}
        self.step_types: dict[str, StepCode] = {}

    def find(self, flow: str, step: StepSpec) -> StepCode | None:
        if step.uses:
            return self.step_types.get(step.uses)
        registration = self.flows.get(flow)
        code = registration.code.get(step.name) if registration else None
        fits = code and step.loops == (code.for_each is not None) and (code.when or not step.filtered)
        return code if fits else None

    def has_all(self, flow: str, steps: list[StepSpec]) -> bool:
        return all(self.find(flow, step) for step in steps)

    def holdings(self, worker: str) -> list[Holding]:
        held = [holding(worker, flow, each) for flow, each in list(self.flows.items())]
        return [*held, self.step_type_holding(worker)]

    def step_type_holding(self, worker: str) -> Holding:
        signatures = [signature_of(StepSpec(name=name, uses=name)) for name in list(self.step_types)]
        return Holding(worker, STEP_TYPES, 0, orjson.dumps(signatures).decode())


def holding(worker: str, flow: str, registration: Registration) -> Holding:
    steps = [step for step in registration.definition.steps if step.name in registration.code]
    # Code with a filter also serves a version of the step from before it had one.
    signatures = {signature_of(step, filtered) for step in steps for filtered in (False, step.filtered)}
    return Holding(worker, flow, registration.origin, orjson.dumps(sorted(signatures)).decode())


def steps_ahead(definition: Definition, resume_at: str | None) -> list[StepSpec]:
    """The steps whose code an attempt needs, from its start or from where it resumes."""
    first = definition.places[resume_at] if resume_at else 0
    steps = enumerate(definition.steps)
    return [step for place, step in steps if step.delay is None and (place >= first or step.background)]


def covers(signatures: Set[str], steps: list[StepSpec]) -> bool:
    """Whether another process, by what it says it holds, has the code for these steps."""
    return all(signature_of(step, step.filtered) in signatures for step in steps)


def signature_of(step: StepSpec, filtered: bool = False) -> str:
    return f"type {step.uses}" if step.uses else f"step {filtered:d}{step.loops:d} {step.name}"
