"""What keeps due work from starting."""

from collections.abc import Collection
from datetime import datetime, timedelta

from ....domain.enums import LIVE, AttemptKind, Reason, Status
from .books import Book
from .hours import next_in_hours

_GO_FIRST = (None, AttemptKind.MANUAL, AttemptKind.UNDO)
"""Neither the switch nor an older execution holds these."""


def shares_of(book: Book) -> tuple[str | None, str | None]:
    """What it should be counted under: for the concurrency, and for the rate."""
    limits, rate = book.flow.policy.concurrency, book.flow.policy.rate
    own = {name: f"{name}={value}" for name, value in book.labels.items()}
    without = f"{limits.label}=" if limits.sequential and limits.label else None
    return own.get(limits.label or "", without), own.get((rate and rate.label) or "")


def _limit_of(book: Book, group: str | None) -> object:
    return group, None if group else book.flow.name, book.shares[0]


def must_hold(book: Book, books: Collection[Book], paused: bool, now: datetime) -> list[Reason]:
    """`books` are all executions, oldest first."""
    assert book.upcoming is not None
    if book.hold in (Reason.STEP_REPLACED, Reason.AWAITING_TURN):  # Each is checked when it is recorded or lifted.
        return [book.hold]
    flow, kind, limits = book.flow, book.upcoming.kind, book.flow.policy.concurrency
    running = [each for each in books if each.status is Status.RUNNING]
    beside = [each for each in running if _limit_of(each, each.group) == _limit_of(book, limits.group)]
    rate, begun = flow.policy.rate, _begun_under_its_rate(book)
    reruns_beside = [each for each in beside if each.attempts[-1] is not AttemptKind.INITIAL]
    is_rerun = kind is not AttemptKind.INITIAL if kind else len(book.attempts) > 1
    applies = {
        Reason.PAUSED: paused,
        Reason.FLOW_PAUSED: flow.paused,
        Reason.FLOW_SWITCHED_OFF: flow.off_since and kind not in _GO_FIRST,
        Reason.OUTSIDE_HOURS: kind is AttemptKind.AUTO and next_in_hours(flow.policy.hours, now) != now,
        Reason.RATE_LIMIT: rate and kind and sum(at <= now < at + per for at, per in begun) >= rate.limit,
        Reason.BREAKER_OPEN: kind is AttemptKind.AUTO and _breaker_forbids(book, running, now),
        Reason.SEQUENTIAL: limits.sequential and _is_behind(book, books),
        Reason.PARALLEL_LIMIT: (limits.attempts and len(beside) >= limits.attempts)
        or (limits.reruns and is_rerun and len(reruns_beside) >= limits.reruns),
    }
    return [reason for reason in applies if applies[reason]]


def may_hold(book: Book, now: datetime) -> list[Reason]:
    """A closed breaker spreads its backlog as it sees fit. A clock that was set back frees no place under a rate."""
    assert book.upcoming is not None
    flow = book.flow
    pacing = flow.policy.breaker and not flow.breaker_open and flow.next_probe_at
    rate, begun = flow.policy.rate, _begun_under_its_rate(book)
    applies = {
        Reason.BREAKER_OPEN: pacing and book.upcoming.kind is AttemptKind.AUTO,
        Reason.RATE_LIMIT: rate and book.upcoming.kind and len(begun) >= rate.limit and max(begun)[0] > now,
    }
    return [reason for reason in applies if applies[reason]]


def _begun_under_its_rate(book: Book) -> list[tuple[datetime, timedelta]]:
    return [(at, per) for share, at, per in book.flow.begun if share == book.shares[1]]


def _breaker_forbids(book: Book, running: list[Book], now: datetime) -> bool:
    flow, breaker = book.flow, book.flow.policy.breaker
    if breaker is None:
        return False
    if not flow.breaker_open:
        return book.hold is Reason.BREAKER_OPEN and flow.releases[now] >= breaker.release_per_second
    probing = any(each.flow is flow and each.attempts[-1] is AttemptKind.AUTO for each in running)
    return probing or (flow.next_probe_at is not None and now < flow.next_probe_at)


def _is_behind(book: Book, books: Collection[Book]) -> bool:
    assert book.upcoming is not None
    kind, older, label = book.upcoming.kind, True, book.flow.policy.concurrency.label or ""
    unfinished = LIVE | {Status.FAILED} if book.flow.policy.concurrency.failed_blocks else LIVE
    for other in books:
        if other is book:
            older = False
        elif (
            other.flow is book.flow
            and other.labels.get(label) == book.labels.get(label)
            and (
                other.status is Status.RUNNING
                or (kind and other.status is Status.WAITING)
                or (kind not in _GO_FIRST and older and other.status in unfinished)
            )
        ):
            return True
    return False
