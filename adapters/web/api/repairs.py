"""Plans, reruns, replays and undos, of one execution or of many."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field
from starlette.responses import Response

from ....projections.views.plan import Plan
from ..request_context import MOST_AT_ONCE, Auditor, Named, Operator
from .executions import Started
from .replies import Body, api_router, reply
from .selections import BulkReply, BulkRequest, Repeatable, act_on_many

router = api_router("Repairs")


class ReplayCorrection(Body):
    from_step: str | None = Field(None, description="That step and all after it run.")
    input: Any = Field(None, description="The whole input from here on. Null leaves it as it is.")


class RerunCorrection(ReplayCorrection):
    outputs: dict[str, Any] | None = Field(None, description="Results by step. Those steps do not run.")
    new_keys: bool = Field(False, description="Give the steps new idempotency keys.")


class PlanRequest(RerunCorrection):
    replay: bool = False


class RerunRequest(RerunCorrection, Repeatable):
    pass


class ReplayRequest(ReplayCorrection, Repeatable):
    new_id: str | None = Field(None, description="A request that repeats it starts nothing more.")


class BulkRepair(BulkRequest, Repeatable):
    per_second: float | None = Field(None, description="The ledger spreads their due times. The call does not wait.")


_BY_ID = "By id, each over the request's own. With neither `ids` nor a `filter`, these are the executions."


class BulkRerun(BulkRepair, RerunCorrection):
    corrections: dict[str, RerunCorrection] | None = Field(None, max_length=MOST_AT_ONCE, description=_BY_ID)


class BulkReplay(BulkRepair, ReplayCorrection):
    corrections: dict[str, ReplayCorrection] | None = Field(None, max_length=MOST_AT_ONCE, description=_BY_ID)


class BulkUndo(BulkRequest, Repeatable):
    pass


@dataclass(frozen=True)
class Granted:
    text: str


@router.get("/executions/{name:path}/plan", response_model=Plan)
def plan(
    ctx: Auditor,
    id: Named,
    from_step: str | None = None,
    replay: Annotated[bool, Query(description="Of a replay, not a rerun.")] = False,
) -> Response:
    """What a rerun or a replay would run, reuse and repeat. Nothing is recorded."""
    return reply(ctx.ledger.plan(id, from_step=from_step, replay=replay, zone=ctx.zone))


@router.post("/executions/{name:path}/plan", response_model=Plan)
def plan_corrected(ctx: Operator, id: Named, body: PlanRequest | None = None) -> Response:
    """The same with corrections, which are checked. Nothing is recorded."""
    return reply(ctx.ledger.plan(id, zone=ctx.zone, **dict(body or ())))


@router.post("/executions/{name:path}/rerun", response_model=Granted)
def rerun(ctx: Operator, id: Named, body: RerunRequest | None = None) -> Response:
    """The sentence has the plan. A refusal is recorded, and answered with 409 and its `reason`."""
    return reply(Granted(ctx.ledger.rerun(id, ctx.by, zone=ctx.zone, **dict(body or ()))))


@router.post("/executions/{name:path}/replay", response_model=Started, status_code=201)
def replay(ctx: Operator, id: Named, body: ReplayRequest | None = None) -> Response:
    """Starts a new execution from one that is at rest, and gives its id. A refusal is answered as a rerun's is."""
    return reply(Started(ctx.ledger.replay(id, ctx.by, zone=ctx.zone, **dict(body or ()))), 201)


@router.post("/executions/{name:path}/undo", response_model=Granted)
def undo(ctx: Operator, id: Named, body: Repeatable | None = None) -> Response:
    """Runs its undo steps, or goes on with those that failed. A refusal is answered as a rerun's is."""
    return reply(Granted(ctx.ledger.undo(id, ctx.by, zone=ctx.zone, **dict(body or ()))))


@router.post("/bulk/rerun", response_model=BulkReply)
def rerun_many(ctx: Operator, body: BulkRerun) -> Response:
    """A result for each execution, with its plan or its refusal. A filter takes the oldest 10,000 that match."""
    return act_on_many(ctx, ctx.ledger.rerun_many, _with_ids(body), corrections=_corrections(body))


@router.post("/bulk/replay", response_model=BulkReply)
def replay_many(ctx: Operator, body: BulkReplay) -> Response:
    """As for reruns. Each result has the `new_id`."""
    return act_on_many(ctx, ctx.ledger.replay_many, _with_ids(body), corrections=_corrections(body))


@router.post("/bulk/undo", response_model=BulkReply)
def undo_many(ctx: Operator, body: BulkUndo) -> Response:
    """As for reruns. Each result `runs` its undo steps."""
    return act_on_many(ctx, ctx.ledger.undo_many, body)


def _with_ids(body: BulkRerun | BulkReplay) -> BulkRequest:
    if body.corrections is None or body.ids is not None or body.filter is not None:
        return body
    return body.model_copy(update={"ids": list(body.corrections)})


def _corrections(body: BulkRerun | BulkReplay) -> dict[str, dict[str, Any]]:
    """Only what was sent, so that a field's default does not hide the request's own value."""
    return {
        id: {name: value for name, value in each if name in each.model_fields_set and value is not None}
        for id, each in (body.corrections or {}).items()
    }
