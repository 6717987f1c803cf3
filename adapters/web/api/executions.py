"""Starting, reading and acting on executions."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AwareDatetime, Field
from starlette.responses import Response

from ....domain.enums import Status
from ....domain.errors import InvalidArgument
from ....domain.names import parse_labels
from ....projections.views.outlook import Outlook
from ....projections.views.records import Decision, Execution, Summary
from ....projections.views.timeline import Entry
from ....scheduler.commands.executions import BulkResult
from ...sql.queries.list_queries import Count, Filter
from ..visits import MOST_AT_ONCE, Admin, Auditor, Named, Operator
from .replies import Body, api_router, reply

router = api_router("Executions")

At = Annotated[int | AwareDatetime | None, Query(description="As of this log position or time.")]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Which(Body):
    """All that is given must hold."""

    flow: str | None = None
    status: list[Status] = Field([], description="Any of these.")
    step: str | None = Field(None, description="The step of the failure that it has not got past.")
    error: str | int | None = Field(None, description="That failure's kind, or its HTTP status.")
    label: list[str] = Field([], description="Each as name=value.")
    since: AwareDatetime | None = Field(None, description="Started at or after.")
    until: AwareDatetime | None = Field(None, description="Started before.")
    after: int | None = Field(None, description="The `next` of the page before.")

    def filter(self) -> Filter:
        labels = parse_labels(self.label)
        return Filter(
            flow=self.flow,
            status=self.status,
            step=self.step,
            error=self.error,
            labels=labels,
            since=self.since,
            until=self.until,
        )


class Listing(Which):
    limit: Limit = 100
    oldest_first: bool = False


class Start(Body):
    flow: str
    input: Any = None
    id: str | None = Field(None, description="The same id with the same input does nothing, so a retry is safe.")
    labels: dict[str, str] | None = None


class StartBatch(Body):
    flow: str
    inputs: list[Any]
    ids: list[str] | None = None
    labels: dict[str, str] | None = None


class Note(Body):
    note: str | None = None


class RerunRequest(Note):
    command_id: str | None = Field(None, description="A request that repeats it gets the first one's answer.")


class BulkRequest(Note):
    """Either `ids` or a `filter`."""

    ids: list[str] | None = Field(None, max_length=MOST_AT_ONCE)
    filter: Which | None = None
    dry_run: bool = False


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
class Granted:
    text: str


@dataclass(frozen=True)
class BulkReply:
    results: list[BulkResult]
    next: int | None  # Where more matched than one call takes: the filter's `after` for the next.


@router.get("/executions", response_model=Page)
def list_executions(visit: Auditor, query: Annotated[Listing, Query()]) -> Response:
    """One page, newest first."""
    rows, more = visit.page(query.filter(), query.limit, query.after, query.oldest_first)
    return reply(Page(rows, rows[-1].position if more else None))


@router.post("/executions", response_model=Started, status_code=201)
def start(visit: Operator, body: Start) -> Response:
    """Answers once the execution is durable."""
    return reply(Started(visit.ledger.start(body.flow, body.input, body.id, body.labels, by=visit.by)), 201)


@router.post("/batches", response_model=StartedBatch, status_code=201)
def start_many(visit: Operator, body: StartBatch) -> Response:
    """Starts all of them, or none."""
    return reply(StartedBatch(visit.ledger.start_many(body.flow, body.inputs, body.ids, body.labels, by=visit.by)), 201)


@router.get("/counts", response_model=list[Count])
def counts(visit: Auditor, flow: str | None = None) -> Response:
    """Executions by flow, status and cause."""
    return reply(visit.ledger.counts(flow))


@router.get("/due", response_model=list[Summary])
def due(visit: Auditor, flow: str | None = None, until: AwareDatetime | None = None, limit: Limit = 100) -> Response:
    """Pending reruns, soonest first."""
    return reply(visit.ledger.due(flow=flow, until=until, limit=limit))


@router.post("/bulk/{action}", response_model=BulkReply)
def act_on_many(visit: Operator, action: Literal["rerun", "cancel", "resolve"], body: BulkRequest) -> Response:
    """A result for each execution, refusals included. A filter takes the oldest 10,000 that match."""
    ids, rest_after = body.ids or [], None
    if (body.ids is None) == (body.filter is None) or (body.filter and not any(body.filter.filter().values())):
        raise InvalidArgument("Give either `ids`, or a `filter` with at least one condition.")
    if body.filter:
        ids, rest_after = visit.matching(body.filter.filter(), body.filter.after)
    return reply(BulkReply(visit.act_on_many(action, ids, note=body.note, dry_run=body.dry_run), rest_after))


@router.get("/executions/{name:path}/why", response_model=list[Decision])
def why(visit: Auditor, id: Named, at: At = None) -> Response:
    """Every decision on rerunning it, oldest first."""
    return reply(visit.ledger.why(id, at, zone=visit.zone))


@router.get("/executions/{name:path}/timeline", response_model=list[Entry])
def timeline(visit: Auditor, id: Named, at: At = None) -> Response:
    """Everything that happened to it, oldest first."""
    return reply(visit.ledger.timeline(id, at, zone=visit.zone))


@router.get("/executions/{name:path}/outlook", response_model=Outlook)
def outlook(visit: Auditor, id: Named) -> Response:
    """The reruns it has left, and why an action would be refused. Nothing is recorded."""
    return reply(visit.ledger.outlook(id, zone=visit.zone))


@router.get("/executions/{name:path}", response_model=Execution)
def get_execution(visit: Auditor, id: Named, at: At = None) -> Response:
    return reply(visit.ledger.get(id, at, zone=visit.zone))


@router.post("/executions/{name:path}/rerun", response_model=Granted)
def rerun(visit: Operator, id: Named, body: RerunRequest | None = None) -> Response:
    """A refusal is recorded, and answered with 409 and its `reason`."""
    return reply(
        Granted(
            visit.ledger.rerun(id, visit.by, body.note if body else None, command_id=body.command_id if body else None)
        )
    )


@router.post("/executions/{name:path}/cancel", response_model=Execution)
def cancel(visit: Operator, id: Named, body: Note | None = None) -> Response:
    """Stops it before its next step."""
    visit.ledger.cancel(id, visit.by, body.note if body else None)
    return get_execution(visit, id)


@router.post("/executions/{name:path}/resolve", response_model=Execution)
def resolve(visit: Operator, id: Named, body: Note | None = None) -> Response:
    """Closes it for good."""
    visit.ledger.resolve(id, visit.by, body.note if body else None)
    return get_execution(visit, id)


@router.post("/executions/{name:path}/purge", response_model=Execution)
def purge(visit: Admin, id: Named) -> Response:
    """Erases its input, outputs, error text and notes."""
    visit.ledger.purge(id, visit.by)
    return get_execution(visit, id)
