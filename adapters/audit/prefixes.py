"""The prefix of the log that a past moment stands for. It ends at a commit, and no later event can change it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from ...domain import events as e
from ...domain.errors import InvalidArgument
from ...domain.moments import When, as_moment
from ..sql.store import SqlStore
from .log import LAST, Log
from .times import search_from, stamp_in

_FIRST_RANGE = 64
_LONG_COMMIT_EVENTS, _LONG_COMMIT = 10_000, timedelta(minutes=1)
"""No commit is past both. So an event is of format 1 if no commit's end has come by then."""

_SEQUELS = {
    name
    for name, kind in e.EVENTS.items()
    if issubclass(kind, e.Decision | e.ExecutionSucceeded | e.AttemptStopped) and kind is not e.RerunHeld
}
"""Format 1 marks no commit's end. These never began one."""


def prefix_end(store: SqlStore, at: When | int) -> int:
    """For a position, the end of its commit. For a time, the end of the last commit before the log passed it."""
    if isinstance(at, int):
        if not 0 < at < LAST:
            return min(max(at, 0), LAST)
        with Log(store.database).snapshot() as log:
            return _commit_around(log, at)[1]
    moment, head = as_moment(at), store.head().position
    if (start := search_from(store.database, moment)) is None:
        return head
    with Log(store.database).snapshot() as log:
        ended = 0
        for position, _, _, _, state, *_ in _rows_from(log, start):
            time, commit = stamp_in(state)
            if time and time > moment:
                return position - 1 if ended == position - 1 else max(_commit_around(log, position)[0] - 1, ended)
            ended = position if commit else ended
        return log.head.position


def positions_in(store: SqlStore, since: When | None, until: When | None) -> range:
    """From when the log reached `since` until it reached `until`, so that no backdated event joins a past period."""
    if since is not None and until is not None and as_moment(since) > as_moment(until):
        raise InvalidArgument(f"since ({since}) is later than until ({until}). Swap them.")
    return range(
        1 if since is None else _reached_at(store, since), LAST if until is None else _reached_at(store, until)
    )


def _reached_at(store: SqlStore, moment: When) -> int:
    try:
        return prefix_end(store, as_moment(moment) - timedelta.resolution) + 1
    except OverflowError:  # There is no earlier time.
        return 1


def _commit_around(log: Log, position: int) -> tuple[int, int]:
    """The positions of its first and last events."""
    if log.tables.format > 1:
        began = None
        for last, _, _, _, state, *_ in _rows_from(log, position):
            at, commit = stamp_in(state)
            began = began or at
            if commit and last - commit < position:
                return last - commit + 1, last
            if commit or (last - position > _LONG_COMMIT_EVENTS and at and began and abs(at - began) > _LONG_COMMIT):
                break
    return position, _last_sequel(log, position)


def _last_sequel(log: Log, position: int) -> int:
    rows = _rows_from(log, position)
    if (own := next(rows, None)) is None:
        return position
    at = stamp_in(own[4]).at
    for later, stream, _, name, state, *_ in rows:
        was_caused = name == e.FlowSwitchedOff.__name__ and b'"execution":' in state
        if stamp_in(state) != (at, 0) or not (was_caused or (stream == own[1] and name in _SEQUELS)):
            break
        position = later
    return position


def _rows_from(log: Log, position: int) -> Iterator[Sequence[Any]]:
    """In ranges that grow, since most searches end within a few rows."""
    after, size = position - 1, _FIRST_RANGE
    while after < log.head.position:
        yield from log.stored_rows(after, after + size, payloads=False)
        after, size = after + size, size * 4
