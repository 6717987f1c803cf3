"""Selection executions a list or a bulk request is about."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field
from starlette.responses import Response

from ....domain.errors import InvalidArgument
from ....domain.names import parse_labels, parse_lookup
from ....scheduler.commands.executions import BulkResult
from ...ledger.previews import held_to, mark_of
from ...sql.queries.list_queries import Filter
from ..request_context import MOST_AT_ONCE, RequestContext
from .replies import Body, reply
from .values import GivenReason, GivenStatus, Moment


class Selection(Body):
    """All that is given must hold."""

    flow: str | None = None
    status: list[GivenStatus] = Field([], description="Any of these.")
    step: str | None = Field(None, description="The step of the failure that it has not got past.")
    error: str | int | None = Field(None, description="That failure's kind, its HTTP status, or both: http:429.")
    error_type: str | None = Field(None, description="The name of that failure's exception class.")
    reason: GivenReason | None = Field(None, description="Of the decision that explains its status.")
    label: list[str] = Field([], description="Each as name=value.")
    lookup: list[str] = Field([], description="Each as field=value, for a field in the flow's `lookup`.")
    parent: str | None = Field(None, description="The id of the execution whose children they are.")
    granted_by: str | None = Field(None, description="The `command_id` of a request that reran or started them.")
    preserved: bool = Field(False, description="If true, only those under a legal hold.")
    since: Moment | None = Field(None, description="Started at or after.")
    until: Moment | None = Field(None, description="Started before.")
    after: int | None = Field(None, description="The `next` of the page before.")

    def filter(self) -> Filter:
        return Filter(
            flow=self.flow,
            status=self.status,
            step=self.step,
            error=self.error,
            error_type=self.error_type,
            reason=self.reason,
            labels=parse_labels(self.label),
            lookup=parse_lookup(self.lookup),
            parent=self.parent,
            granted_by=self.granted_by,
            preserved=self.preserved or None,
            since=self.since,
            until=self.until,
        )


class Note(Body):
    note: str | None = None


class Repeatable(Note):
    command_id: str | None = Field(None, description="Names the request, so that a repeat does nothing twice.")


class BulkRequest(Note):
    """Either `ids` or a `filter`."""

    ids: list[str] | None = Field(None, max_length=MOST_AT_ONCE)
    filter: Selection | None = None
    dry_run: bool = False
    unchanged_since: str | None = Field(
        None,
        description="The `as_of` of the reply to a dry run with the same corrections, "
        "and the same selection or the ids that it accepted. "
        "One that has changed since is left alone, as `changed_since`.",
    )


@dataclass(frozen=True)
class BulkReply:
    results: list[BulkResult]
    next: int | None  # Where more matched than one call takes: the filter's `after` for the next.
    as_of: str | None  # Of a dry run that has results: the `unchanged_since` with which to confirm it.


def act_on_many(
    ctx: RequestContext, act: Callable[..., list[BulkResult]], body: BulkRequest, **options: Any
) -> Response:
    """`options` go to `act`, with all of the body's fields that are not about the selection."""
    filter = body.filter.filter() if body.filter else Filter()
    if (body.ids is None) == (body.filter is None) or (body.filter and not any(filter.values())):
        raise InvalidArgument("Give either `ids`, or a `filter` with at least one condition.")
    action, after = act.__name__.removesuffix("_many"), body.filter.after if body.filter else None
    options = {name: value for name, value in body if name not in ("ids", "filter")} | options
    options.update(filter)
    options |= held_to(body.unchanged_since, action, body.ids, options | {"after": after}, ctx.ledger.now())
    filter.update({"since": options.get("since"), "until": options.get("until")})
    ids, rest_after = ctx.matching(action, filter, after) if body.ids is None else (body.ids, None)
    results = act(ids, by=ctx.by, zone=ctx.zone, **options)
    is_marked = body.dry_run and results
    mark = mark_of(results, action, body.ids, options | {"after": after}, rest_after is None) if is_marked else None
    return reply(BulkReply(results, rest_after, mark))
