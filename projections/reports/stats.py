"""Statistics over whole histories: what fails, what reruns rescue, how long that takes, and what is left."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from ...domain import events as e
from ...domain.enums import AttemptKind, Ending, Reason, Status
from ...domain.execution.state import ExecutionState


@dataclass(frozen=True)
class FailureGroup:
    flow: str
    step: str
    error: str  # An error kind, or how the attempt ended without one.
    error_status: int | None
    failures: int
    executions: int


@dataclass(frozen=True)
class Rescue:
    """How the reruns of one number went. A rerun is any attempt after the first: automatic, manual or recovery."""

    rerun: int
    ended: int
    rescued: int
    manual: int  # Of those rescued.
    success_rate: float  # Rescued, of those that ended.
    share: float  # Rescued, of all the executions that ever had a failed attempt.


@dataclass(frozen=True)
class TimeToRecovery:
    """Seconds from an execution's first failed attempt to its success."""

    executions: int
    median: float
    p95: float
    longest: float


@dataclass(frozen=True)
class Unattended:
    """Executions that stay as they are until someone reruns or resolves them."""

    flow: str
    status: Status
    reason: Reason | None
    step: str | None
    executions: int
    since: datetime
    oldest: str  # The id of the one that has waited longest.


@dataclass(frozen=True)
class Stats:
    executions: int
    by_status: dict[Status, int]
    attempts: int
    ever_failed: int
    usage: int  # One for each execution that succeeded, however many attempts that took.
    usage_by_flow: dict[str, int]
    failures: list[FailureGroup]
    rescues: list[Rescue]
    time_to_recovery: TimeToRecovery | None
    needs_a_person: list[Unattended]


_Cause = tuple[str, str, str, int | None]
_Stop = tuple[str, Status, Reason | None, str | None]


def stats_of(histories: Iterable[list[e.Recorded]]) -> Stats:
    tally = _Tally()
    for history in histories:
        tally.add(history)
    return tally.stats()


class _Tally:
    def __init__(self) -> None:
        self._statuses: Counter[Status] = Counter()
        self._usage: Counter[str] = Counter()
        self._failures: Counter[_Cause] = Counter()
        self._struck: Counter[_Cause] = Counter()
        self._ended: Counter[int] = Counter()
        self._rescued: Counter[int] = Counter()
        self._by_hand: Counter[int] = Counter()
        self._stops: Counter[_Stop] = Counter()
        self._oldest: dict[_Stop, tuple[datetime, str]] = {}
        self._recoveries = array("d")
        self._attempts = self._ever_failed = 0

    def add(self, history: list[e.Recorded]) -> None:
        execution = ExecutionState.of(history)
        flow, attempts = execution.flow, execution.attempts
        self._statuses[execution.status] += 1
        self._attempts += len(attempts)
        if causes := [(flow, *cause) for each in history if (cause := _cause_of(each.event))]:
            self._failures.update(causes)
            self._struck.update(set(causes))
        if execution.status is Status.SUCCEEDED:
            self._usage[flow] += 1
        elif execution.status in (Status.FAILED, Status.PARTIAL):
            self._note_stop(execution)
        failed = next((each for each in attempts if each.ending not in (None, Ending.CANCELLED, Ending.UNDONE)), None)
        if failed is None or failed.ended_at is None:
            return
        self._ever_failed += 1
        self._ended.update(each.number - 1 for each in attempts[failed.number :] if each.ended_at)
        if execution.status is Status.SUCCEEDED:
            self._rescued[len(attempts) - 1] += 1
            self._by_hand[len(attempts) - 1] += attempts[-1].kind is AttemptKind.MANUAL
            self._recoveries.append((execution.changed_at - failed.ended_at).total_seconds())

    def _note_stop(self, execution: ExecutionState) -> None:
        decision, failure, waiting = execution.decision, execution.failure, (execution.changed_at, execution.id)
        stop = (
            execution.flow,
            execution.status,
            decision.reason if decision else None,
            failure.step if failure else None,
        )
        self._stops[stop] += 1
        self._oldest[stop] = min(waiting, self._oldest.get(stop, waiting))

    def stats(self) -> Stats:
        return Stats(
            executions=self._statuses.total(),
            by_status={status: self._statuses[status] for status in Status if status in self._statuses},
            attempts=self._attempts,
            ever_failed=self._ever_failed,
            usage=self._usage.total(),
            usage_by_flow=dict(self._usage.most_common()),
            failures=[
                FailureGroup(*cause, count, self._struck[cause]) for cause, count in self._failures.most_common()
            ],
            rescues=[self._rescue(rerun) for rerun in sorted(self._ended)],
            time_to_recovery=_spread(sorted(self._recoveries)),
            needs_a_person=[Unattended(*stop, count, *self._oldest[stop]) for stop, count in self._stops.most_common()],
        )

    def _rescue(self, rerun: int) -> Rescue:
        ended, rescued = self._ended[rerun], self._rescued[rerun]
        return Rescue(rerun, ended, rescued, self._by_hand[rerun], rescued / ended, rescued / self._ever_failed)


def _cause_of(event: e.Event) -> tuple[str, str, int | None] | None:
    if type(event) is e.StepFailed:
        return event.step, event.error, event.status
    if type(event) is e.AttemptLost:
        return event.step, Ending.LOST, None
    if type(event) is e.AttemptStopped and event.ending is Ending.LOOP_GUARD:
        return event.step, event.ending, None
    return None


def _spread(seconds: list[float]) -> TimeToRecovery | None:
    """By nearest rank, so that each figure is a time that some execution really took."""
    if not seconds:
        return None
    median, p95 = (seconds[math.ceil(share * len(seconds)) - 1] for share in (0.5, 0.95))
    return TimeToRecovery(len(seconds), median, p95, seconds[-1])
