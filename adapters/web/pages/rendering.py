"""Templates, and the filters that turn the ledger's values into words. Everything is escaped."""

import secrets
from datetime import datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import orjson
from fastapi import APIRouter
from jinja2.runtime import Context
from starlette.responses import HTMLResponse, Response

from ....domain.times import plural, short_duration, spoken_duration
from ....projections.views.next_action import status_words
from ....projections.views.records import FlowInfo, traceback_in
from ....projections.views.timeline import Entry
from ..access import Role
from ..guards import FORM_COOKIE, FORM_FIELD, PageRoute
from ..request_context import RequestContext

STATIC = Path(__file__).parent.parent / "static"
EXCERPT_BYTES = 4000

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class Excerpt(NamedTuple):
    text: str
    whole_bytes: int | None  # The size of the whole, where this is only its beginning.


def page_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, include_in_schema=False)


def render(ctx: RequestContext, template: str, status_code: int = 200, **context: Any) -> Response:
    known = ctx.request.cookies.get(FORM_COOKIE)
    token = known or secrets.token_urlsafe(24)
    context |= {"ctx": ctx, "form_field": FORM_FIELD, "form_token": token}
    context["exported_at"] = ctx.ledger.exported_at() if ctx.user else None
    if "pauses" not in context and isinstance(flow := context.get("flow"), FlowInfo):
        context["pauses"] = ctx.ledger.pauses(flow.name)  # They bear on every page about one flow.
    page = _templates().get_template(template).render(context)
    response = HTMLResponse(page.encode(errors="backslashreplace"), status_code)
    if not known:
        set_cookie(ctx, response, FORM_COOKIE, token)
    return response


def now_of(ctx: RequestContext) -> datetime:
    """An export's present is where its log ends."""
    return ctx.ledger.exported_at() or ctx.ledger.now()


def set_cookie(ctx: RequestContext, response: Response, name: str, value: str, seconds: int | None = None) -> None:
    """Lax, so that a link to an execution in a chat or an alert opens signed in."""
    response.set_cookie(name, value, seconds, path=ctx.root or "/", secure=ctx.is_https, httponly=True, samesite="lax")


def brief(seconds: float) -> str:
    """A span in its two largest units at most: "24 min", "3 h 5 min"."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    place = next(place for place, (_, size) in enumerate(_UNITS) if round(seconds) >= size)
    unit, size = _UNITS[place]
    count, rest = divmod(round(seconds), size)
    lesser = rest // _UNITS[place + 1][1] if rest and count < 10 else 0
    return f"{count:,} {unit}" + (f" {lesser} {_UNITS[place + 1][0]}" if lesser else "")


def excerpt(value: Any) -> Excerpt:
    whole = orjson.dumps(value)
    if len(whole) <= 10 * EXCERPT_BYTES:  # Indenting can multiply a deep value's size.
        whole = orjson.dumps(value, option=orjson.OPT_INDENT_2)
    return Excerpt(whole[:EXCERPT_BYTES].decode(errors="ignore"), len(whole) if len(whole) > EXCERPT_BYTES else None)


@jinja2.pass_context
def _relative(context: Context, moment: datetime) -> str:
    if context["exported_at"]:  # "Ago" would be read as counted from today.
        return _local(context, moment, "at %Y-%m-%d %H:%M %Z")
    seconds = (moment - context["now"]).total_seconds()
    if abs(seconds) < 1:
        return "just now"
    return f"in {brief(seconds)}" if seconds > 0 else f"{brief(-seconds)} ago"


@jinja2.pass_context
def _local(context: Context, moment: datetime, format: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return moment.astimezone(context["ctx"].zone).strftime(format)


@jinja2.pass_context
def _for_time_field(context: Context, moment: datetime) -> str:
    """An address may have "yesterday", which such a field would drop."""
    try:
        return moment.astimezone(context["ctx"].zone).replace(tzinfo=None).isoformat(timespec="minutes")
    except OverflowError:
        return ""


def _without_changes(entry: Entry) -> str:
    """Its sentence, for a page that lists the changes beneath it."""
    return entry.text.partition(f" {entry.changes[0].text}")[0]


def _words(code: str) -> str:
    return code.replace("_", " ")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(STATIC.with_name("templates")),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(
        brief=brief,
        excerpt=excerpt,
        for_time_field=_for_time_field,
        local=_local,
        number="{:,}".format,
        plural=plural,
        relative=_relative,
        short_duration=short_duration,
        spoken=lambda span: spoken_duration(span.total_seconds()),
        status_words=status_words,
        traceback_in=traceback_in,
        without_changes=_without_changes,
        words=_words,
    )
    assets = sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:12]
    templates.globals.update(Role=Role, assets=assets)
    return templates
