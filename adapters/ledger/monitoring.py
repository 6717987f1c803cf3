"""What a dashboard asks. Each answer costs the same however many executions there are."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

import sqlalchemy as sa

from ...domain.errors import InvalidArgument
from ...domain.execution.child_reruns import reach_of
from ...domain.flow.state import LedgerState
from ...domain.times import from_micros, to_micros
from ...projections.tables.listing import MICROS_PER_HOUR
from ...projections.views.next_action import Present
from ...projections.views.outlook import Outlook
from ...scheduler.writing.unit_of_work import UnitOfWork
from .core import Core
from .reading import AsOf, folded, history_and_end, up_to, workers

MAX_ACTIVITY_HOURS = 24 * 366


@dataclass(frozen=True)
class Hour:
    start: datetime
    failed: int  # Attempts that failed.
    recovered: int  # Reruns and recoveries that succeeded.


def outlook(core: Core, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> Outlook:
    """What happens next, the reruns it has left, and why each act of a person would be refused. Nothing is recorded."""
    history, end = history_and_end(core, id, at)
    execution, flow = folded(core, history, end)
    ledger = LedgerState.fold(None, up_to(core.history(LedgerState, ""), end))
    now = core.now() if at is None else history[-1].at
    has_worker = bool(workers(core)) if at is None and core.staged is None else None
    reach = reach_of(UnitOfWork(core.store), execution, flow) if at is None and not execution.pending else None
    return Outlook.of(execution, flow, Present(now, bool(ledger and ledger.paused), has_worker, zone, reach))


def activity(core: Core, hours: int = 24) -> list[Hour]:
    """Failures and recoveries in each of the last hours, the present one last."""
    if not isinstance(hours, int) or not 1 <= hours <= MAX_ACTIVITY_HOURS:
        raise InvalidArgument(f"hours must be a whole number from 1 to {MAX_ACTIVITY_HOURS:,}, got {hours!r}.")
    database, last = core.store.database, to_micros(core.now()) // MICROS_PER_HOUR
    table = database.tables.activity
    rows = database.rows(table.select().where(table.c.hour.between(last - hours + 1, last)))
    counts = {(hour, outcome): attempts for hour, outcome, attempts in rows}
    return [
        Hour(from_micros(hour * MICROS_PER_HOUR), counts.get((hour, "failed"), 0), counts.get((hour, "recovered"), 0))
        for hour in range(last - hours + 1, last + 1)
    ]


def work_due_since(core: Core) -> datetime | None:
    """When the work that has waited longest for a worker came due, held or not; None if none is due."""
    database = core.store.database
    due, lanes = database.tables.due, database.tables.lanes
    # Every lane with rows has a row in `lanes`, and its held rows come first.
    first = sa.select(due.c.due_at).where(due.c.lane == lanes.c.key).order_by(due.c.hold, due.c.due_at).limit(1)
    in_lanes = sa.select(sa.func.min(first.scalar_subquery())).select_from(lanes)
    in_inbox = sa.select(sa.func.min(database.tables.inbox.c.at))
    [times], now = database.rows(sa.select(in_lanes.scalar_subquery(), in_inbox.scalar_subquery())), core.now()
    return min((at for at in (from_micros(each) for each in times if each is not None) if at <= now), default=None)


def flow_names(core: Core) -> list[str]:
    """In order, without reading any definition."""
    return core.flow_names()
