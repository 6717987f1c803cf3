"""The Make preset."""

from itertools import accumulate

import pytest

from rerun_ledger import Flow, Schedule, StepError, presets
from support.flows import Script, launch, reasons
from support.scenes import Stage, busy, caught_in, pass_time, rerun_now, rerun_times, said, standing


def test_only_connection_trouble_is_rerun(ledger):
    flow = Flow("orders", policy=presets.make())

    @flow.step
    def charge(ctx):
        raise StepError(**ctx.input)

    ledger.register(flow)
    rerun = ["rate_limit", "connection", "timeout", 429, 503, 504]
    errors = [*rerun, "internal", "agent", "data", "config", "unknown", 408, 409, 500, 502]
    ids = ledger.start_many("orders", [{"kind" if isinstance(each, str) else "status": each} for each in errors])
    ledger.drain()
    for error, id in zip(errors, ids, strict=True):
        assert reasons(ledger, id) == ["retryable_error" if error in rerun else "not_retryable"], error
    assert ledger.flow("orders").switched_on


@pytest.mark.parametrize(
    ("store_incomplete", "gaps", "fetches"),
    [(False, [1, 2, 5, 10, 60, 180, 720, 1440], 9), (True, [1, 10, 10, 30, 30, 30, 180, 180], 1)],
)
def test_eight_gaps_and_the_restart_depend_on_storing(ledger, clock, store_incomplete, gaps, fetches):
    script = Script(presets.make(store_incomplete)).fail("charge", busy())
    launch(ledger, script)
    assert rerun_times(ledger, clock) == list(accumulate(gaps))
    assert script.calls.count("fetch") == fetches


class TestWhenTheEighthFails:
    def test_the_flow_is_switched_off_once_naming_the_execution(self, ledger, clock):
        launch(ledger, Script(presets.make()).fail("charge", busy()))
        rerun_times(ledger, clock)
        assert standing(ledger) == ("failed", "budget_exhausted")
        assert "switches the flow off" in said(ledger)
        assert not ledger.flow("orders").switched_on
        assert ledger.timeline("order-1")[-1].facts == {"execution": "order-1"}
        ledger.switch_on("orders")
        rerun_now(ledger)
        assert standing(ledger) == ("failed", "budget_exhausted")
        assert ledger.flow("orders").switched_on

    def test_a_policy_option_keeps_the_flow_on(self, ledger, clock):
        launch(ledger, Script(presets.make().replace(switch_off_when_exhausted=False)).fail("charge", busy()))
        rerun_times(ledger, clock)
        assert standing(ledger) == ("failed", "budget_exhausted")
        assert ledger.flow("orders").switched_on


def test_a_stored_incomplete_execution_stays_with_its_data_until_a_person_acts(ledger, clock):
    launch(ledger, Script(presets.make(True)).fail("charge", KeyError("card"), times=1), input={"quantity": 2})
    pass_time(ledger, clock, "1000d")
    stored = ledger.get("order-1")
    assert (stored.status, stored.input, list(stored.outputs)) == ("failed", {"quantity": 2}, ["fetch"])
    rerun_now(ledger)
    assert ledger.get("order-1").status == "succeeded"


def test_the_flows_schedule_goes_on_beside_the_reruns_until_it_is_switched_off(ledger, clock):
    def fail_the_first(ctx):
        if ctx.execution_id == "order-1":
            raise busy()

    launch(ledger, Stage(presets.make(True), schedule=Schedule(every="4h")).before("charge", fail_the_first))
    rerun_times(ledger, clock)
    pass_time(ledger, clock, "1d")
    assert [(each.id, each.status) for each in ledger.list()] == [
        ("orders@2027-01-04T17:00:00Z", "succeeded"),
        ("order-1", "failed"),
    ]


class TestSequential:
    def start_three(self, ledger, policy, error):
        def fail_a_once(ctx):
            if (ctx.execution_id, ctx.attempt) == ("a", 1):
                raise error

        stage = Stage(policy, steps=["fetch", "charge"]).before("charge", fail_a_once)
        ledger.register(stage.flow)
        ledger.start_many("orders", range(3), ids=["a", "b", "c"])
        ledger.drain()
        return stage

    def test_the_next_waits_until_the_one_before_has_no_rerun_pending(self, ledger, clock):
        stage = self.start_three(ledger, presets.make(sequential=True), busy())
        assert standing(ledger, "b") == standing(ledger, "c") == ("queued", "sequential")
        assert '"a" is ahead' in said(ledger, "b")
        pass_time(ledger, clock, "1m")
        assert "".join(stage.ran) == "aaaabbcc"
        assert reasons(ledger, "c") == ["sequential"]

    def test_a_failed_one_lets_the_rest_go_when_not_storing(self, ledger):
        assert "".join(self.start_three(ledger, presets.make(sequential=True), KeyError()).ran) == "aabbcc"

    @pytest.mark.parametrize(("act", "order"), [("resolve", "aabbccdd"), ("rerun", "aaabbccdd")])
    def test_a_failed_one_holds_the_rest_when_storing(self, ledger, clock, act, order):
        stage = self.start_three(ledger, presets.make(True, sequential=True), KeyError())
        ledger.start("orders", id="d")
        pass_time(ledger, clock, "1d")
        assert "".join(stage.ran) == "aa"
        assert "once a person has rerun or resolved that one" in said(ledger, "d")
        getattr(ledger, act)("a", by="ops")
        ledger.drain()
        assert "".join(stage.ran) == order


def test_at_most_three_reruns_of_a_flow_run_at_once(ledger, clock):
    stage = Stage(presets.make(True)).fail("charge", busy(), times=1)
    ledger.register(stage.flow)
    ids = ledger.start_many("orders", range(5))
    with caught_in(ledger, stage, "charge", count=5):
        pass
    clock.advance("1m")
    with caught_in(ledger, stage, "charge", count=3) as gate:
        assert [standing(ledger, id) for id in ids[3:]] == [("scheduled", "parallel_limit")] * 2
        assert "the flow is at its limit of 3 reruns running at once" in said(ledger, ids[4])
        ledger.start("orders", id="fresh")
        gate.wait_for(4)
        assert sorted(gate.arrived) == sorted([*ids[:3], "fresh"])
    assert {ledger.get(id).status for id in ids} == {"succeeded"}
