"""Each feature through each interface that users call, on a small and a large input."""

import asyncio
import itertools
import json
import multiprocessing
import statistics
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from celery import Celery

from rerun_ledger import AsyncLedger, Flow, Ledger, StepError, presets
from rerun_ledger.celery import CeleryEngine
from rerun_ledger.web import User, create_app
from support.servers import Redis, eventually, free_port

from .workloads import flaky_three, run_many, seconds, steps

SIZES = {"small": (3, 50), "large": (2000, 5000)}  # The lines of an order, and the ledger's other executions.
ROUNDS = 3
COMMAND = Path(sys.executable).with_name("rerun-ledger")


def order(lines):
    return {"lines": [{"sku": f"SKU-{number}", "note": "n" * 30} for number in range(lines)]}


def declined_orders():
    def charge(ctx):
        raise StepError("declined", status=402)

    flow = Flow("orders", presets.default().replace(undo_on=[]))
    flow.step(name="price", for_each=lambda ctx: ctx.input["lines"])(lambda ctx: ctx.item)
    flow.undo("price")(lambda ctx: None)
    flow.step(charge)
    flow.wait_for("paid")
    return flow


def features(id, input):
    """A call in Python, a command and a request for each, in an order that one failed execution can go through."""
    one, flaky = f"/executions/{id}", {"flow": "flaky", "status": "scheduled"}
    in_bulk = "--flow flaky --status scheduled --dry-run"
    return {
        "get": (lambda it: it.get(id), f"show {id}", ("GET", one)),
        "why": (lambda it: it.why(id), f"why {id}", ("GET", f"{one}/why")),
        "timeline": (lambda it: it.timeline(id), f"show {id}", ("GET", f"{one}/timeline")),
        "plan": (lambda it: it.plan(id), f"plan {id}", ("GET", f"{one}/plan")),
        "set_label": (
            lambda it: it.set_label(id, "a", "b"),
            f"set-label {id} a=b",
            ("POST", f"{one}/set-label", {"name": "a", "value": "b"}),
        ),
        "preserve": (lambda it: it.preserve(id), f"preserve {id}", ("POST", f"{one}/preserve")),
        "release": (lambda it: it.release(id), f"release {id}", ("POST", f"{one}/release")),
        "replay": (lambda it: it.replay(id), f"replay {id} --yes", ("POST", f"{one}/replay")),
        "rerun": (lambda it: it.rerun(id), f"rerun {id} --yes", ("POST", f"{one}/rerun")),
        "signal": (lambda it: it.signal(id, "paid"), f"signal {id} paid", ("POST", f"{one}/signal", {"name": "paid"})),
        "cancel": (lambda it: it.cancel(id), f"cancel {id} --yes", ("POST", f"{one}/cancel")),
        "undo": (lambda it: it.undo(id), f"undo {id} --yes", ("POST", f"{one}/undo")),
        "purge": (lambda it: it.purge(id), f"purge {id} --yes", ("POST", f"{one}/purge")),
        "start": (
            lambda it: it.start("orders", input),
            f"start orders {json.dumps(input, separators=',:')}",
            ("POST", "/executions", {"flow": "orders", "input": input}),
        ),
        "list": (lambda it: it.list(), "list --limit 100", ("GET", "/executions")),
        "due": (lambda it: it.due(), "due --limit 100", ("GET", "/due")),
        "counts": (lambda it: it.counts(), "flow list", ("GET", "/counts")),
        "actions": (lambda it: it.actions(limit=100), "actions --limit 100", ("GET", "/actions")),
        "pause_flow": (
            lambda it: it.pause_flow("flaky"),
            "flow pause flaky",
            ("PUT", "/flows/flaky/pause", {"paused": True}),
        ),
        "resume_flow": (
            lambda it: it.resume_flow("flaky"),
            "flow resume flaky",
            ("PUT", "/flows/flaky/pause", {"paused": False}),
        ),
        "rerun_many, dry": (
            lambda it: it.rerun_many(**flaky, dry_run=True),
            f"rerun {in_bulk}",
            ("POST", "/bulk/rerun", {"filter": flaky | {"status": ["scheduled"]}, "dry_run": True}),
        ),
        "what_if": (
            lambda it: it.what_if("flaky", presets.zoho()),
            "what-if flaky zoho",
            ("POST", "/flows/flaky/what-if", {"policy": presets.zoho().model_dump(mode="json")}),
        ),
        "verify": (lambda it: it.verify(), "verify", ("POST", "/verify")),
    }


def interfaces(new_url):
    """Milliseconds in Python, async, over HTTP and for a command's whole process."""
    for size, (lines, others) in SIZES.items():
        with Ledger(url := new_url()) as ledger, _served(ledger) as client, asyncio.Runner() as runner:
            run_many(ledger, flaky_three(wait="1h"), others)
            ledger.register(declined_orders())
            ids = iter(ledger.start_many("orders", [order(lines)] * (3 * ROUNDS + 1)))
            ledger.drain()
            times = {}
            for interface, (rounds, call) in _callers(ledger, url, client, runner).items():
                for id in itertools.islice(ids, rounds):
                    for name, forms in features(id, order(lines)).items():
                        took = seconds(lambda: call(*forms))  # noqa: B023
                        times.setdefault(name, {}).setdefault(interface, []).append(took * 1000)
        for name, each in times.items():
            yield f"{size} {name}: " + ", ".join(f"{key} {statistics.median(ms):.1f}" for key, ms in each.items())


def _callers(ledger, url, client, runner):
    def request(method, path, body=None):
        reply = client.request(method, path, json=body or ({} if method == "POST" else None))
        assert reply.is_success, reply.text

    def command(words):
        done = subprocess.run([COMMAND, *words.split(), "--db", url], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    asynchronous = AsyncLedger(ledger)
    return {
        "Python": (ROUNDS, lambda call, _, __: call(ledger)),
        "async": (ROUNDS, lambda call, _, __: runner.run(call(asynchronous))),
        "HTTP": (ROUNDS, lambda _, __, sent: request(*sent)),
        "command": (1, lambda _, words, __: command(words)),
    }


@contextmanager
def _served(ledger):
    port = free_port()
    app = create_app(ledger, lambda request: User("bench", "admin"))
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
    serving = threading.Thread(target=server.run)
    serving.start()
    try:
        eventually(lambda: server.started)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=300) as client:
            yield client
    finally:
        server.should_exit = True
        serving.join()


def _kinds_of_flow():
    def items(ctx):
        return range(ctx.input)

    def fail(ctx):
        raise StepError(retryable=False)

    children, undone = Flow("children"), steps("undo", function=lambda ctx: ctx.item, for_each=items)
    children.call("each", "child", for_each=items, parallel=50)
    undone.undo("step-0")(lambda ctx: None)
    undone.step(fail)
    loops = [steps(name, function=lambda ctx: ctx.item, for_each=items, parallel=n) for name, n in _LOOPS.items()]
    return [*loops, children, undone, steps("child")]


_LOOPS = {"loop": 1, "parallel items": 50}


def _open_with_flows(url):
    ledger = Ledger(url)
    for flow in _kinds_of_flow():
        ledger.register(flow)
    return ledger


def _celery_worker(url, broker):
    app = Celery(broker=broker)
    CeleryEngine(_open_with_flows(url), app)
    app.worker_main(["--quiet", "worker", "--pool=prefork", "--concurrency=4", "--loglevel=error"])


@contextmanager
def _on_celery(url):
    with Redis() as redis, Ledger(url) as ledger:
        process = multiprocessing.get_context("spawn").Process(target=_celery_worker, args=(url, redis.url))
        process.start()
        try:
            eventually(lambda: "child" in ledger.flow_names())
            yield ledger
        finally:
            process.terminate()
            process.join()


@contextmanager
def _on_worker(url):
    with _open_with_flows(url) as ledger, ledger.worker():
        yield ledger


def runners(new_url):
    """Milliseconds for one execution of 3, and of 500, items or children: on a worker, and on Celery with four."""
    times = {}
    for runner, running in {"worker": _on_worker, "Celery": _on_celery}.items():
        with running(new_url()) as ledger:
            ledger.wait(ledger.start("child"))
            for flow, size in itertools.product(_kinds_of_flow()[:-1], (3, 500)):
                took = seconds(lambda: ledger.wait(ledger.start(flow.name, size)))  # noqa: B023
                times.setdefault(f"{flow.name}, {size}", []).append(f"{runner} {took * 1000:.0f}")
    for what, each in times.items():
        yield f"{what}: {', '.join(each)}"
