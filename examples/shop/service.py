"""A shop whose tenants define their own order flows."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from fastapi.security import HTTPBasic
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from rerun_ledger import Alert, AsyncLedger, Conflict, InvalidArgument, flow_from_dict, flow_to_dict
from rerun_ledger.telemetry import LedgerCollector
from rerun_ledger.web import User, create_app

from . import work

PASSWORD = os.environ["SHOP_PASSWORD"]
ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+psycopg"}

url = sa.make_url(work.DATABASE)
database = create_async_engine(url.set(drivername=ASYNC_DRIVERS[url.get_backend_name()]))
ledger = AsyncLedger(work.ledger)
metrics = CollectorRegistry()
metrics.register(LedgerCollector(work.ledger))


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    quantity: Mapped[int]


class NewOrder(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,50}$")
    quantity: int = Field(gt=0, lt=10_000)


async def page_ops(alert: Alert) -> None:
    """Every process hears each alert. Naming the start after its position pages once, with reruns."""
    if alert.flow != work.paging.name:
        message = {"about": alert.execution_id or alert.flow, "text": alert.text}
        await ledger.start(work.paging.name, message, id=f"alert-{alert.position}")


async def last_paged() -> int:
    latest = await ledger.list(flow=work.paging.name, limit=1)
    return int(latest[0].id.removeprefix("alert-")) if latest else 0


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with database.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    worker = nullcontext() if work.BROKER else ledger.worker()
    async with ledger, ledger.on_alert(page_ops, after=await last_paged(), tries=None), worker:
        yield
    await database.dispose()


async def identify(request: Request) -> User | None:
    """A real service asks its own sessions or identity provider here."""
    given = await HTTPBasic(auto_error=False)(request)
    if given and given.username == "ops" and secrets.compare_digest(given.password.encode(), PASSWORD.encode()):
        return User("ops", "admin")
    return None


async def signed_in(request: Request) -> User:
    if user := await identify(request):
        return user
    raise HTTPException(401, "Sign in as ops.", {"WWW-Authenticate": "Basic"})


routes = APIRouter(dependencies=[Depends(signed_in)])


@routes.put("/tenants/{tenant}/flow")
async def save_flow(
    tenant: str, definition: dict[str, Any], version: int, user: Annotated[User, Depends(signed_in)]
) -> dict[str, int]:
    flow = flow_from_dict(definition | {"name": f"orders-{tenant}"})
    return {"version": await ledger.save_flow(flow, expected_version=version, by=user.name)}


@routes.get("/tenants/{tenant}/flow")
async def read_flow(tenant: str) -> dict[str, Any]:
    flow = await ledger.flow(f"orders-{tenant}")
    return {"version": flow.version, "definition": flow_to_dict(flow)}


@routes.post("/tenants/{tenant}/orders", status_code=202)
async def place_order(tenant: str, order: NewOrder) -> dict[str, str]:
    """The order and its execution are committed together, or neither is."""
    id = f"order-{order.id}"
    async with AsyncSession(database) as session, session.begin():
        await session.merge(Order(id=order.id, quantity=order.quantity))
        await ledger.start(f"orders-{tenant}", {"quantity": order.quantity}, id, {"tenant": tenant}, within=session)
    return {"execution": id}


@routes.get("/orders/{id}")
async def read_order(id: str) -> dict[str, Any]:
    """Waits a few seconds for the order to come to rest."""
    try:
        execution = await ledger.wait(f"order-{id}", timeout=5)
    except TimeoutError:
        execution = await ledger.get(f"order-{id}")
    reasons = [decision.text for decision in await ledger.why(execution.id)]
    return {"status": execution.status, "outputs": execution.outputs, "why": reasons}


@routes.get("/metrics")
def scrape() -> Response:
    return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)


@routes.get("/")
async def home() -> Response:
    """Makes a browser ask for the password before it opens the console."""
    return RedirectResponse("/ledger/")


app = FastAPI(title="Shop", lifespan=lifespan)
app.include_router(routes)
app.mount("/ledger", create_app(work.ledger, identify))


@app.exception_handler(InvalidArgument)
async def refuse(request: Request, error: InvalidArgument) -> Response:
    status = 409 if isinstance(error, Conflict) else 404 if isinstance(error, LookupError) else 422
    return JSONResponse({"detail": str(error)}, status)
