"""The list of executions."""

from collections import Counter
from contextlib import suppress

from starlette.responses import Response

from ....domain.enums import ErrorKind, Status
from ....domain.errors import InvalidArgument, UnknownExecution
from ....projections.views.records import Summary
from ...sql.queries.list_queries import Count
from ..visits import Auditor, Visit, see_other
from .filters import Chosen, chosen_in, filter_of
from .rendering import page_router, render

router = page_router()

PAGE = 50
_MOST_SUGGESTIONS = 200


@router.get("/executions")
def executions_page(visit: Auditor, q: str = "", older: int | None = None, newer: int | None = None) -> Response:
    ledger, chosen = visit.ledger, chosen_in(visit.request.query_params)
    if found := _search(visit, q, chosen):
        return found
    rows: list[Summary] = []
    counts: list[Count] = []
    has_more, complaint = False, f"No execution has the id “{q}”. For a label, type name=value." if q else None
    try:
        filter = filter_of(chosen, visit.zone)
        rows, has_more = visit.page(filter, PAGE, newer or older, oldest_first=bool(newer))
        counts = ledger.counts(filter["flow"])
    except InvalidArgument as error:
        complaint = str(error)
    totals = Counter[Status]()
    for count in counts:
        if set(chosen["step"]) <= {count.step} and set(chosen["error"]) <= {count.error, str(count.error_status)}:
            totals[count.status] += count.executions
    # Counts are kept by flow, status and cause. Counting by anything else would grow with the ledger.
    countable = not (chosen["label"] or chosen["since"] or chosen["until"])
    return render(
        visit,
        "executions.html",
        now=ledger.now(),
        rows=rows[::-1] if newer else rows,
        chosen=chosen,
        q=q,
        complaint=complaint,
        statuses=[status for status in Status if totals[status] or status in chosen["status"]],
        totals=totals if countable else None,
        matching=sum(totals[each] for each in totals if each in (chosen["status"] or totals)) if countable else None,
        flows=sorted({count.flow for count in counts})[:_MOST_SUGGESTIONS],
        steps=sorted({count.step for count in counts if count.step})[:_MOST_SUGGESTIONS],
        errors=[*sorted({str(count.error_status) for count in counts if count.error_status}), *ErrorKind],
        has_newer=has_more if newer else older is not None,
        has_older=bool(newer) or has_more,
    )


def _search(visit: Visit, words: str, chosen: Chosen) -> Response | None:
    """An id opens its execution; `name=value` becomes a filter by that label."""
    for id in dict.fromkeys((words, words.strip())) if words else ():
        with suppress(UnknownExecution):
            return see_other(visit.url_of("executions", visit.ledger.get(id).id))
    if "=" in words:
        name = words.strip().partition("=")[0]
        others = [label for label in chosen["label"] if label.partition("=")[0] != name]
        return see_other(visit.url("executions", **chosen | {"label": [*others, words.strip()]}))
    return None
