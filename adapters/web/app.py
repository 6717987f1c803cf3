"""Puts the pages, the API and the guards together as one ASGI app."""

from datetime import UTC, tzinfo
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from ...domain.errors import InvalidArgument, LedgerError
from ..ledger import Ledger
from . import api, pages
from .access import Identify
from .api.replies import reply
from .guards import MAX_BODY_BYTES, SecurityMiddleware
from .pages.rendering import STATIC, render
from .problems import problem_of
from .request_context import Console, RequestContext


def create_app(
    ledger: Ledger, identify: Identify, *, zone: tzinfo = UTC, max_body_bytes: int = MAX_BODY_BYTES
) -> FastAPI:
    """The console and its API, to mount under any path: `app.mount("/ledger", create_app(ledger, identify))`.

    identify: returns the `User` behind a request, or None for a stranger, who gets a 401. Sync or async.
    zone: for the times that pages and sentences show.
    """
    if not callable(identify):
        raise InvalidArgument("identify must be a function from a request to a User or None; there is no open mode.")
    app = FastAPI(
        title="Rerun Ledger",
        version=version("rerun-ledger"),
        openapi_url=None,  # Served by a route of ours, to users only.
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.console = Console(ledger, identify, zone)
    app.add_middleware(SecurityMiddleware, max_body_bytes=max_body_bytes)
    for kind in (LedgerError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, tell_problem)
    for router in (*api.ROUTERS, *pages.ROUTERS):
        app.include_router(router)
    app.mount("/static", _Assets(directory=STATIC, follow_symlink=True))
    return app


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=86400"  # Pages link to them with a digest of their contents.
        return response


def is_for_programs(request: Request) -> bool:
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    return path.startswith("/api/") or path in ("/metrics", "/health")


def tell_problem(request: Request, error: Exception) -> Response:
    ctx = RequestContext(request)
    status, problem = problem_of(error, ctx.is_scoped)
    if is_for_programs(request):
        response = reply(problem, status)
    else:
        page = "sign_in.html" if status == 401 else "problem.html"
        response = render(ctx, page, status, problem=problem, status=status)
    response.headers.update(getattr(error, "headers", None) or {})
    return response
