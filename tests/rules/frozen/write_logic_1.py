"""Wrote logic-1.jsonl, run with a release whose decision logic is version 1. The tests register the same flows."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from rerun_ledger import ErrorRule, Flow, Ledger, ManualClock, Policy, StepError, presets


def flows(step):
    loop, ruled, bare, tuned = Flow("loop"), Flow("ruled"), Flow("bare", Policy(reruns=5)), Flow("tuned")
    loop.step(step, name="send", for_each=lambda ctx: range(4))
    ruled.step(step, name="send", on_error=[ErrorRule(statuses=[429], retries=5, wait="5s")])
    bare.step(step, name="send")
    tuned.step(step, name="send")
    return loop, ruled, bare, tuned


def fail(ctx):
    if ctx.execution_id != "loop" or ctx.item == ctx.attempt - 1:
        raise StepError("no", status=402 if ctx.execution_id == "bare" else 429, retry_after=120)


if __name__ == "__main__":
    clock = ManualClock(datetime(2027, 1, 4, 12, 55, tzinfo=UTC))
    with tempfile.TemporaryDirectory() as folder, Ledger(f"sqlite:///{folder}/ledger.db", clock=clock) as ledger:
        for flow in flows(fail):
            ledger.register(flow)
            ledger.start(flow.name, id=flow.name)
        ledger.set_policy("tuned", presets.fixed(9, "1h"), by="ops")
        ledger.drain()
        for _ in range(2):
            clock.advance("150s")
            ledger.drain()
        ledger.export(Path(__file__).with_name("logic-1.jsonl"))
