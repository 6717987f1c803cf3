"""What a confirmed action did, and how far its reruns or replays have come.

The server keeps nothing for this page. Progress is read from the ledger by the request's command id; what the ledger
does not record, such as who was left alone, travels in the address.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Annotated, Literal
from urllib.parse import quote_plus

from fastapi import Query
from pydantic import AwareDatetime
from starlette.datastructures import QueryParams
from starlette.responses import Response

from ....domain.errors import UnknownExecution
from ....scheduler.commands.executions import ALREADY_DONE, CHANGED_SINCE, BulkResult
from ..request_context import Auditor, RequestContext
from .filters import chosen_in
from .forms import Form
from .groups import group_of
from .rendering import now_of, page_router, render

router = page_router()

BULK_COMMAND = "console-bulk-"
"""How the command id of a bulk rerun or replay begins. A timeline links such a request to this page."""

_MOST_NAMED = 100
_ROOM_FOR_IDS = 2500  # Characters. Proxies commonly refuse a response whose headers pass 4 KiB.
FOR_THE_REST = ("from_step", "new_keys", "per_second")


def progress_url(ctx: RequestContext, form: Form, results: Sequence[BulkResult], command_id: str | None) -> str:
    left = [each for each in results if not each.done and not (command_id and each.reason == ALREADY_DONE)]
    lengths = accumulate(len(quote_plus(each.id)) + len("&changed=") for each in left[:_MOST_NAMED])
    named = left[: sum(length <= _ROOM_FOR_IDS for length in lengths)]
    last_due_at = max((each.due_at for each in results if each.due_at), default=None)
    rest = {name: form.text(name) for name in FOR_THE_REST}
    rest |= {"after": form.text("rest_after"), "begun_by": form.text("begun_by") or form.text("as_of")}
    return ctx.url(
        "actions/progress",
        action=form.text("action"),
        command=command_id,
        done=None if command_id else len(results) - len(left),
        left=len(left) or None,
        changed=[each.id for each in named if each.reason == CHANGED_SINCE],
        refused=[each.id for each in named if each.reason != CHANGED_SINCE],
        until=last_due_at.isoformat() if last_due_at and form.has("per_second") else None,
        filters=form.text("filters"),
        **(rest if form.has("rest_after") else {}),
    )


@router.get("/actions/progress")
def progress_page(
    ctx: Auditor,
    action: Literal["rerun", "replay", "cancel", "resolve", "undo", "preserve", "release", "purge"] = "rerun",
    command: str | None = None,
    done: Annotated[int, Query(ge=0)] = 0,
    left: Annotated[int, Query(ge=0)] = 0,
    until: AwareDatetime | None = None,
    filters: str = "",
    after: int | None = None,
) -> Response:
    ledger, query = ctx.ledger, ctx.request.query_params
    group, named = group_of(ledger, granted_by=command) if command else None, []
    given = [(cause, id) for cause, id in query.multi_items() if cause in ("changed", "refused")]
    for cause, id in given[:_MOST_NAMED]:
        with suppress(UnknownExecution):
            named.append((ledger.get(id), cause))
    rest = {name: query.get(name, "") for name in (*FOR_THE_REST, "action", "filters", "after", "begun_by")}
    return render(
        ctx,
        "progress.html",
        now=now_of(ctx),
        action=action,
        group=group,
        done=group.total if group else done,
        left=left,
        named=named,
        until=until,
        pauses=[
            each
            for each in (ledger.pauses() if group and group.live else ())
            if each.flow is None or ledger.list(granted_by=command, flow=each.flow, limit=1)
        ],
        lacks_worker=ctx.offers("workers") and not ledger.workers(),
        rest=None if after is None else rest,
        back=ctx.url("executions", **chosen_in(QueryParams(filters))),
    )
