"""One execution: what happens next and why, its attempts, its steps and its timeline."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import orjson
from fastapi import Query
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....domain.enums import LIVE
from ....projections.views.outlook import Outlook
from ....projections.views.records import Execution
from ....projections.views.timeline import Entry
from ..request_context import Auditor, Named, RequestContext
from .groups import group_of
from .pictures import time_axis
from .progress import BULK_COMMAND
from .rendering import now_of, page_router, render
from .signals import signal_form
from .steps import step_rows

router = page_router()

ENTRIES_PER_PAGE = 200
_INPUTS = ("ExecutionStarted", "InputCompleted", "InputCorrected")


@router.get("/executions/{name}/payload")
def payload_file(ctx: Auditor, id: Named, position: int | None = None, step: str | None = None) -> Response:
    """The whole of a value that the page shows only the beginning of."""
    if step is None:
        found = [entry.payload for entry in ctx.ledger.timeline(id, position) if entry.position == position]
    else:
        found = [output for name, output in ctx.ledger.get(id, position).outputs.items() if name == step]
    if not found:
        raise HTTPException(404, "This execution has no such value.")
    headers = {"Content-Disposition": 'attachment; filename="payload.json"'}
    return Response(orjson.dumps(found[0]), media_type="application/json", headers=headers)


@router.get("/executions/{name:path}")
def execution_page(
    ctx: Auditor, id: Named, at: int | None = None, page: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    ledger, zone = ctx.ledger, ctx.zone
    timeline = ledger.timeline(id, zone=zone)
    # Read at one position, so that the parts of the page agree while a worker moves it on.
    seen = timeline if at is None else ledger.timeline(id, at, zone=zone)
    position = seen[-1].position
    execution = ledger.get(id, position, zone=zone)
    outlook, now = ledger.outlook(id, at, zone=zone), now_of(ctx) if at is None else seen[-1].at
    began = next((each.position for each in reversed(seen) if each.event == "AttemptStarted"), position)
    flow = ledger.flow(execution.flow, began)
    # A plan and the children's statuses can be had only for the present.
    has_undo = at is None and bool(ledger.flow(execution.flow).definition.undo_steps)
    plan = ledger.plan(id) if has_undo else None
    standing = plan.undoes if plan else []
    has_children = at is None and any(each.event == "ChildrenStarted" for each in seen)
    # Pages count back from the newest entry, so the first one shown is always full.
    pages = -(-len(timeline) // ENTRIES_PER_PAGE)
    later = 0 if at is None else sum(each.position > at for each in timeline)
    page = min(page or later // ENTRIES_PER_PAGE + 1, pages)
    end = len(timeline) - (page - 1) * ENTRIES_PER_PAGE
    return render(
        ctx,
        "execution.html",
        now=now,
        pauses=ledger.pauses(execution.flow) if at is None else [],
        at=at,
        position=position,
        execution=execution,
        is_live=execution.status in LIVE,
        outlook=outlook,
        flow=flow,
        axis=time_axis(execution, outlook, now),
        steps=step_rows(execution, flow, seen, standing, outlook),
        has_undo=has_undo,
        ways_round=_ways_round(ctx, execution, outlook) if at is None else {},
        standing=standing,
        uncertain=plan.uncertain if plan else [],
        signal=signal_form(execution, seen) if at is None else None,
        children=group_of(ledger, parent=id) if has_children else None,
        first=timeline[0],
        input_position=next(each.position for each in reversed(seen) if each.event in _INPUTS),
        repeated_notes=_repeated_notes(timeline),
        bulk_command=BULK_COMMAND,
        latest=seen[-1],
        entries=timeline[max(end - ENTRIES_PER_PAGE, 0) : end],
        entry_count=len(timeline),
        page=page,
        pages=pages,
    )


def _ways_round(ctx: RequestContext, execution: Execution, outlook: Outlook) -> dict[str, str]:
    """For each refusal that a chosen step or a new input would lift, what to do."""
    ledger, ways = ctx.ledger, {}
    if "rerun" in outlook.refusals and execution.failure:
        first = ledger.flow(execution.flow).definition.steps[0].name
        if ledger.plan(execution.id, from_step=first).refusal is None:
            ways["rerun"] = "Choose a step"
    if execution.purged and not ledger.flow(execution.flow).deleted:
        ways["replay"] = "Give a new input"
    return ways


def _repeated_notes(timeline: Sequence[Entry]) -> set[int]:
    """The positions of corrections whose note is that of the request that brought them."""
    return {
        entry.position
        for before, entry in pairwise(each for each in timeline if each.note)
        if entry.event in ("InputCorrected", "OutputGiven") and (entry.note, entry.at) == (before.note, before.at)
    }
