"""Reading flows, and changing their settings."""

from typing import Annotated

from fastapi import Query
from pydantic import Field
from starlette.responses import Response

from ....domain.policy.model import Policy
from ....projections.reports.what_if import WhatIf
from ....projections.views.flow_history import FlowEntry
from ....projections.views.records import FlowInfo
from ..visits import Admin, Auditor, Named
from .replies import Body, api_router, reply

router = api_router("Flows")


class PolicyChange(Body):
    policy: Policy
    expected_version: int | None = Field(None, description="Refuse with 409 unless the flow is at this version.")


class Question(Body):
    policy: Policy
    limit: int = Field(1000, ge=1, le=10_000, description="How many of the newest executions to replay.")


class Switch(Body):
    on: bool


@router.get("/flows", response_model=list[FlowInfo])
def list_flows(visit: Auditor, limit: Annotated[int, Query(ge=1, le=1000)] = 100, after: str = "") -> Response:
    """By name. For the next page, pass the last one's name as `after`."""
    return reply(visit.ledger.flows(limit=limit, after=after))


@router.get("/flows/{name:path}/history", response_model=list[FlowEntry])
def flow_history(visit: Auditor, name: Named) -> Response:
    """Its edits and switches, oldest first, with what each changed."""
    return reply(visit.ledger.flow_history(name, zone=visit.zone))


@router.get("/flows/{name:path}", response_model=FlowInfo)
def get_flow(visit: Auditor, name: Named) -> Response:
    return reply(visit.ledger.flow(name))


@router.put("/flows/{name:path}/policy", response_model=FlowInfo)
def set_policy(visit: Admin, name: Named, body: PolicyChange) -> Response:
    """Pending reruns that the new policy would not grant are called off."""
    visit.ledger.set_policy(name, body.policy, visit.by, expected_version=body.expected_version)
    return get_flow(visit, name)


@router.put("/flows/{name:path}/switch", response_model=FlowInfo)
def switch(visit: Admin, name: Named, body: Switch) -> Response:
    (visit.ledger.switch_on if body.on else visit.ledger.switch_off)(name, visit.by)
    return get_flow(visit, name)


@router.post("/flows/{name:path}/what-if", response_model=WhatIf)
def what_if(visit: Auditor, name: Named, body: Question) -> Response:
    """Replays real failures under another policy. Nothing is changed."""
    return reply(visit.ledger.what_if(name, body.policy, limit=body.limit))
