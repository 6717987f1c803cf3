"""The first page: what needs a person, what is coming, and whether anything is working."""

from collections import Counter
from heapq import nlargest
from typing import Literal

from starlette.responses import Response

from ....domain.enums import Status
from ..visits import Auditor
from .pictures import activity_chart
from .rendering import now_of, page_router, render

router = page_router()

NEEDS_A_PERSON = (Status.FAILED, Status.PARTIAL)
_ROWS = 6
_PERIODS = {"24h": (24, 1), "7d": (7 * 24, 6), "30d": (30 * 24, 24)}  # Hours in all, and in one bar.


@router.get("/")
def overview_page(visit: Auditor, period: Literal["24h", "7d", "30d"] = "24h") -> Response:
    ledger, totals = visit.ledger, Counter[Status]()
    counts, workers = ledger.counts(), ledger.workers() if visit.offers("workers") else None
    for count in counts:
        totals[count.status] += count.executions
    causes = [count for count in counts if count.status in NEEDS_A_PERSON]
    hours, hours_per_bar = _PERIODS[period]
    return render(
        visit,
        "overview.html",
        now=now_of(visit),
        totals=totals,
        needs_a_person=NEEDS_A_PERSON,
        causes=nlargest(_ROWS, causes, key=lambda count: count.executions),
        more_causes=max(len(causes) - _ROWS, 0),
        due=ledger.due(limit=_ROWS),
        chart=activity_chart(ledger.activity(hours), hours_per_bar) if visit.offers("activity") else None,
        period=period,
        periods=list(_PERIODS),
        workers=workers,
        unattended_since=ledger.work_due_since() if workers == [] else None,
        pauses=ledger.pauses(),
    )
