"""The Flowize preset."""

from datetime import timedelta

import pytest

from rerun_ledger import BatchTooLarge, ErrorRule, Flow, Goto, Ledger, StepError, presets
from support.flows import Script, events, launch, run_next_rerun
from support.scenes import PATIENCE, Gate, Stage, busy, minutes, pass_time, rerun_now, rerun_times, said, standing


@pytest.mark.parametrize(
    ("given", "ranges", "in_force"),
    [
        ((2, 10), {}, (2, 10)),
        ((9, 1), {}, (5, 3)),
        ((-1, 600), {}, (0, 60)),
        ((9, 1), {"retries_range": (0, 8), "wait_range": (2, 5)}, (8, 2)),
    ],
)
def test_both_numbers_move_to_the_nearest_allowed_value(given, ranges, in_force):
    policy = presets.flowize(*given, **ranges)
    assert (policy.reruns, policy.waits) == (in_force[0], (timedelta(minutes=in_force[1]),))


@pytest.mark.parametrize("given", [(None, 5), (2, None), (1.5, 5), (2, "5")])
def test_both_numbers_are_required_and_whole(given):
    with pytest.raises(ValueError, match="must be a whole number"):
        presets.flowize(*given)


def test_any_error_is_rerun_at_the_failed_step_with_a_count_per_step(ledger, clock):
    script = Script(presets.flowize(2, 7)).fail("fetch", KeyError(), times=2).fail("charge", RuntimeError())
    launch(ledger, script)
    assert rerun_times(ledger, clock) == [7, 14, 21, 28]
    assert script.calls == ["fetch"] * 3 + ["charge"] * 3
    assert ledger.why("order-1")[2].text.startswith("Rerun 1 of 2 for this step")
    assert standing(ledger) == ("failed", "budget_exhausted")


class TestTheErrorHandler:
    @pytest.mark.parametrize(("retries", "reason"), [(0, "auto_disabled"), (1, "budget_exhausted")])
    def test_is_started_once_with_the_input_step_and_error(self, ledger, clock, retries, reason):
        ledger.register(Script(name="cleanup").flow)
        launch(ledger, Script(presets.flowize(retries, 3, "cleanup")).fail("charge", busy()), input={"quantity": 2})
        rerun_times(ledger, clock)
        pass_time(ledger, clock, "1d")
        [listed] = ledger.list(flow="cleanup")
        handler = ledger.get(listed.id)
        assert standing(ledger) == ("handed_over", reason)
        assert (ledger.get("order-1").handed_over_to, handler.handles) == (handler.id, "order-1")
        assert f'takes over as execution "{handler.id}"' in said(ledger)
        assert handler.status == "succeeded"
        assert handler.input == {
            "execution_id": "order-1",
            "flow": "orders",
            "input": {"quantity": 2},
            "step": "charge",
            "error": {"kind": "http", "status": 503, "type": "StepError", "message": "gateway busy"},
        }

    def test_without_a_usable_one_the_execution_fails(self, ledger):
        for name, act in (("gone", ledger.delete_flow), ("off", ledger.switch_off)):
            ledger.register(Script(name=name).flow)
            act(name)
        problems = {None: "", "typo": "does not exist", "gone": "was deleted", "off": "is switched off"}
        for handler, problem in problems.items():
            id = launch(ledger, Script(presets.flowize(0, 3, handler)).fail("charge", busy()), str(handler))
            assert standing(ledger, id) == ("failed", "auto_disabled")
            assert (f'"{handler}" {problem}' in said(ledger, id)) == bool(handler)
        assert len(ledger.list()) == 4

    def test_handlers_cannot_chain_in_a_circle(self, ledger):
        ledger.register(Script(presets.flowize(0, 3, "orders"), name="cleanup").fail("charge", busy()).flow)
        launch(ledger, Script(presets.flowize(0, 3, "cleanup")).fail("charge", busy()))
        handler, first = ledger.list()
        assert (first.status, handler.status) == ("handed_over", "failed")
        assert "cannot chain in a circle" in said(ledger, handler.id)


class TestAStepsOwnRule:
    def with_rules(self, policy, *rules):
        options = {"charge": {"on_error": rules}, "receipt": {"needs": ["charge"]}, "file": {"needs": ["receipt"]}}
        return Script(policy, ["fetch", "charge", "receipt", "file", "notify"], options=options).fail("charge", busy())

    @pytest.mark.parametrize("retries", [0, 3])
    def test_comes_first_and_stop_leaves_no_flow_retry_and_no_handler(self, ledger, clock, retries):
        ledger.register(Script(name="cleanup").flow)
        rule = ErrorRule(statuses=[503], retries=2, wait="1m", then="stop")
        launch(ledger, self.with_rules(presets.flowize(retries, 30, "cleanup"), rule))
        assert said(ledger) == (
            'Retry 1 of 2 is due at 13:01 UTC, 1 minute after the failure: step "charge" answered 503, which '
            "matches the step's own rule 1. It spends none of the policy's reruns."
        )
        assert rerun_times(ledger, clock) == [1, 2]
        assert standing(ledger) == ("failed", "step_rule")
        assert ledger.list(flow="cleanup") == []

    def test_continue_skips_the_steps_that_need_it_and_ends_partial(self, ledger, clock):
        script = self.with_rules(presets.flowize(3, 30), ErrorRule(retries=1, wait="2m", then="continue"))
        launch(ledger, script)
        assert rerun_times(ledger, clock) == [2]
        assert script.calls == ["fetch", "charge", "charge", "notify"]
        assert standing(ledger) == ("partial", "step_rule")
        assert events(ledger).count("StepSkipped") == 2

    def test_an_unmatched_error_falls_back_to_the_flow(self, ledger, clock):
        launch(ledger, self.with_rules(presets.flowize(1, 30), ErrorRule(kinds=["timeout"], statuses=[402])))
        assert rerun_times(ledger, clock) == [30]

    def test_under_any_policy_the_first_match_wins_with_its_own_count_and_spends_no_budget(self, ledger, clock):
        rules = ErrorRule(statuses=[503], retries=1, wait="1m"), ErrorRule(kinds=["http"], retries=1, wait="2m")
        script = self.with_rules(presets.zoho(), *rules)
        launch(ledger, script)
        for error in (StepError(status=500), TimeoutError()):
            script.fail("charge", error)
            run_next_rerun(ledger, clock)
        assert [each.due_at for each in ledger.why("order-1")] == [minutes(1), minutes(3), minutes(8)]
        assert said(ledger).startswith("Rerun 1 of 8")


class TestTheLoopGuard:
    def test_ends_an_execution_that_reaches_a_step_too_often(self, ledger):
        flow, visits = Flow("orders", policy=presets.flowize(5, 3).replace(max_visits=3)), []
        flow.step(name="poll")(lambda ctx: visits.append(ctx.visit) or (Goto("poll") if ctx.visit < 5 else None))
        ledger.register(flow)
        ledger.start("orders", id="order-1")
        ledger.drain()
        assert (standing(ledger), visits) == (("failed", "loop_guard"), [1, 2, 3])
        assert 'step "poll" was reached more than 3 times' in said(ledger)
        ledger.set_policy("orders", presets.flowize(5, 3))
        rerun_now(ledger)
        assert (ledger.get("order-1").status, visits) == ("succeeded", [1, 2, 3, 4, 5])

    @pytest.mark.parametrize("restart", ["failed_step", "first_step"])
    def test_counts_neither_reruns_nor_loop_items(self, ledger, clock, restart):
        policy = presets.flowize(5, 3).replace(max_visits=1, restart=restart)
        script = Script(policy, options={"fetch": {"for_each": lambda ctx: range(3)}})
        launch(ledger, script.fail("charge", busy(), times=3))
        rerun_times(ledger, clock)
        assert ledger.get("order-1").status == "succeeded"


class TestSingleThread:
    def test_one_attempt_at_a_time_across_workers_and_a_groups_flows_oldest_first(self, url, ledger, clock):
        policy, order, gate = presets.flowize(1, 3, single_thread=True, group="project"), [], Gate()
        with Ledger(url, clock=clock) as other:
            for name in ("orders", "refunds"):
                stage = Stage(policy, ["fetch", "charge"], name).before("fetch", gate)
                stage.before("charge", lambda ctx: order.append(ctx.execution_id))
                ledger.register(stage.flow)
                other.register(stage.flow)
            for id, name in zip("abcde", ["refunds", "orders", "orders", "refunds", "orders"], strict=True):
                ledger.start(name, id=id)
            with ledger.worker(), other.worker():
                gate.wait_for()
                assert [standing(ledger, id) for id in "bcde"] == [("queued", "parallel_limit")] * 4
                gate.open()
                ledger.wait("e", PATIENCE)
        assert order == list("abcde")
        assert 'group "project" is at its limit of 1 attempt running at once' in said(ledger, "b")

    def test_an_execution_that_waits_for_its_rerun_does_not_hold_the_line(self, ledger):
        script = Script(presets.flowize(1, 3, single_thread=True)).fail("charge", busy())
        launch(ledger, script)
        script.heal()
        launch(ledger, script, "order-2")
        assert [ledger.get(id).status for id in ("order-1", "order-2")] == ["scheduled", "succeeded"]


def test_workers_are_paused_and_resumed_for_the_whole_ledger_apart_from_any_switch(ledger):
    launch(ledger, Script(presets.flowize(0, 3)).fail("charge", busy(), times=1))
    ledger.register(Script(name="refunds").flow)
    ledger.pause(by="ops")
    ledger.rerun("order-1")
    ledger.start("refunds", id="refund-1")
    ledger.drain()
    assert standing(ledger) == standing(ledger, "refund-1") == ("queued", "paused")
    assert ledger.is_paused() and ledger.flow("refunds").switched_on
    ledger.switch_off("refunds")
    ledger.resume(by="ops")
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded"
    assert standing(ledger, "refund-1") == ("queued", "flow_switched_off")


@pytest.mark.parametrize(("ledgers", "flows", "whose"), [(20, 100, "the ledger"), (100, 20, "flow 'orders'")])
def test_a_batch_past_either_limit_is_refused_whole_with_both_sizes(url, clock, ledgers, flows, whose):
    with Ledger(url, clock=clock, max_batch_bytes=ledgers) as ledger:
        ledger.register(Script(presets.flowize(0, 3).replace(max_batch_bytes=flows)).flow)
        with pytest.raises(BatchTooLarge, match=f"is 21 bytes and {whose} permits 20") as refused:
            ledger.start_many("orders", ["12345678", "12345678", 1])
        assert (refused.value.submitted, refused.value.permitted, ledger.list()) == (21, 20, [])
        assert len(ledger.start_many("orders", ["12345678", "12345678"])) == 2
