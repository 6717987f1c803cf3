"""Claiming and reporting, for an engine in any language. Its name is the name of its user."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field
from starlette.responses import Response

from ....domain.enums import ErrorKind
from ....scheduler.failures.classify import StepError
from ...engine import Engine, Job
from ...engine.engine import MAX_CLAIM
from ..request_context import Operator, RequestContext
from .replies import Body, api_router, reply

router = api_router("Engines", "/api/engine")


class Abilities(Body):
    """What the engine can run. A claim needs one of the two lists; send the same ones with every call."""

    flows: tuple[str, ...] = ()
    step_types: tuple[str, ...] = ()
    lease_seconds: float | None = Field(None, ge=0.1, le=86_400, description="How long a job is kept without word.")

    def engine(self, ctx: RequestContext) -> Engine:
        return ctx.ledger.engine(ctx.by, step_types=self.step_types, flows=self.flows, lease=self.lease_seconds)


class Claim(Abilities):
    limit: int = Field(1, ge=1, le=MAX_CLAIM)


class ReportedError(Body):
    message: str
    kind: ErrorKind | None = None
    status: int | None = Field(None, ge=100, le=599)
    retry_after: float | str | None = Field(None, description="Seconds, or the Retry-After header as it came.")
    retryable: bool = Field(True, description="False if no policy or rule may rerun it.")


class Report(Abilities):
    """One of `output` (with `goto` to route, or `finish`), `error` and `skipped`."""

    token: str
    output: Any = None
    goto: str | None = None
    finish: bool = Field(False, description="End the flow here, as succeeded.")
    error: ReportedError | None = None
    skipped: bool = False
    claim_next: bool = Field(False, description="Once the claim is over, claim other work in the same commit.")


class Heartbeat(Abilities):
    tokens: list[str]


class JobRequest(Abilities):
    token: str


@dataclass(frozen=True)
class Claimed:
    jobs: list[Job]


@dataclass(frozen=True)
class Reported:
    next: Job | None


@dataclass(frozen=True)
class Renewed:
    stop: list[str]


@router.post("/claim", response_model=Claimed)
def claim(ctx: Operator, body: Claim) -> Response:
    """The first step of attempts that are due; none if nothing is."""
    return reply(Claimed(body.engine(ctx).claim(body.limit)))


@router.post("/report", response_model=Reported)
def report(ctx: Operator, body: Report) -> Response:
    """Records how a job went, once however often it is sent. `next` is null when the claim is over."""
    error = None if body.error is None else StepError(**body.error.model_dump())
    engine = body.engine(ctx)
    options = {"finish": body.finish, "skipped": body.skipped, "claim_next": body.claim_next}
    return reply(Reported(engine.report(body.token, body.output, goto=body.goto, error=error, **options)))


@router.post("/parallel-jobs", response_model=Claimed)
def parallel_jobs(ctx: Operator, body: JobRequest) -> Response:
    """The jobs of a parallel loop that may be under way now. Run those not yet begun, and ask again after a report."""
    return reply(Claimed(body.engine(ctx).parallel_jobs(body.token)))


@router.post("/heartbeat", response_model=Renewed)
def heartbeat(ctx: Operator, body: Heartbeat) -> Response:
    """Renews the leases of these jobs. `stop` has the tokens of those that are no longer the engine's."""
    return reply(Renewed(body.engine(ctx).heartbeat(body.tokens)))


@router.post("/hand-back", status_code=204)
def hand_back(ctx: Operator, body: JobRequest) -> None:
    """Gives the attempt up with nothing spent."""
    body.engine(ctx).hand_back(body.token)
