"""Huey on SQLite (WAL, synchronous=FULL), results stored: one task, or a pipeline of three.

Huey deletes a task when it dequeues it, so a crash in mid-task loses the task.
"""

import logging

import common
from huey import SqliteHuey, signals

args = common.parse(__doc__, jobs=(1, 3), procs=2, threads=1, poll=0.005)
logging.disable(logging.CRITICAL)

with common.scratch(args.url) as db:
    huey = SqliteHuey(filename=db.path, fsync=True, timeout=30, store_intermediate_errors=False)
    retried = common.mp.Value("i", 0)  # Huey keeps no history, so count retries here

    @huey.task(retries=1, retry_delay=0, context=True)
    def step(number, i, task=None):
        common.step(number, i, args.flaky and number == 2 and task.retries == 1)
        return {"number": number + 1, "i": i}  # the next task's keyword arguments

    @huey.signal(signals.SIGNAL_RETRYING)
    def count(*_):
        with retried.get_lock():
            retried.value += 1

    def work():
        huey.create_consumer(workers=args.threads, periodic=False, initial_delay=args.poll, max_delay=args.poll).run()

    def run(ids):
        for i in ids:
            huey.enqueue(step.s(1, i).then(step).then(step) if args.jobs == 3 else step.s(2, i))
        common.wait_for(db, "select count(*) from kv", ids.stop * args.jobs)

    with common.workers(args.procs, work):
        assert huey.storage.sql("pragma synchronous", results=True) == [(2,)]
        common.measure(args, db, run, lambda: retried.value)
