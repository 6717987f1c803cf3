"""Everything that can be in the log.

Names and fields are the stored format. A field that is None is not stored, so every optional field
defaults to None. What users' data an event has travels as its envelope's one erasable payload.
"""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from typing import ClassVar, Literal, NamedTuple, ParamSpec, TypeVar, cast

from pydantic import AwareDatetime, BaseModel, ConfigDict

from .enums import AttemptKind, Edit, Ending, ErrorKind, Reason, Restart, Status
from .flow.definition import Checkpoint, Definition
from .policy.model import Policy


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    schema_version: ClassVar[int] = 1


Fields = ParamSpec("Fields")
E = TypeVar("E", bound=Event)


def shared(kind: Callable[Fields, E]) -> Callable[Fields, E]:
    """Makes events as `kind` does, but each only once: executions of one flow record the very same ones."""
    # Given the class itself, lru_cache would copy all of its attributes.
    return cast(Callable[Fields, E], lru_cache(maxsize=1024)(partial(kind)))


class Recorded(NamedTuple):
    """An event in its place. The first two names are those of eventsourcing's event protocol."""

    originator_id: str
    originator_version: int
    position: int
    at: datetime
    by: str
    event: Event
    payload: bytes | None = None


new_recorded = partial(tuple.__new__, Recorded)
"""From a tuple of all the fields, in half the time of the constructor."""


# An execution's life


class ExecutionStarted(Event):
    """Payload: the input."""

    flow: str
    flow_version: int
    labels: dict[str, str] | None = None
    share: str | None = None  # The label, as "name=value", that its concurrency limits are counted by.
    handles: str | None = None  # The failed execution that was handed over to this one.
    handler_chain: tuple[str, ...] | None = None  # The flows it was handed through.


class ExecutionSucceeded(Event):
    """Every step succeeded or was filtered out."""


class ManualRerunRequested(Event):
    """Payload: a note. A request that repeats a `command_id` gets the first one's answer."""

    command_id: str | None = None


class CancelRequested(Event):
    """Payload: a note."""


class ExecutionResolved(Event):
    """Payload: a note."""


class ExecutionPurged(Event):
    """Every earlier payload of the execution was erased."""


class ExecutionSetAside(Event):
    """An event of the execution or of its flow cannot be read. Nothing of it runs, and any claim on it has ended."""


class ExecutionTakenBack(Event):
    """It can be read again, and stands as it did before it was set aside, unless it was closed meanwhile."""


# Attempts


class AttemptEvent(Event):
    attempt: int


class Claim(AttemptEvent):
    """The worker that recorded it takes the attempt, since the decision logic had nothing against that."""

    logic: int | None = None  # The version of that logic; version 1 did not record it.


class AttemptStarted(Claim):
    """A new attempt. The first `reuses` recorded results stand."""

    kind: AttemptKind
    flow_version: int
    reuses: int
    group: str | None = None


class AttemptResumed(Claim):
    """A new claim on an attempt that was in a delay or was handed back."""


class AttemptHandedBack(AttemptEvent):
    """Its worker shut down, or lacks the next step's code. Nothing is spent."""

    step: str


class AttemptLost(AttemptEvent):
    """Its worker's lease ran out."""

    worker: str
    step: str
    visit: int | None = None
    item: int | None = None


class AttemptStopped(AttemptEvent):
    """It ended short of success, though not on an error of its last step."""

    ending: Ending
    step: str


class InputCompleted(AttemptEvent):
    """Payload: the input with the defaults that its type made up, so that every step sees the same ones."""


# Steps


class StepEvent(AttemptEvent):
    step: str
    visit: int
    item: int | None = None


class StepSucceeded(StepEvent):
    """Payload: the output; a `background` step has none."""

    goto: str | None = None
    checkpoint: Checkpoint | None = None
    background: Literal[True] | None = None


class StepFailed(StepEvent):
    """Payload: the error's type, text and origin. It ends the attempt unless `passed_over`."""

    error: ErrorKind
    status: int | None = None
    retry_after: float | None = None  # Seconds; negative where the value sent was unusable.
    passed_over: Literal[True] | None = None
    retryable: Literal[False] | None = None  # The step said that no policy or rule may rerun it.


class StepSkipped(StepEvent):
    """Its filter said no, or the step it `needs` has no output: through a failure, if `blocked`."""

    needs: str | None = None
    blocked: Literal[True] | None = None


class LoopStarted(StepEvent):
    """Payload: the items, so that every attempt goes through the same ones."""

    items: int
    checkpoint: Checkpoint | None = None


class DelayStarted(StepEvent):
    until: AwareDatetime


class LateReportNoted(StepEvent):
    """A worker reported after its claim had ended. The report changed nothing."""

    outcome: str


# Decisions


class Decision(Event):
    """A verdict and the facts it used. Its sentence is made from these alone."""

    reason: Reason
    logic: int  # The version of the decision logic.
    flow_version: int  # The version of the flow, and so of the policy, that applied.
    due_at: AwareDatetime | None = None
    # What happened
    ending: Ending | None = None
    step: str | None = None
    error: ErrorKind | None = None
    status: int | None = None
    retryable: Literal[False] | None = None
    # The budget
    rule: int | None = None  # The step's rule that applied; 1 for its first.
    number: int | None = None
    limit: int | None = None
    manual_spent: int | None = None  # How much of the count manual reruns took.
    per_step: Literal[True] | None = None
    item: int | None = None  # The loop item, where each has a budget of its own.
    # The wait
    wait: float | None = None  # Seconds, before jitter and Retry-After.
    first_failure_at: AwareDatetime | None = None
    draw: float | None = None  # The random number, from 0 to 1, behind the jitter.
    retry_after: float | None = None
    retry_after_use: Literal["used", "capped", "met", "ignored", "unusable"] | None = None
    deadline: AwareDatetime | None = None  # The rerun may not begin after it.


class RerunScheduled(Decision):
    kind: AttemptKind
    restart: Restart
    after: str | None = None  # The checkpoint it resumes after.
    repeats: tuple[str, ...] | None = None  # For a manual rerun: steps that succeeded and will run again.
    replaces: AwareDatetime | None = None  # For a manual rerun: when the pending automatic one was due.
    renewed: Literal[True] | None = None


class RerunNotScheduled(Decision):
    outcome: Status
    called_off: AttemptKind | None = None
    slot_at: AwareDatetime | None = None  # When the rerun would have been due, where the deadline stood against it.
    edit: Edit | None = None
    handler: str | None = None
    handler_execution: str | None = None
    handler_problem: Literal["missing", "deleted", "switched_off", "circular", "unreadable"] | None = None
    switches_off: Literal[True] | None = None
    manual_refusal: Reason | None = None  # Why a manual rerun would be refused too.


class SlotDropped(Decision):
    """One slot is spent without a rerun. `due_at` is the next one, where a rerun stays pending."""

    slot_at: AwareDatetime


class RerunHeld(Decision):
    kind: AttemptKind | None = None  # Of the attempt that is held; none for the rest of one.
    behind: str | None = None  # The execution ahead of it.
    behind_status: Status | None = None
    counts: Literal["attempts", "reruns"] | None = None  # What the limit is on.
    group: str | None = None
    share: str | None = None


class ManualRerunRefused(Decision):
    outcome: Status


# Flows


class FlowDefined(Event):
    """Payload: the config and the steps' parameters."""

    flow_version: int
    definition: Definition  # With the policy in force.
    source: Literal["code", "data", "operator"]
    origin: int  # The version at which its author first gave this same definition.
    own_policy: Policy | None = None  # The author's policy, where an operator's stands in its place.


class FlowCreated(FlowDefined):
    """The first version."""


class FlowEdited(FlowDefined):
    edits: tuple[Edit, ...]


class FlowSwitchedOff(Event):
    execution: str | None = None  # The execution whose spent budget did it.


class FlowSwitchedOn(Event):
    """Held work goes on."""


class FlowDeleted(Event):
    """It starts nothing more. Its history stays."""


class FlowPurged(Event):
    """The config and step parameters of every version up to this one were erased."""

    flow_version: int


class BreakerOpened(Event):
    failures: int
    execution: str


class BreakerClosed(Event):
    execution: str | None = None  # The success that closed it; none where the policy dropped its breaker.


# The ledger


class WorkersPaused(Event):
    """No attempt of any flow is claimed."""


class WorkersResumed(Event):
    """Claims go on."""


ENDINGS = (ExecutionSucceeded, RerunNotScheduled)
"""The events that bring a live execution to rest."""

EVENTS: dict[str, type[Event]] = {
    event.__name__: event
    for event in (
        *(ExecutionStarted, ExecutionSucceeded, ExecutionResolved, ExecutionPurged),
        *(ManualRerunRequested, CancelRequested, ExecutionSetAside, ExecutionTakenBack),
        *(AttemptStarted, AttemptResumed, AttemptHandedBack, AttemptLost, AttemptStopped, InputCompleted),
        *(StepSucceeded, StepFailed, StepSkipped, LoopStarted, DelayStarted, LateReportNoted),
        *(RerunScheduled, RerunNotScheduled, SlotDropped, RerunHeld, ManualRerunRefused),
        *(FlowCreated, FlowEdited, FlowSwitchedOff, FlowSwitchedOn, FlowDeleted, FlowPurged),
        *(BreakerOpened, BreakerClosed, WorkersPaused, WorkersResumed),
    )
}
"""The closed table of stored names. Reading a log never imports anything."""
