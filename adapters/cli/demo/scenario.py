"""What happens in the demo. The ledger decides everything; this only plays the shop and the people."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from ....domain.errors import RerunRefused
from ....domain.policy.model import Policy
from ....scheduler.clock import ManualClock
from ....scheduler.steps.context import Context
from ....scheduler.steps.flows import Flow
from ...ledger import Ledger
from .shop import flaky_shop

FLOW = "order-sync"
TRIGGER = "rerun-ledger demo"
"""Marks a ledger as the demo's own."""

RESCUED, REFUSED, CALLED_OFF, PENDING, REPAIRED = (f"order-{number}" for number in range(1001, 1006))

_TROUBLE = {
    f"/charge/{RESCUED}": [503, 503],
    f"/charge/{REFUSED}": [402],
    f"/ship/{CALLED_OFF}": [504],
    f"/reserve/{PENDING}": [429],
}
_POLICY = Policy().replace(
    name="demo",
    reruns=4,
    waits=["5m", "15m", "1h", "6h"],
    only={"kinds": ["connection", "timeout"], "statuses": [429, "500-599"]},
    call_off_on=["structure"],
    manual={"while_scheduled": False},
)


def _order_sync(shop: str, *steps: str) -> Flow:
    direct = build_opener(ProxyHandler({}))

    def call_the_shop(ctx: Context[Any]) -> Any:
        request = Request(f"{shop}/{ctx.step}/{ctx.execution_id}", json.dumps(ctx.input).encode())
        request.add_header("Idempotency-Key", ctx.idempotency_key)
        with direct.open(request, timeout=30) as response:
            return json.load(response)

    flow = Flow(FLOW, policy=_POLICY, trigger=TRIGGER)
    for step in steps:
        flow.step(call_the_shop, name=step)
    return flow


def play(url: str) -> None:
    """It takes 27 minutes by its own clock, and ends about now."""
    clock = ManualClock(datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=27))
    with flaky_shop(_TROUBLE) as shop, Ledger(url, clock=clock, keys=()) as ledger:

        def order(id: str, total: str, postcode: str = "10115") -> None:
            ledger.start(FLOW, {"total": total, "currency": "EUR", "postcode": postcode}, id=id, by="webshop")
            ledger.drain()

        ledger.register(_order_sync(shop, "reserve", "charge", "ship"))
        order(RESCUED, "49.90")
        order(REFUSED, "120.00")
        while due_at := ledger.get(RESCUED).next_rerun_at:
            clock.set(due_at)
            ledger.drain()

        clock.advance("1m")
        order(CALLED_OFF, "15.50")
        clock.advance("1m")
        with suppress(RerunRefused):
            ledger.rerun(CALLED_OFF, by="support", note="The customer is waiting.")
        clock.advance("2m")
        ledger.register(_order_sync(shop, "reserve", "check_address", "charge", "ship"))

        clock.advance("1m")
        order(PENDING, "8.00")

        order(REPAIRED, "32.00", postcode="2O095")
        clock.advance("2m")
        ledger.rerun(REPAIRED, "support", "A letter O for a zero.", input=lambda old: old | {"postcode": "20095"})
        ledger.drain()
