"""flaky-3 as a flow of the ledger, and the queries that count its results."""

import common

from rerun_ledger import Flow, presets

NAME = "flow"
STEPS = ("one", "two", "three")
SUCCEEDED = f"""
    select cast(coalesce(sum(executions), 0) as bigint) from rerun_tallies
    where flow = '{NAME}' and status = 'succeeded'
"""
FAILURES = "select count(*) from rerun_events where name = 'StepFailed'"


def run_step(call, flaky):
    """`call` is a step's context or an engine's job."""
    number = STEPS.index(call.step) + 1
    return common.step(number, call.input, flaky and number == 2 and call.attempt == 1)


def make_flow(flaky, style="sync"):
    def sync_step(ctx):
        return run_step(ctx, flaky)

    async def async_step(ctx):
        return run_step(ctx, flaky)

    flow = Flow(NAME, policy=presets.fixed(1, "0s"))
    for name in STEPS:
        flow.step(name=name)(sync_step if style == "sync" else async_step)
    return flow
