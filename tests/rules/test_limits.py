"""Concurrency limits, the outage breaker and fairness, alone and mixed with other features."""

import pytest

from rerun_ledger import Breaker, Concurrency, Policy, presets
from rerun_ledger.scheduler.claiming.claimants import MOST_LANES_PER_LOOK
from rerun_ledger.scheduler.maintenance.lanes import PIECE
from support.flows import Script, events, launch, reasons
from support.scenes import Stage, busy, caught_in, delayed, pass_time, rerun_now, said, standing
from support.servers import eventually

SEQUENTIAL = presets.fixed(1, "10m").replace(concurrency={"sequential": True})


class TestSequential:
    def test_a_delay_holds_the_line(self, ledger, clock):
        stage = delayed(SEQUENTIAL)
        ledger.register(stage.flow)
        ledger.start_many("orders", range(3), ids=["a", "b", "c"])
        ledger.drain()
        pass_time(ledger, clock, "30m")
        assert "".join(stage.ran) == "aab"
        ledger.cancel("b")
        ledger.drain()
        assert "".join(stage.ran) == "aabc"

    def test_a_manual_rerun_waits_for_a_delay_and_passes_a_pending_rerun(self, ledger, clock):
        stage = delayed(SEQUENTIAL).fail("charge", busy())
        ledger.register(stage.flow)
        ledger.start_many("orders", range(3), ids=["a", "b", "c"])
        ledger.cancel("a")
        ledger.drain()
        rerun_now(ledger, "a")
        assert standing(ledger, "a") == ("queued", "sequential")
        pass_time(ledger, clock, "30m")
        assert "".join(stage.ran) == "bba"

    @pytest.mark.parametrize(
        "release",
        [
            lambda ledger: ledger.purge("a"),
            lambda ledger: ledger.cancel("a"),
            lambda ledger: ledger.set_policy("orders", presets.fixed(1, "10m")),
            lambda ledger: ledger.set_policy("orders", SEQUENTIAL.replace(reruns=0)),
        ],
    )
    def test_whatever_ends_the_wait_releases_the_next(self, ledger, release):
        script = Script(SEQUENTIAL).fail("charge", busy())
        launch(ledger, script, "a")
        script.heal()
        launch(ledger, script, "b")
        assert standing(ledger, "b") == ("queued", "sequential")
        release(ledger)
        ledger.drain()
        assert ledger.get("b").status == "succeeded"


class TestLimits:
    def test_a_limit_per_label_keeps_one_tenant_from_starving_another(self, ledger):
        stage = Stage(Policy(concurrency=Concurrency(attempts=2, label="tenant")))
        ledger.register(stage.flow)
        many = ledger.start_many("orders", range(6), labels={"tenant": "big"})
        few = ledger.start("orders", labels={"tenant": "small"})
        with caught_in(ledger, stage, "charge", count=3) as gate:
            assert sorted(gate.arrived) == sorted([*many[:2], few])
            assert "the flow with tenant=big is at its limit of 2 attempts" in said(ledger, many[-1])
        assert {each.status for each in ledger.list()} == {"succeeded"}

    def test_a_manual_rerun_waits_its_turn_and_a_raised_limit_releases_it(self, ledger):
        stage = Stage(Policy(concurrency={"attempts": 1}))
        ledger.register(stage.flow)
        ledger.start_many("orders", range(2), ids=["a", "b"])
        ledger.cancel("a")
        with caught_in(ledger, stage, "charge") as gate:
            ledger.rerun("a")
            eventually(lambda: standing(ledger, "a") == ("queued", "parallel_limit"))
            ledger.set_policy("orders", Policy(concurrency={"attempts": 2}))
            gate.wait_for(2)

    def test_waking_from_a_delay_counts_against_the_limit_on_reruns_only_for_a_rerun(self, ledger, clock):
        stage = delayed(Policy(concurrency={"reruns": 1}))
        ledger.register(stage.flow)
        ledger.start_many("orders", range(3), ids=["a", "b", "first"])
        for id in "ab":
            ledger.cancel(id)
            ledger.rerun(id)
        ledger.drain()
        ledger.start("orders", id="second")
        pass_time(ledger, clock, "1m")
        clock.advance("29m")
        with caught_in(ledger, stage, "charge", count=2) as gate:
            assert sorted(gate.arrived) == ["a", "first"]
            assert standing(ledger, "b") == ("waiting", "parallel_limit")

    def test_a_hold_reaches_a_backlog_longer_than_one_transaction_takes(self, ledger):
        ledger.register(Script(steps=["fetch"]).flow)
        ledger.switch_off("orders")
        ids = ledger.start_many("orders", range(PIECE + 1))
        ledger.drain()
        assert reasons(ledger, ids[-1]) == ["flow_switched_off"]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_one_flows_backlog_does_not_starve_another(ledger, concurrency):
    for name in ("bulk", "orders"):
        ledger.register(Script(steps=["fetch"], name=name).flow)
    backlog = ledger.start_many("bulk", range(30))
    latest = ledger.start("orders")
    ledger.drain(concurrency)
    claimed, third = (ledger.timeline(id)[1] for id in (latest, backlog[2]))
    assert claimed.event == third.event == "AttemptStarted" and claimed.position < third.position


def test_one_drain_reaches_more_flows_than_one_look_takes(ledger):
    for number in range(MOST_LANES_PER_LOOK + 2):
        ledger.register(Script(steps=["fetch"], name=f"flow-{number}").flow)
        ledger.start(f"flow-{number}")
        if number < MOST_LANES_PER_LOOK:
            ledger.switch_off(f"flow-{number}")
    ledger.drain()
    assert len(ledger.list(status="succeeded")) == 2


class TestTheBreaker:
    POLICY = presets.fixed(3, "1m").replace(
        never={"kinds": ["data"]}, breaker=Breaker(failures=3, probe_every="5m", release_per_second=2)
    )

    def outage(self, ledger, count=8):
        stage = Stage(self.POLICY, steps=["charge"]).fail("charge", busy())
        ledger.register(stage.flow)
        ids = ledger.start_many("orders", range(count))
        ledger.drain()
        stage.ran.clear()
        return stage, ids

    def test_it_opens_on_a_run_of_retryable_failures_only(self, ledger):
        stage, _ = self.outage(ledger, 2)
        stage.heal()
        launch(ledger, stage, "succeeds")
        for number, error in enumerate([busy(), busy(), KeyError(), busy()]):
            assert not ledger.flow("orders").breaker_open
            last = launch(ledger, stage.fail("charge", error), f"order-{number}")
        assert ledger.flow("orders").breaker_open
        assert ledger.timeline(last)[-1].text == "The outage breaker opened after 3 retryable failures in a row."

    def test_open_it_holds_reruns_at_no_cost_and_sends_one_probe_at_a_time(self, ledger, clock):
        stage, ids = self.outage(ledger)
        pass_time(ledger, clock, "4m")
        assert stage.ran == []
        assert {standing(ledger, id) for id in ids} == {("scheduled", "breaker_open")}
        pass_time(ledger, clock, "1m")
        clock.advance("5m")
        with caught_in(ledger, stage, "charge") as gate:
            clock.advance("1h")
            ledger.start("orders", id="fresh")
            gate.wait_for(2)
            assert [each.id for each in ledger.list(status="running")] == ["fresh", ids[1]]
        assert stage.ran == [*ids[:2], "fresh", ids[2]]
        assert [each.rerun for each in ledger.list(oldest_first=True)] == [2] * 3 + [1] * 6

    def test_a_success_closes_it_and_the_backlog_goes_at_the_pace(self, ledger, clock):
        stage, ids = self.outage(ledger)
        stage.heal()
        done = []
        for span in ("5m", "1s", "1s", "1h", "1s"):
            pass_time(ledger, clock, span)
            done.append(len(stage.ran))
        assert done == [2, 4, 6, 8, 8]
        assert events(ledger, ids[0])[-1] == "BreakerClosed"
        ledger.set_policy("orders", self.POLICY.replace(breaker={"failures": 100}))
        later = ledger.start_many("orders", range(5))
        stage.fail("charge", busy(), times=1)
        ledger.drain()
        pass_time(ledger, clock, "1m")
        assert {ledger.get(id).status for id in later} == {"succeeded"}

    def test_it_does_not_hold_a_manual_rerun_and_goes_with_its_policy(self, ledger, clock):
        stage, ids = self.outage(ledger)
        pass_time(ledger, clock, "1m")
        rerun_now(ledger, ids[-1])
        assert stage.ran == ids[-1:]
        ledger.set_policy("orders", presets.fixed(3, "1m"))
        ledger.drain()
        assert (len(stage.ran), ledger.flow("orders").breaker_open) == (8, False)


def test_an_idle_worker_takes_no_turn_for_work_that_is_held(ledger, clock):
    launch(ledger, Script(SEQUENTIAL, name="line").fail("charge", busy()), "a")
    launch(ledger, delayed(name="edited"), "b")
    ledger.register(Script(steps=["other"], name="edited").flow)
    ledger.set_policy("line", SEQUENTIAL.replace(waits=["1d"], reruns=2))
    ledger.start("line", id="c")
    pass_time(ledger, clock, "30m")
    assert [reasons(ledger, id) for id in "bc"] == [["code_missing"], ["sequential"]]
    assert ledger._core.runtime.ticker.seconds_until_work(ledger._core.runtime.ticker.poll()) > 3600
