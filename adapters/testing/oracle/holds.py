"""What keeps due work from starting."""

from collections.abc import Collection
from datetime import datetime, timedelta

from ....domain.enums import LIVE, AttemptKind, Reason, Status
from .executions import ExecutionModel
from .hours import next_in_hours

_GO_FIRST = (None, AttemptKind.MANUAL, AttemptKind.UNDO)
"""Neither the switch nor an older execution holds these."""


def shares_of(model: ExecutionModel) -> tuple[str | None, str | None]:
    """What it should be counted under: for the concurrency, and for the rate."""
    limits, rate = model.flow.policy.concurrency, model.flow.policy.rate
    own = {name: f"{name}={value}" for name, value in model.labels.items()}
    without = f"{limits.label}=" if limits.sequential and limits.label else None
    return own.get(limits.label or "", without), own.get((rate and rate.label) or "")


def _limit_of(model: ExecutionModel, group: str | None) -> object:
    return group, None if group else model.flow.name, model.shares[0]


def must_hold(model: ExecutionModel, models: Collection[ExecutionModel], paused: bool, now: datetime) -> list[Reason]:
    """`models` are all executions, oldest first."""
    assert model.upcoming is not None
    if model.hold in (Reason.STEP_REPLACED, Reason.AWAITING_TURN):  # Each is checked when it is recorded or lifted.
        return [model.hold]
    flow, kind, limits = model.flow, model.upcoming.kind, model.flow.policy.concurrency
    running = [each for each in models if each.status is Status.RUNNING]
    beside = [each for each in running if _limit_of(each, each.group) == _limit_of(model, limits.group)]
    rate, begun = flow.policy.rate, _begun_under_its_rate(model)
    reruns_beside = [each for each in beside if each.attempts[-1] is not AttemptKind.INITIAL]
    is_rerun = kind is not AttemptKind.INITIAL if kind else len(model.attempts) > 1
    applies = {
        Reason.PAUSED: paused,
        Reason.FLOW_PAUSED: flow.paused,
        Reason.FLOW_SWITCHED_OFF: flow.off_since and kind not in _GO_FIRST,
        Reason.OUTSIDE_HOURS: kind is AttemptKind.AUTO and next_in_hours(flow.policy.hours, now) != now,
        Reason.RATE_LIMIT: rate and kind and sum(at <= now < at + per for at, per in begun) >= rate.limit,
        Reason.BREAKER_OPEN: kind is AttemptKind.AUTO and _breaker_forbids(model, running, now),
        Reason.SEQUENTIAL: limits.sequential and _is_behind(model, models),
        Reason.PARALLEL_LIMIT: (limits.attempts and len(beside) >= limits.attempts)
        or (limits.reruns and is_rerun and len(reruns_beside) >= limits.reruns),
    }
    return [reason for reason in applies if applies[reason]]


def may_hold(model: ExecutionModel, now: datetime) -> list[Reason]:
    """A closed breaker spreads its backlog as it sees fit. A clock that was set back frees no place under a rate."""
    assert model.upcoming is not None
    flow = model.flow
    pacing = flow.policy.breaker and not flow.breaker_open and flow.next_probe_at
    rate, begun = flow.policy.rate, _begun_under_its_rate(model)
    applies = {
        Reason.BREAKER_OPEN: pacing and model.upcoming.kind is AttemptKind.AUTO,
        Reason.RATE_LIMIT: rate and model.upcoming.kind and len(begun) >= rate.limit and max(begun)[0] > now,
    }
    return [reason for reason in applies if applies[reason]]


def _begun_under_its_rate(model: ExecutionModel) -> list[tuple[datetime, timedelta]]:
    return [(at, per) for share, at, per in model.flow.begun if share == model.shares[1]]


def _breaker_forbids(model: ExecutionModel, running: list[ExecutionModel], now: datetime) -> bool:
    flow, breaker = model.flow, model.flow.policy.breaker
    if breaker is None:
        return False
    if not flow.breaker_open:
        return model.hold is Reason.BREAKER_OPEN and flow.releases[now] >= breaker.release_per_second
    probing = any(each.flow is flow and each.attempts[-1] is AttemptKind.AUTO for each in running)
    return probing or (flow.next_probe_at is not None and now < flow.next_probe_at)


def _is_behind(model: ExecutionModel, models: Collection[ExecutionModel]) -> bool:
    assert model.upcoming is not None
    kind, older, label = model.upcoming.kind, True, model.flow.policy.concurrency.label or ""
    unfinished = LIVE | {Status.FAILED} if model.flow.policy.concurrency.failed_blocks else LIVE
    for other in models:
        if other is model:
            older = False
        elif (
            other.flow is model.flow
            and other.labels.get(label) == model.labels.get(label)
            and (
                other.status is Status.RUNNING
                or (kind and other.status is Status.WAITING)
                or (kind not in _GO_FIRST and older and other.status in unfinished)
            )
        ):
            return True
    return False
