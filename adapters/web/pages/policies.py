"""Editing a flow's policy, and the ledger's default one."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....domain.errors import Conflict, InvalidArgument, OutsideScope
from ....domain.policy.contradictions import examine, handler_problem
from ....domain.policy.model import Policy
from ....domain.wording.policies import describe_policy, slots
from ..access import Role
from ..request_context import Admin, Auditor, Named, RequestContext, see_other
from . import policy_form
from .forms import Form
from .policy_errors import NOWHERE, ErrorPlacer
from .policy_presets import offered, preset_of
from .rendering import page_router, render

router = page_router()

WHAT_IF_EXECUTIONS = 500
_MOST_WAITS = 16


@router.get("/flows/{name}/policy")
def policy_page(ctx: Auditor, name: Named, preset: str = "") -> Response:
    return _Editor(ctx, name).begin(preset)


@router.post("/flows/{name}/policy")
def policy_form_sent(ctx: Admin, name: Named) -> Response:
    ctx.require(Role.ADMIN, "set_policy")
    return _Editor(ctx, name).go_on()


@router.get("/default-policy")
def default_policy_page(ctx: Auditor, preset: str = "") -> Response:
    return _Editor(ctx, None).begin(preset)


@router.post("/default-policy")
def default_policy_form_sent(ctx: Admin) -> Response:
    return _Editor(ctx, None).go_on()


def in_words(policy: Policy) -> dict[str, Any]:
    return {"policy": policy, "sentences": describe_policy(policy), "schedule": slots(policy, _MOST_WAITS)}


class _Editor:
    """One request's work on the form. Without a flow's name, it edits the default."""

    def __init__(self, ctx: RequestContext, name: str | None) -> None:
        self._ctx = ctx
        self._flow = None if name is None else ctx.ledger.flow(name)
        self._in_force = self._flow.policy if self._flow else ctx.ledger.default_policy
        self._values, self._form = policy_form.values_of(self._in_force), Form({})
        self._chosen, self._preset, self._ranges = "", preset_of(self._in_force), self._in_force.ranges
        self._meanwhile: dict[str, Any] | None = None

    def begin(self, preset: str) -> Response:
        self._start_from(preset)
        return self._page(self._checked())

    def go_on(self) -> Response:
        ctx = self._ctx
        self._values, self._form = policy_form.values_in(ctx.form), Form.sent_by(ctx)
        self._choose(ctx.field("preset"))
        self._take_in_other_edits()
        self._start_from(ctx.field("start_from"))
        policy, note = self._checked(), self._form.note()
        if ctx.field("do") != "save" or policy is None or self._form.errors or self._meanwhile:
            return self._page(policy)
        try:
            return self._save(policy, note)
        except Conflict:
            # It was edited since this request read it.
            return _Editor(ctx, self._flow.name if self._flow else None).go_on()
        except (InvalidArgument, OutsideScope) as error:
            self._form.errors.setdefault(*self._placer().placed(str(error)))
            return self._page(policy)

    def _save(self, policy: Policy, note: str | None) -> Response:
        ctx, flow = self._ctx, self._flow
        if flow is None:
            ctx.ledger.set_default_policy(policy, ctx.by, note, expected=self._in_force)
            return see_other(ctx.url("flows"))
        ctx.ledger.set_policy(flow.name, policy, ctx.by, note, expected_version=flow.version)
        return see_other(ctx.url_of("flows", flow.name))

    def _choose(self, preset: str) -> None:
        """Another preset brings its own ranges. The one in force keeps the installation's."""
        if not preset:
            return
        if preset not in offered():
            raise HTTPException(404, f"There is no such preset. Known: {', '.join(offered())}.")
        self._chosen, self._preset = preset, offered()[preset]
        is_same = self._preset.policy.name == self._in_force.name
        self._ranges = self._in_force.ranges if is_same else self._preset.policy.ranges

    def _start_from(self, preset: str) -> None:
        if preset:
            former = self._preset
            self._choose(preset)
            self._values = self._preset.applied_to(self._values, former)

    def _take_in_other_edits(self) -> None:
        """What others have saved since the form was drawn stays, wherever nothing else was typed."""
        ctx, flow, version = self._ctx, self._flow, self._form.number("version") or 0
        drawn_from = self._in_force if flow is None or flow.version == version else Policy()
        with suppress(ValidationError):
            drawn_from = Policy.model_validate_json(ctx.field("drawn_from"))
        if drawn_from == self._in_force:
            return
        before, saved = policy_form.values_of(drawn_from), policy_form.values_of(self._in_force)
        self._values = policy_form.merged(before, self._values, saved)
        by_both = {*policy_form.changed(before, saved)} & {*policy_form.changed(saved, self._values)}
        history = ctx.ledger.flow_history(flow.name) if flow else []
        self._meanwhile = {
            "differences": policy_form.differences(drawn_from, self._in_force),
            "edits": [
                each
                for each in history
                if each.flow_version > version and any(it.path.startswith("policy.") for it in each.changes)
            ],
            "contested": {
                each.title: each.shown(self._values[each.name])
                for each in policy_form.all_controls()
                if each.name in by_both
            },
        }

    def _controls(self) -> list[policy_form.Control]:
        first = self._preset.controls(self._ranges)
        return first + [each for each in policy_form.all_controls() if each.name not in self._preset.asks_for]

    def _placer(self) -> ErrorPlacer:
        return ErrorPlacer(self._controls(), policy_form.changed(policy_form.values_of(self._in_force), self._values))

    def _checked(self) -> Policy | None:
        """Notes each error at its field. None if the form is no policy at all."""
        flow, placer, policy = self._flow, self._placer(), None
        limits = {name: getattr(self._in_force, name) for name in policy_form.READ_ONLY}
        base = self._preset.policy.model_copy(update=limits) if self._chosen else self._in_force
        try:
            policy = policy_form.policy_from(self._values, base, self._ranges)
        except ValidationError as error:
            errors = list(placer.of(error))
        else:
            texts = examine(policy, flow.definition.steps if flow else None).contradictions
            may_be_hidden = self._ctx.is_scoped and policy.on_error_flow == self._in_force.on_error_flow
            if policy.on_error_flow and not may_be_hidden:
                known = self._ctx.ledger.flow_names()
                texts += filter(None, [handler_problem(policy, flow.name if flow else None, known)])
            errors = list(map(placer.placed, texts))
        for name, text in errors:
            self._form.errors.setdefault(name, text)
        return policy

    def _page(self, policy: Policy | None) -> Response:
        ctx, flow, errors = self._ctx, self._flow, self._form.errors
        preview: dict[str, Any] = {"policy": None, "what_if": None, "never_apply": [], "sentences": []}
        if policy:
            preview |= in_words(policy)
            never_apply = examine(policy, flow.definition.steps if flow else None).never_apply
            preview["never_apply"] = list(map(self._placer().in_plain_words, never_apply))
            preview["differences"] = policy_form.differences(self._in_force, policy)
            if flow and policy != flow.policy:
                preview["what_if"] = ctx.ledger.what_if(flow.name, policy, limit=WHAT_IF_EXECUTIONS, zone=ctx.zone)
        is_sent = ctx.request.method == "POST"
        is_refused = is_sent and ctx.field("do") == "save"
        return render(
            ctx,
            "policy.html",
            409 if is_refused and self._meanwhile else 422 if is_sent and errors else 200,
            flow=flow,
            in_force=self._in_force,
            presets=offered(),
            preset=self._preset,
            is_adjusted=self._preset.is_adjusted_in(self._values),
            chosen=self._chosen,
            first=self._preset.controls(self._ranges),
            groups=policy_form.groups(),
            titles={each.name: each.title for each in self._controls()},
            values=self._values,
            form=self._form,
            complaint=errors.pop(NOWHERE, ""),
            meanwhile=self._meanwhile,
            is_refused=is_refused,
            is_live_preview=is_sent and not (ctx.field("do") or ctx.field("start_from")),
            **preview,
        )
