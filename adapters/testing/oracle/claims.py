"""An attempt begins: what it spends, and what it keeps of the attempts before it."""

from datetime import datetime

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Reason
from . import require
from .executions import ExecutionModel, Upcoming
from .plans import carried_over, left_out_by, pending_start
from .renames import new_names
from .spending import Entry, Failure


def see_attempt(model: ExecutionModel, upcoming: Upcoming, event: e.AttemptStarted, at: datetime) -> None:
    require(event.flow_version == len(model.flow.versions), "An attempt began on an old version of the flow.")
    require(not new_names(model), "An attempt began without following a renamed step.")
    start, results, grant = pending_start(model), model.results, upcoming.grant
    carried = carried_over(model, results, start)
    require(carried is not None, "An attempt began, though its way does not lead to the step that was chosen.")
    visits, model.passed_over = carried or ([], [])
    results.keep(visits)
    _spend(model, upcoming, at)
    model.attempts.append(event.kind)
    model.version = model.named_in = event.flow_version
    model.group = model.flow.policy.concurrency.group
    if rate := model.flow.policy.rate:
        model.flow.begun.append((model.shares[1], at, rate.per))
    is_the_policys = event.kind in (AttemptKind.AUTO, AttemptKind.RECOVERY) and not upcoming.is_by_parent
    model.begun = upcoming if is_the_policys else None
    model.left_out = left_out_by(model.passed_over)
    if not model.undoing:
        model.stood_in &= model.left_out
    for loop in results.loops.values():
        loop.failed = {item: each for item, each in loop.failed.items() if not (each.retryable or start.is_by_hand)}
    is_planned = grant and not model.begun and grant.flow_version == event.flow_version
    model.plan, model.has_run = grant if is_planned else None, set()


def _spend(model: ExecutionModel, upcoming: Upcoming, at: datetime) -> None:
    spent, failure = model.spent, model.failure or Failure(Ending.CANCELLED, "", at)
    if upcoming.is_by_hand:
        spent.entries.append(Entry("manual slot", failure))
        spent.by_hand, spent.last_manual_at = spent.by_hand + 1, at
    elif upcoming.kind is AttemptKind.RECOVERY:
        spent.recoveries += 1
    elif upcoming.kind is AttemptKind.AUTO:
        if upcoming.rule:
            spent.retries.append((upcoming.rule, failure))
        elif not upcoming.is_by_parent:
            spent.entries.append(Entry("slot", failure))
            spent.automatic += 1
        model.flow.note_probe(at)
        model.flow.releases[at] += model.hold is Reason.BREAKER_OPEN
