"""What stands before every request: security headers, a limit on its body, and who sent it from where."""

import inspect
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .access import User

MAX_BODY_BYTES = 10 * 1024 * 1024
"""Room for one payload of the largest size."""

FORM_COOKIE = "rerun_ledger_form"
FORM_FIELD = "form_token"

_MOST_FIELDS = 5000  # A repair has one for each step.
_READING = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Middleware that adds the security headers, and refuses a body past the limit without reading on."""

    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app, self._limit = app, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, received = Headers(scope=scope).get("content-length", ""), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            self._check_size(float(declared) if declared.isdecimal() else 0)
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        return await self._app(scope, receive_within_limit, send_with_headers)

    def _check_size(self, size: float) -> None:
        if size > self._limit:
            raise HTTPException(413, f"A request's body is at most {self._limit:,} bytes. Send less at a time.")


class GuardedRoute(APIRoute):
    """Admits a request before its body is read, so a stranger's is never parsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                return await handle(await self.admit(request))
            finally:
                await request.close()  # An upload may have been spooled to a temporary file.

        return guarded

    async def admit(self, request: Request) -> Request:
        request.state.ledger_user = await _identified(request)
        check_same_origin(request)
        return request


class PageRoute(GuardedRoute):
    """A form must also repeat the token in the browser's cookie, which another site cannot read."""

    async def admit(self, request: Request) -> Request:
        await super().admit(request)
        if request.method not in _READING:
            form = await request.form(max_files=1, max_fields=_MOST_FIELDS, max_part_size=MAX_BODY_BYTES)
            request.state.ledger_form = form
            expected, given = request.cookies.get(FORM_COOKIE, ""), str(form.get(FORM_FIELD, ""))
            if not expected or not secrets.compare_digest(ascii(expected), ascii(given)):
                raise HTTPException(403, "This form is out of date or came from elsewhere. Reload its page.")
        return request


def check_same_origin(request: Request) -> None:
    """Browsers say where a request comes from. Other programs say nothing, and carry no victim's cookies."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        foreign = site not in ("same-origin", "none")
    else:
        is_elsewhere = origin not in (None, request.app.state.console.public_url)
        foreign = is_elsewhere and str(origin).partition("://")[2] != request.headers.get("host")
    if foreign and request.method not in _READING:
        raise HTTPException(403, "This request came from another site, so nothing was done.")


async def _identified(request: Request) -> User:
    identify = request.app.state.console.identify
    is_async = inspect.iscoroutinefunction(identify)
    user = identify(request) if is_async else await run_in_threadpool(identify, request)
    if inspect.isawaitable(user):
        user = await user
    if user is None:
        raise HTTPException(
            401, "Sign in, or send a token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"}
        )
    if not isinstance(user, User):
        raise TypeError(f"identify must return a rerun_ledger.web.User or None, not a {type(user).__name__}.")
    return user
