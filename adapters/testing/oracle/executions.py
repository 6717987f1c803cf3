"""What the oracle remembers of an execution."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ....domain import events as e
from ....domain.enums import AttemptKind, Reason, Restart, Status
from ....domain.flow.definition import Definition
from .flows import FlowModel
from .results import Batch, Done, Results, Visit
from .spending import Failure, Spending

NEVER = datetime(9999, 1, 1, tzinfo=UTC)


class Upcoming(NamedTuple):
    """What is pending. Without a kind, the rest of the present attempt."""

    kind: AttemptKind | None
    due_at: datetime
    grant: e.Planned | None = None
    step: str = ""  # Where the present attempt stands.
    from_step: str | None = None
    given: tuple[Visit, ...] = ()

    @property
    def rule(self) -> int | None:
        return self.grant.rule if self.grant else None

    @property
    def is_by_hand(self) -> bool:
        return self.grant is not None and self.grant.reason is Reason.MANUAL

    @property
    def is_by_parent(self) -> bool:
        """An automatic rerun that the parent's policy pays for."""
        return self.grant is not None and self.grant.reason is Reason.PARENT_RERUN


class Wait(NamedTuple):
    """For a signal, or for children."""

    visit: Visit
    until: datetime


@dataclass(eq=False)
class ExecutionModel:
    id: str
    flow: FlowModel
    labels: dict[str, str]  # Those that it was started with.
    handed_through: tuple[str, ...]
    upcoming: Upcoming | None
    named_in: int  # The version of the flow whose names it knows its steps by.
    input: Any
    status: Status = Status.QUEUED
    hold: Reason | None = None
    shares: tuple[str | None, str | None] = (None, None)  # As on record.
    # What is owed a decision
    undecided: bool = False
    asked: e.Request | None = None
    closing: Reason | None = None
    owes_undo: bool = False
    # Its attempts
    attempts: list[AttemptKind] = field(default_factory=list)
    version: int = 0
    group: str | None = None
    mid_attempt: bool = False
    begun: Upcoming | None = None  # The automatic rerun or recovery that the attempt is, until one of its steps ends.
    failure: Failure | None = None
    spent: Spending = field(default_factory=Spending)
    purged: bool = False
    preserved: bool = False
    status_since: datetime | None = None
    switched_flow_off: bool = False
    undoing: bool = False
    undo_visits: dict[Visit, object] = field(default_factory=dict)  # The run that each visit of an undo step is for.
    # Its steps
    results: Results = field(default_factory=Results)
    left_out: set[Visit] = field(default_factory=set)
    stood_in: set[Visit] = field(default_factory=set)  # Left out, and with an output all the same.
    passed_over: list[Failure] = field(default_factory=list)
    delay: Visit | None = None
    wait: Wait | None = None
    signals: list[tuple[str, datetime]] = field(default_factory=list)  # Not yet taken, with when each was sent.
    signal_keys: set[str] = field(default_factory=set)
    keys: dict[str, object] = field(default_factory=dict)  # What each step's idempotency keys were made from.
    former_keys: set[object] = field(default_factory=set)
    # What a person was told and gave
    plan: e.Planned | None = None  # Of this attempt, until it takes a route.
    has_run: set[str] = field(default_factory=set)  # In this attempt.
    owed_outputs: list[tuple[Visit, Done | None]] = field(default_factory=list)  # With the result, where it is reused.
    # Its relatives
    parent: "ExecutionModel | None" = None
    parent_undone: bool = False
    batch: Batch | None = None
    batches: dict[str, Batch] = field(default_factory=dict)

    @property
    def definition(self) -> Definition:
        """The one its last attempt began with."""
        return self.flow.versions[self.version - 1]

    def become(self, status: Status, upcoming: Upcoming | None = None) -> None:
        self.status, self.upcoming, self.hold = status, upcoming, None

    def is_kept(self, now: datetime) -> bool:
        """Nobody may erase its data."""
        least, is_live = self.flow.policy.min_retention, self.upcoming or self.status is Status.RUNNING
        return self.preserved or bool(least and (is_live or now - (self.status_since or now) < least))

    def fail(self, failure: Failure) -> None:
        self.failure, self.undecided, self.mid_attempt, self.delay, self.wait = failure, True, False, None, None

    def lacks_checkpoint(self, restart: Restart, kind: AttemptKind) -> bool:
        return restart is Restart.CHECKPOINT and not self.undoing and not self.results.up_to_a_checkpoint(kind)
