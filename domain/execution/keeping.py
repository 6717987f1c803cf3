"""What keeps an execution's data from being erased: a legal hold, and its policy's minimum retention."""

from datetime import UTC, datetime, tzinfo
from typing import Literal

from ..enums import LIVE
from ..errors import NotAllowed
from ..policy.model import Policy
from ..times import spoken_span
from .state import ExecutionState


class Kept(NotAllowed):
    def __init__(self, message: str, reason: Literal["preserved", "min_retention"]) -> None:
        super().__init__(message)
        self.reason = reason


def is_too_recent(execution: ExecutionState, policy: Policy, now: datetime) -> bool:
    if not policy.min_retention:
        return False
    return execution.status in LIVE or now < ended_at(execution) + policy.min_retention


def check_not_kept(execution: ExecutionState, policy: Policy, now: datetime, who: str, zone: tzinfo = UTC) -> None:
    if execution.preserved:
        raise Kept(f"{who} is under a legal hold. Release it, then purge.", "preserved")
    if policy.min_retention and is_too_recent(execution, policy, now):
        until = f", which is until {(ended_at(execution) + policy.min_retention).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
        raise Kept(
            f"{who} is kept for {spoken_span(policy.min_retention)} after it ends"
            f"{'' if execution.status in LIVE else until}: that is the min_retention of flow {execution.flow!r}.",
            "min_retention",
        )


def ended_at(execution: ExecutionState) -> datetime:
    """Closing it with a clock that is behind does not make that any earlier."""
    return max(
        execution.changed_at, execution.started_at, *(each.ended_at for each in execution.attempts if each.ended_at)
    )
