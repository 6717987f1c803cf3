"""What the web service and the Celery workers share: the ledger, and the code behind its steps."""

import logging
import os

from celery import Celery

from rerun_ledger import Context, Flow, Ledger, StepError
from rerun_ledger.celery import CeleryEngine
from rerun_ledger.telemetry import instrument

DATABASE = os.environ.get("SHOP_DATABASE", "sqlite:///shop.db")
BROKER = os.environ.get("SHOP_BROKER")

log = logging.getLogger("shop")
ledger = Ledger(DATABASE)
instrument(ledger)  # Spans go to OpenTelemetry's global provider, once the host has set one.

celery = Celery("shop", broker=BROKER)
CeleryEngine(ledger, celery)


@ledger.step_type("price")
def price(ctx: Context) -> int:
    return ctx.input["quantity"] * ctx.params["each"]


@ledger.step_type("charge")
async def charge(ctx: Context) -> dict:
    """Stands in for a payment gateway that is busy at first, and declines large sums."""
    if ctx.outputs["price"] > ctx.params["limit"]:
        raise StepError("card declined", status=402)
    if ctx.attempt == 1:
        raise StepError("gateway busy", status=503)
    return {"receipt": ctx.idempotency_key}


paging = Flow("page-ops")


@paging.step
def page(ctx: Context) -> None:
    log.warning("Paging ops about %s: %s", ctx.input["about"], ctx.input["text"])


ledger.register(paging)
