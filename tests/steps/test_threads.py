"""Sync steps share a worker's threads, and none can keep the others from them: by being slow, hanging or waiting."""

import asyncio
import threading
from collections import Counter

import pytest
from celery import Celery

from rerun_ledger import AsyncLedger, Flow, InvalidArgument, Ledger, presets
from rerun_ledger.celery import CeleryEngine
from rerun_ledger.scheduler.worker import loop, runner, thread_shares
from support.flows import events
from support.scenes import PATIENCE, Gate
from support.servers import eventually

ONCE = presets.fixed(0, "0s")


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.open()


@pytest.fixture(autouse=True)
def verified_afterwards(ledger):
    yield
    assert ledger.verify().problems == []


def register(ledger, name, step, policy=ONCE, **options):
    flow = Flow(name, policy=policy)
    flow.step(name="call", **options)(step)
    ledger.register(flow)
    return flow


def statuses(ledger, flow):
    return Counter(each.status for each in ledger.list(flow=flow, limit=1000))


def held(ledger, flow):
    return {ledger.get(each.id).held_by for each in ledger.list(flow=flow, status="queued", limit=3)}


class TestClaiming:
    def test_a_worker_leaves_slow_steps_that_it_has_no_thread_for_to_others(self, ledger, url, clock, gate):
        flow = register(ledger, "slow", gate)
        ledger.start_many("slow", range(100))
        with ledger.worker(), Ledger(url, clock=clock) as other:
            gate.wait_for(32)
            assert statuses(ledger, "slow") == {"running": 32, "queued": 68}
            other.register(flow)
            with other.worker(threads=8):
                gate.wait_for(40)
                assert statuses(ledger, "slow") == {"running": 40, "queued": 60}
                gate.open()

    def test_async_flows_go_on_while_every_thread_is_taken(self, ledger, gate):
        async def quick(ctx):
            return 1

        register(ledger, "slow", gate)
        register(ledger, "quick", quick)
        ledger.start_many("slow", range(10))
        with ledger.worker(threads=2):
            gate.wait_for(2)
            assert ledger.wait(ledger.start("quick"), PATIENCE).status == "succeeded"
            gate.open()

    def test_quick_steps_are_claimed_256_to_a_commit(self, ledger, monkeypatch):
        monkeypatch.setattr(thread_shares, "SOON_SECONDS", 60)  # So that they are quick on any machine.
        register(ledger, "quick", lambda ctx: None)
        ledger.start_many("quick", range(64))
        ledger.drain()
        claims = []
        ledger._core.commit_listeners.append(
            lambda records: claims.append(Counter(type(r.event).__name__ for r in records))
        )
        ledger.start_many("quick", range(300))
        ledger.drain()
        assert max(each["AttemptStarted"] for each in claims) == 256

    def test_steps_that_turn_slow_are_handed_back_unbegun(self, ledger, gate, monkeypatch):
        register(ledger, "orders", lambda ctx: ctx.input and gate(ctx))
        ledger.start_many("orders", [False] * 100)
        ledger.drain()
        monkeypatch.setattr(runner, "MAX_QUEUED_SECONDS", 0.15)
        ids = ledger.start_many("orders", [True] * 20)
        with ledger.worker(threads=2):
            gate.wait_for(2)
            eventually(lambda: statuses(ledger, "orders") == {"succeeded": 100, "running": 2, "queued": 18})
            gate.open()
            ledger.drain(threads=2)
        assert sorted(gate.arrived) == sorted(ids)
        assert "AttemptHandedBack" in events(ledger, ids[2])

    def test_the_time_spent_waiting_for_a_thread_is_no_part_of_a_timeout(self, ledger, clock):
        flow = Flow("orders", policy=ONCE)
        flow.step(name="first", background=True)(lambda ctx: clock.advance("2h"))
        flow.step(name="second", timeout="1h")(lambda ctx: ledger.get(ctx.execution_id).status)
        ledger.register(flow)
        ledger.start("orders", id="order-1")
        ledger.drain(threads=1)
        assert ledger.get("order-1").status == "succeeded"

    @pytest.mark.parametrize("threads", [0, 1.5, None])
    def test_a_bad_number_of_threads_is_refused(self, ledger, threads):
        with pytest.raises(InvalidArgument, match="threads must be a whole number"):
            ledger.worker(threads=threads)


class TestHungSteps:
    def test_a_flow_with_many_is_held_here_while_other_flows_and_workers_go_on(self, ledger, url, clock, gate, caplog):
        register(ledger, "hangs", gate, timeout="1m")
        register(ledger, "other", lambda ctx: 1)
        ids = ledger.start_many("hangs", range(256))
        with ledger.worker():
            gate.wait_for(32)
            clock.advance("1m")
            assert ledger.wait(ledger.start("other"), PATIENCE).status == "succeeded"
            eventually(lambda: held(ledger, "hangs") == {"steps_hung"})
            assert "have not returned" in ledger.why(ids[-1])[-1].text
            eventually(lambda: "Flow 'hangs' is held on this worker (steps_hung): 32" in caplog.text)
            with Ledger(url, clock=clock) as other:
                register(other, "hangs", lambda ctx: None, timeout="1m")
                other.drain()
            assert statuses(ledger, "hangs") == {"failed": 32, "succeeded": 224}
        assert len(gate.arrived) == 32

    @pytest.mark.parametrize("limit", [{"attempts": 1}, {"attempts": 1, "group": "erp"}, {"sequential": True}])
    def test_one_keeps_its_place_under_a_limit_until_it_returns(self, ledger, clock, gate, limit):
        register(ledger, "hangs", gate, ONCE.replace(concurrency=limit), timeout="1m")
        ledger.start_many("hangs", range(10))
        with ledger.worker():
            gate.wait_for(1)
            clock.advance("1m")
            eventually(lambda: held(ledger, "hangs") == {"steps_hung"})
            assert len(gate.arrived) == 1
            gate.open()
            ledger.drain()
        assert statuses(ledger, "hangs") == {"failed": 1, "succeeded": 9}

    def test_one_takes_only_its_own_tenants_place(self, ledger, clock, gate):
        policy = ONCE.replace(concurrency={"attempts": 1, "label": "tenant"})
        register(ledger, "hangs", lambda ctx: ctx.input and gate(ctx), policy, timeout="1m")
        first, _ = ledger.start_many("hangs", [True, True], labels={"tenant": "a"})
        with ledger.worker():
            gate.wait_for(1)
            clock.advance("1m")
            ledger.wait(first, PATIENCE)
            assert ledger.wait(ledger.start("hangs", labels={"tenant": "b"}), PATIENCE).status == "succeeded"
        assert gate.arrived == [first]

    @pytest.mark.parametrize("policy", [presets.fixed(1, 0), ONCE.replace(concurrency={"attempts": 1})])
    def test_drain_returns_though_they_hold_work_up(self, ledger, clock, gate, policy, monkeypatch):
        monkeypatch.setattr(loop, "HUNG_PATIENCE_SECONDS", 0.1)
        register(ledger, "hangs", lambda ctx: clock.advance("1m") or gate(ctx), policy, timeout="1m")
        ledger.start_many("hangs", range(2))
        ledger.drain(concurrency=1)
        assert statuses(ledger, "hangs") in ({"scheduled": 2}, {"failed": 1, "queued": 1})

    def test_drain_returns_with_the_hold_on_record_however_many_tenants_are_held(self, sqlite_url, gate):
        with Ledger(sqlite_url) as ledger:
            register(ledger, "hangs", gate, ONCE.replace(concurrency={"attempts": 1, "label": "n"}), timeout="50ms")
            for number in range(200):
                ledger.start("hangs", labels={"n": str(number)})
            ledger.drain()
            assert held(ledger, "hangs") == {"steps_hung"} and 32 <= len(gate.arrived) < 64


class TestWaitingForChildren:
    @pytest.mark.parametrize("style", ["sync", "async"])
    def test_300_parents_all_finish(self, ledger, style):
        host = AsyncLedger(ledger)

        async def delegate(ctx):
            return (await host.wait(await host.start("child"))).status

        register(ledger, "child", lambda ctx: 1)
        register(
            ledger, "parent", delegate if style == "async" else lambda c: ledger.wait(ledger.start("child")).status
        )
        ledger.start_many("parent", range(300))
        asyncio.run(host.drain())
        assert statuses(ledger, "parent") == statuses(ledger, "child") == {"succeeded": 300}

    def test_any_depth_finishes_on_one_thread_which_is_never_shared(self, ledger):
        at_work, alone = threading.Lock(), []

        def work():
            alone.append(at_work.acquire(blocking=False))
            ledger.counts()
            at_work.release()

        def descend(ctx):
            work()
            below = ctx.input and ledger.wait(ledger.start("tree", ctx.input - 1)).outputs["call"]
            work()
            return below + 1

        register(ledger, "tree", descend)
        ids = ledger.start_many("tree", [5] * 3)
        ledger.drain(concurrency=2, threads=1)
        assert [ledger.get(id).outputs["call"] for id in ids] == [6] * 3
        assert alone == [True] * 36

    def test_a_step_that_waits_for_several_at_once_takes_no_thread_until_the_last_is_done(self, ledger):
        host = AsyncLedger(ledger)

        async def wait_for_all(ids):
            return [each.status for each in await asyncio.gather(*map(host.wait, ids))]

        register(ledger, "child", lambda ctx: ctx.sleep(0.01))
        register(ledger, "parent", lambda ctx: asyncio.run(wait_for_all(ledger.start_many("child", range(8)))))
        id = ledger.start("parent")
        ledger.drain(threads=1)
        assert ledger.get(id).outputs == {"call": ["succeeded"] * 8}

    def test_parents_do_not_pile_up_while_their_children_are_slow(self, ledger, clock):
        child = Flow("child")
        child.delay("pause", "1h")
        ledger.register(child)
        register(ledger, "other", lambda ctx: 1)
        register(ledger, "parent", lambda ctx: ledger.wait(ledger.start("child")).status)
        ledger.start_many("parent", range(50))
        with ledger.worker(concurrency=4, grace=0):
            eventually(lambda: statuses(ledger, "child")["waiting"] >= 4)
            for _ in range(10):
                ledger.wait(ledger.start("other"), PATIENCE)
            assert statuses(ledger, "parent")["running"] < 8

    def test_a_parent_that_times_out_stops_waiting(self, ledger, clock):
        register(ledger, "child", lambda ctx: 1)
        ledger.switch_off("child")
        over = threading.Event()

        def delegate(ctx):
            clock.advance("1m")
            try:
                ledger.wait(ledger.start("child"))
            finally:
                over.set()

        register(ledger, "parent", delegate, timeout="1m")
        id = ledger.start("parent")
        ledger.drain()
        assert ledger.get(id).failure.kind == "timeout" and over.wait(PATIENCE)

    def test_a_wait_that_would_block_the_event_loop_is_refused(self, ledger):
        async def delegate(ctx):
            ledger.wait(ctx.execution_id)

        register(ledger, "parent", delegate)
        id = ledger.start("parent")
        ledger.drain()
        assert "await AsyncLedger" in ledger.get(id).failure.message

    def test_one_celery_slot_runs_the_children_of_a_step_that_waits(self, ledger):
        register(ledger, "tree", lambda ctx: ctx.input and ledger.wait(ledger.start("tree", ctx.input - 1)).status)
        id = ledger.start("tree", 2)
        CeleryEngine(ledger, Celery(broker="memory://")).task()
        assert ledger.get(id).outputs == {"call": "succeeded"}
