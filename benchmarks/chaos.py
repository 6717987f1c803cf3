"""Puts executions through four worker processes while they are killed, and checks that nothing went wrong.

On PostgreSQL workers are also frozen, and the server is crashed and restarted. The seed fixes which
steps fail and the order of the blows; their timing is the machine's.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from pathlib import Path

from rerun_ledger import Flow, Ledger, StoreUnavailable, presets
from support.servers import Postgres

WORKERS = 4
LEASE_SECONDS = 2
PATIENCE_SECONDS = 120
"""With no blows left, this long without progress means that something is stuck."""

RESUMING = presets.fixed(5, "20ms").replace(recovery={"limit": 1000})
POLICIES = {
    "resuming": RESUMING,
    "restarting": RESUMING.replace(restart="first_step"),
    "limited": RESUMING.replace(concurrency={"attempts": 50, "reruns": 10}),
}
CALLS = [("fetch", None), ("charge", 0), ("charge", 1), ("notify", None)]


def make_flow(name, seed, note_call):
    flow = Flow(name, policy=POLICIES[name])

    def call(ctx):
        note_call(f"{ctx.execution_id} {ctx.step} {ctx.item} {ctx.attempt}\n")
        if ctx.attempt <= 2 and random.Random(f"{seed} {ctx.input} {ctx.step} {ctx.attempt}").random() < 0.15:
            raise ConnectionError("planned")
        return ctx.input

    async def call_async(ctx):
        await asyncio.sleep(0.005)
        return call(ctx)

    flow.step(name="fetch")(call)
    flow.delay("settle", "10ms")
    flow.step(name="charge", for_each=lambda ctx: [0, 1])(call)
    flow.step(name="notify")(call_async)
    return flow


def work(url, seed, calls_path):
    logging.disable(logging.WARNING)
    calls = os.open(calls_path, os.O_WRONLY | os.O_APPEND)
    with suppress(StoreUnavailable), Ledger(url, lease=LEASE_SECONDS) as ledger:
        for name in POLICIES:
            ledger.register(make_flow(name, seed, lambda line: os.write(calls, line.encode())))
        with ledger.worker() as worker:
            worker.wait()


class Crew:
    """The worker processes. One that is dead is replaced."""

    def __init__(self, *arguments):
        self._spawner, self._arguments = multiprocessing.get_context("forkserver"), arguments
        self._spawner.set_forkserver_preload(["rerun_ledger"])
        self._processes, self._thaw_at = [None] * WORKERS, {}

    def tend(self):
        for place, process in enumerate(self._processes):
            if process is None or not process.is_alive():
                self._processes[place] = self._spawner.Process(target=work, args=self._arguments)
                self._processes[place].start()
            elif self._thaw_at.get(process, float("inf")) < time.monotonic():
                del self._thaw_at[process]
                self._signal(place, signal.SIGCONT)

    def kill(self, place):
        self._signal(place, signal.SIGKILL)

    def freeze(self, place, seconds):
        self._signal(place, signal.SIGSTOP)
        self._thaw_at[self._processes[place]] = time.monotonic() + seconds

    def dismiss(self):
        for process in filter(None, self._processes):
            process.kill()
            process.join()

    def _signal(self, place, number):
        if self._processes[place].is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._processes[place].pid, number)


def persist(action):
    while True:
        try:
            return action()
        except StoreUnavailable:
            time.sleep(0.1)


def finished(ledger):
    at_rest = ("succeeded", "failed")
    return sum(count.executions for count in persist(ledger.counts) if count.status in at_rest)


def feed(ledger, executions, acknowledged):
    """Starts work as it is got through, so that starts meet the blows too."""
    names = list(POLICIES)
    for first in range(0, executions, 20):
        while len(acknowledged) - finished(ledger) > min(1500, executions // 4):
            time.sleep(0.05)
        numbers = range(first, min(first + 20, executions))
        ids, name = [f"chaos-{number}" for number in numbers], names[first // 20 % len(names)]
        acknowledged += persist(lambda: ledger.start_many(name, numbers, ids=ids))  # noqa: B023


def batter(ledger, crew, server, executions, blows, seed):
    """Spreads the blows over the work. Returns those dealt, or None if the work got stuck."""
    chance = random.Random(seed)
    kinds = ["kill", "freeze", "kill", "restart", "freeze"] if server else ["kill"]
    planned = [kinds[number % len(kinds)] for number in range(blows)]
    chance.shuffle(planned)
    dealt, done, progressed_at = Counter(), 0, time.monotonic()
    while done < executions:
        crew.tend()
        time.sleep(chance.uniform(0.02, 0.1))
        if (now_done := finished(ledger)) > done:
            done, progressed_at = now_done, time.monotonic()
        elif time.monotonic() - progressed_at > PATIENCE_SECONDS:
            return None
        if planned and done >= 0.9 * executions * (1 + dealt.total()) / (blows + 1):
            dealt[kind := planned.pop()] += 1
            if kind == "kill":
                crew.kill(chance.randrange(WORKERS))
            elif kind == "freeze":
                crew.freeze(chance.randrange(WORKERS), chance.uniform(0.5, 4) * LEASE_SECONDS)
            else:
                server.restart()
    return dealt


def problems_of(ledger, id, calls, seen):
    """`calls` holds the step, item and attempt of each time that the execution's code really ran."""
    execution, timeline = ledger.get(id), ledger.timeline(id)
    seen.update(entry.event for entry in timeline)
    if execution.status != "succeeded":
        yield f"{id} is {execution.status}"
    outcomes = [
        (entry.facts["step"], entry.facts.get("item"), entry.facts["attempt"], entry.event == "StepSucceeded")
        for entry in timeline
        if entry.event in ("StepSucceeded", "StepFailed")
    ]
    if len({outcome[:3] for outcome in outcomes}) < len(outcomes):
        yield f"{id} has an outcome recorded twice"
    if any(outcome[:3] not in calls for outcome in outcomes):
        yield f"{id} has an outcome of a step that never ran"
    if {outcome[:2] for outcome in outcomes if outcome[3]} != set(CALLS):
        yield f"{id} lacks a step's success"
    restarts = [each.number for each in execution.attempts if each.kind == "auto" and execution.flow == "restarting"]
    for step, item, attempt, succeeded in outcomes:
        next_restart = min((number for number in restarts if number > attempt), default=float("inf"))
        if succeeded and sum(call[:2] == (step, item) and attempt <= call[2] < next_restart for call in calls) > 1:
            yield f"{id} ran {step} again after its success was recorded"


def read_calls(path):
    calls = defaultdict(list)
    for line in path.read_text().splitlines():
        id, step, item, attempt = line.split()
        calls[id].append((step, None if item == "None" else int(item), int(attempt)))
    return calls


def run(database, executions, blows, seed):
    """Prints what happened, and returns the problems found."""
    with tempfile.TemporaryDirectory() as folder, Postgres() if database == "postgresql" else nullcontext() as server:
        url, calls_path = server.url if server else f"sqlite:///{folder}/chaos.db", Path(folder, "calls")
        calls_path.touch()
        with Ledger(url) as ledger:
            for name in POLICIES:
                ledger.register(make_flow(name, seed, None))
            acknowledged, crew, began = [], Crew(url, seed, calls_path), time.monotonic()
            feeder = threading.Thread(target=feed, args=(ledger, executions, acknowledged), daemon=True)
            feeder.start()
            try:
                dealt = batter(ledger, crew, server, executions, blows, seed)
            finally:
                crew.dismiss()
            if dealt is None:
                return [f"stuck: {ledger.counts()}"]
            feeder.join()
            seconds, calls, seen = time.monotonic() - began, read_calls(calls_path), Counter()
            problems = [problem for id in acknowledged for problem in problems_of(ledger, id, calls[id], seen)]
            problems += map(str, ledger.verify().problems)  # It also compares the projections with a rebuild.
    if not seen["AttemptLost"]:
        problems.append("no blow hit a running attempt, so nothing was shown")
    print(
        f"{database}: {len(acknowledged):,} executions in {seconds:.0f} s; blows {dict(dealt)}; "
        f"{seen['AttemptLost']:,} attempts lost, {seen['LateReportNoted']:,} late reports; {len(problems)} problems"
    )
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["sqlite", "postgresql"], help="one database")
    parser.add_argument("--executions", type=int, default=20_000)
    parser.add_argument("--blows", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    databases = [args.only] if args.only else ["sqlite", "postgresql"]
    problems = [problem for each in databases for problem in run(each, args.executions, args.blows, args.seed)]
    sys.exit("\n".join(problems[:50]) or 0)


if __name__ == "__main__":
    main()
