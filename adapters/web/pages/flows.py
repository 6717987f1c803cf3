"""Flows: their switch, their pause, their versions and their retention; and the pause for the whole ledger."""

from collections import Counter, defaultdict

from starlette.responses import Response

from ....domain.enums import Status
from ..visits import Admin, Auditor, Named, see_other
from .policies import in_words
from .rendering import now_of, page_router, render

router = page_router()

PAGE = 50
_MOST_HISTORY = 50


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
        pauses=ledger.pauses(),
    )


@router.post("/pause")
def pause_form(visit: Admin) -> Response:
    (visit.ledger.pause if visit.field("paused") == "yes" else visit.ledger.resume)(visit.by, visit.note)
    return see_other(visit.url("flows"))


@router.post("/flows/{name}/switch")
def switch_form(visit: Admin, name: Named) -> Response:
    (visit.ledger.switch_on if visit.field("on") == "yes" else visit.ledger.switch_off)(name, visit.by, visit.note)
    return see_other(visit.url_of("flows", name))


@router.post("/flows/{name}/pause")
def pause_flow_form(visit: Admin, name: Named) -> Response:
    act = visit.ledger.pause_flow if visit.field("paused") == "yes" else visit.ledger.resume_flow
    act(name, visit.by, visit.note)
    return see_other(visit.url_of("flows", name))


@router.post("/flows/{name}/confirm-retention")
def confirm_retention_form(visit: Admin, name: Named) -> Response:
    visit.ledger.confirm_retention(name, visit.number("executions") or 0, visit.by, visit.note)
    return see_other(visit.url_of("flows", name))


@router.get("/pause")
def back_to_flows(visit: Auditor) -> Response:
    """A refused form leaves its address in the browser's history."""
    return see_other(visit.url("flows"))


@router.get("/flows/{name}/switch")
@router.get("/flows/{name}/pause")
@router.get("/flows/{name}/confirm-retention")
def back_to_flow(visit: Auditor, name: Named) -> Response:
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
        now=now_of(visit),
        flow=flow,
        totals=totals,
        history=history[::-1][:_MOST_HISTORY],
        has_older=len(history) > _MOST_HISTORY,
        **in_words(flow.policy),
    )
