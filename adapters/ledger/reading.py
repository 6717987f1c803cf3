"""Reading executions and flows. Nothing here needs any flow's code."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Unpack

import sqlalchemy as sa

from ...domain import events as e
from ...domain.enums import Status
from ...domain.errors import InvalidArgument, UnknownExecution, nearest
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState, LedgerState
from ...domain.moments import When, as_moment
from ...domain.times import from_micros, to_micros
from ...domain.work import unknown_execution, unknown_flow
from ...projections.views.records import Decision, Execution, FlowInfo, Summary
from ...projections.views.timeline import Entry, times_shown
from ...projections.views.timeline import timeline as entries_of
from ..audit.prefixes import prefix_end
from ..sql.queries.list_queries import Count, Filter, tags_wanted
from .core import Core
from .summaries import summaries

AsOf = When | int | None
"""A time or a log position; None for now."""


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    place: str  # Host and process id.
    lease_ends_at: datetime


def get(core: Core, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> Execution:
    """Now, or as of a time or a log position. `zone` is for the times in sentences."""
    return Execution.of(history_of(core, id, at), zone, withheld=not core.has_payloads)


def why(core: Core, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> list[Decision]:
    """Every decision on rerunning it, oldest first."""
    history = history_of(core, id, at)
    timed = zip(history, times_shown(history), strict=True)
    return [replace(Decision.of(each, zone), at=time) for each, time in timed if isinstance(each.event, e.Decision)]


def timeline(core: Core, id: str, at: AsOf = None, *, zone: tzinfo = UTC) -> list[Entry]:
    """Everything that happened to it, oldest first, with the flow's events that touched it."""
    own, end = history_and_end(core, id, at)
    assert isinstance(own[0].event, e.ExecutionStarted)
    around = (core.history(FlowState, own[0].event.flow), core.history(LedgerState, ""))
    return entries_of(own, [each for history in around for each in up_to(history, end)], zone)


def list_executions(
    core: Core,
    *,
    limit: int = 100,
    after: int | None = None,
    oldest_first: bool = False,
    **filter: Unpack[Filter],
) -> list[Summary]:
    """One page, newest first. For the next, pass the last one's `position` as `after`."""
    core.absorb_inbox()
    rows = core.finder.page(filter, limit, after, oldest_first)
    if not rows:
        check_lookup_fields(core, filter)
    return summaries(core, rows)


def check_lookup_fields(core: Core, filter: Filter) -> None:
    """A field that no flow lists should not look like a search with no hit."""
    if unused := [field for field in filter.get("lookup") or () if not core.finder.has_lookup(field)]:
        listed = {field for flow in flows(core) for field in flow.definition.lookup}
        for field in set(unused) - listed:
            way_out = "" if core.scope else f" Add it with Flow(lookup=[{field!r}]), for executions that start then."
            hint = nearest(field, listed) or way_out
            raise InvalidArgument(f"No flow has the lookup field {field!r}.{hint}")


def counts(core: Core, flow: str | None = None) -> list[Count]:
    """Executions by flow, status and cause. It costs the same however many there are."""
    core.absorb_inbox()
    return core.finder.counts(flow)


def count_by_status(core: Core, *, parent: str | None = None, granted_by: str | None = None) -> dict[Status, int]:
    """Of one execution's children, or of those that one request reran or started. It reads a row for each."""
    tags = tags_wanted(Filter(parent=parent, granted_by=granted_by))
    if len(tags) != 1:
        raise InvalidArgument("Give either parent or granted_by. For a flow or the whole ledger, use counts().")
    counted = core.finder.count_by_status(tags[0])
    if parent and core.store.archive.exists() and (state := core.store.application.state(ExecutionState, parent)):
        ids = [id for call in state.children.values() for id in call.ids]
        if sum(counted.values()) < len(ids):  # The others are archived.
            pages = (core.store.states(ExecutionState, ids[first : first + 500]) for first in range(0, len(ids), 500))
            children = (child for page in pages for child in page.values())
            return dict(Counter(child.status for child in children if not core.scope or core.scope.has(child)))
    return counted


def flow_info(core: Core, name: str, at: AsOf = None) -> FlowInfo:
    end = end_of(core, at)
    state = FlowState.fold(None, history := up_to(core.history(FlowState, name), end))
    if state is None:
        raise unknown_flow(name, core.flow_names())
    return FlowInfo.of(
        state, history[-1].at if isinstance(at, int) else as_moment(at or core.now()), not core.has_payloads
    )


def flows(core: Core, *, limit: int | None = None, after: str = "") -> list[FlowInfo]:
    """By name. For the next page, pass the last one's name as `after`."""
    names = [name for name in core.flow_names() if name > after][:limit]
    if core.scope and core.scope.labels:  # Only a flow's history knows what such a scope is shown of it.
        return [flow_info(core, name) for name in names]
    return [
        FlowInfo.of(state, core.now(), not core.has_payloads) for state in core.store.states(FlowState, names).values()
    ]


def is_paused(core: Core) -> bool:
    return core.store.ledger().paused


def workers(core: Core) -> list[WorkerInfo]:
    """Those that are running now."""
    database = core.store.database
    c = database.tables.workers.c
    live = sa.select(c.id, c.place, c.expires_at).where(c.working, c.place != "", c.expires_at > to_micros(core.now()))
    return [WorkerInfo(id, place, from_micros(expires_at)) for id, place, expires_at in database.rows(live)]


def history_of(core: Core, id: str, at: AsOf = None) -> list[e.Recorded]:
    return history_and_end(core, id, at)[0]


def history_and_end(core: Core, id: str, at: AsOf) -> tuple[list[e.Recorded], int | None]:
    """With the end of the log's prefix that `at` stands for."""
    store, end = core.store, end_of(core, at)
    history = core.history(ExecutionState, str(id))
    if not history:
        core.absorb_inbox()  # A start that the host committed is there at once, worker or no worker.
        end, history = end_of(core, at), core.history(ExecutionState, str(id))
    if not history:
        if str(id).isprintable() and core.lacks_keys and store.in_inbox([str(id)]):
            core.check_reads_inbox()
        raise unknown_execution(id)
    if visible := up_to(history, end):
        return visible, end
    first = history[0]
    is_dated_earlier = isinstance(at, When) and first.at <= as_moment(at)
    cause = " The log had passed that time by then, by another clock. Ask by position." * is_dated_earlier
    raise UnknownExecution(f"{id!r} did not exist yet: it began at {first.at}, position {first.position}.{cause}")


def states_of(core: Core, id: str) -> tuple[ExecutionState, FlowState]:
    return states_in(core, history_of(core, id), None)


def states_in(core: Core, history: list[e.Recorded], end: int | None) -> tuple[ExecutionState, FlowState]:
    execution = ExecutionState.of(history)
    flow = FlowState.of(up_to(core.history(FlowState, execution.flow), end))
    return execution, flow


def end_of(core: Core, at: AsOf) -> int | None:
    return None if at is None else prefix_end(core.store, at)


def up_to(history: list[e.Recorded], end: int | None) -> list[e.Recorded]:
    return history if end is None else [each for each in history if each.position <= end]
