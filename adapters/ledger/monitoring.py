"""What a dashboard asks. Each answer costs the same however many executions there are."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

import sqlalchemy as sa

from ...domain import events as e
from ...domain.execution.child_reruns import reach_of
from ...domain.flow.state import FlowState, LedgerState
from ...domain.numbers import checked_whole_number
from ...domain.times import from_micros, to_micros
from ...projections.tables.listing import MICROS_PER_HOUR
from ...projections.views.next_action import Present
from ...projections.views.outlook import Outlook
from ...projections.views.records import PauseInfo
from ...projections.views.running import running_steps
from ...scheduler.writing.unit_of_work import UnitOfWork
from .core import Core
from .reading import AsOf, history_and_end, states_in, up_to, workers
from .summaries import lost_among

MAX_ACTIVITY_HOURS = 24 * 366


@dataclass(frozen=True)
class Hour:
    start: datetime
    failed: int  # Attempts that failed.
    recovered: int  # Attempts that succeeded after an earlier one had failed.


def outlook(core: Core, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> Outlook:
    """What happens next, the reruns it has left, and why each act of a person would be refused. Nothing is recorded."""
    history, end = history_and_end(core, id, at)
    execution, flow = states_in(core, history, end)
    ledger = LedgerState.fold(None, up_to(core.history(LedgerState, ""), end))
    now = (exported_at(core) or core.now()) if at is None else history[-1].at
    has_worker = bool(workers(core)) if at is None and core.staged is None else None
    reach = reach_of(UnitOfWork(core.store), execution, flow) if at is None and not execution.pending else None
    is_lost = bool(at is None and execution.claim and lost_among(core, [execution.position]))
    running, paused = running_steps(history, execution, flow), bool(ledger and ledger.paused)
    return Outlook.of(execution, flow, Present(now, paused, has_worker, zone, reach, running, is_lost))


def pauses(core: Core, flow: str | None = None) -> list[PauseInfo]:
    """The pauses in force, by whom and since when: that of the whole ledger first, then each flow's, or this one's."""
    found: list[PauseInfo] = []
    for recorded in core.history(LedgerState, ""):
        if isinstance(recorded.event, e.WorkersPaused | e.WorkersResumed):
            found = [PauseInfo(None, recorded.by, recorded.at)] * isinstance(recorded.event, e.WorkersPaused)
    for name in sorted(core.store.flows_that_had(e.FlowPaused)):
        if flow in (None, name) and (state := FlowState.fold(None, core.history(FlowState, name))) and state.pause:
            found.append(PauseInfo(name, *state.pause))
    return found


def exported_at(core: Core) -> datetime | None:
    """Of an export, the time that its log had reached, which is the present of its answers. None for a ledger."""
    return (core.staged.reached or core.now()) if core.staged else None


def activity(core: Core, hours: int = 24) -> list[Hour]:
    """Failures and recoveries in each of the last hours, the present one last."""
    checked_whole_number(hours, "hours", 1, MAX_ACTIVITY_HOURS)
    database, last = core.store.database, to_micros(exported_at(core) or core.now()) // MICROS_PER_HOUR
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
