"""Runs on the first release's code: `python release_1_program.py freeze|serve URL`. See `release_1.py`."""

import json
import os
import socket
import sys
import threading
from datetime import UTC, datetime

import sqlalchemy as sa

from rerun_ledger import Flow, Ledger, ManualClock, Policy, StepError

START = datetime(2027, 1, 4, 13, 0, tzinfo=UTC)


def flows(run):
    """`run` is the code of every step."""
    orders, parcels = Flow("orders", policy=Policy(), config={"currency": "EUR"}), Flow("parcels", policy=Policy())
    reports = Flow("reports", policy=Policy(concurrency={"attempts": 1}))
    for flow in (orders, parcels, reports):
        flow.step(name="first")(run)
        if flow is parcels:
            flow.delay("cool_off", "1h")
        flow.step(name="second")(run)
    return orders, parcels, reports


def start_within(ledger, url, id, before_commit=lambda: None):
    host = sa.create_engine(url.partition("?")[0].replace("postgresql:", "postgresql+psycopg:"))
    with host.begin() as connection:
        ledger.start("orders", {"order": id}, id=id, within=connection)
        before_commit()
    host.dispose()


def freeze(url):
    """Leaves work in every pending state, prints the head, and dies in the middle of a step."""
    socket.gethostname = lambda: "host"
    began = threading.Event()
    ledger = Ledger(url, clock=ManualClock(START))
    for flow in flows(lambda ctx: began.set() or threading.Event().wait()):
        ledger.register(flow)

    def claim(flow, id):
        ledger.start(flow, {"order": id}, id=id, labels={"tenant": "acme"})
        return engine.claim()

    engine = ledger.engine("executor", flows=["orders", "parcels", "reports"])
    engine.report(engine.report(claim("orders", "succeeded")[0].token, 1).token, 2)
    engine.report(claim("orders", "failed")[0].token, error=StepError("no such customer", status=404))
    ledger.cancel("failed")
    engine.report(claim("orders", "scheduled")[0].token, error=StepError("gateway busy", status=503))
    engine.report(claim("parcels", "waiting")[0].token, 1)
    claim("reports", "on-dead-engine")
    assert claim("reports", "held") == []
    ledger.start("orders", {"order": "on-dead-worker"}, id="on-dead-worker")
    threading.Thread(target=ledger.drain, args=(1,), daemon=True).start()
    assert began.wait(60)
    ledger.start("orders", {"order": "queued"}, id="queued")
    start_within(ledger, url, "in-inbox")
    with Ledger(url, read_only=True) as reader:
        print(reader.head(), flush=True)
    os._exit(0)


def serve(url):
    """Evaluates each line of its input, and answers with the result or the error."""
    ledger, released = Ledger(url, lease=2), threading.Event()
    for flow in flows(lambda ctx: ctx.execution_id != "blocked" or released.wait()):
        ledger.register(flow)

    def pause(*_):
        """Tells the test that it has come this far, and waits for a line."""
        print(json.dumps({"paused": True}), flush=True)
        sys.stdin.readline()

    names = {**globals(), **locals()}
    while line := sys.stdin.readline():
        try:
            answer = {"result": eval(line, names)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    {"freeze": freeze, "serve": serve}[sys.argv[1]](sys.argv[2])
