"""The first page: what needs a person, what is coming, and whether anything is working."""

from heapq import nlargest
from typing import Literal

from starlette.responses import Response

from ....domain.enums import Status
from ...sql.queries.list_queries import by_status
from ..request_context import Auditor
from .pictures import activity_chart
from .rendering import now_of, page_router, render

router = page_router()

NEEDS_A_PERSON = (Status.FAILED, Status.PARTIAL)
_ROWS = 6
_PERIODS = {"24h": (24, 1), "7d": (7 * 24, 6), "30d": (30 * 24, 24)}  # Hours in all, and in one bar.


@router.get("/")
def overview_page(ctx: Auditor, period: Literal["24h", "7d", "30d"] = "24h") -> Response:
    ledger = ctx.ledger
    counts, workers = ledger.counts(), ledger.workers() if ctx.offers("workers") else None
    causes = [count for count in counts if count.status in NEEDS_A_PERSON]
    hours, hours_per_bar = _PERIODS[period]
    return render(
        ctx,
        "overview.html",
        now=now_of(ctx),
        totals=by_status(counts),
        needs_a_person=NEEDS_A_PERSON,
        causes=nlargest(_ROWS, causes, key=lambda count: count.executions),
        more_causes=max(len(causes) - _ROWS, 0),
        due=ledger.due(limit=_ROWS),
        chart=activity_chart(ledger.activity(hours), hours_per_bar) if ctx.offers("activity") else None,
        period=period,
        periods=list(_PERIODS),
        workers=workers,
        unattended_since=ledger.work_due_since() if workers == [] else None,
        pauses=ledger.pauses(),
    )
