"""Events of a flow, and of the whole ledger."""

from typing import Any, ClassVar, Literal

from pydantic import AwareDatetime

from ..enums import Edit
from ..flow.definition import Definition
from ..policy.model import Policy, retention_text
from .base import Event


class FlowDefined(Event):
    """Payload: the config and the steps' parameters."""

    schema_version: ClassVar[int] = 2

    flow_version: int
    definition: Definition  # With the policy in force.
    source: Literal["code", "data", "operator", "default"]
    origin: int  # The version at which its author first gave this same definition.
    own_policy: Policy | None = None  # The author's policy, where another stands in its place.
    policy_from: Literal["operator", "default"] | None = None  # Whose is in force, if not the author's.

    @staticmethod
    def upcast_v1_v2(fields: dict[str, Any]) -> None:
        """Only an operator's policy could stand in, and a retention could be written in bare minutes."""
        if fields.get("own_policy"):
            fields["policy_from"] = "operator"
        for policy in (fields["definition"]["policy"], fields.get("own_policy") or {}):
            if policy.get("retention"):
                policy["retention"] = retention_text(policy["retention"])


class FlowCreated(FlowDefined):
    """The first version."""


class FlowEdited(FlowDefined):
    edits: tuple[Edit, ...]


class FlowSwitchedOff(Event):
    """Payload: a note."""

    execution: str | None = None  # The execution whose spent budget did it.


class FlowSwitchedOn(Event):
    """Held work goes on. Payload: a note."""


class FlowPaused(Event):
    """No attempt of it is claimed, of any kind. Payload: a note."""


class FlowResumed(Event):
    """Claims go on. Payload: a note."""


class FlowDeleted(Event):
    """It starts nothing more. Its history stays. Payload: a note."""


class FlowPurged(Event):
    """The config and step parameters of every version up to this one were erased, and its notes. Payload: a note."""

    flow_version: int


class RetentionDeferred(Event):
    """A new retention would have erased these at once, so they are kept for a time."""

    executions: int
    rested_by: AwareDatetime  # They are those that had come to rest by then.
    until: AwareDatetime


class RetentionConfirmed(Event):
    """Payload: a note. The executions that were being kept may be erased now."""

    executions: int


class BreakerOpened(Event):
    failures: int
    execution: str


class BreakerClosed(Event):
    execution: str | None = None  # The success that closed it; none where the policy dropped its breaker.


# The ledger


class WorkersPaused(Event):
    """No attempt of any flow is claimed. Payload: a note."""


class WorkersResumed(Event):
    """Claims go on. Payload: a note."""


class DefaultPolicySet(Event):
    """Payload: a note. Without a `policy`, flows that have none go back to the one that they were registered with."""

    policy: Policy | None = None
