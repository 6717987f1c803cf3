"""Erasing one execution's data, and keeping it from being erased."""

from starlette.responses import Response

from ..visits import Admin, Named, Visit, see_other
from .forms import Form
from .rendering import page_router, render

router = page_router()


@router.get("/executions/{name}/purge")
def purge_page(visit: Admin, id: Named) -> Response:
    return _purge_page(visit, id, Form({}))


@router.post("/executions/{name}/purge")
def purge_confirmed(visit: Admin, id: Named) -> Response:
    note = (form := Form.sent_by(visit)).note()
    if form.errors:
        return _purge_page(visit, id, form)
    visit.ledger.purge(id, visit.by, note, zone=visit.zone)
    return see_other(visit.url_of("executions", id))


@router.get("/executions/{name}/hold")
def hold_page(visit: Admin, id: Named) -> Response:
    return _hold_page(visit, id, Form({}))


@router.post("/executions/{name}/hold")
def hold_confirmed(visit: Admin, id: Named) -> Response:
    note = (form := Form.sent_by(visit)).note()
    if form.errors:
        return _hold_page(visit, id, form)
    (visit.ledger.release if form.text("do") == "release" else visit.ledger.preserve)(id, visit.by, note)
    return see_other(visit.url_of("executions", id))


def _purge_page(visit: Visit, id: str, form: Form) -> Response:
    refusal = visit.ledger.outlook(id, zone=visit.zone).refusals.get("purge")
    [result] = visit.act_on_many("purge", [id], dry_run=True)  # It also knows of a hold on a child.
    refusal = refusal or (None if result.done else result.text)
    return render(visit, "purge.html", 422 if form.errors else 200, id=id, refusal=refusal, form=form)


def _hold_page(visit: Visit, id: str, form: Form) -> Response:
    return render(visit, "hold.html", 422 if form.errors else 200, execution=visit.ledger.get(id), form=form)
