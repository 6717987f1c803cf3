"""Setting or removing one execution's label."""

from starlette.responses import Response

from ....domain.errors import NotAllowed
from ....domain.names import checked_labels
from ..request_context import Named, Operator, RequestContext, see_other
from .forms import Form
from .rendering import page_router, render

router = page_router()


@router.get("/executions/{name}/label")
def label_page(ctx: Operator, id: Named) -> Response:
    return _page(ctx, id, Form({}))


@router.post("/executions/{name}/label")
def label_form_sent(ctx: Operator, id: Named) -> Response:
    form = Form.sent_by(ctx)
    name, value, note = form.text("name").strip(), form.text("value").strip() or None, form.note()
    with form.checking("name"):
        checked_labels({name: "any"})
    if not form.errors:
        try:
            with form.checking("value"):
                if ctx.ledger.set_label(id, name, value, ctx.by, note) or value:
                    return see_other(ctx.url_of("executions", id))
                form.errors["name"] = "It has no such label to remove. To add one, give it a value."
        except NotAllowed as refusal:
            form.errors["name"] = str(refusal)
    return _page(ctx, id, form)


def _page(ctx: RequestContext, id: str, form: Form) -> Response:
    return render(ctx, "label.html", 422 if form.errors else 200, execution=ctx.ledger.get(id), form=form)
