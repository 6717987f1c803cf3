import asyncio
import threading

import pytest

from rerun_ledger import Flow, LedgerError, presets
from support.flows import Script, launch
from support.processes import Gate


@pytest.mark.parametrize(("options", "count"), [({}, 32), ({"threads": 100}, 100)])
def test_sync_steps_overlap_up_to_the_number_of_threads(ledger, options, count):
    flow, together = Flow("orders", policy=presets.adeptia()), threading.Barrier(count, timeout=60)
    flow.step(name="call")(lambda ctx: together.wait())
    ledger.register(flow)
    ledger.start_many("orders", range(count))
    ledger.drain(**options)
    assert len(ledger.list(status="succeeded")) == count


def test_async_steps_overlap_by_default(ledger):
    flow, together = Flow("orders", policy=presets.adeptia()), asyncio.Barrier(100)

    @flow.step(timeout=60)
    async def call(ctx):
        await together.wait()

    ledger.register(flow)
    ledger.start_many("orders", range(100))
    ledger.drain()
    assert len(ledger.list(status="succeeded")) == 100


def test_a_worker_claims_only_what_it_has_room_for(ledger):
    flow, gate = Flow("orders"), Gate()
    flow.step(name="call")(lambda ctx: gate.hold())
    ledger.register(flow)
    ledger.start_many("orders", range(10))
    with ledger.worker(concurrency=3):
        gate.wait_until_reached(3)
        assert {each.status: each.executions for each in ledger.counts()} == {"running": 3, "queued": 7}
        gate.open()
        ledger.drain(concurrency=3)
    assert len(ledger.list(status="succeeded")) == 10


def test_a_step_begins_only_after_the_one_before_is_committed(ledger):
    flow = Flow("orders")
    flow.step(name="fetch")(lambda ctx: "fetched")
    flow.step(name="peek")(lambda ctx: ledger.get(ctx.execution_id).outputs)
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    ledger.drain()
    assert ledger.get("order-1").outputs["peek"] == {"fetch": "fetched"}


def test_a_step_can_start_another_execution_and_wait_for_it(ledger):
    parent = Flow("parent")
    parent.step(name="delegate")(lambda ctx: ledger.wait(ledger.start("orders", id=ctx.idempotency_key)).status)
    ledger.register(Script().flow)
    ledger.register(parent)
    ledger.start("parent", id="parent-1")
    ledger.drain()
    assert ledger.get("parent-1").outputs == {"delegate": "succeeded"}


def test_drain_inside_a_step_fails_rather_than_hangs(ledger):
    flow = Flow("orders", policy=presets.adeptia())
    flow.step(name="call")(lambda ctx: ledger.drain())
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    ledger.drain()
    assert "Use wait(id)" in ledger.get("order-1").failure.message


def test_drain_works_inside_a_running_event_loop(ledger):
    async def host():
        return launch(ledger, Script())

    assert ledger.get(asyncio.run(host())).status == "succeeded"


def test_a_worker_wakes_when_the_manual_clock_moves(ledger, clock):
    launch(ledger, Script(presets.fixed(1, "1h")).fail("charge", ConnectionError(), times=1))
    with ledger.worker():
        clock.advance("1h")
        assert ledger.wait("order-1", timeout=60).status == "succeeded"


def test_wait_times_out_with_the_status(ledger):
    launch(ledger, Script(presets.fixed(1, "1h")).fail("charge", ConnectionError()))
    with pytest.raises(TimeoutError, match="still scheduled") as raised:
        ledger.wait("order-1", timeout=0)
    assert isinstance(raised.value, LedgerError)
