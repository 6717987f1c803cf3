"""Signing in to a console that has no host: by its one-time link, or with a token."""

import re
import time
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from .access import User
from .app import is_for_programs, tell_problem
from .guards import PageRoute, check_same_origin
from .pages.rendering import render, set_cookie
from .request_context import RequestContext, see_other
from .tokens import digest, new_secret

SESSION_SECONDS = 12 * 60 * 60
"""The life of a session, and of a link that nobody has used."""

_WANTED_COOKIE, _WANTED_SECONDS = "rerun_ledger_wanted", 10 * 60
_OWN_ADDRESS = re.compile(r"/(?![/\\]|sign-(in|out))[!-~]{0,2500}")


class Authenticator:
    """Sessions live in memory, so a restart signs everyone out. Secrets are looked up by their digests."""

    def __init__(self, tokens: Mapping[str, User], seconds: Callable[[], float] = time.time) -> None:
        self._tokens, self._seconds = tokens, seconds
        self._links: dict[str, tuple[User, float]] = {}
        self._sessions: dict[str, tuple[User, float]] = {}

    def sign_in_link(self, user: User) -> str:
        """The path of a link that signs this user in, once."""
        return f"/sign-in?code={self._issue(self._links, user)}"

    async def identify(self, request: Request) -> User | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._tokens.get(digest(token.strip()))
        if is_for_programs(request):
            return None
        return self._if_fresh(self._sessions.get(digest(request.cookies.get(_cookie_name(request), ""))))

    def routes(self) -> APIRouter:
        router = APIRouter(include_in_schema=False)
        router.add_api_route("/sign-in", self._follow_link, methods=["GET"])
        router.add_api_route("/sign-in", self._present_token, methods=["POST"])
        router.add_api_route("/sign-out", _to_overview, methods=["GET"])
        router.add_api_route("/sign-out", self._sign_out, methods=["POST"], route_class_override=PageRoute)
        return router

    async def _follow_link(self, request: Request, code: str = "") -> Response:
        if user := self._if_fresh(self._links.pop(digest(code), None)):
            return self._open_session(request, user)
        if await self.identify(request):
            return see_other(_wanted(request))
        return _refuse(request, "That link was already used, or has expired." if code else None)

    async def _present_token(self, request: Request) -> Response:
        check_same_origin(request)
        if int(request.headers.get("content-length", 1 << 20)) > 1024:
            raise HTTPException(413, "That is too long for a token.")
        form = await request.form(max_files=0)
        if user := self._tokens.get(digest(str(form.get("token", "")).strip())):
            return self._open_session(request, user)
        return _refuse(request, "That token is not known here.")

    async def _sign_out(self, request: Request) -> Response:
        self._sessions.pop(digest(request.cookies.get(_cookie_name(request), "")), None)
        response = see_other(RequestContext(request).url("sign-in"))
        response.delete_cookie(_cookie_name(request))
        return response

    def _open_session(self, request: Request, user: User) -> Response:
        ctx = RequestContext(request)
        response = see_other(_wanted(request))
        set_cookie(ctx, response, _cookie_name(request), self._issue(self._sessions, user))
        if _WANTED_COOKIE in request.cookies:
            response.delete_cookie(_WANTED_COOKIE)
        return response

    def _issue(self, issued: dict[str, tuple[User, float]], user: User) -> str:
        while issued and not self._if_fresh(issued[oldest := next(iter(issued))]):
            del issued[oldest]
        secret = new_secret()
        issued[digest(secret)] = user, self._seconds() + SESSION_SECONDS
        return secret

    def _if_fresh(self, entry: tuple[User, float] | None) -> User | None:
        return entry[0] if entry and self._seconds() < entry[1] else None


def ask_to_sign_in(request: Request, error: Exception) -> Response:
    """The page that was wanted is kept in the form for a token, and in a cookie for the link, which has no form."""
    is_page = request.method == "GET" and request.headers.get("sec-fetch-dest", "document") == "document"
    if is_for_programs(request) or not is_page:
        return tell_problem(request, error)
    ctx, query = RequestContext(request), request.url.query
    wanted = _if_own(request.scope["raw_path"].decode("latin-1") + f"?{query}" * bool(query))
    response = render(ctx, "sign_in.html", 401, wanted=wanted)
    response.headers.update(getattr(error, "headers", None) or {})
    set_cookie(ctx, response, _WANTED_COOKIE, quote(wanted, safe=""), _WANTED_SECONDS)
    return response


def _wanted(request: Request) -> str:
    return _if_own(request.query_params.get("next") or unquote(request.cookies.get(_WANTED_COOKIE, "")))


def _if_own(address: str) -> str:
    """Otherwise the overview, so that no link can have a sign-in lead to another site."""
    return address if _OWN_ADDRESS.fullmatch(address) else "/"


def _to_overview(request: Request) -> Response:
    return see_other(RequestContext(request).url())


def _cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of one host, and two consoles may run side by side."""
    return f"rerun_ledger_session_{(request.scope.get('server') or ('', 0))[1]}"


def _refuse(request: Request, complaint: str | None) -> Response:
    return render(RequestContext(request), "sign_in.html", 401, complaint=complaint, wanted=_wanted(request))
