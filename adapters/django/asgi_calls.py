"""Answers a Django request with an ASGI app, whether Django itself runs under WSGI or ASGI."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from functools import cache
from typing import Any
from urllib.parse import quote

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, StreamingHttpResponse
from starlette.types import ASGIApp, Message, Scope

_CHUNK_BYTES = 64 * 1024


def respond(app: ASGIApp, request: Any, path: str, extra: dict[str, object]) -> Any:
    """`path` is the end of the request's, inside the app. `extra` goes into the scope. The app's errors are raised."""
    call = _Call(app, _scope_of(request, path) | extra, request)
    try:
        start, first = call.take().result(), call.take().result()
        if first.get("more_body"):
            kind = _AsyncBody if isinstance(request, ASGIRequest) else _SyncBody
            response = StreamingHttpResponse(kind(call, first), status=start["status"])
        else:
            call.ended.result()
            response = HttpResponse(first.get("body", b""), status=start["status"])
    except BaseException:
        call.close()
        raise
    del response["Content-Type"]
    for name, value in start["headers"]:
        if name == b"set-cookie":
            response.cookies.load(value.decode("latin-1"))
        else:
            response[name.decode("latin-1")] = value.decode("latin-1")
    return response


def _scope_of(request: Any, path: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in request.headers.items() if value} | {"host": request.get_host()}
    query = request.scope.get("query_string") if isinstance(request, ASGIRequest) else None
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": request.path.removesuffix(path).removesuffix("/"),
        "path": request.path,
        "raw_path": quote(request.path).encode(),
        "query_string": query or request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
    }


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """A forked child makes another."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rerun-ledger-console", daemon=True).start()
    return loop


class _Call:
    """The app gets ahead of the client by one message at most, so a download is never held in memory."""

    def __init__(self, app: ASGIApp, scope: Scope, request: Any) -> None:
        self._request, self._loop, self._has_more = request, _loop(os.getpid()), True
        self._sent: asyncio.Queue[Message | Exception] = asyncio.Queue(1)
        self._closed = asyncio.Event()
        self.ended = asyncio.run_coroutine_threadsafe(self._run(app, scope), self._loop)

    def take(self) -> Future[Message]:
        return asyncio.run_coroutine_threadsafe(self._take(), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._disconnect)

    async def _run(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            await self._send(error)
            raise
        await self._send(ConnectionError("The app ended before its response did."))

    async def _take(self) -> Message:
        if isinstance(message := await self._sent.get(), Exception):
            raise message
        return message

    async def _send(self, message: Message | Exception) -> None:
        if not self._closed.is_set():
            await self._sent.put(message)

    async def _receive(self) -> Message:
        if not self._has_more:
            await self._closed.wait()
            return {"type": "http.disconnect"}
        chunk = await asyncio.to_thread(self._request.read, _CHUNK_BYTES)
        self._has_more = bool(chunk)
        return {"type": "http.request", "body": chunk, "more_body": self._has_more}

    def _disconnect(self) -> None:
        self._closed.set()
        if self._sent.full():
            self._sent.get_nowait()


class _Body:
    """Django calls `close` when the response is over, even if it never began to read."""

    def __init__(self, call: _Call, first: Message) -> None:
        self._call, self._message, self.close = call, first, call.close


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        yield self._message.get("body", b"")
        while self._message.get("more_body"):
            self._message = self._call.take().result()
            yield self._message.get("body", b"")


class _AsyncBody(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            yield self._message.get("body", b"")
            while self._message.get("more_body"):
                self._message = await asyncio.wrap_future(self._call.take())
                yield self._message.get("body", b"")
        finally:
            self.close()  # Django does not, when the client has gone.
