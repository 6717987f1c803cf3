"""What the API's routes share: exact JSON in, JSON out, and the errors that each may answer."""

from typing import Any

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ....domain.errors import InvalidArgument
from ...files.exact_json import parse_json
from ..guards import GuardedRoute
from ..problems import Problem

_PROBLEMS = {
    401: "No known user.",
    403: "The user's role or scope does not allow it, or the request came from another site.",
    404: "No such execution or flow.",
    409: "Refused in the present state. A refused rerun has its `reason`.",
    413: "Past a limit on size.",
    422: "Not valid.",
}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _ExactRequest(Request):
    async def json(self) -> Any:
        body = await self.body()
        try:
            return await run_in_threadpool(lambda: parse_json(body.decode("utf-8-sig")))
        except (InvalidArgument, UnicodeDecodeError) as error:
            raise HTTPException(422, f"The body is refused: {error}") from None


class _ApiRoute(GuardedRoute):
    async def admit(self, request: Request) -> Request:
        await super().admit(request)
        return _ExactRequest(request.scope, request.receive)


def api_router(tag: str, prefix: str = "/api") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_ApiRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the description; `identify` does the checking.
        responses={status: {"model": Problem, "description": text} for status, text in _PROBLEMS.items()},
    )


def reply(value: object, status: int = 200) -> Response:
    """Serialised in the route's thread. FastAPI would do it on the event loop."""
    return Response(to_json(value), status, media_type="application/json")
