"""Rerun Ledger at its default settings, as a service: callers start executions, and other processes run them.

--on workers:   --procs ordinary workers
--on executors: --procs processes that each claim and report one call at a time, through the engine API
--then:         an executor gets its next claim with its last report, or by a call of its own
--on celery:    one prefork Celery worker with --procs children, on --broker
--within:       each start is made inside a transaction of the host's, whose commit is timed with it
--beside:       what else goes on until the last start has returned; see disturbances.py
"""

import signal
import time

import common
import disturbances
import sqlalchemy as sa
from celery import Celery, signals
from ledger_flow import FAILURES, NAME, SUCCEEDED, make_flow, run_step

from rerun_ledger import Ledger
from rerun_ledger.celery import CeleryEngine

IDLE_SECONDS = 0.05  # After an empty claim, as Absurd's workers wait.

args = common.parse(
    __doc__,
    callers=8,
    procs=2,
    on=("workers", "executors", "celery"),
    then=("next", "claim"),
    broker="",
    within=False,
    beside=tuple(disturbances.BY_NAME),
)
if args.on == "celery" and not args.broker:
    raise SystemExit("--on celery needs --broker, the URL of a Redis server.")
if args.on != "workers" and args.beside != "nothing":
    raise SystemExit("--beside goes with --on workers.")
ready = common.mp.Semaphore(0)


def open_ledger(url):
    ledger = Ledger(url)
    ledger.register(make_flow(args.flaky))
    return ledger


def worker(url):
    ledger = open_ledger(url)
    if args.beside == "cpu":
        ledger.register(disturbances.busy_flow())
    with ledger.worker():
        ready.release()
        signal.pause()


def executor(url):
    engine = Ledger(url).engine("executors", flows=[NAME])
    ready.release()
    while True:
        if not (jobs := engine.claim()):
            time.sleep(IDLE_SECONDS)
        for job in jobs:
            while job:
                try:
                    outcome = {"output": run_step(job, args.flaky)}
                except ConnectionError as error:
                    outcome = {"error": error}
                job = engine.report(job.token, claim_next=args.then == "next", **outcome)


def celery_worker(url):
    app = Celery(broker=args.broker)
    CeleryEngine(open_ledger(url), app)
    signals.worker_ready.connect(lambda **_: ready.release(), weak=False)
    app.worker_main(["--quiet", "worker", "--pool=prefork", f"--concurrency={args.procs}"])


def caller(url):
    ledger = Ledger(url)
    if not args.within:
        return lambda i: ledger.start(NAME, i, id=f"order-{i}")
    host = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    def start_within(i):
        with host.begin() as connection:
            ledger.start(NAME, i, id=f"order-{i}", within=connection)

    return start_within


def run(ids):
    starts = submit_all(ids)
    disturbances.end()
    common.wait_for(db, SUCCEEDED, ids.stop)
    return starts


runners = {"workers": (args.procs, worker), "executors": (args.procs, executor), "celery": (1, celery_worker)}

with common.scratch(args.url) as db:
    open_ledger(db.url).close()
    with (
        common.workers(*runners[args.on], db.url) as processes,
        common.callers(args.callers, lambda: caller(db.url)) as submit_all,
        disturbances.prepared(args.beside, db.url, processes[0].pid) as begin,
    ):
        for _ in processes:
            assert ready.acquire(timeout=common.TIMEOUT)
        common.measure(args, db, run, lambda: db.one(FAILURES), begin)
        assert db.one(SUCCEEDED) == args.warmup + args.n
