"""Flows: their switch, their pause, their versions and their retention; and the pause for the whole ledger."""

from starlette.responses import Response

from ...sql.queries.list_queries import by_flow_and_status, by_status
from ..request_context import Admin, Auditor, Named, see_other
from .forms import Form
from .policies import in_words
from .rendering import now_of, page_router, render

router = page_router()

PAGE = 50
_MOST_HISTORY = 50


@router.get("/flows")
def flows_page(ctx: Auditor, q: str = "", after: str = "") -> Response:
    ledger = ctx.ledger
    names = [name for name in ledger.flow_names() if q.strip().casefold() in name.casefold()]
    later = [name for name in names if name > after]
    return render(
        ctx,
        "flows.html",
        flows=[ledger.flow(name) for name in later[:PAGE]],
        matching=len(names),
        has_more=len(later) > PAGE,
        totals=by_flow_and_status(ledger.counts()),
        q=q,
        after=after,
        pauses=ledger.pauses(),
    )


@router.post("/pause")
def pause_form(ctx: Admin) -> Response:
    (ctx.ledger.pause if ctx.field("paused") == "yes" else ctx.ledger.resume)(ctx.by, ctx.note)
    return see_other(ctx.url("flows"))


@router.post("/flows/{name}/switch")
def switch_form(ctx: Admin, name: Named) -> Response:
    (ctx.ledger.switch_on if ctx.field("on") == "yes" else ctx.ledger.switch_off)(name, ctx.by, ctx.note)
    return see_other(ctx.url_of("flows", name))


@router.post("/flows/{name}/pause")
def pause_flow_form(ctx: Admin, name: Named) -> Response:
    act = ctx.ledger.pause_flow if ctx.field("paused") == "yes" else ctx.ledger.resume_flow
    act(name, ctx.by, ctx.note)
    return see_other(ctx.url_of("flows", name))


@router.post("/flows/{name}/confirm-retention")
def confirm_retention_form(ctx: Admin, name: Named) -> Response:
    ctx.ledger.confirm_retention(name, Form.sent_by(ctx).number("executions") or 0, ctx.by, ctx.note)
    return see_other(ctx.url_of("flows", name))


@router.get("/pause")
def back_to_flows(ctx: Auditor) -> Response:
    """A refused form leaves its address in the browser's history."""
    return see_other(ctx.url("flows"))


@router.get("/flows/{name}/switch")
@router.get("/flows/{name}/pause")
@router.get("/flows/{name}/confirm-retention")
def back_to_flow(ctx: Auditor, name: Named) -> Response:
    return see_other(ctx.url_of("flows", name))


@router.get("/flows/{name:path}")
def flow_page(ctx: Auditor, name: Named, older: int | None = None) -> Response:
    ledger = ctx.ledger
    flow = ledger.flow(name)
    history = [each for each in ledger.flow_history(name, zone=ctx.zone) if older is None or each.position < older]
    return render(
        ctx,
        "flow.html",
        now=now_of(ctx),
        flow=flow,
        totals=by_status(ledger.counts(name)),
        history=history[::-1][:_MOST_HISTORY],
        has_older=len(history) > _MOST_HISTORY,
        **in_words(flow.policy),
    )
