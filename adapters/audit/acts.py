"""Reads people's acts out of the log."""

from collections.abc import Generator, Iterator
from datetime import tzinfo

import orjson
import sqlalchemy as sa

from ...domain import events as e
from ...domain.names import DEFAULT_STARTER
from ...projections.views.acts import KINDS, REQUESTS, acts
from ...projections.views.timeline import Entry
from ..sql.log.mapper import LedgerMapper, LogRow
from .log import Log, OnProgress

_ROWS_PER_REPORT = 2000
_BY_APP = f'"by":"{DEFAULT_STARTER}",'.encode()
_NAMES, _REQUESTS = ({kind.__name__ for kind in kinds} for kinds in (KINDS, REQUESTS))
_DECISIONS = [name for name, kind in e.EVENTS.items() if issubclass(kind, e.Decision)]


def read_acts(
    log: Log, period: range, by: str | None, zone: tzinfo, payloads: bool, progress: OnProgress
) -> Generator[Entry]:
    with log.snapshot():
        yield from acts(log.visible(_records(log, period, by, payloads, progress)), zone)


def _records(log: Log, period: range, by: str | None, payloads: bool, progress: OnProgress) -> Iterator[e.Recorded]:
    mapper, answer_at = LedgerMapper(log.database.keyring), 0
    before, last = period.start - 1, min(period.stop - 1, log.head.position)
    rows = log.stored_rows(before, last, payloads, _needed(log))
    for count, (position, stream, version, name, state, _, payload) in enumerate(rows):
        if not count % _ROWS_PER_REPORT:
            progress("Reading the log", position - before, last - before)
        if position == answer_at or (name in _NAMES and _may_count(name, state, by)):
            answer_at = position + 1 if name in _REQUESTS else 0
            yield mapper.to_domain_event(LogRow(position, stream, version, name, state, payload))
    if last > before:
        progress("Reading the log", last - before, last - before)


def _needed(log: Log) -> sa.ColumnElement[bool]:
    """An event's actor comes before its own fields, among which a label may be named "by"."""
    events, earlier = log.tables.events, log.tables.events.alias()
    actor, app = (log.database.place_in(events.c.state, each) for each in (b'"by":', _BY_APP))
    by_program = (events.c.name == e.ExecutionStarted.__name__) & (app > 0) & (app == actor)
    previous = sa.select(earlier.c.name).where(earlier.c.position == events.c.position - 1).scalar_subquery()
    return (events.c.name.in_(_NAMES) & ~by_program) | (events.c.name.in_(_DECISIONS) & previous.in_(_REQUESTS))


def _may_count(name: str, state: bytes, by: str | None) -> bool:
    """It spares decoding what programs start, and what other people did."""
    try:
        actor = orjson.loads(state)["by"]
    except (ValueError, LookupError, TypeError):
        return True  # Decoding it names the damage.
    return by in (None, actor) and (name, actor) != (e.ExecutionStarted.__name__, DEFAULT_STARTER)
