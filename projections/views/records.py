"""What callers are shown: plain, immutable values made from the log."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

import orjson

from ...domain import events as e
from ...domain.enums import Ending, ErrorKind, Reason, Status
from ...domain.execution.parts import Attempt
from ...domain.execution.state import ExecutionState
from ...domain.flow.definition import Definition
from ...domain.flow.state import FlowState
from ...domain.policy.model import Policy
from ...domain.times import from_micros
from ...domain.values.payloads import ENCRYPTED, SEALED, decode
from ...domain.wording.decisions import explain
from ..tables.listing import ListingRow


@dataclass(frozen=True)
class Decision:
    """One verdict on a rerun. `event` says which sort: scheduled, not scheduled, held, dropped or refused."""

    event: str
    reason: Reason
    text: str
    at: datetime
    due_at: datetime | None
    by: str
    position: int
    facts: dict[str, Any]

    @classmethod
    def of(cls, recorded: e.Recorded, zone: tzinfo = UTC) -> "Decision":
        event = recorded.event
        assert isinstance(event, e.Decision)
        return cls(
            event=type(event).__name__,
            reason=event.reason,
            text=explain(event, recorded.at, zone),
            at=recorded.at,
            due_at=event.due_at,
            by=recorded.by,
            position=recorded.position,
            facts=event.model_dump(exclude_none=True, exclude={"reason", "due_at"}),
        )


@dataclass(frozen=True)
class Failure:
    """The failure that an execution has not yet got past. Its type, message, traceback and logs go with a purge."""

    ending: Ending
    step: str
    at: datetime
    kind: ErrorKind | None
    status: int | None
    type: str | None
    message: str | None
    traceback: str | None = None  # The user's frames, the causes and a group's members.
    item: int | None = None  # The index of the loop's item, from 0.
    logs: tuple[str, ...] = ()  # The last lines that the step logged.

    @classmethod
    def of(cls, state: ExecutionState) -> "Failure | None":
        if (failure := state.failure) is None:
            return None
        detail = _fields(failure.detail, "type", "message")
        return cls(
            ending=failure.ending,
            step=failure.step,
            at=failure.at,
            kind=failure.error,
            status=failure.status,
            type=detail.get("type"),
            message=detail.get("message"),
            traceback=traceback_in(detail),
            item=failure.item if failure.error else None,
            logs=tuple(detail.get("logs", ())),
        )


def _fields(payload: bytes | None, *shown_as_encrypted: str) -> dict[str, Any]:
    return dict.fromkeys(shown_as_encrypted, ENCRYPTED) if payload == SEALED else decode(payload) or {}


def traceback_in(detail: dict[str, Any] | str) -> str | None:
    """From a failure's payload, or `ENCRYPTED`. One of format 1 has only its last frames."""
    if isinstance(detail, str):
        return None
    if "frames" in detail:
        return "\n  ".join([f"{detail['type']}: {detail['message']}", *detail["frames"]])
    return detail.get("traceback")


@dataclass(frozen=True)
class Execution:
    id: str
    flow: str
    status: Status
    started_at: datetime
    changed_at: datetime
    labels: dict[str, str]
    input: Any
    outputs: dict[str, Any]
    attempts: tuple[Attempt, ...]
    next_rerun_at: datetime | None
    waiting_until: datetime | None
    held_by: Reason | None
    failure: Failure | None
    decision: Decision | None  # The one that explains the present status.
    handles: str | None  # The execution that was handed over to this one.
    handed_over_to: str | None
    purged: bool
    preserved: bool  # It is under a legal hold.
    starts_at: datetime | None  # While it is queued for a later time.
    replays: str | None  # The execution that it is a replay of.
    replayed_as: list[str]
    waiting_for: str | None  # The step whose signal or children it waits for.
    signals: list[str]  # The names of those that it has received and not taken.
    parent: str | None
    undoing: bool  # Its undo steps have begun, and not all ended.
    encrypted: bool  # It has payloads whose key this process lacks, which read as `ENCRYPTED`.
    withheld: bool  # It is read from an export without payloads, so its input and outputs are unknown.

    @classmethod
    def of(cls, history: list[e.Recorded], zone: tzinfo = UTC, withheld: bool = False) -> "Execution":
        """From its own events, or as many of them as should count."""
        state = ExecutionState.of(history)
        pending, wait = state.pending, state.wait
        decision = next((each for each in reversed(history) if each.event is state.decision), None)
        if state.status is Status.RESOLVED and state.decision and state.decision.reason is not Reason.RESOLVED:
            decision = None  # It tells a person what to do about a failure that one has since closed.
        is_queued_for_later = (
            pending and pending.kind and state.status is Status.QUEUED and pending.due_at > state.changed_at
        )
        return cls(
            id=state.id,
            flow=state.flow,
            status=state.status,
            started_at=state.started_at,
            changed_at=state.changed_at,
            labels=dict(state.labels or {}),
            input=decode(state.input),
            outputs={step: decode(output) for step, output in state.progress.outputs().items()},
            attempts=tuple(state.attempts),
            next_rerun_at=pending.due_at if pending and state.status is Status.SCHEDULED else None,
            waiting_until=(wait.until if wait else pending.due_at)
            if pending and state.status is Status.WAITING
            else None,
            held_by=pending.hold if pending else None,
            failure=Failure.of(state),
            decision=Decision.of(decision, zone) if decision else None,
            handles=state.origin.handles,
            handed_over_to=state.handler_execution,
            purged=state.purged,
            preserved=state.preserved,
            starts_at=pending.due_at if pending and is_queued_for_later else None,
            replays=state.origin.replays,
            replayed_as=list(state.replays),
            waiting_for=wait.step if wait and state.status is Status.WAITING else None,
            signals=state.signals.names() if state.signals else [],
            parent=state.origin.parent,
            undoing=state.is_undoing and state.status is not Status.UNDONE,
            encrypted=SEALED in [each.payload for each in history],
            withheld=withheld,
        )


@dataclass(frozen=True)
class Summary:
    """An execution as lists show it. Pass the last one's `position` as `after=` for the next page."""

    position: int
    id: str
    flow: str
    status: Status
    started_at: datetime
    changed_at: datetime
    attempts: int
    labels: dict[str, str]
    next_rerun_at: datetime | None
    rerun: int | None  # The pending rerun is number `rerun` of `reruns`, by the policy in force.
    reruns: int | None
    reason: Reason | None
    step: str | None
    error: str | None  # An error kind, or how the attempt ended without one.
    error_status: int | None
    lost: bool = False  # It is running on a worker whose lease has run out.
    stopping: bool = False  # It was cancelled, and its step under way has yet to end.

    @classmethod
    def of(cls, row: ListingRow) -> "Summary":
        return cls(
            position=row.position,
            id=row.id,
            flow=row.flow,
            status=Status(row.status),
            started_at=from_micros(row.started_at),
            changed_at=from_micros(row.changed_at),
            attempts=row.attempts,
            labels=orjson.loads(row.labels or "{}"),
            next_rerun_at=None if row.next_rerun_at is None else from_micros(row.next_rerun_at),
            rerun=row.rerun,
            reruns=row.reruns,
            reason=Reason(row.reason) if row.reason else None,
            step=row.step,
            error=row.error,
            error_status=row.error_status,
        )


@dataclass(frozen=True)
class PauseInfo:
    flow: str | None  # None for all the ledger's workers.
    by: str
    at: datetime


@dataclass(frozen=True)
class DeferredErasure:
    """Executions that a new retention would have erased at once, and until when they are kept."""

    executions: int
    until: datetime


@dataclass(frozen=True)
class FlowInfo:
    name: str
    version: int
    definition: Definition
    config: Any
    params: dict[str, Any]
    policy_set_by_operator: bool
    switched_on: bool
    deleted: bool
    breaker_open: bool
    follows_default_policy: bool = False  # It has no policy of its own, or of an operator's.
    deferred_erasure: DeferredErasure | None = None
    withheld: bool = False  # It is read from an export without payloads, so its config is unknown.
    paused: bool = False
    paused_by: str | None = None
    paused_at: datetime | None = None

    @property
    def policy(self) -> Policy:
        return self.definition.policy

    @classmethod
    def of(cls, state: FlowState, now: datetime, withheld: bool = False) -> "FlowInfo":
        settings, deferral = _fields(state.current.settings, "config"), state.deferral_at(now)
        return cls(
            name=state.id,
            version=state.current.number,
            definition=state.current.definition,
            config=settings.get("config"),
            params=settings.get("params", {}),
            policy_set_by_operator=state.policy_from == "operator",
            switched_on=state.switched_on,
            deleted=state.deleted,
            breaker_open=state.breaker_open,
            follows_default_policy=state.follows_default,
            deferred_erasure=DeferredErasure(deferral.executions, deferral.until) if deferral else None,
            withheld=withheld,
            paused=state.pause is not None,
            paused_by=state.pause.by if state.pause else None,
            paused_at=state.pause.at if state.pause else None,
        )
