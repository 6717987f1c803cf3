"""Puts executions through callers, workers and executors while they are killed, and checks that nothing went wrong.

On PostgreSQL they are also frozen, their connections go silent, and the server is crashed or fails over. `far` adds
1 ms to each round trip and each sync. The seed fixes which steps fail and the order of the blows; their timing is
the machine's.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from rerun_ledger import Ledger

from .blows import ROLES, Cluster, Crew
from .checks import problems_in
from .workload import LEASE_SECONDS, Plan, persist, progress

DATABASES = ("sqlite", "postgresql", "far")
ON_POSTGRESQL = ("kill", "freeze", "restart", "kill", "failover", "kill", "freeze", "silence", "kill", "restart")
PATIENCE_SECONDS = 120
"""This long without progress means that something is stuck."""


def finished(cluster, plan):
    """Past the proxy, so that the wait for a silent connection does not hold up the thawing of processes."""
    with persist(Ledger, cluster.direct_url if cluster else plan.url, read_only=True) as ledger:
        return progress(ledger)


def batter(crew, cluster, plan, blows):
    """Spreads the blows over the work. Returns those dealt, or None if the work got stuck."""
    chance, kinds = random.Random(plan.seed), ON_POSTGRESQL if cluster else ["kill"]
    planned = [kinds[number % len(kinds)] for number in range(blows)]
    chance.shuffle(planned)
    dealt, done, live, progressed_at = Counter(), 0, 0, time.monotonic()
    while done < plan.executions or live:
        crew.replace_and_resume()
        time.sleep(chance.uniform(0.05, 0.15))
        now_done, live = finished(cluster, plan)
        if now_done > done:
            done, progressed_at = now_done, time.monotonic()
        elif time.monotonic() - progressed_at > PATIENCE_SECONDS:
            return None
        if planned and done >= 0.9 * plan.executions * (1 + dealt.total()) / (blows + 1):
            dealt[kind := planned.pop()] += 1
            if kind == "kill":
                crew.kill(chance.randrange(len(ROLES)))
            elif kind == "freeze":
                crew.freeze(chance.randrange(len(ROLES)), chance.uniform(0.5, 4) * LEASE_SECONDS)
            else:
                getattr(cluster, kind)()
    return dealt


def run(database, executions, blows, seed):
    """Prints what happened, and returns the problems found."""
    servers = nullcontext() if database == "sqlite" else Cluster(far=database == "far")
    with tempfile.TemporaryDirectory() as folder, servers as cluster:
        plan = Plan(cluster.url if cluster else f"sqlite:///{folder}/chaos.db", executions, seed, Path(folder, "notes"))
        plan.journal.touch()
        with Ledger(plan.url) as ledger:
            for flow in plan.flows():
                ledger.register(flow)
        crew, began = Crew(plan), time.monotonic()
        try:
            dealt = batter(crew, cluster, plan, blows)
        finally:
            crew.dismiss()
        seconds, seen = time.monotonic() - began, Counter()
        with Ledger(cluster.direct_url if cluster else plan.url, read_only=True) as ledger:
            problems = [f"stuck: {ledger.counts()}"] if dealt is None else []
            problems += problems_in(ledger, plan, seen)
    problems += [f"an exception ended the {role}" for role in crew.crashed]
    if not seen["AttemptLost"]:
        problems.append("no blow hit a running attempt, so nothing was shown")
    print(
        f"{database}: {seen['ExecutionStarted']:,} executions in {seconds:.0f} s; blows {dict(dealt or {})}; "
        f"{seen['AttemptLost']:,} attempts lost, {seen['LateReportNoted']:,} late reports, "
        f"{seen['CancelRequested']:,} cancels, {seen['RerunHeld']:,} holds, "
        f"{seen['SignalTaken']:,} signals taken, {seen['WaitTimedOut']:,} waits timed out, "
        f"{seen['ExecutionUndone']:,} undone; {len(problems)} problems"
    )
    return problems


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--only", choices=DATABASES, help="one database")
    parser.add_argument("--executions", type=int, default=20_000)
    parser.add_argument("--blows", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    databases = [args.only] if args.only else DATABASES
    problems = [problem for each in databases for problem in run(each, args.executions, args.blows, args.seed)]
    sys.exit("\n".join(problems[:50]) or 0)


if __name__ == "__main__":
    main()
