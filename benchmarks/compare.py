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
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.table import Table

from support.servers import Postgres, Redis

from .chart import write_chart
from .shapes import DATABASES, GOALS, SHAPES

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".venv-peers/bin/python"
UNITS = {"per_s": "per second", "p50_ms": "ms", "bytes": "bytes each", "start_p99_ms": "ms, start's p99"}
CHARTED = {"service": "Eight processes start one at a time", "batch": "One process starts all at once"}


def run_once(run, url, n):
    script, *options = run.command()
    python = sys.executable if run.system == "ledger" else PEERS_PYTHON
    command = [python, HERE / f"peers/{script}.py", "--url", url, *options, *(["--n", str(n)] if n else [])]
    with ExitStack() as stack:
        if run.shape == "celery":
            command += ["--broker", stack.enter_context(Redis()).url]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-2])


def measure(runs, rounds, n):
    results = defaultdict(list)
    with ExitStack() as stack:
        urls = {"sqlite": f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}"}
        for database in {run.database for run in runs} - {"sqlite"}:
            urls[database] = stack.enter_context(Postgres(far=database == "far")).url
        for round in range(rounds):
            for run in runs:
                results[run].append(run_once(run, urls[run.database], n))
                print(f"round {round + 1}", *run, results[run][-1], file=sys.stderr)
    return {run: {name: statistics.median(r[name] for r in each) for name in each[0]} for run, each in results.items()}


def ratios(goals, medians):
    table = Table("Shape", "Database", "Unit", "Ledger", "Against", "", "Times better", "Goal", "", box=None)
    for ours, others, times, figure in goals:
        row = [ours.shape, ours.database, UNITS[figure], f"{medians[ours][figure]:,.1f}"]
        exponent = 1 if figure == "per_s" else -1  # Of every other figure, less is better.
        ratio_to = {run: (medians[ours][figure] / medians[run][figure]) ** exponent for run in others if run in medians}
        if ratio_to:
            best = min(ratio_to, key=ratio_to.get)
            against = f"own {best.shape}, {best.database}" if best.system == "ledger" else best.system
            row += [against, f"{medians[best][figure]:,.1f}", f"{ratio_to[best]:.2f}"]
            row += [f"{times:.2g}", "met" if ratio_to[best] >= times else "short"] if times else []
        table.add_row(*row)
    return table


def start_times(medians):
    table = Table("Shape", "Database", "System", "Per second", "Start's median, ms", "p99", "Longest", box=None)
    for run, figures in medians.items():
        if "start_p50_ms" in figures:
            names = "per_s", "start_p50_ms", "start_p99_ms", "start_max_ms"
            table.add_row(*run, *(f"{figures[name]:,.1f}" for name in names))
    return table


def charted(medians):
    rates = defaultdict(dict)
    for run, figures in medians.items():
        if run.shape in CHARTED:
            rates[f"{CHARTED[run.shape]}: {DATABASES[run.database]}"][run.system] = figures["per_s"]
    return {heading: by_system for heading, by_system in rates.items() if len(by_system) > 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--only", choices=DATABASES, help="one database")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--n", type=int, help="executions in every run, for a quick trial")
    parser.add_argument("--no-peers", action="store_true", help="run the ledger alone")
    parser.add_argument("--chart", type=Path, help="write the service and batch rates to this SVG file")
    args = parser.parse_args()
    if unknown := set(args.shapes) - SHAPES.keys():
        parser.error(f"no shape is named {', '.join(unknown)}. Choose from {', '.join(SHAPES)}.")
    goals = [g for g in GOALS if g.ours.shape in (args.shapes or SHAPES) and args.only in (None, g.ours.database)]
    if not goals:
        parser.error(f"those shapes are not run on {args.only}.")
    runs = dict.fromkeys(run for goal in goals for run in (goal.ours, *goal.others))
    medians = measure([run for run in runs if run.system == "ledger" or not args.no_peers], args.rounds, args.n)
    for table in (ratios(goals, medians), start_times(medians)):
        if table.rows:
            Console(width=130).print(table, "")
    if args.chart:
        write_chart(args.chart, charted(medians))


if __name__ == "__main__":
    main()
