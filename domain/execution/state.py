"""The Execution aggregate: its state. `folds/` has how each event changes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from .. import events as e
from ..aggregate import Aggregate, folds_in
from ..enums import LIVE, Ending, Reason, Status
from ..policy.rate import RatePlace
from .failure import Failure
from .folds import attempts, decisions, life, repairs, steps, waits
from .parts import NEVER_DUE, Attempt, Keys, Pending, Suspended, Wait
from .progress import Progress
from .results import Call, Visit
from .signals import Signals
from .spending import Spent

if TYPE_CHECKING:
    from .walk import Walk

_NONE: frozenset[Visit] = frozenset()
_PLAIN_KEYS = Keys()


@dataclass(slots=True, eq=False, repr=False)
class ExecutionState(Aggregate):
    prefix = "e:"
    _folds = folds_in(life, attempts, steps, decisions, repairs, waits)

    id: str

    # Its first event sets these.
    origin: e.ExecutionStarted = field(init=False)
    flow: str = field(init=False)
    position: int = field(init=False)  # Of its first event; this orders executions.
    started_at: datetime = field(init=False)
    changed_at: datetime = field(init=False)
    status: Status = field(init=False)
    input: bytes | None = field(init=False)  # As steps get it.
    given_input: bytes | None = field(init=False)  # As it was started, which is what a repeated start is compared with.
    stated_input: bytes | None = field(init=False)  # As started or last corrected, without its type's defaults.
    labels: dict[str, str] | None = field(init=False)
    named_in: int = field(init=False)  # The version of the flow whose names its steps' results, budgets and keys go by.

    attempts: list[Attempt] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    spent: Spent = field(default_factory=Spent)
    broken_claims: dict[int, int] = field(default_factory=dict)  # Claim to attempt, where a late report may still come.
    answers: dict[str, e.Decision] = field(default_factory=dict)  # To manual requests, by command id.
    pending: Pending | None = None
    failure: Failure | None = None
    decision: e.Decision | None = None  # The one that explains its present state.
    undecided: bool = False  # An attempt has ended and its decision is owed.
    asked: e.Request | None = None  # A request whose decision is owed.
    closing: Reason | None = None  # A person's act that ends whatever is pending.
    claim: int = 0  # The version of the event that gave a worker the attempt; 0 when none has it.
    group: str | None = None
    share: str | None = None
    rate_share: str | None = None
    rate_places: tuple[RatePlace, ...] = ()  # That its attempts took, but for some that are free again.
    passed_over: Failure | None = None  # The first failure that this attempt continued past; a retryable one if any.
    unretryable: tuple[Failure, ...] = ()  # Passed over, and left out until a manual rerun.
    delay: Visit | None = None
    begun: Pending | None = None  # The automatic rerun or recovery that this attempt is, until a step of it has ended.
    wait: Wait | None = None
    signals: Signals | None = None
    children: Mapping[str, Call] = field(default_factory=dict)  # Every batch that it has started, by its name.
    owes_undo: bool = False  # It has come to rest, and the grant of its undo steps is owed.
    parent_undone: bool = False
    cause: Failure | None = None  # What it had failed by when undoing began.
    keys: Keys = _PLAIN_KEYS
    replays: Mapping[str, e.ReplayGranted] = field(default_factory=dict)  # By the id of each.
    losses_in_a_row: int = 0
    switched_flow_off: bool = False
    handler_execution: str | None = None
    purged: bool = False
    has_payloads: bool = True  # Other than the note of its last purge.
    has_purge_note: bool = False
    preserved: bool = False  # It is under a legal hold.
    set_aside: bool = False
    suspended: Suspended | None = None
    unreadable: Exception | None = None  # If so, this state only stands in for the real one.
    walk: Walk | None = None  # A memo: derived from the rest, and only ever saves time.

    def __post_init__(self) -> None:
        Aggregate.__init__(self, self.id)

    @property
    def mid_attempt(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].ended_at is None

    @property
    def is_undoing(self) -> bool:
        """From the grant of its undo steps on."""
        return self.progress.undone is not None

    def become(self, status: Status, at: datetime, pending: Pending | None = None) -> None:
        self.status, self.changed_at, self.pending = status, at, pending

    def end_attempt(self, at: datetime, ending: Ending | None) -> None:
        attempt = self.attempts[-1]
        attempt.ended_at, attempt.ending = at, ending
        self.losses_in_a_row = self.losses_in_a_row + 1 if ending is Ending.LOST else 0
        self.claim, self.delay, self.walk, self.begun, self.wait = 0, None, None, None, None

    def fail(self, failure: Failure) -> None:
        self.end_attempt(failure.at, failure.ending)
        self.failure, self.undecided = failure, True

    def claimed(self, recorded: e.Recorded) -> None:
        self.claim, self.walk, self.decision = recorded.originator_version, None, None
        self.progress.joined = _NONE
        self.become(Status.RUNNING, recorded.at)

    def suspend(self, at: datetime) -> None:
        if self.status in LIVE and not self.set_aside:
            self.suspended = Suspended(self.status, self.pending, self.claim, self.decision, self.closing)
            step = (self.pending and self.pending.step) or ""
            self.claim, self.decision, self.closing = 0, None, None
            self.become(Status.QUEUED, at, Pending(None, NEVER_DUE, hold=Reason.SET_ASIDE, step=step))
        self.set_aside = True
