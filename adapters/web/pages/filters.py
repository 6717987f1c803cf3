"""A list's filters, which live in its address."""

from starlette.datastructures import QueryParams

from ....domain.codes import code_in
from ....domain.errors import InvalidArgument, nearest
from ....domain.moments import parse_moment
from ....domain.names import parse_labels, parse_lookup
from ...sql.queries.list_queries import Filter
from ..request_context import RequestContext
from .rendering import now_of

Chosen = dict[str, list[str]]

TAGS = ("label", "lookup", "error_type", "reason", "parent", "granted_by", "preserved")
_NAMES = ("status", "flow", "step", "error", *TAGS, "since", "until")


def chosen_in(query: QueryParams) -> Chosen:
    """Without the fields that a form sent empty."""
    chosen = {name: [value for value in query.getlist(name) if value] for name in _NAMES}
    return chosen | {"status": list(map(code_in, chosen["status"]))}


def check_all_used(query: QueryParams, *others: str) -> None:
    """A condition that was passed over would leave more executions to act on than were asked for."""
    for name, value in query.multi_items():
        if value.strip() and name not in (*_NAMES, "older", "newer", *others):
            raise InvalidArgument(f"The list has no filter {name[:80]!r}.{nearest(name, _NAMES)}")


def filter_of(chosen: Chosen, ctx: RequestContext) -> Filter:
    one = {name: values[-1] for name, values in chosen.items() if values}
    since, until = (
        parse_moment(one[name], now_of(ctx), ctx.zone) if name in one else None for name in ("since", "until")
    )
    return Filter(
        flow=one.get("flow"),
        status=chosen["status"],
        step=one.get("step"),
        error=one.get("error"),
        error_type=one.get("error_type"),
        reason=one.get("reason"),
        parent=one.get("parent"),
        granted_by=one.get("granted_by"),
        preserved=True if "preserved" in one else None,
        lookup=parse_lookup(chosen["lookup"]),
        labels=parse_labels(chosen["label"]),
        since=since,
        until=until,
    )
