"""The list of executions."""

from collections import Counter
from contextlib import suppress

from starlette.responses import Response

from ....domain.enums import ErrorKind, Reason, Status
from ....domain.errors import InvalidArgument, UnknownExecution
from ....projections.views.records import Summary
from ...sql.queries.list_queries import Count, Filter, by_status, has_cause
from ..request_context import Auditor, RequestContext, see_other
from .filters import TAGS, Chosen, check_all_used, chosen_in, filter_of
from .rendering import now_of, page_router, render

router = page_router()

PAGE = 50
_MOST_SUGGESTIONS = 200


@router.get("/executions")
def executions_page(ctx: Auditor, q: str = "", older: int | None = None, newer: int | None = None) -> Response:
    ledger, chosen = ctx.ledger, chosen_in(ctx.request.query_params)
    if found := _search(ctx, q, chosen):
        return found
    filter = Filter()
    rows: list[Summary] = []
    counts: list[Count] = []
    has_more, complaint, totals = False, None, Counter[Status]()
    if q.strip():
        complaint = f"No execution has “{q}” as its id, lookup value or error type. For a label, type name=value."
    try:
        check_all_used(ctx.request.query_params, "q")
        filter = filter_of(chosen, ctx)
        if not complaint:
            rows, has_more = ctx.page(filter, PAGE, newer or older, oldest_first=bool(newer))
        counts = ledger.counts(filter["flow"])
        totals = by_status(each for each in counts if has_cause(filter, each.step, each.error, each.error_status))
    except InvalidArgument as error:
        complaint = str(error)
    # Counts are kept by flow, status and cause. Counting by anything else would grow with the ledger.
    countable = not (complaint or any(chosen[name] for name in (*TAGS, "since", "until")))
    return render(
        ctx,
        "executions.html",
        now=now_of(ctx),
        pauses=ledger.pauses(chosen["flow"][-1] if chosen["flow"] else None),
        rows=rows[::-1] if newer else rows,
        chosen=chosen,
        filter=filter,
        q=q,
        complaint=complaint,
        statuses=[status for status in Status if totals[status] or status in chosen["status"]],
        totals=totals if countable else None,
        matching=sum(totals[each] for each in totals if each in (chosen["status"] or totals)) if countable else None,
        flows=sorted({count.flow for count in counts})[:_MOST_SUGGESTIONS],
        steps=sorted({count.step for count in counts if count.step})[:_MOST_SUGGESTIONS],
        errors=[*sorted({str(count.error_status) for count in counts if count.error_status}), *ErrorKind],
        reasons=sorted(Reason),
        has_newer=has_more if newer else older is not None,
        has_older=bool(newer) or has_more,
    )


def _search(ctx: RequestContext, words: str, chosen: Chosen) -> Response | None:
    """An id opens its execution. Other words become the first filter that they could be and that finds any."""
    for id in dict.fromkeys((words, words.strip())) if words else ():
        with suppress(UnknownExecution):
            return see_other(ctx.url_of("executions", ctx.ledger.get(id).id))
    if not (words := words.strip()):
        return None
    fields = sorted({field for flow in ctx.ledger.flows() for field in flow.definition.lookup})
    name, is_pair, _ = words.partition("=")
    pairs = [("lookup", words)] * (name in fields) + [("label", words)] if is_pair else []
    values = [("lookup", f"{field}={words}") for field in fields]
    for kind, value in (*pairs, *values, ("reason", words), ("error_type", words)):
        with suppress(InvalidArgument):
            if ctx.ledger.list(limit=1, **filter_of({name: [] for name in chosen} | {kind: [value]}, ctx)):
                return _filtered_by(ctx, chosen, kind, value)
    return _filtered_by(ctx, chosen, *pairs[0]) if pairs else None


def _filtered_by(ctx: RequestContext, chosen: Chosen, kind: str, value: str) -> Response:
    others = [each for each in chosen[kind] if "=" in each and each.partition("=")[0] != value.partition("=")[0]]
    return see_other(ctx.url("executions", **chosen | {kind: [*others, value]}))
