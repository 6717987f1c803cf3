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
from ..request_context import Admin, Auditor, RequestContext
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
def workers(ctx: Auditor) -> Response:
    return reply(Workers(ctx.ledger.workers(), ctx.ledger.is_paused(), ctx.ledger.pauses()))


@router.put("/api/pause", response_model=Workers)
def pause(ctx: Admin, body: Pause) -> Response:
    """While paused, no worker claims anything. Attempts under way go on."""
    (ctx.ledger.pause if body.paused else ctx.ledger.resume)(ctx.by, body.note)
    return workers(ctx)


@router.get("/api/head", response_model=Head)
def head(ctx: Auditor) -> Response:
    """A digest of the log so far, to keep elsewhere."""
    return reply(Head(ctx.ledger.head()))


@router.post("/api/verify", response_model=Verification)
def verify(ctx: Auditor, body: Anchor | None = None) -> Response:
    """Reads the whole log. While one verification runs, another is answered with 429."""
    return reply(ctx.verify(body.anchor if body else None))


@router.get("/api/actions", response_model=Acts)
def actions(
    ctx: Auditor,
    by: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    limit: Limit = 100,
    after: int | None = None,
) -> Response:
    """What people did or were refused, oldest first."""
    found = ctx.ledger.actions(by, since, until, limit=limit + 1, after=after, zone=ctx.zone)
    return reply(Acts(found[:limit], found[limit - 1].position if len(found) > limit else None))


@router.get("/api/exports/{file}", response_class=Response)
def export(
    ctx: Auditor,
    file: ExportName,
    since: Moment | None = None,
    until: Moment | None = None,
    actor: str | None = None,
    note: str | None = None,
) -> Response:
    """It goes on record. `since` and `until` are for CSV, and `actor` for that of actions."""
    return export_response(ctx, file, since, until, actor, note)


@router.get("/api/openapi.json", include_in_schema=False)
def description(ctx: Auditor) -> Response:
    return reply(ctx.request.app.openapi() | {"servers": [{"url": ctx.root or "/"}]})


@router.get("/metrics", response_class=Response)
def metrics(ctx: Auditor) -> Response:
    """For Prometheus."""
    return Response(generate_latest(ctx.console.collector_for(ctx.user)), media_type=CONTENT_TYPE_LATEST)


@unguarded.get("/health", response_model=Health, responses={503: {"model": Health}})
def health(request: Request) -> Response:
    """Whether the database answers. It needs no user, and tells nothing else."""
    ok = RequestContext(request).console.is_healthy()
    return reply(Health(ok), 200 if ok else 503)
