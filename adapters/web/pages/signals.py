"""Answering an execution's wait for a signal, as the person who is signed in."""

from collections.abc import Sequence

from starlette.responses import Response

from ....domain.errors import NotAllowed
from ....projections.views.records import Execution
from ....projections.views.timeline import Entry
from ..request_context import Auditor, Named, Operator, see_other
from .forms import Form, digest
from .rendering import page_router, render

router = page_router()


def signal_form(execution: Execution, entries: Sequence[Entry]) -> Form | None:
    """None unless it waits for a signal that has not come. The key is the wait's, so a wait takes only one answer."""
    wait = next((entry.facts for entry in reversed(entries) if entry.event == "WaitStarted"), None)
    if not wait or wait.get("children") or execution.waiting_for is None or execution.waiting_for in execution.signals:
        return None
    key = f"console-{digest(wait['step'], wait['attempt'], wait['visit'])}"
    return Form({"signal": execution.waiting_for, "key": key})


@router.get("/executions/{name}/signal")
def back_to_execution(ctx: Auditor, id: Named) -> Response:
    """A refused form leaves its address in the browser's history."""
    return see_other(ctx.url_of("executions", id))


@router.post("/executions/{name}/signal")
def signal_form_sent(ctx: Operator, id: Named) -> Response:
    ledger, form, conflict = ctx.ledger, Form.sent_by(ctx), None
    payload, note, key = form.json("payload"), form.note(), form.text("key")
    execution, entries = ledger.get(id), ledger.timeline(id)
    # A signal for a wait that is over would be kept, and would answer a later one that nobody has seen.
    is_open = (asked := signal_form(execution, entries)) is not None and asked.text("key") == key
    if is_open and not form.errors:
        try:
            with form.checking("payload"):
                if ledger.signal(id, execution.waiting_for or "", payload, key, by=ctx.by, note=note):
                    return see_other(ctx.url_of("executions", id))
                is_open, entries = False, ledger.timeline(id)
        except NotAllowed as refusal:
            conflict = str(refusal)
    if not is_open:
        answer = next((it for it in entries if it.event == "SignalReceived" and it.facts.get("key") == key), None)
        if answer and not form.errors and (answer.by, answer.payload, answer.note) == (ctx.by, payload, note):
            return see_other(ctx.url_of("executions", id))
        conflict = f"{answer.by} has answered this wait already." if answer else "This wait is over, or has its signal."
    return render(ctx, "signal.html", 409 if conflict else 422, id=id, form=form, conflict=conflict)
