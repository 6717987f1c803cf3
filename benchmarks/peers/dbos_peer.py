"""DBOS on SQLite or PostgreSQL. Each process embeds DBOS and runs its share of the flows.

--submit start: DBOS.start_workflow (recorded, then run on a thread pool; no polling)
--submit call:  call the workflow from --threads threads (no recorded backlog)
--submit queue: enqueue in batches, one transaction each, onto a polled DBOS queue
"""

import contextlib
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import common
import sqlalchemy as sa
from dbos import DBOS, DBOSClient

args = common.parse(
    __doc__,
    procs=2,
    threads=1,
    submit=("start", "call", "queue"),
    retries=("durable", "memory"),
    journal=("wal", "delete"),
    poll=0.01,
)


@DBOS.step()
def plain(number, i):
    return common.step(number, i)


@DBOS.step(retries_allowed=True, interval_seconds=0, max_attempts=2, durable_retries=args.retries == "durable")
def second(i):
    return common.step(2, i, args.flaky and DBOS.step_status.current_attempt == 0)


@DBOS.workflow(name="flow")
def flow(i):
    plain(1, i)
    second(i)
    return plain(3, i)


def node(url, inbox, outbox):
    dbos = DBOS(
        config={
            "name": "peer",
            "system_database_url": url,
            "log_level": "ERROR",
            "enable_otlp": False,
            "application_version": "1",
            "executor_id": str(os.getpid()),
            "max_executor_threads": args.threads,
        }
    )
    DBOS.launch()
    if url.startswith("sqlite"):
        with dbos._sys_db.engine.connect() as conn:
            assert conn.exec_driver_sql("pragma journal_mode").scalar() == args.journal
            assert conn.exec_driver_sql("pragma synchronous").scalar() == 2  # FULL
    if args.submit == "queue":
        DBOS.register_queue("q", polling_interval_sec=args.poll)
    pool = ThreadPoolExecutor(args.threads)
    outbox.put("ready")
    while True:
        ids = inbox.get()
        if args.submit == "call":
            results = list(pool.map(flow, ids))
        else:
            results = [h.get_result() for h in [DBOS.start_workflow(flow, i) for i in ids]]
        outbox.put(len(results))


with common.scratch(args.url) as db:
    if isinstance(db, common.Sqlite) and args.journal == "wal":  # DBOS never turns WAL on itself
        with contextlib.closing(sqlite3.connect(db.path)) as conn:
            conn.execute("pragma journal_mode=wal")
    inbox, outbox = common.mp.Queue(), common.mp.Queue()
    schema = "dbos." if isinstance(db, common.Postgres) else ""
    succeeded = f"select count(*) from {schema}workflow_status where status = 'SUCCESS'"
    failed = f"select count(*) from {schema}operation_outputs where error is not null"
    with common.workers(args.procs, node, db.url, inbox, outbox):
        for _ in range(args.procs):
            outbox.get(timeout=common.TIMEOUT)

        def run_embedded(ids):
            shares = [s for k in range(args.procs) if (s := ids[k :: args.procs])]
            for share in shares:
                inbox.put(share)
            assert sum(outbox.get(timeout=common.TIMEOUT) for _ in shares) == len(ids)

        def run_queued(ids):
            for chunk in common.chunks(ids, 100):
                with engine.begin() as conn:
                    for i in chunk:
                        client.enqueue_in_transaction(conn, {"workflow_name": "flow", "queue_name": "q"}, i)
            common.wait_for(db, succeeded, ids.stop)

        if args.submit == "queue":
            client = DBOSClient(system_database_url=db.url)
            engine = sa.create_engine(db.url.replace("postgresql:", "postgresql+psycopg:"))
        common.measure(
            args,
            db,
            run_queued if args.submit == "queue" else run_embedded,
            (lambda: db.one(failed)) if args.retries == "durable" else None,
        )
        assert db.one(succeeded) == args.warmup + args.n
