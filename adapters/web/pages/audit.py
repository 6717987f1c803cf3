"""The head digest, verification, exports, and who did what."""

from datetime import timedelta

from starlette.datastructures import QueryParams
from starlette.responses import Response

from ....domain.errors import InvalidArgument
from ....domain.moments import When
from ..exports import ExportName, export_response
from ..request_context import Auditor, RequestContext
from .filters import chosen_in, filter_of
from .rendering import now_of, page_router, render

router = page_router()

ACTS_PER_PAGE = 100


@router.get("/audit")
def audit_page(ctx: Auditor) -> Response:
    head = ctx.ledger.head() if ctx.offers("head") else None
    return render(ctx, "audit.html", head=head, anchor="", report=None, complaint=None)


@router.post("/audit")
def verification_page(ctx: Auditor) -> Response:
    anchor, report, complaint = ctx.field("anchor").strip(), None, None
    try:
        report = ctx.verify(anchor or None)
    except InvalidArgument as error:
        complaint = str(error)
    context = {"head": ctx.ledger.head(), "anchor": anchor, "report": report, "complaint": complaint}
    return render(ctx, "audit.html", 422 if complaint else 200, **context)


@router.get("/audit/actions")
def actions_page(ctx: Auditor, by: str = "", since: str = "", until: str = "", after: int | None = None) -> Response:
    """Without a query it shows the last week, since a longer period reads more of the log."""
    if not ctx.request.query_params:
        since = f"{(now_of(ctx) - timedelta(days=7)).astimezone(ctx.zone):%Y-%m-%dT%H:%M}"
    period = _period(ctx, since, until)
    found = ctx.ledger.actions(by.strip() or None, *period, limit=ACTS_PER_PAGE + 1, after=after, zone=ctx.zone)
    asked = {"by": by.strip(), "since": since, "until": until, "period": period}
    return render(ctx, "acts.html", 200, acts=found[:ACTS_PER_PAGE], has_more=len(found) > ACTS_PER_PAGE, **asked)


@router.get("/audit/{file}")
def export_file(ctx: Auditor, file: ExportName, since: str = "", until: str = "", actor: str = "") -> Response:
    return export_response(ctx, file, *_period(ctx, since, until), actor or None)


def _period(ctx: RequestContext, since: str, until: str) -> tuple[When | None, When | None]:
    filter = filter_of(chosen_in(QueryParams(since=since, until=until)), ctx)
    return filter.get("since"), filter.get("until")
