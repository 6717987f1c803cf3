"""Children take turns, are rerun and cancelled with their parent, and let it go on once they are at rest."""

from datetime import datetime

from ....domain import events as e
from ....domain.enums import LIVE, AttemptKind, Reason, Status
from . import Violation, require
from .answers import needs_new_children, parent_may_rerun
from .executions import NEVER, ExecutionModel
from .flows import steps_of
from .owed_events import OwedEvents
from .plans import Start, forecast, visits_given
from .results import Batch
from .waits import RERUN_BY_PARENT, is_asked_by, is_under_way


def see_start(child: ExecutionModel, parent: ExecutionModel, event: e.ExecutionStarted) -> None:
    batch = parent.batches[event.batch or ""]
    _check_turn(child, batch, event.awaits_turn)
    child.parent, child.batch, child.hold = parent, batch, Reason.AWAITING_TURN if event.awaits_turn else None
    batch.children.append(child)


def see_rerun_by_parent(child: ExecutionModel, event: e.ManualRerunRequested, at: datetime) -> None:
    parent, batch = child.parent, child.batch
    assert parent and batch
    attempt = len(parent.attempts)
    comes_anew = parent.status is Status.RUNNING and not parent.undoing and batch.awaited_in != attempt
    require(comes_anew, f"{child.id} was rerun by a parent that was not itself being rerun.")
    is_by_hand = parent.attempts[-1] is AttemptKind.MANUAL
    require(is_by_hand != bool(event.automatic), f"The rerun of {child.id} is not of the kind of its parent's.")
    require(is_asked_by(parent, child, at), f"{child.id} is {child.status}, and its parent asked to rerun it.")
    _check_turn(child, batch, event.awaits_turn)
    batch.asked.add((attempt, child.id))


def check_count(parent: ExecutionModel, event: e.ManualRerunRequested, at: datetime) -> None:
    """A person is told how many children the rerun takes up, and of a step that it cannot mend."""
    if parent.undoing or parent.status not in (*RERUN_BY_PARENT, Status.SCHEDULED) or not parent.results.calls:
        return
    given = visits_given(parent, event.outputs or ())
    plan = forecast(parent, Start(parent.flow.policy.restart, AttemptKind.MANUAL, event.from_step, given, True))
    steps = steps_of(parent.flow.versions[-1])
    calls = plan.results.calls.items() if plan else ()
    kept = [(step, child) for (step, _), batch in calls if step in steps for child in batch.children]
    count = sum(parent_may_rerun(child, False, at) for _, child in kept)
    stuck = {step for step, child in kept if needs_new_children(child, at)}
    require(count == (event.children or 0), f"A rerun of {parent.id} takes up {count} children, and says otherwise.")
    require(
        event.out_of_reach in stuck if stuck else not event.out_of_reach,
        f"A rerun of {parent.id} misstates what it cannot mend.",
    )


def see_turn(child: ExecutionModel, at: datetime) -> None:
    assert child.batch is not None
    require(child is _next_in_turn(child.batch), f"{child.id} was given a turn that had not come.")
    assert child.upcoming is not None
    child.become(child.status, child.upcoming._replace(due_at=at))


def see_cancel(model: ExecutionModel, event: e.CancelRequested, owed_events: OwedEvents) -> None:
    if event.by_parent:
        owed_events.see(event, model.id)
    for batch in model.results.calls.values():
        for child in batch.children:
            owed_events.owe(e.CancelRequested, child.id, child.status in LIVE and not (child.closing or child.undoing))


def see_end(parent: ExecutionModel, at: datetime) -> None:
    require(_has_waited_out(parent), f"{parent.id} was told that its children were at rest, and they are not.")
    assert parent.upcoming is not None
    parent.upcoming = parent.upcoming._replace(due_at=at)


def is_mended(parent: ExecutionModel) -> bool:
    """The children that failed its step have all succeeded since, and nothing keeps it from going on."""
    failure = parent.failure
    batch = failure and parent.results.calls.get((failure.step, failure.visit))
    if not batch or parent.status not in (Status.FAILED, Status.SCHEDULED):
        return False
    if parent.undoing or parent.parent_undone or parent.purged or parent.flow.deleted:
        return False
    plan = forecast(parent, Start())
    return all(child.status is Status.SUCCEEDED for child in batch.children) and not (plan and plan.added)


def check_advanced(parent: ExecutionModel, name: str) -> None:
    """After the scheduler has looked at a batch of which a child came to rest."""
    batch, failure = parent.batches[name], parent.failure
    if child := _next_in_turn(batch):
        raise Violation(f"The turn of {child.id} has come, and it was not given it.")
    if parent.wait and parent.results.calls.get(parent.wait.visit) is batch:
        require(not _has_waited_out(parent), f"The children of {parent.id} are at rest, and it waits on.")
    if failure and parent.results.calls.get((failure.step, failure.visit)) is batch:
        require(not is_mended(parent), f"The children of {parent.id} are mended, and it does not go on.")


def _check_turn(child: ExecutionModel, batch: Batch, awaits_turn: bool | None) -> None:
    is_full = sum(each.status in LIVE for each in batch.children) >= batch.parallel
    require(is_full or not awaits_turn, f"{child.id} awaits its turn, though there is room for it.")
    require(awaits_turn or not is_full, f"{child.id} is one more child under way than its step allows.")


def _next_in_turn(batch: Batch) -> ExecutionModel | None:
    live = [child for child in batch.children if child.status in LIVE]
    waiting = [child for child in live if child.hold is Reason.AWAITING_TURN]
    return waiting[0] if waiting and len(live) - len(waiting) < batch.parallel else None


def _has_waited_out(parent: ExecutionModel) -> bool:
    batch = parent.wait and parent.results.calls.get(parent.wait.visit)
    return bool(batch and not is_under_way(batch) and parent.upcoming and parent.upcoming.due_at == NEVER)
