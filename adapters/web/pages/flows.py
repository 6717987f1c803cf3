"""Flows: their switch, their versions and their policy; and the pause for the whole ledger."""

import inspect
from collections import Counter, defaultdict
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....domain.enums import Status
from ....domain.errors import Conflict, InvalidArgument
from ....domain.policy import presets
from ....domain.policy.model import Policy
from ....domain.wording.policies import describe_policy, slots
from ....projections.views.records import FlowInfo
from ..visits import Admin, Auditor, Named, Visit, see_other
from . import policy_form
from .rendering import page_router, render

router = page_router()

PAGE = 50
WHAT_IF_EXECUTIONS = 500
_MOST_WAITS = 16
_MOST_HISTORY = 50
_READY_PRESETS = {
    name: preset
    for name, preset in presets.BY_NAME.items()
    if all(each.default is not each.empty for each in inspect.signature(preset).parameters.values())
}


@router.get("/flows")
def flows_page(visit: Auditor, q: str = "", after: str = "") -> Response:
    ledger = visit.ledger
    names = [name for name in ledger.flow_names() if q.strip().casefold() in name.casefold()]
    later = [name for name in names if name > after]
    totals = defaultdict[str, Counter[Status]](Counter)
    for count in ledger.counts():
        totals[count.flow][count.status] += count.executions
    return render(
        visit,
        "flows.html",
        flows=[ledger.flow(name) for name in later[:PAGE]],
        matching=len(names),
        has_more=len(later) > PAGE,
        totals=totals,
        q=q,
        after=after,
        paused=ledger.is_paused(),
    )


@router.post("/pause")
def pause_form(visit: Admin) -> Response:
    (visit.ledger.pause if visit.field("paused") == "yes" else visit.ledger.resume)(visit.by)
    return see_other(visit.url("flows"))


@router.post("/flows/{name}/switch")
def switch_form(visit: Admin, name: Named) -> Response:
    (visit.ledger.switch_on if visit.field("on") == "yes" else visit.ledger.switch_off)(name, visit.by)
    return see_other(visit.url_of("flows", name))


@router.get("/flows/{name}/policy")
def policy_page(visit: Auditor, name: Named, preset: str | None = None) -> Response:
    flow = visit.ledger.flow(name)
    if preset is not None and preset not in _READY_PRESETS:
        raise HTTPException(404, f"There is no such preset. Known: {', '.join(_READY_PRESETS)}.")
    policy = flow.policy if preset is None else _READY_PRESETS[preset]()
    return _policy_page(visit, flow, flow.version, policy_form.values_of(policy))


@router.post("/flows/{name}/policy")
def policy_form_sent(visit: Admin, name: Named) -> Response:
    flow, values = visit.ledger.flow(name), policy_form.values_in(visit.form)
    version = visit.number("version") or 0
    if visit.field("do") != "save":
        return _policy_page(visit, flow, version, values)
    try:
        policy = policy_form.policy_from(values, flow.policy)
        visit.ledger.set_policy(name, policy, visit.by, expected_version=version)
    except Conflict:
        complaint = f"The flow moved to version {flow.version} while you edited. Check the preview, then save again."
        return _policy_page(visit, flow, flow.version, values, complaint)
    except InvalidArgument:
        return _policy_page(visit, flow, version, values)
    return see_other(visit.url_of("flows", name))


@router.get("/flows/{name:path}")
def flow_page(visit: Auditor, name: Named, older: int | None = None) -> Response:
    ledger, totals = visit.ledger, Counter[Status]()
    flow = ledger.flow(name)
    for count in ledger.counts(name):
        totals[count.status] += count.executions
    history = [each for each in ledger.flow_history(name, zone=visit.zone) if older is None or each.position < older]
    return render(
        visit,
        "flow.html",
        now=ledger.now(),
        flow=flow,
        totals=totals,
        history=history[::-1][:_MOST_HISTORY],
        has_older=len(history) > _MOST_HISTORY,
        **_in_words(flow.policy),
    )


def _policy_page(
    visit: Visit, flow: FlowInfo, version: int, values: policy_form.Values, conflict: str | None = None
) -> Response:
    preview: dict[str, Any] = {"policy": None, "what_if": None, "complaint": conflict}
    try:
        policy = policy_form.policy_from(values, flow.policy)
    except InvalidArgument as error:
        preview["complaint"] = str(error).removeprefix("Policy: ")
    else:
        preview |= _in_words(policy)
        if policy != flow.policy:
            preview["what_if"] = visit.ledger.what_if(flow.name, policy, limit=WHAT_IF_EXECUTIONS)
    status = 409 if conflict else 422 if preview["complaint"] else 200
    form = {"version": version, "values": values, "groups": policy_form.groups(), "presets": list(_READY_PRESETS)}
    return render(visit, "policy.html", status, flow=flow, **form, **preview)


def _in_words(policy: Policy) -> dict[str, Any]:
    return {"policy": policy, "sentences": describe_policy(policy), "schedule": slots(policy, _MOST_WAITS)}
