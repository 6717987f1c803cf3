"""A ledger with a day of believable history, and ways to serve a console over it."""

import html
import random
import re
import threading
from contextlib import contextmanager
from datetime import timedelta

from rerun_ledger import Flow, StepError, presets
from rerun_ledger.web import User
from support.servers import eventually

TENANTS = ("acme", "globex", "initech", "umbrella")


def by_header(request):
    """A host's `identify`, for tests: the bearer token is "name:role"."""
    name, _, role = request.headers.get("authorization", "").removeprefix("Bearer ").partition(":")
    return User(name, role) if role else None


def as_user(role, name=None):
    return {"Authorization": f"Bearer {name or role}:{role}"}


@contextmanager
def running(listener, app):
    server = listener.server(app)
    thread = threading.Thread(target=server.run, args=([listener.socket],))
    thread.start()
    try:
        eventually(lambda: server.started)
        yield listener.url
    finally:
        server.should_exit = True
        thread.join()


def shop_flows():
    orders = Flow("order-sync", policy=presets.zoho(), trigger="webhook", config={"currency": "EUR"})
    invoices = Flow("invoice-export", policy=presets.fixed(2, "10m"))

    @orders.step
    def fetch_order(ctx):
        return {"total": ctx.input["quantity"] * 24.5, "currency": ctx.config["currency"]}

    @orders.step(needs=["fetch_order"])
    def charge_card(ctx):
        if ctx.input["card"] == "expired":
            raise StepError("The card has expired", status=402)
        if ctx.attempt <= ctx.input["busy_for"]:
            raise StepError("Payment gateway is over capacity, try again later", status=503)
        return {"charge": f"ch_{ctx.idempotency_key[:10]}"}

    @orders.step
    def send_receipt(ctx):
        if ctx.input["card"] == "no-address":
            raise KeyError("email")

    @invoices.step
    def upload(ctx):
        if ctx.attempt <= ctx.input["busy_for"]:
            raise TimeoutError("No answer from the archive in 30 seconds")

    return orders, invoices


def open_shop(ledger, clock, ticks=96):
    """Orders and invoices every quarter of an hour. `order-7420` is left with reruns both behind and ahead."""
    draw, number = random.Random(7), 7000
    for flow in shop_flows():
        ledger.register(flow)
    for tick in range(ticks):
        rough = ticks * 0.55 < tick < ticks * 0.7 or tick > ticks - 5
        for _ in range(draw.randint(2, 5)):
            number += 1
            card = draw.choices(["valid", "expired", "no-address"], [30, 2, 1])[0]
            busy_for = draw.choice([1, 2, 3] if rough else [0, 0, 0, 0, 1])
            busy_for += 2 * (tick > ticks - 3)
            order = {"quantity": draw.randint(1, 4), "card": card, "busy_for": busy_for}
            ledger.start("order-sync", order, f"order-{number}", {"tenant": draw.choice(TENANTS)})
        if tick % 3 == 0:
            ledger.start("invoice-export", {"busy_for": draw.choice([0, 0, 1, 3])}, f"invoice-{900 + tick}")
        if tick == ticks - 3:
            ledger.start(
                "order-sync", {"quantity": 2, "card": "valid", "busy_for": 9}, "order-7420", {"tenant": "acme"}
            )
        for _ in range(3):
            ledger.drain()
            clock.advance(timedelta(minutes=5))
        ledger.drain()


def submit(client, path, **fields):
    """Posts a form as the console's own pages do."""
    client.get("flows")
    return client.post(path, data={"form_token": client.cookies["rerun_ledger_form"], **fields})


def words(response):
    """A page's text, without its tags."""
    assert response.headers["content-type"].startswith("text/html")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
