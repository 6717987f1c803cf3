import asyncio
import os
import signal
import threading

import pytest

from rerun_ledger import Flow, Ledger, presets
from support.flows import Script, events, launch, reasons
from support.processes import Gate, drain_flows, exit_code
from support.servers import eventually


def assert_nothing_was_spent(ledger):
    execution = ledger.get("order-1")
    assert execution.status == "succeeded"
    assert [attempt.kind for attempt in execution.attempts] == ["initial"]
    assert reasons(ledger) == []
    assert "AttemptHandedBack" in events(ledger)


def test_ctrl_c_during_a_step_is_a_shutdown(ledger, url):
    flow = Flow("orders", policy=presets.fixed(0, "0s"))
    test_process = os.getpid()

    @flow.step
    def charge(ctx):
        if os.getpid() != test_process:
            os.kill(os.getpid(), signal.SIGINT)
            ctx.sleep(120)

    def interrupted():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            drain_flows(url, [flow], ledger._core.clock)

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    assert exit_code(interrupted) == 0
    assert ledger.get("order-1").status == "queued"
    ledger.drain()
    assert_nothing_was_spent(ledger)


def test_a_keyboard_interrupt_raised_in_a_step_reaches_the_caller(ledger):
    script = Script(presets.fixed(0, "0s")).fail("charge", KeyboardInterrupt(), times=1)
    with pytest.raises(KeyboardInterrupt):
        launch(ledger, script)
    ledger.drain()
    assert_nothing_was_spent(ledger)
    assert script.calls == ["fetch", "charge", "charge", "notify"]


def test_a_task_that_is_cancelled_while_its_worker_stops_is_not_a_failure(ledger):
    flow, began = Flow("orders", policy=presets.fixed(0, "0s")), threading.Event()

    @flow.step
    async def charge(ctx):
        if not began.is_set():
            began.set()
            await asyncio.to_thread(eventually, lambda: ledger._core.runtime.runner.stopping)
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    with ledger.worker():
        assert began.wait(60)
    ledger.drain()
    assert_nothing_was_spent(ledger)


def test_a_step_that_is_always_cancelled_fails_and_does_not_hang_drain(ledger):
    launch(ledger, Script(presets.adeptia()).fail("fetch", asyncio.CancelledError()))
    execution = ledger.get("order-1")
    assert (execution.status, execution.failure.type) == ("failed", "CancelledError")


def test_sys_exit_in_a_step_is_that_steps_failure(ledger):
    launch(ledger, Script(presets.adeptia()).fail("fetch", SystemExit(3)))
    assert ledger.get("order-1").failure.type == "SystemExit"


def test_a_stopping_worker_finishes_the_step_and_hands_the_attempt_back(ledger):
    flow, gate, calls = Flow("orders"), Gate(), []
    flow.step(name="fetch")(lambda ctx: calls.append("fetch") or gate.hold())
    flow.step(name="charge")(lambda ctx: calls.append("charge"))
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    with ledger.worker() as worker:
        gate.wait_until_reached()
        threading.Thread(target=lambda: worker.wait() and gate.open()).start()
    assert (ledger.get("order-1").status, calls) == ("queued", ["fetch"])
    ledger.drain()
    assert calls == ["fetch", "charge"]
    assert_nothing_was_spent(ledger)


def test_a_step_that_outlasts_the_grace_period_is_told_and_handed_back(ledger):
    flow, gate, told = Flow("orders"), Gate(), []

    @flow.step
    def charge(ctx):
        if not told:
            gate.hold()
            told.append(ctx.cancelled)

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    with ledger.worker(grace=0):
        gate.wait_until_reached()
    assert ledger.get("order-1").status == "queued"
    gate.open()
    ledger.drain()
    assert told == [True]
    assert_nothing_was_spent(ledger)


def test_closing_a_ledger_ends_its_threads(url):
    before = set(threading.enumerate())
    flow = Script().flow

    @flow.step
    async def ship(ctx):
        return None

    with Ledger(url) as ledger:
        ledger.register(flow)
        ledger.start_many("orders", range(10))
        ledger.drain()
        assert set(threading.enumerate()) - before
    assert eventually(lambda: set(threading.enumerate()) <= before)
