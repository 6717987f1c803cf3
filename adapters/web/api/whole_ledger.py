"""The ledger as a whole: its workers, its audit, its metrics and health, and this API's description."""

from dataclasses import dataclass

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from ....domain.errors import LedgerError
from ...audit.verifying import Verification
from ...ledger.reading import WorkerInfo
from ..exports import ExportName, export_response
from ..visits import Admin, Auditor, Visit
from .replies import Body, api_router, reply

router = api_router("Ledger", prefix="")
unguarded = APIRouter(tags=["Ledger"])


class Pause(Body):
    paused: bool


class Anchor(Body):
    anchor: str | None = None


@dataclass(frozen=True)
class Workers:
    workers: list[WorkerInfo]
    paused: bool


@dataclass(frozen=True)
class Head:
    head: str


@dataclass(frozen=True)
class Health:
    ok: bool


@router.get("/api/workers", response_model=Workers)
def workers(visit: Auditor) -> Response:
    return reply(Workers(visit.ledger.workers(), visit.ledger.is_paused()))


@router.put("/api/pause", response_model=Workers)
def pause(visit: Admin, body: Pause) -> Response:
    """While paused, no worker claims anything. Attempts under way go on."""
    (visit.ledger.pause if body.paused else visit.ledger.resume)(visit.by)
    return workers(visit)


@router.get("/api/head", response_model=Head)
def head(visit: Auditor) -> Response:
    """A digest of the log so far, to keep elsewhere."""
    return reply(Head(visit.ledger.head()))


@router.post("/api/verify", response_model=Verification)
def verify(visit: Auditor, body: Anchor | None = None) -> Response:
    """Reads the whole log. While one verification runs, another is answered with 429."""
    return reply(visit.verify(body.anchor if body else None))


@router.get("/api/exports/{file}", response_class=Response)
def export(visit: Auditor, file: ExportName) -> Response:
    return export_response(visit.ledger, file)


@router.get("/api/openapi.json", include_in_schema=False)
def description(visit: Auditor) -> Response:
    return reply(visit.request.app.openapi() | {"servers": [{"url": visit.root or "/"}]})


@router.get("/metrics", response_class=Response)
def metrics(visit: Auditor) -> Response:
    """For Prometheus."""
    return Response(generate_latest(visit.console.collector), media_type=CONTENT_TYPE_LATEST)


@unguarded.get("/health", response_model=Health, responses={503: {"model": Health}})
def health(request: Request) -> Response:
    """Whether the database answers. It needs no user, and tells nothing else."""
    try:
        Visit(request).ledger.head()
    except LedgerError:
        return reply(Health(ok=False), 503)
    return reply(Health(ok=True))
