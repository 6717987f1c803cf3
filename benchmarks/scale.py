"""Times the ledger at sizes that the comparison with peers does not reach. Name scenarios to run only those."""

import argparse
import asyncio
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from rerun_ledger import Flow, Ledger, ManualClock, presets
from rerun_ledger.adapters.ledger.working import DEFAULT_CONCURRENCY
from rerun_ledger.scheduler.worker.pools import DEFAULT_THREADS
from rerun_ledger.testing import verify_policy
from support.servers import Postgres, eventually

from .archive import archive
from .big_ledger import big_ledger
from .interfaces import interfaces, runners
from .waiting import fan_out, waiting
from .workloads import flaky_rate, flaky_three, in_own_process, run_many, seconds, side_by_side, steps

BACKLOG = 100_000


def storm(new_url):
    """100,000 reruns come due at once, and a fresh execution of another flow arrives meanwhile."""
    url = new_url()
    with Ledger(url) as ledger:
        run_many(ledger, flaky_three(wait="1h"), BACKLOG)
    (took, waited), peak = in_own_process(_weather_storm, url)
    with Ledger(new_url()) as empty:
        yield f"{BACKLOG / took:,.0f} reruns/s (flaky-3: {flaky_rate(empty):,.0f}/s), {peak:.0f} MB"
    yield f"a fresh execution of another flow, start to finish: {waited * 1000:.0f} ms"


def _weather_storm(url):
    with Ledger(url, clock=ManualClock(datetime.now(UTC) + timedelta(hours=2))) as ledger:
        ledger.register(flaky_three(wait="1h"))
        ledger.register(steps("fresh"))
        began = time.perf_counter()
        with ledger.worker():
            time.sleep(2)
            waited = seconds(lambda: ledger.wait(ledger.start("fresh")))
            assert ledger.due(limit=1), "the storm was over too soon to measure"
            ledger.drain()
        return time.perf_counter() - began, waited


def linear(new_url):
    """Long flows, long loops and large payloads, each at its size and at ten times that."""
    cases = {
        "steps": (200, lambda size: (steps("it", size, lambda ctx: len(ctx.input)), ["x"] * 5)),
        "loop items": (10_000, lambda size: (steps("it", 1, lambda c: c.item, for_each=lambda c: range(size)), [0])),
        "bytes a payload": (100_000, lambda size: (steps("it", 3), [_records(size)] * 100)),
    }
    for unit, (size, make) in cases.items():
        times = [_time_flow(new_url(), *make(each)) for each in (size, 10 * size)]
        yield f"{size:,} {unit}: {times[0]:.2f} s; {10 * size:,}: {times[1]:.2f} s ({times[1] / times[0]:.1f} times)"


def _records(size):
    return [{"sku": f"sku-{n:08}", "note": None, "price": 12.5, "tags": ["a"]} for n in range(size // 61)]


def _time_flow(url, flow, inputs):
    with Ledger(url) as ledger:
        ledger.register(flow)
        took = seconds(lambda: ([ledger.start(flow.name, input) for input in inputs], ledger.drain()))
        assert len(ledger.list(status="succeeded")) == len(inputs)
        return took


def many_flows(new_url):
    """flaky-3 beside 5 and beside 5,000 flows saved as data, each with a rerun pending; then spread over them."""
    for count in (5, 5000):
        with Ledger(new_url()) as ledger:
            ledger.step_type("divide")(lambda ctx: 1 / ctx.input)
            names = [f"customer-{number}" for number in range(count)]
            for name in names:
                flow = Flow(name, policy=presets.fixed(1, "100d"))
                flow.use("divide")
                ledger.save_flow(flow, expected_version=0)
                ledger.start(name, 0)
            ledger.drain()
            beside = flaky_rate(ledger)
            for name in names:
                ledger.start_many(name, [1] * (10_000 // count))
            spread = 10_000 / seconds(ledger.drain)
            yield f"{count:,} flows: flaky-3 {beside:,.0f}/s; one step spread over all {spread:,.0f}/s"


def processes(new_url):
    """Three steps that each wait 50 ms, on 1, 4 and 16 worker processes."""
    for style, count in itertools.product(("sync", "async"), (1, 4, 16)):
        url, spawner = new_url(), multiprocessing.get_context("spawn")
        with Ledger(url) as ledger:
            workers = [spawner.Process(target=_work, args=(url, style)) for _ in range(count)]
            for worker in workers:
                worker.start()
            eventually(lambda: len(ledger.workers()) == count)  # noqa: B023
            began = time.perf_counter()
            ledger.start_many("slow", range(20_000))
            while sum(each.executions for each in ledger.counts() if each.status == "succeeded") < 20_000:
                time.sleep(0.05)
            yield f"{style} steps, {count} processes: {20_000 / (time.perf_counter() - began):,.0f}/s"
            for worker in workers:
                worker.kill()
                worker.join()


def slow_steps(new_url):
    """Three steps that each wait 50 ms, in one process at the default settings."""
    for style, at_once in (("sync", DEFAULT_THREADS), ("async", DEFAULT_CONCURRENCY)):
        count = at_once * 40
        with Ledger(new_url()) as ledger:
            rate = 3 * count / seconds(partial(run_many, ledger, _slow_flow(style), count))
            assert [(each.status, each.executions) for each in ledger.counts()] == [("succeeded", count)]
        yield f"{style}: {rate / 3:,.0f} executions/s, {rate:,.0f} steps/s; {rate * 0.05:.1f} of {at_once} kept busy"


def _slow_flow(style):
    async def wait(ctx):
        await asyncio.sleep(0.05)

    return steps("slow", 3, wait if style == "async" else lambda ctx: time.sleep(0.05))


def _work(url, style):
    with Ledger(url) as ledger:
        ledger.register(_slow_flow(style))
        with ledger.worker() as worker:
            worker.wait()


def idle(new_url):
    """A worker with nothing due."""
    with Ledger(new_url()) as ledger:
        run_many(ledger, flaky_three(wait="1h"), 100)
        with ledger.worker():
            time.sleep(1)
            used = time.process_time()
            time.sleep(20)
            yield f"{(time.process_time() - used) / 20:.2%} of a core"


def command(new_url):
    """`rerun-ledger why ID`, against importing its dependencies."""
    url = new_url()
    with Ledger(url) as ledger:
        ledger.register(flaky_three())
        ledger.start("flaky", id="order-1")
        ledger.drain()
    driver = "psycopg, sqlalchemy.dialects.postgresql" if url.startswith("postgres") else "sqlite3"
    imports = f"import {driver}, sqlalchemy, eventsourcing.application, orjson, typer, rich.console, pydantic.main"
    lines = (
        [sys.executable, "-c", imports],
        [Path(sys.executable).parent / "rerun-ledger", "why", "order-1", "--db", url],
    )
    floor, why = side_by_side([lambda each=each: subprocess.check_output(each) for each in lines], 15)
    yield f"why: {why:.0f} ms; imports: {floor:.0f} ms ({why / floor:.2f} times)"


def tenants(new_url):
    """A rate for each tenant: claims beside few and many tenants that are at their limits, and spread over them."""
    counts, fresh = (30, 30_000), map(str, itertools.count())

    def limited(ledger, limit):
        flow = steps("limited")
        flow.policy = presets.default().replace(rate={"limit": limit, "per": "1h", "label": "tenant"})
        ledger.register(flow)
        return ledger

    def start(ledger, names):
        ledger.start_many("limited", names, labels=[{"tenant": name} for name in names])

    def one_each(ledger, executions):
        start(ledger, list(itertools.islice(fresh, executions)))
        ledger.drain()

    with Ledger(new_url()) as few, Ledger(new_url()) as many:
        for ledger, count in zip((few, many), counts, strict=True):
            start(limited(ledger, 1), [f"held-{number % count}" for number in range(60_000)])
            ledger.drain()
        lone = side_by_side([partial(one_each, ledger, 1) for ledger in (few, many)], 300)
        batch = side_by_side([partial(one_each, ledger, 1000) for ledger in (few, many)], 15)
    times = {count: [] for count in counts}
    for count in counts * 3:
        with Ledger(new_url()) as ledger:
            start(limited(ledger, 1000), [str(number % count) for number in range(30_000)])
            times[count].append(seconds(ledger.drain))
    with Ledger(new_url()) as few, Ledger(new_url()) as many:
        for ledger, count in zip((few, many), counts, strict=True):
            start(limited(ledger, 1000), [str(number % count) for number in range(30_000)])
        claims = side_by_side([ledger.engine("bench", flows=["limited"]).claim for ledger in (few, many)], 300)
    for count, one, thousand, claim in zip(counts, lone, batch, claims, strict=True):
        beside = f"a lone execution {one:.2f} ms, and {1e6 / thousand:,.0f}/s in batches"
        spread = 30_000 / statistics.median(times[count])
        yield f"{count:,} tenants: beside their 60,000, {beside}; 30,000 spread over them {spread:,.0f}/s"
        yield f"{count:,} tenants: an engine's claim of one among those 30,000, {claim:.2f} ms"


def operations(new_url):
    """What an operator does to 100,000 pending reruns."""
    with Ledger(url := new_url()) as ledger:
        run_many(ledger, flaky_three(wait="1h"), BACKLOG)
        for what, action in {
            "a policy edit that keeps them": lambda: ledger.set_policy("flaky", presets.fixed(2, "1h")),
            "a policy edit that calls them off": lambda: ledger.set_policy("flaky", presets.fixed(0, "1h")),
        }.items():
            yield f"{what}: {seconds(action):.1f} s"
        ledger.register(steps("fresh"))
        ledger.drain()
        for what, options in {"a bulk rerun's dry run": {"dry_run": True}, "a bulk rerun": {}}.items():
            with ThreadPoolExecutor(1) as pool:
                bulk, starts = pool.submit(in_own_process, _rerun_all, url, options), []
                while not wait([bulk], timeout=0.1).done:
                    starts.append(seconds(lambda: ledger.start("fresh")))
            took, peak = bulk.result()
            yield f"{what}: {took:.1f} s, {peak:.0f} MB; the slowest start beside it: {max(starts) * 1000:.0f} ms"


def _rerun_all(url, options):
    with Ledger(url) as ledger:
        began = time.perf_counter()
        assert sum(each.done for each in ledger.rerun_many(flow="flaky", **options)) == BACKLOG
        return time.perf_counter() - began


def engine(new_url):
    """flaky-3 run by an outside executor, one report a call."""
    flow = Flow("outside", policy=presets.fixed(1, "0s"))
    for name in ("one", "two", "three"):
        flow.use("call", name=name)
    with Ledger(new_url()) as ledger:
        ledger.save_flow(flow, expected_version=0)
        ledger.start_many("outside", range(1000))
        executor, began = ledger.engine("bench", step_types=["call"]), time.perf_counter()
        while jobs := executor.claim(limit=100):
            for job in jobs:
                while job:
                    fails = job.step == "two" and job.attempt == 1
                    job = executor.report(job.token, **({"error": ConnectionError()} if fails else {"output": 1}))
        assert len(ledger.list(status="succeeded", limit=1000)) == 1000
        yield f"{1000 / (time.perf_counter() - began):,.0f}/s"


def kit(_):
    """`verify_policy` on each preset."""
    arguments = {presets.pabbly: [5], presets.flowize: [3, 5], presets.fixed: [3, "1m"]}
    for name in presets.__all__:
        preset = getattr(presets, name)
        yield f"{name}: {seconds(lambda: verify_policy(preset(*arguments.get(preset, ())))):.1f} s"  # noqa: B023


SCENARIOS = {
    each.__name__: each
    for each in (
        storm,
        linear,
        many_flows,
        slow_steps,
        processes,
        idle,
        waiting,
        fan_out,
        command,
        tenants,
        operations,
        interfaces,
        runners,
        engine,
        kit,
        big_ledger,
        archive,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--postgresql", action="store_true", help="instead of SQLite")
    parser.add_argument("--far", action="store_true", help="PostgreSQL with 1 ms for each round trip and each sync")
    args = parser.parse_args()
    for name in args.scenarios or SCENARIOS:
        print(f"{name}: {SCENARIOS[name].__doc__}", flush=True)
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            files = (f"sqlite:///{folder}/{number}.db" for number in itertools.count())
            server = stack.enter_context(Postgres(far=args.far)) if args.postgresql or args.far else None
            new_url = server.new_ledger_url if server else files.__next__
            for line in SCENARIOS[name](new_url):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
