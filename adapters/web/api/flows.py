"""Reading flows, and changing their settings."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import Field
from starlette.responses import Response

from ....domain.policy.model import Policy
from ....projections.reports.what_if import WhatIf
from ....projections.views.flow_history import FlowEntry
from ....projections.views.records import FlowInfo
from ..request_context import Admin, Auditor, Named
from .replies import Body, api_router, reply
from .selections import Note

router = api_router("Flows")


class PolicyChange(Note):
    policy: Policy
    expected_version: int | None = Field(None, description="Refuse with 409 unless the flow is at this version.")


class DefaultPolicy(Note):
    policy: Policy | None = Field(description="With null, flows go back to the default that their code gives.")
    expected: Policy | None = Field(None, description="Refuse with 409 unless this is the default in force.")


class Confirmation(Note):
    executions: int = Field(description="The number in the flow's `deferred_erasure`.")


@dataclass(frozen=True)
class Followers:
    flows: list[str]


class WhatIfRequest(Body):
    policy: Policy
    limit: int = Field(1000, ge=1, le=10_000, description="How many of the newest executions to replay.")


class Switch(Note):
    on: bool


class Pause(Note):
    paused: bool


@router.get("/flows", response_model=list[FlowInfo])
def list_flows(ctx: Auditor, limit: Annotated[int, Query(ge=1, le=1000)] = 100, after: str = "") -> Response:
    """By name. For the next page, pass the last one's name as `after`."""
    return reply(ctx.ledger.flows(limit=limit, after=after))


@router.get("/flows/{name:path}/history", response_model=list[FlowEntry])
def flow_history(ctx: Auditor, name: Named) -> Response:
    """Its edits and switches, oldest first, with what each changed."""
    return reply(ctx.ledger.flow_history(name, zone=ctx.zone))


@router.get("/flows/{name:path}", response_model=FlowInfo)
def get_flow(ctx: Auditor, name: Named) -> Response:
    return reply(ctx.ledger.flow(name))


@router.put("/flows/{name:path}/policy", response_model=FlowInfo)
def set_policy(ctx: Admin, name: Named, body: PolicyChange) -> Response:
    """Pending reruns that the new policy would not grant are called off."""
    ctx.ledger.set_policy(name, body.policy, ctx.by, body.note, expected_version=body.expected_version)
    return get_flow(ctx, name)


@router.get("/default-policy", response_model=Policy)
def default_policy(ctx: Auditor) -> Response:
    return reply(ctx.ledger.default_policy)


@router.put("/default-policy", response_model=Followers)
def set_default_policy(ctx: Admin, body: DefaultPolicy) -> Response:
    """For every flow that has no policy of its own or of an operator's. The reply names those."""
    return reply(Followers(ctx.ledger.set_default_policy(body.policy, ctx.by, body.note, expected=body.expected)))


@router.post("/flows/{name:path}/confirm-retention", response_model=FlowInfo)
def confirm_retention(ctx: Admin, name: Named, body: Confirmation) -> Response:
    """Lets workers erase now what a new retention would have erased at once."""
    ctx.ledger.confirm_retention(name, body.executions, ctx.by, body.note)
    return get_flow(ctx, name)


@router.put("/flows/{name:path}/switch", response_model=FlowInfo)
def switch(ctx: Admin, name: Named, body: Switch) -> Response:
    (ctx.ledger.switch_on if body.on else ctx.ledger.switch_off)(name, ctx.by, body.note)
    return get_flow(ctx, name)


@router.put("/flows/{name:path}/pause", response_model=FlowInfo)
def pause_flow(ctx: Admin, name: Named, body: Pause) -> Response:
    """While paused, nothing of the flow is claimed, manual reruns included. No slot is dropped."""
    (ctx.ledger.pause_flow if body.paused else ctx.ledger.resume_flow)(name, ctx.by, body.note)
    return get_flow(ctx, name)


@router.post("/flows/{name:path}/what-if", response_model=WhatIf)
def what_if(ctx: Auditor, name: Named, body: WhatIfRequest) -> Response:
    """Replays real failures under another policy. Nothing is changed."""
    return reply(ctx.ledger.what_if(name, body.policy, limit=body.limit, zone=ctx.zone))
