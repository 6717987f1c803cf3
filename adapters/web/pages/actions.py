"""Rerun, cancel, resolve and purge. Each is previewed first, and then done to just those that the preview accepted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....scheduler.commands.executions import BulkResult
from ..visits import Admin, Named, Operator, Visit, see_other
from .filters import chosen_in, filter_of
from .rendering import page_router, render

router = page_router()

_IDS = TypeAdapter(list[str])


@router.post("/actions/preview")
def preview_page(visit: Operator) -> Response:
    ids, rest_after = [str(id) for id in visit.form.getlist("id")], None
    if visit.field("all"):
        filter = filter_of(chosen_in(QueryParams(visit.field("filters"))), visit.zone)
        ids, rest_after = visit.matching(filter, visit.number("after"))
    results = visit.act_on_many(visit.field("action"), ids, dry_run=True)
    willing = _IDS.dump_json([result.id for result in results if result.done]).decode()
    return _results_page(visit, results, previewing=True, ids=willing, rest_after=rest_after)


@router.post("/actions")
def action_confirmed(visit: Operator) -> Response:
    try:
        ids = _IDS.validate_json(visit.field("ids"))
    except ValidationError:
        raise HTTPException(422, "The list of executions is damaged. Select them again.") from None
    results = visit.act_on_many(visit.field("action"), ids, note=visit.field("note").strip() or None)
    if visit.field("alone") and len(results) == 1 and results[0].done:
        return see_other(visit.url_of("executions", ids[0]))
    return _results_page(visit, results, previewing=False, rest_after=visit.number("rest_after"))


@router.get("/executions/{name}/purge")
def purge_page(visit: Admin, id: Named) -> Response:
    return render(visit, "purge.html", id=id, refusal=visit.ledger.outlook(id).refusals.get("purge"))


@router.post("/executions/{name}/purge")
def purge_confirmed(visit: Admin, id: Named) -> Response:
    visit.ledger.purge(id, visit.by)
    return see_other(visit.url_of("executions", id))


def _results_page(visit: Visit, results: Sequence[BulkResult], **context: Any) -> Response:
    refused = defaultdict[str, list[BulkResult]](list)
    for result in results:
        if not result.done:
            refused[result.reason].append(result)
    filters = chosen_in(QueryParams(visit.field("filters")))
    alone = bool(visit.field("alone")) and len(results) == 1
    return render(
        visit,
        "action.html",
        action=visit.field("action"),
        done=[result for result in results if result.done],
        refused=refused,
        total=len(results),
        repeats=Counter(step for result in results for step in result.repeats),
        alone=alone,
        back=visit.url_of("executions", results[0].id) if alone else visit.url("executions", **filters),
        **context,
    )
