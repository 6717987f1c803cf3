"""Rerun Ledger at its default settings, in one process, measured by the same code as its peers.

--submit many: one start_many, then drain
--submit each: one start call at a time, each durable before the next, then drain
"""

import common

from rerun_ledger import Flow, Ledger, presets

args = common.parse(__doc__, submit=("many", "each"), style=("sync", "async"))
flow = Flow("flow", policy=presets.fixed(1, "0s"))


def add_step(number):
    def sync_step(ctx):
        return common.step(number, ctx.input, args.flaky and number == 2 and ctx.attempt == 1)

    async def async_step(ctx):
        return common.step(number, ctx.input, args.flaky and number == 2 and ctx.attempt == 1)

    flow.step(name=("one", "two", "three")[number - 1])(sync_step if args.style == "sync" else async_step)


def run_all(ids):
    if args.submit == "many":
        ledger.start_many("flow", ids)
    else:
        for i in ids:
            ledger.start("flow", i)
    ledger.drain()


def run_alone(ids):
    for i in ids:
        ledger.wait(ledger.start("flow", i))


def failures():
    return db.one("select count(*) from rerun_events where name = 'StepFailed'")


for number in (1, 2, 3):
    add_step(number)

with common.scratch(args.url) as db, Ledger(db.url) as ledger:
    ledger.register(flow)
    if args.latency:
        with ledger.worker():
            common.measure(args, db, run_alone, failures)
    else:
        common.measure(args, db, run_all, failures)
    assert [(each.status, each.executions) for each in ledger.counts()] == [("succeeded", args.warmup + args.n)]
