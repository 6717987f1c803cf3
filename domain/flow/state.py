"""The Flow aggregate, and the ledger's own small one."""

from datetime import datetime
from typing import Any, NamedTuple

from .. import events as e
from ..aggregate import Aggregate, folds
from ..encryption import Encryption
from ..enums import Edit
from ..policy.model import Policy
from ..times import ZERO
from .definition import Definition


class FlowVersion(NamedTuple):
    number: int
    definition: Definition
    settings: bytes | None  # {"config": …, "params": {step: …}}
    origin: int
    own_policy: Policy


class Pause(NamedTuple):
    by: str
    at: datetime


class FlowState(Aggregate):
    prefix = "f:"

    current: FlowVersion
    policy: Policy
    schedule_since: datetime
    defined_at: int  # The position of the event that gave the current definition.
    defined_in = 0  # The version of the event that gave the current definition.
    purged_through = 0
    has_renamed_steps = has_lost_steps = False  # In any version so far.
    has_shares = has_changed_shares = False  # Likewise: a policy has counted by a label, or by another than before.
    policy_from: str | None = None
    rate_since = 0  # The version at which its rate's period was last shortened, so that places were freed.
    _rate_period = ZERO
    deferral: e.RetentionDeferred | None = None
    pause: Pause | None = None
    _resumed_at: datetime | None = None
    last_turn = 0  # A memo of one process, in no event: of flows with work due, the lowest is served first.

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.versions: dict[int, FlowVersion] = {}
        self.last_edit: dict[Edit, int] = {}
        self.switched_off_at: datetime | None = None
        self.off_spells: list[tuple[datetime, datetime]] = []
        self.deleted = False
        self.breaker_open = False
        self.defined_in_code = False
        self.plans: dict[object, Any] = {}  # A memo: executions that stand alike have the same plan.

    @property
    def switched_on(self) -> bool:
        return self.switched_off_at is None

    @property
    def follows_default(self) -> bool:
        return self.current.definition.inherits_policy and self.policy_from != "operator" and not self.deleted

    def was_off_at(self, moment: datetime) -> bool:
        """Whether the moment lies in a spell that has since ended."""
        return any(off <= moment < on for off, on in self.off_spells)

    def was_paused_since(self, moment: datetime) -> bool:
        return self.pause is not None or (self._resumed_at is not None and self._resumed_at > moment)

    def deferral_at(self, moment: datetime) -> e.RetentionDeferred | None:
        return self.deferral if self.deferral and moment < self.deferral.until else None

    @folds(e.FlowCreated)
    def _created(self, event: e.FlowDefined, recorded: e.Recorded) -> None:
        self.schedule_since = recorded.at
        self._take(event, recorded)

    @folds(e.FlowEdited)
    def _edited(self, event: e.FlowEdited, recorded: e.Recorded) -> None:
        if event.definition.schedule != self.current.definition.schedule:
            self.schedule_since = recorded.at
        self.has_lost_steps |= not self.current.definition.places.keys() <= event.definition.places.keys()
        self.has_changed_shares |= self.policy.labels_counted_by != event.definition.policy.labels_counted_by
        if self.policy.retention != event.definition.policy.retention:
            self.deferral = None
        self.last_edit.update(dict.fromkeys(event.edits, event.flow_version))
        self._take(event, recorded)

    def _take(self, event: e.FlowDefined, recorded: e.Recorded) -> None:
        if event.source in ("code", "data"):
            self.defined_in_code = event.source == "code"
        self.policy, self.defined_in = event.definition.policy, recorded.originator_version
        self.has_renamed_steps |= bool(event.definition.renamed)
        if rate := self.policy.rate:
            self.rate_since = event.flow_version if rate.per < self._rate_period else self.rate_since
            self._rate_period = rate.per
        self.has_shares |= any(self.policy.labels_counted_by)
        self.defined_at, self.policy_from = recorded.position, event.policy_from
        self.current = self.versions[event.flow_version] = FlowVersion(
            event.flow_version,
            event.definition,
            recorded.payload,
            event.origin,
            event.own_policy or self.policy,
        )

    @folds(e.FlowSwitchedOff)
    def _switched_off(self, event: e.Event, recorded: e.Recorded) -> None:
        self.switched_off_at = recorded.at

    @folds(e.FlowSwitchedOn)
    def _switched_on(self, event: e.Event, recorded: e.Recorded) -> None:
        assert self.switched_off_at is not None
        self.off_spells.append((self.switched_off_at, recorded.at))
        self.switched_off_at = None

    @folds(e.FlowPaused)
    def _paused(self, event: e.Event, recorded: e.Recorded) -> None:
        self.pause = Pause(recorded.by, recorded.at)

    @folds(e.FlowResumed)
    def _resumed(self, event: e.Event, recorded: e.Recorded) -> None:
        self.pause, self._resumed_at = None, recorded.at

    @folds(e.FlowDeleted)
    def _deleted(self, event: e.Event, recorded: e.Recorded) -> None:
        self.deleted = True
        self.pause = None  # Nobody could resume it, and attempts that have begun must be able to end.

    @folds(e.FlowPurged)
    def _purged(self, event: e.FlowPurged, recorded: e.Recorded) -> None:
        self.purged_through = event.flow_version
        for number in range(1, event.flow_version + 1):
            self.versions[number] = self.versions[number]._replace(settings=None)
        self.current = self.versions[self.current.number]

    @folds(e.FlowEncrypted, e.ActRefused, e.EditNoted)
    def _noted(self, event: e.Event, recorded: e.Recorded) -> None:
        """Only the version of its stream changes."""

    @folds(e.RetentionDeferred, e.RetentionConfirmed)
    def _deferral_moved(self, event: e.Event, recorded: e.Recorded) -> None:
        self.deferral = event if isinstance(event, e.RetentionDeferred) else None

    @folds(e.BreakerOpened, e.BreakerClosed)
    def _breaker_moved(self, event: e.Event, recorded: e.Recorded) -> None:
        self.breaker_open = isinstance(event, e.BreakerOpened)


class LedgerState(Aggregate):
    """What holds for all flows. There is one, and its id is empty."""

    prefix = "ledger"
    paused = False
    encryption = Encryption()
    default_policy: Policy | None = None

    @folds(e.WorkersPaused, e.WorkersResumed)
    def _pause_moved(self, event: e.Event, recorded: e.Recorded) -> None:
        self.paused = isinstance(event, e.WorkersPaused)

    @folds(e.ArchivingStarted, e.Exported)
    def _noted(self, event: e.Event, recorded: e.Recorded) -> None:
        """Only the version of its stream changes."""

    @folds(e.KeyAdded, e.EncryptionRequested, e.PayloadsEncrypted)
    def _keys_changed(self, event: e.Event, recorded: e.Recorded) -> None:
        self.encryption = self.encryption.after(recorded)

    @folds(e.DefaultPolicySet)
    def _default_policy_set(self, event: e.DefaultPolicySet, recorded: e.Recorded) -> None:
        self.default_policy = event.policy
