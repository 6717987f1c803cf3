"""The ledger as a whole: its workers, its audit, its metrics and health, and this API's description."""

from dataclasses import dataclass

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from ....projections.views.records import PauseInfo
from ....projections.views.timeline import Entry
from ...audit.verifying import Verification
from ...ledger.reading import WorkerInfo
from ..exports import ExportName, export_response
from ..visits import Admin, Auditor, Visit
from .executions import Limit
from .flows import Pause
from .replies import Body, api_router, reply
from .values import Moment

router = api_router("Ledger", prefix="")
unguarded = APIRouter(tags=["Ledger"])


class Anchor(Body):
    anchor: str | None = None


@dataclass(frozen=True)
class Workers:
    workers: list[WorkerInfo]
    paused: bool
    pauses: list[PauseInfo]  # Who paused the ledger or a flow, and when.


@dataclass(frozen=True)
class Acts:
    actions: list[Entry]
    next: int | None  # To pass as `after`; None on the last page.


@dataclass(frozen=True)
class Head:
    head: str


@dataclass(frozen=True)
class Health:
    ok: bool


@router.get("/api/workers", response_model=Workers)
def workers(visit: Auditor) -> Response:
    return reply(Workers(visit.ledger.workers(), visit.ledger.is_paused(), visit.ledger.pauses()))


@router.put("/api/pause", response_model=Workers)
def pause(visit: Admin, body: Pause) -> Response:
    """While paused, no worker claims anything. Attempts under way go on."""
    (visit.ledger.pause if body.paused else visit.ledger.resume)(visit.by, body.note)
    return workers(visit)


@router.get("/api/head", response_model=Head)
def head(visit: Auditor) -> Response:
    """A digest of the log so far, to keep elsewhere."""
    return reply(Head(visit.ledger.head()))


@router.post("/api/verify", response_model=Verification)
def verify(visit: Auditor, body: Anchor | None = None) -> Response:
    """Reads the whole log. While one verification runs, another is answered with 429."""
    return reply(visit.verify(body.anchor if body else None))


@router.get("/api/actions", response_model=Acts)
def actions(
    visit: Auditor,
    by: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    limit: Limit = 100,
    after: int | None = None,
) -> Response:
    """What people did or were refused, oldest first."""
    found = visit.ledger.actions(by, since, until, limit=limit + 1, after=after, zone=visit.zone)
    return reply(Acts(found[:limit], found[limit - 1].position if len(found) > limit else None))


@router.get("/api/exports/{file}", response_class=Response)
def export(
    visit: Auditor,
    file: ExportName,
    since: Moment | None = None,
    until: Moment | None = None,
    actor: str | None = None,
    note: str | None = None,
) -> Response:
    """It goes on record. `since` and `until` are for CSV, and `actor` for that of actions."""
    return export_response(visit, file, since, until, actor, note)


@router.get("/api/openapi.json", include_in_schema=False)
def description(visit: Auditor) -> Response:
    return reply(visit.request.app.openapi() | {"servers": [{"url": visit.root or "/"}]})


@router.get("/metrics", response_class=Response)
def metrics(visit: Auditor) -> Response:
    """For Prometheus."""
    return Response(generate_latest(visit.console.collector_for(visit.user)), media_type=CONTENT_TYPE_LATEST)


@unguarded.get("/health", response_model=Health, responses={503: {"model": Health}})
def health(request: Request) -> Response:
    """Whether the database answers. It needs no user, and tells nothing else."""
    ok = Visit(request).console.is_healthy()
    return reply(Health(ok), 200 if ok else 503)
