"""The other acts on executions. One that was not needed is no error: its reply says `already_done`."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field
from starlette.responses import Response

from ..request_context import Admin, Named, Operator, RequestContext
from .executions import Shown, shown
from .replies import api_router, reply
from .selections import BulkReply, BulkRequest, Note, act_on_many

router = api_router("Acts")


class LabelChange(Note):
    name: str
    value: str | None = Field(description="Null removes the label.")


class Signal(Note):
    name: str = Field(description="That of the step that waits for it.")
    payload: Any = Field(None, description="It becomes that step's output.")
    key: str | None = Field(None, description="A signal that repeats a key does nothing, so a retry is safe.")


@dataclass(frozen=True)
class Signalled:
    already_done: bool  # It has had a signal with that key.


@dataclass(frozen=True)
class ActedOn(Shown):
    already_done: bool  # It was like that before, so nothing was recorded.


def _acted_on(ctx: RequestContext, id: str, done: bool) -> Response:
    return reply(ActedOn(**vars(shown(ctx, id)), already_done=not done))


@router.post("/executions/{name:path}/cancel", response_model=ActedOn)
def cancel(ctx: Operator, id: Named, body: Note | None = None) -> Response:
    """Stops it before its next step."""
    return _acted_on(ctx, id, ctx.ledger.cancel(id, ctx.by, body.note if body else None))


@router.post("/executions/{name:path}/resolve", response_model=ActedOn)
def resolve(ctx: Operator, id: Named, body: Note | None = None) -> Response:
    """Closes it for good."""
    return _acted_on(ctx, id, ctx.ledger.resolve(id, ctx.by, body.note if body else None))


@router.post("/executions/{name:path}/set-label", response_model=ActedOn)
def set_label(ctx: Operator, id: Named, body: LabelChange) -> Response:
    """Adds, changes or removes one label."""
    return _acted_on(ctx, id, ctx.ledger.set_label(id, body.name, body.value, ctx.by, body.note))


@router.post("/executions/{name:path}/signal", response_model=Signalled)
def signal(ctx: Operator, id: Named, body: Signal) -> Response:
    """One that comes early is kept. One that the execution can never take is answered with 409."""
    return reply(Signalled(not ctx.ledger.signal(id, body.name, body.payload, body.key, by=ctx.by, note=body.note)))


@router.post("/executions/{name:path}/purge", response_model=Shown)
def purge(ctx: Admin, id: Named, body: Note | None = None) -> Response:
    """Erases its input, outputs, error text and earlier notes."""
    ctx.ledger.purge(id, ctx.by, body.note if body else None, zone=ctx.zone)
    return reply(shown(ctx, id))


@router.post("/executions/{name:path}/preserve", response_model=ActedOn)
def preserve(ctx: Admin, id: Named, body: Note | None = None) -> Response:
    """Puts it under a legal hold: no purge or retention erases it."""
    return _acted_on(ctx, id, ctx.ledger.preserve(id, ctx.by, body.note if body else None))


@router.post("/executions/{name:path}/release", response_model=ActedOn)
def release(ctx: Admin, id: Named, body: Note | None = None) -> Response:
    """Ends its legal hold."""
    return _acted_on(ctx, id, ctx.ledger.release(id, ctx.by, body.note if body else None))


@router.post("/bulk/cancel", response_model=BulkReply)
def cancel_many(ctx: Operator, body: BulkRequest) -> Response:
    """A result for each execution, refusals included. A filter takes the oldest 10,000 that match."""
    return act_on_many(ctx, ctx.ledger.cancel_many, body)


@router.post("/bulk/resolve", response_model=BulkReply)
def resolve_many(ctx: Operator, body: BulkRequest) -> Response:
    """As for cancelling."""
    return act_on_many(ctx, ctx.ledger.resolve_many, body)


@router.post("/bulk/preserve", response_model=BulkReply)
def preserve_many(ctx: Admin, body: BulkRequest) -> Response:
    """As for cancelling."""
    return act_on_many(ctx, ctx.ledger.preserve_many, body)


@router.post("/bulk/release", response_model=BulkReply)
def release_many(ctx: Admin, body: BulkRequest) -> Response:
    """As for cancelling."""
    return act_on_many(ctx, ctx.ledger.release_many, body)


@router.post("/bulk/purge", response_model=BulkReply)
def purge_many(ctx: Admin, body: BulkRequest) -> Response:
    """As for cancelling. A filter reaches the archive too. Legal holds and `min_retention` are refusals."""
    return act_on_many(ctx, ctx.ledger.purge_many, body)
