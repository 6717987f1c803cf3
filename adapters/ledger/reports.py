"""Questions that are answered by folding the log itself. Most read all of it, in bounded memory."""

from contextlib import closing
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cache
from itertools import islice

from ...domain.errors import InvalidArgument
from ...domain.flow.retention import deferral_for
from ...domain.flow.state import FlowState
from ...domain.moments import When, as_moment
from ...domain.names import checked_name
from ...domain.numbers import checked_whole_number
from ...domain.policy.model import Policy
from ...domain.times import to_micros
from ...domain.work import unknown_flow
from ...projections.reports.due_then import due_then
from ...projections.reports.stats import Stats, stats_of
from ...projections.reports.what_if import WhatIf
from ...projections.reports.what_if import what_if as replay_under
from ...projections.verification.past import Past
from ...projections.views.flow_history import FlowEntry
from ...projections.views.flow_history import flow_history as entries_of
from ...projections.views.records import Summary
from ...projections.views.timeline import Entry
from ...scheduler.steps.flows import checked_policy
from ..audit.acts import read_acts
from ..audit.admission_file import AdmissionFile
from ..audit.log import LAST, OnProgress, no_progress
from ..audit.prefixes import positions_in, prefix_end
from .core import Core
from .reading import AsOf, flow_info, up_to
from .summaries import summaries

_READING = "Reading the log"


def due(
    core: Core, *, flow: str | None = None, until: When | None = None, limit: int = 100, at: AsOf = None
) -> list[Summary]:
    """Pending reruns, soonest first: now, or as of a time or a log position, which reads the whole log."""
    present = core.finder.due(flow, until, limit)  # Bad arguments are refused here.
    if at is None:
        return summaries(core, present)
    end = prefix_end(core.store, at)
    with core.log().snapshot() as log:
        histories = (up_to(each, end) for each in log.executions(_READING, no_progress, flow, end))
        flow_then = cache(lambda name: FlowState.fold(None, up_to(log.history(FlowState.prefix + name), end)))
        rows = due_then(histories, flow_then, to_micros(as_moment(until)) if until else None, limit)
    return [Summary.of(row) for row in rows]


def flow_history(core: Core, name: str, *, zone: tzinfo = UTC) -> list[FlowEntry]:
    """The flow's own events, oldest first, each edit with what it changed."""
    if history := core.history(FlowState, name):
        return entries_of(history, zone, withheld=not core.has_payloads)
    raise unknown_flow(name, core.flow_names())


def actions(
    core: Core,
    by: str | None = None,
    since: When | None = None,
    until: When | None = None,
    *,
    limit: int | None = None,
    after: int | None = None,
    zone: tzinfo = UTC,
    progress: OnProgress | None = None,
) -> list[Entry]:
    """Every act of a person, granted or refused, oldest first. It reads the log from `since` to `until`.

    For the next page, pass the last one's `position` as `after`.
    """
    _check_limit(limit)
    if after is not None and not (type(after) is int and 0 <= after < LAST):
        raise InvalidArgument(f"after must be a position in the log, got {after!r}.")
    actor, period = None if by is None else checked_name(by, "by"), positions_in(core.store, since, until)
    period = range(max(period.start, (after or 0) + 1), period.stop)
    with closing(read_acts(core.log(), period, actor, zone, True, progress or no_progress)) as found:
        return list(islice(found, limit))


def stats(
    core: Core,
    flow: str | None = None,
    progress: OnProgress | None = None,
    *,
    since: When | None = None,
    until: When | None = None,
) -> Stats:
    """Failures by step and cause, what each rerun rescued, time to recovery, usage, and what needs a person.

    With `since` or `until`, of the executions that started at or after the one and before the other.
    """
    if flow is not None:
        flow_info(core, flow)  # A misspelt name should not look like a flow that never failed.
    period = positions_in(core.store, since, until)
    with core.log().snapshot() as log:
        return stats_of(
            log.executions(_READING, progress or no_progress, flow, period.stop - 1, after=period.start - 1)
        )


def what_if(
    core: Core,
    flow_name: str,
    policy: Policy,
    limit: int | None = None,
    *,
    zone: tzinfo = UTC,
    progress: OnProgress | None = None,
) -> WhatIf:
    """Which of the flow's decisions would have differed under `policy`. It changes nothing.

    `limit` keeps to that many of the newest executions that it examines.
    """
    checked_policy(policy)
    flow_info(core, flow_name)
    _check_limit(limit)
    with core.log().snapshot() as log, AdmissionFile() as admissions:
        histories = log.executions(_READING, progress or no_progress, flow_name, newest_first=True)
        found = replay_under(flow_name, policy, histories, Past(log.history), admissions, limit, zone)
    deferral = core.rehearse(lambda work: deferral_for(work, work.flow(flow_name), policy.retention))
    return replace(found, erased_at_once=deferral.executions if deferral else 0)


def _check_limit(limit: int | None) -> None:
    if limit is not None:
        checked_whole_number(limit, "limit", 1, LAST)
