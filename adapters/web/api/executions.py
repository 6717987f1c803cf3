"""Starting and reading executions."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field
from starlette.responses import Response

from ....domain.enums import Status
from ....projections.views.outlook import Outlook
from ....projections.views.records import Decision, Execution, Summary
from ....projections.views.timeline import Entry
from ...ledger.starting import IfExists
from ...sql.queries.list_queries import Count
from ..request_context import Auditor, Named, Operator, RequestContext
from .replies import Body, api_router, reply
from .selections import Selection
from .values import Moment, MomentAhead

router = api_router("Executions")

At = Annotated[int | Moment | None, Query(description="As of this log position or time.")]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Listing(Selection):
    limit: Limit = 100
    oldest_first: bool = False


class StartOptions(Body):
    flow: str
    at: MomentAhead | None = Field(None, description="It does not begin before.")
    if_exists: IfExists = Field("refuse", description="What to do about an id that was started with another input.")


class Debounce(Body):
    """It begins after the quiet time, unless a later start with the key has taken its place."""

    key: str
    duration: float | str = Field(description='Seconds, or a duration such as "30s".')


class Start(StartOptions):
    input: Any = None
    id: str | None = Field(None, description="The same id with the same input does nothing, so a retry is safe.")
    labels: dict[str, str] | None = None
    debounce: Debounce | None = None


class StartBatch(StartOptions):
    inputs: list[Any]
    ids: list[str] | None = None
    labels: dict[str, str] | list[dict[str, str] | None] | None = Field(
        None, description="For all, or a list with those of each input."
    )


@dataclass(frozen=True)
class Page:
    executions: list[Summary]
    next: int | None  # To pass as `after`; None on the last page.


@dataclass(frozen=True)
class Started:
    id: str


@dataclass(frozen=True)
class StartedBatch:
    ids: list[str]


@dataclass(frozen=True)
class Shown(Execution):
    next: str  # What happens next, and why.


def shown(ctx: RequestContext, id: str, at: At = None) -> Shown:
    execution = ctx.ledger.get(id, at, zone=ctx.zone)
    return Shown(**vars(execution), next=ctx.ledger.outlook(id, at, zone=ctx.zone).next)


@router.get("/executions", response_model=Page)
def list_executions(ctx: Auditor, query: Annotated[Listing, Query()]) -> Response:
    """One page, newest first."""
    rows, more = ctx.page(query.filter(), query.limit, query.after, query.oldest_first)
    return reply(Page(rows, rows[-1].position if more else None))


@router.post("/executions", response_model=Started, status_code=201)
def start(ctx: Operator, body: Start) -> Response:
    """Answers once the execution is durable."""
    debounce = (body.debounce.key, body.debounce.duration) if body.debounce else None
    id = ctx.ledger.start(
        body.flow,
        body.input,
        body.id,
        body.labels,
        by=ctx.by,
        at=body.at,
        if_exists=body.if_exists,
        debounce=debounce,
    )
    return reply(Started(id), 201)


@router.post("/batches", response_model=StartedBatch, status_code=201)
def start_many(ctx: Operator, body: StartBatch) -> Response:
    """Starts all of them, or none."""
    ids = ctx.ledger.start_many(
        body.flow, body.inputs, body.ids, body.labels, by=ctx.by, at=body.at, if_exists=body.if_exists
    )
    return reply(StartedBatch(ids), 201)


@router.get("/counts", response_model=list[Count])
def counts(ctx: Auditor, flow: str | None = None) -> Response:
    """Executions by flow, status and cause."""
    return reply(ctx.ledger.counts(flow))


@router.get("/due", response_model=list[Summary])
def due(ctx: Auditor, flow: str | None = None, until: MomentAhead | None = None, limit: Limit = 100) -> Response:
    """Pending reruns, soonest first."""
    return reply(ctx.ledger.due(flow=flow, until=until, limit=limit))


@router.get("/executions/{name:path}/why", response_model=list[Decision])
def why(ctx: Auditor, id: Named, at: At = None) -> Response:
    """Every decision on rerunning it, oldest first."""
    return reply(ctx.ledger.why(id, at, zone=ctx.zone))


@router.get("/executions/{name:path}/timeline", response_model=list[Entry])
def timeline(ctx: Auditor, id: Named, at: At = None) -> Response:
    """Everything that happened to it, oldest first."""
    return reply(ctx.ledger.timeline(id, at, zone=ctx.zone))


@router.get("/executions/{name:path}/children", response_model=dict[Status, int])
def children(ctx: Auditor, id: Named) -> Response:
    """How many of its children are in each status. The filter `parent` lists them."""
    return reply(ctx.ledger.count_by_status(parent=ctx.ledger.get(id).id))


@router.get("/executions/{name:path}/outlook", response_model=Outlook)
def outlook(ctx: Auditor, id: Named) -> Response:
    """What happens next, the reruns it has left, and why an action would be refused. Nothing is recorded."""
    return reply(ctx.ledger.outlook(id, zone=ctx.zone))


@router.get("/executions/{name:path}", response_model=Shown)
def get_execution(ctx: Auditor, id: Named, at: At = None) -> Response:
    return reply(shown(ctx, id, at))
