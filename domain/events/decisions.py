"""Verdicts on reruns."""

from typing import Literal

from pydantic import AwareDatetime

from ..enums import AttemptKind, Edit, Ending, ErrorKind, Reason, Restart, Status
from .base import Event

_BY_THE_POLICY = (AttemptKind.AUTO, AttemptKind.RECOVERY)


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
    makes_up: AwareDatetime | None = None  # The time of a slot that a pause of the flow kept from being used.
    outside_hours: AwareDatetime | None = None  # When it would have been due, but for the policy's hours.
    deadline: AwareDatetime | None = None  # The rerun may not begin after it.
    # Where it comes to rest or is undone
    uncertain: tuple[str, ...] | None = None  # Steps that may have had an effect, which their undo steps would miss.
    # Of a parent
    out_of_reach: str | None = None  # A step with a child that no manual rerun mends.


class Planned(Decision):
    """For what a person asked for, the plan as the flow then stood. See `Plan`."""

    from_step: str | None = None
    corrects_input: Literal[True] | None = None
    runs: tuple[str, ...] | None = None
    reused: tuple[str, ...] | None = None
    given: tuple[str, ...] | None = None
    repeats: tuple[str, ...] | None = None
    conditional: tuple[str, ...] | None = None
    removed: tuple[str, ...] | None = None
    added: tuple[str, ...] | None = None


class RerunScheduled(Planned):
    kind: AttemptKind
    restart: Restart
    after: str | None = None  # The checkpoint it resumes after.
    new_keys: Literal[True] | None = None
    by_parent: Literal[True] | None = None
    awaits_turn: Literal[True] | None = None
    undoing: Literal[True] | None = None  # It runs undo steps.
    replaces: AwareDatetime | None = None  # For a manual rerun: when the pending automatic one was due.
    renewed: Literal[True] | None = None
    children: int | None = None  # How many of them a manual rerun takes up.

    @property
    def is_the_policys(self) -> bool:
        """Not a person's, and not its parent's."""
        return self.kind in _BY_THE_POLICY and not self.by_parent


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
    standing: tuple[str, ...] | None = None  # Steps whose effects stand, and that have undo steps.
    undo: Literal["follows", "left", "stopped"] | None = None  # What becomes of those.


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
    per: float | None = None  # The seconds of a rate's period.
    until: AwareDatetime | None = None  # When the hours next begin, or the rate next has a place.
    removed: tuple[str, ...] | None = None  # Steps that succeeded and are gone from the flow,
    added: tuple[str, ...] | None = None  # and new ones that would run before the failed step.


class RerunReleased(Decision):
    """The hold that its `reason` names no longer applies."""


class ReplayGranted(Planned):
    replay: str | None = None


class Refused(Decision):
    outcome: Status
    from_step: str | None = None


class ManualRerunRefused(Refused):
    """Nothing of the request is applied."""


class ReplayRefused(Refused):
    """No execution is started."""


class UndoRefused(Refused):
    """No undo step runs."""
