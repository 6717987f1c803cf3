"""The head digest, verification and exports."""

from starlette.responses import Response

from ....domain.errors import InvalidArgument
from ..exports import ExportName, export_response
from ..visits import Auditor
from .rendering import page_router, render

router = page_router()


@router.get("/audit")
def audit_page(visit: Auditor) -> Response:
    return render(visit, "audit.html", head=visit.ledger.head(), anchor="", report=None, complaint=None)


@router.post("/audit")
def verification_page(visit: Auditor) -> Response:
    anchor, report, complaint = visit.field("anchor").strip(), None, None
    try:
        report = visit.verify(anchor or None)
    except InvalidArgument as error:
        complaint = str(error)
    context = {"head": visit.ledger.head(), "anchor": anchor, "report": report, "complaint": complaint}
    return render(visit, "audit.html", 422 if complaint else 200, **context)


@router.get("/audit/{file}")
def export_file(visit: Auditor, file: ExportName) -> Response:
    return export_response(visit.ledger, file)
