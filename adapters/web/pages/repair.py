"""Rerunning or replaying one execution, with corrections. A confirmation does just what its preview showed."""

import secrets
from typing import Any, Literal

import orjson
from starlette.responses import Response

from ....projections.views.changes import differences
from ....projections.views.plan import Plan
from ....projections.views.records import Execution
from ....scheduler.commands.executions import ALREADY_DONE, BulkResult
from ...ledger.repairing import Correction
from ..request_context import Named, Operator, RequestContext, see_other
from .forms import EDITED_SINCE_PREVIEW, Form, digest
from .rendering import page_router, render

router = page_router()

MAX_EDITED_BYTES = 1_000_000
"""The form is sent again for each preview, and must stay within the limit on a request's body."""

Action = Literal["rerun", "replay"]
_OUTPUT = "output:"


@router.get("/executions/{name}/repair")
def repair_page(ctx: Operator, id: Named, action: Action = "rerun", from_step: str = "") -> Response:
    return _Repair(ctx, id, Form({"action": action, "from_step": from_step})).page()


@router.post("/executions/{name}/repair")
def repair_form_sent(ctx: Operator, id: Named) -> Response:
    form = Form.sent_by(ctx)
    repair = _Repair(ctx, id, form)
    if form.text("do") != "confirm" or form.errors:
        return repair.page()
    if form.text("previewed") != repair.digest or (as_of := form.previewed_at()) is None:
        return repair.page(EDITED_SINCE_PREVIEW)
    command_id = f"console-{digest(form.text('token'))}"
    result = repair.request(note=repair.note, unchanged_since=as_of, command_id=command_id)
    if (result.done or result.reason == ALREADY_DONE) and (granted := ctx.ledger.list(granted_by=command_id)):
        return see_other(ctx.url_of("executions", granted[0].id))
    return repair.page(f"Nothing was done. {result.text}")


class _Repair:
    def __init__(self, ctx: RequestContext, id: str, form: Form) -> None:
        self._ctx, self._id, self._form = ctx, id, form
        self._action: Action = "replay" if form.text("action") == "replay" else "rerun"
        self._correction = Correction(from_step=form.text("from_step") or None, input=self._edited_input())
        if self._action == "rerun":
            given = [name for name in form.values if name.startswith(_OUTPUT) and form.has(name)]
            self._correction["outputs"] = {name.removeprefix(_OUTPUT): form.json(name) for name in given}
            self._correction["new_keys"] = form.has("new_keys")
        self.note, self.digest = form.note(), digest(self._action, self._correction)

    def _edited_input(self) -> Any:
        """None if it is as it was shown, so that it cannot take back a correction that someone has made since."""
        form = self._form
        input = form.json("input")
        if "input" in form.errors or not form.has("input") or digest(input) == form.text("shown"):
            return None
        if input is None:
            form.errors["input"] = "An input cannot be corrected to null. Empty the field to leave it as it is."
        return input

    def request(self, **options: Any) -> BulkResult:
        """The call for many, since it alone can be told to leave alone one that has changed."""
        return self._ctx.act_on_many(self._action, [self._id], **self._correction, **options)[0]

    def page(self, conflict: str | None = None) -> Response:
        ctx, form = self._ctx, self._form
        if conflict or (as_of := form.previewed_at()) is None:  # Taken before all that is shown is read.
            as_of = ctx.act_on_many(self._action, [self._id], dry_run=True)[0].as_of
        execution = ctx.ledger.get(self._id, zone=ctx.zone)
        input, plan = self._correction["input"], self._plan()
        if input is None and "input" not in form.errors and (form.has("input") or "shown" not in form.values):
            form.values |= {"input": _editable(execution), "shown": digest(execution.input)}
        definition = ctx.ledger.flow(execution.flow).definition
        takers = definition.undo_steps.values() if execution.undoing else definition.steps
        given = self._correction.get("outputs") or {}
        return render(
            ctx,
            "repair.html",
            422 if form.errors else 409 if conflict else 200,
            execution=execution,
            pauses=ctx.ledger.pauses(execution.flow),
            action=self._action,
            form=form,
            steps=list(definition.places),
            output_steps=list(dict.fromkeys([*(step.name for step in takers if not step.background), *given])),
            plan=plan,
            changes=[] if input is None or not plan else list(differences("input", execution.input, input, True)),
            conflict="Nothing was done. Correct the marked fields." if conflict and form.errors else conflict,
            confirmation={"as_of": as_of, "previewed": self.digest, "token": secrets.token_hex(16)},
        )

    def _plan(self) -> Plan | None:
        """None if a field is at fault. Each is then tried alone, to find which."""
        ctx, form, correction = self._ctx, self._form, self._correction

        def plan_with(field: str, part: Correction) -> Plan | None:
            with form.checking(field):
                return ctx.ledger.plan(self._id, replay=self._action == "replay", zone=ctx.zone, **part)
            return None

        if not form.errors and (plan := plan_with("", correction)):
            return plan
        plan_with("from_step", {"from_step": correction["from_step"]})
        plan_with("input", {"input": correction["input"]})
        for step, output in (correction.get("outputs") or {}).items():
            plan_with(_OUTPUT + step, {"outputs": {step: output}})
        if len(form.errors) > 1:
            form.errors.pop("", None)
        return None


def _editable(execution: Execution) -> str:
    if execution.purged or execution.encrypted or len(orjson.dumps(execution.input)) > MAX_EDITED_BYTES:
        return ""
    indented = orjson.dumps(execution.input, option=orjson.OPT_INDENT_2)
    return (indented if len(indented) <= MAX_EDITED_BYTES else orjson.dumps(execution.input)).decode()
