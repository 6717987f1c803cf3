"""Runs the peers and the ledger side by side, and prints the ratios.

Every peer is at the best setting found for it, and every commit is synced. Rounds are interleaved,
so a machine that slows down slows all alike; each figure is the median of its rounds.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from support.servers import Postgres

from .chart import write_chart

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".venv-peers/bin/python"
LONE = "--latency --n 100"

# By database, system and work: the script's options.
RUNS = {
    ("SQLite", "ledger"): {"bulk": "--n 10000", "each": "--n 3000 --submit each", "lone": LONE},
    ("SQLite", "dbos"): {"bulk": "--n 600 --procs 1", "lone": f"{LONE} --procs 1"},
    ("SQLite", "huey"): {"bulk": "--n 1200 --jobs 3"},
    ("PostgreSQL", "ledger"): {"bulk": "--n 10000", "each": "--n 3000 --submit each", "lone": LONE},
    ("PostgreSQL", "dbos"): {"bulk": "--n 1200", "lone": f"{LONE} --procs 1"},
    ("PostgreSQL", "absurd"): {"bulk": "--n 1500"},
    ("PostgreSQL", "pgqueuer"): {"bulk": "--n 3000 --jobs 3"},
}
# By work: which of those options, and what is added to them.
WORK = {
    "flaky-3": ("bulk", ""),
    "clean-3": ("bulk", "--workload clean"),
    "one start at a time": ("each", ""),
    "async steps": ("bulk", "--style async"),
    "lone flaky-3": ("lone", ""),
}


class Goal(NamedTuple):
    database: str
    work: str
    peer: str
    times: float
    peer_work: str | None = None
    figure: str = "per_s"


GOALS = [
    *(
        Goal(database, work, peer, times)
        for database, peer, times in [
            ("SQLite", "dbos", 18),
            ("SQLite", "huey", 6),
            ("PostgreSQL", "absurd", 6),
            ("PostgreSQL", "pgqueuer", 2.5),
        ]
        for work in ("flaky-3", "clean-3")
    ),
    *(
        Goal(database, work, "dbos", times, "flaky-3")
        for database, times in [("SQLite", 5), ("PostgreSQL", 3)]
        for work in ("one start at a time", "async steps")
    ),
    *(Goal(database, "lone flaky-3", "dbos", 2, figure="p50_ms") for database in ("SQLite", "PostgreSQL")),
    *(Goal(database, "flaky-3", "dbos", 1, figure="bytes") for database in ("SQLite", "PostgreSQL")),
]
UNITS = {"per_s": "per second", "p50_ms": "ms", "bytes": "bytes each"}


def run(url, database, system, work):
    kind, extra = WORK[work]
    python = sys.executable if system == "ledger" else PEERS_PYTHON
    options = f"{RUNS[database, system][kind]} {extra}".split()
    command = [python, HERE / f"peers/{system}_peer.py", "--url", url, *options]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-2])


def measure(goals, rounds, urls):
    needed = {}
    for goal in goals:
        needed[goal.database, "ledger", goal.work] = needed[goal.database, goal.peer, goal.peer_work or goal.work] = 1
    results = defaultdict(list)
    for round in range(rounds):
        for key in needed:
            results[key].append(run(urls[key[0]], *key))
            print(f"round {round + 1}", *key, results[key][-1], file=sys.stderr)
    return {key: {name: statistics.median(r[name] for r in runs) for name in runs[0]} for key, runs in results.items()}


def ratios(goals, medians):
    table = Table("Database", "Work", "Unit", "Ledger", "Peer", "", "Times better", "Goal", "", box=None)
    for goal in goals:
        ours = medians[goal.database, "ledger", goal.work][goal.figure]
        theirs = medians[goal.database, goal.peer, goal.peer_work or goal.work][goal.figure]
        ratio = ours / theirs if goal.figure == "per_s" else theirs / ours
        figures = f"{ours:,.1f}", goal.peer, f"{theirs:,.1f}", f"{ratio:.2f}", f"{goal.times:g}"
        table.add_row(goal.database, goal.work, UNITS[goal.figure], *figures, "met" if ratio >= goal.times else "short")
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"], help="one database")
    parser.add_argument("--chart", type=Path, help="write flaky-3's throughput to this SVG file")
    args = parser.parse_args()
    goals = [goal for goal in GOALS if args.only in (None, goal.database)]
    with tempfile.TemporaryDirectory() as folder, nullcontext() if args.only == "SQLite" else Postgres() as server:
        medians = measure(goals, args.rounds, {"SQLite": f"sqlite:///{folder}", "PostgreSQL": server and server.url})
    Console(width=130).print(ratios(goals, medians))
    if args.chart:
        write_chart(args.chart, {key[:2]: figures["per_s"] for key, figures in medians.items() if key[2] == "flaky-3"})


if __name__ == "__main__":
    main()
