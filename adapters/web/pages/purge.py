"""Erasing one execution's data, and keeping it from being erased."""

from starlette.responses import Response

from ..request_context import Admin, Named, RequestContext, see_other
from .forms import Form
from .rendering import page_router, render

router = page_router()


@router.get("/executions/{name}/purge")
def purge_page(ctx: Admin, id: Named) -> Response:
    return _purge_page(ctx, id, Form({}))


@router.post("/executions/{name}/purge")
def purge_confirmed(ctx: Admin, id: Named) -> Response:
    note = (form := Form.sent_by(ctx)).note()
    if form.errors:
        return _purge_page(ctx, id, form)
    ctx.ledger.purge(id, ctx.by, note, zone=ctx.zone)
    return see_other(ctx.url_of("executions", id))


@router.get("/executions/{name}/hold")
def hold_page(ctx: Admin, id: Named) -> Response:
    return _hold_page(ctx, id, Form({}))


@router.post("/executions/{name}/hold")
def hold_confirmed(ctx: Admin, id: Named) -> Response:
    note = (form := Form.sent_by(ctx)).note()
    if form.errors:
        return _hold_page(ctx, id, form)
    (ctx.ledger.release if form.text("do") == "release" else ctx.ledger.preserve)(id, ctx.by, note)
    return see_other(ctx.url_of("executions", id))


def _purge_page(ctx: RequestContext, id: str, form: Form) -> Response:
    refusal = ctx.ledger.outlook(id, zone=ctx.zone).refusals.get("purge")
    [result] = ctx.act_on_many("purge", [id], dry_run=True)  # It also knows of a hold on a child.
    refusal = refusal or (None if result.done else result.text)
    return render(ctx, "purge.html", 422 if form.errors else 200, id=id, refusal=refusal, form=form)


def _hold_page(ctx: RequestContext, id: str, form: Form) -> Response:
    return render(ctx, "hold.html", 422 if form.errors else 200, execution=ctx.ledger.get(id), form=form)
