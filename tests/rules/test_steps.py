"""Filters, routes, loops, timeouts and background steps."""

import asyncio
import itertools
import queue
import threading

import pytest

from rerun_ledger import Breaker, ErrorRule, Flow, Goto, InvalidArgument, Ledger, Policy, Schedule, presets
from support.flows import Script, events, launch, run_next_rerun
from support.scenes import (
    PATIENCE,
    Gate,
    Stage,
    busy,
    delayed,
    kinds,
    pass_time,
    rerun_now,
    said,
)
from support.servers import eventually

AGAIN = presets.fixed(3, "1m")


def run(ledger, flow, input=None, id="order-1"):
    ledger.register(flow)
    ledger.start(flow.name, input, id=id)
    ledger.drain()
    return ledger.get(id)


class TestFilters:
    def test_a_filtered_step_and_those_that_need_it_are_skipped_and_the_execution_succeeds(self, ledger):
        script = Script(options={"fetch": {"when": lambda ctx: ctx.input}, "charge": {"needs": ["fetch"]}})
        assert run(ledger, script.flow, False).status == "succeeded"
        assert script.calls == ["notify"]
        assert [each.text for each in ledger.timeline("order-1") if each.event == "StepSkipped"] == [
            'Step "fetch" was skipped: its filter said no.',
            'Step "charge" was skipped: it needs "fetch", which has no output.',
        ]
        assert list(run(ledger, script.flow, True, "order-2").outputs) == ["fetch", "charge", "notify"]

    def test_a_filter_that_raises_or_gives_a_coroutine_fails_its_step(self, ledger):
        for id, when in (("raises", lambda ctx: ctx.input["vip"]), ("awaits", lambda ctx: asyncio.sleep(0))):
            failure = run(ledger, Script(options={"charge": {"when": when}}).flow, {}, id).failure
            assert (failure.step, failure.kind) == ("charge", "data")


class TestRoutes:
    def test_goto_jumps_ahead_with_an_output(self, ledger):
        flow = Flow("orders")
        flow.step(name="route")(lambda ctx: Goto("ship", "free"))
        flow.step(name="charge")(lambda ctx: 1 / 0)
        flow.step(name="ship")(lambda ctx: dict(ctx.outputs))
        assert run(ledger, flow).outputs == {"route": "free", "ship": {"route": "free"}}

    def test_a_rerun_follows_the_recorded_route_to_the_visit_that_failed(self, ledger, clock):
        flow, seen = Flow("orders", policy=AGAIN), []

        @flow.step
        def poll(ctx):
            seen.append((ctx.visit, ctx.idempotency_key))
            if len(seen) == 2:
                raise busy()
            return ctx.outputs.get("poll", 0) + 1

        flow.delay("pause", "1m")
        flow.step(name="check")(lambda ctx: Goto("poll") if ctx.outputs["poll"] < 3 else "done")
        run(ledger, flow)
        for _ in range(4):
            pass_time(ledger, clock, "1m")
        assert ledger.get("order-1").outputs == {"poll": 3, "check": "done"}
        assert [visit for visit, _ in seen] == [1, 2, 2, 3]
        assert seen[1] == seen[2] and len(set(seen)) == 3

    @pytest.mark.parametrize(
        ("options", "problem"), [({}, "Did you mean 'route'"), ({"for_each": lambda ctx: [1]}, "cannot return Goto")]
    )
    def test_a_bad_route_is_a_data_failure(self, ledger, options, problem):
        flow = Flow("orders")
        flow.step(name="route", **options)(lambda ctx: Goto("rute"))
        failure = run(ledger, flow).failure
        assert failure.kind == "data" and problem in failure.message


class TestLoops:
    def test_a_rerun_resumes_at_the_failed_item_with_stable_distinct_keys(self, ledger, clock):
        flow, charged, cards = Flow("orders", policy=AGAIN), [], ["a", "b", "c"]

        @flow.step(for_each=lambda ctx: cards)
        def charge(ctx):
            charged.append((ctx.item, ctx.idempotency_key))
            if (ctx.item, ctx.attempt) == ("b", 1):
                raise busy()
            return ctx.item.upper()

        flow.step(name="join")(lambda ctx: "".join(ctx.outputs["charge"]))
        run(ledger, flow)
        cards.reverse()
        run_next_rerun(ledger, clock)
        assert [item for item, _ in charged] == ["a", "b", "b", "c"]
        assert charged[1] == charged[2] and len({key for _, key in charged}) == 3
        assert ledger.get("order-1").outputs == {"charge": ["A", "B", "C"], "join": "ABC"}
        assert 'Step "charge" (item 2) answered 503.' in [each.text for each in ledger.timeline("order-1")]
        run(ledger, flow, id="order-2")
        assert len({key for _, key in charged}) == 5

    def test_a_restart_from_the_first_step_repeats_the_items_under_the_same_keys(self, ledger, clock):
        keys = []

        def note(ctx):
            keys.append(ctx.idempotency_key)
            if len(keys) == 2:
                raise busy()

        launch(ledger, Stage(presets.zoho(), options={"fetch": {"for_each": lambda ctx: [1, 2]}}).before("fetch", note))
        run_next_rerun(ledger, clock)
        assert keys[:2] == keys[2:]

    def test_no_items_give_an_empty_list(self, ledger):
        assert run(ledger, Script(options={"fetch": {"for_each": lambda ctx: []}}).flow).outputs["fetch"] == []

    @pytest.mark.parametrize("items", ["abc", {"a": 1}, None, [float("nan")], itertools.count()])
    def test_what_is_no_list_of_storable_items_is_a_data_failure(self, ledger, items):
        assert run(ledger, Script(options={"fetch": {"for_each": lambda ctx: items}}).flow).failure.kind == "data"

    def test_cancel_stops_a_loop_between_items(self, ledger):
        stage = Stage(options={"fetch": {"for_each": lambda ctx: range(5)}})
        stage.before("fetch", lambda ctx: ctx.item == 1 and ctx.attempt == 1 and ledger.cancel("order-1"))
        assert (run(ledger, stage.flow).status, len(stage.calls)) == ("cancelled", 2)
        rerun_now(ledger)
        assert stage.calls.count("fetch") == 5


class TestTimeouts:
    def test_an_async_step_is_cancelled_and_fails_with_a_timeout(self, ledger):
        flow, unwound = Flow("orders", policy=AGAIN), threading.Event()

        @flow.step(timeout=0.5)
        async def charge(ctx):
            try:
                await asyncio.Event().wait()
            finally:
                unwound.set()

        execution = run(ledger, flow)
        assert (execution.status, execution.failure.kind) == ("scheduled", "timeout")
        assert unwound.wait(PATIENCE)

    def test_a_sync_step_is_told_and_its_late_result_is_dropped(self, ledger):
        flow, told = Flow("orders", policy=AGAIN), queue.SimpleQueue()
        flow.step(name="charge", timeout="50ms")(lambda ctx: told.put(ctx.sleep(PATIENCE) and ctx.cancelled))
        run(ledger, flow)
        assert told.get(timeout=PATIENCE) is True
        ledger.drain()
        assert 'step "charge" timed out' in said(ledger)
        assert ledger.get("order-1").outputs == {}

    def test_a_timed_out_sync_steps_rerun_never_starts_beside_it(self, ledger, clock):
        stage = Stage(presets.fixed(1, 0), options={"charge": {"timeout": "1h"}})
        gate = Gate()
        stage.before("charge", lambda ctx: ctx.execution_id == "order-1" and gate(ctx))
        ledger.register(stage.flow)
        ledger.start("orders", id="order-1")
        with ledger.worker():
            gate.wait_for()
            clock.advance("1h")
            eventually(lambda: ledger.why("order-1"))
            assert ledger.wait(ledger.start("orders"), PATIENCE).status == "succeeded"
            assert (ledger.get("order-1").status, gate.arrived) == ("scheduled", ["order-1"])
            gate.open()
            ledger.drain()
            assert (ledger.get("order-1").status, kinds(ledger)) == ("succeeded", ["initial", "auto"])


class TestBackgroundSteps:
    def test_a_failure_that_nobody_needs_still_fails_the_attempt_at_its_end(self, ledger, clock):
        script = Script(AGAIN, options={"fetch": {"background": True}}).fail("fetch", busy(), times=1)
        assert run(ledger, script.flow).failure.step == "fetch"
        run_next_rerun(ledger, clock)
        assert (ledger.get("order-1").status, script.calls[3:]) == ("succeeded", ["fetch"])

    @pytest.mark.parametrize(
        ("options", "status"),
        [({"on_error": [ErrorRule(then="continue")]}, "partial"), ({"when": lambda ctx: False}, "succeeded")],
    )
    def test_one_without_a_result_skips_its_consumer(self, ledger, options, status):
        script = Script(options={"fetch": {"background": True, **options}, "charge": {"needs": ["fetch"]}})
        execution = run(ledger, script.fail("fetch", busy()).flow)
        assert (execution.status, list(execution.outputs)) == (status, ["notify"])

    def test_one_is_finished_before_a_delay_and_not_run_again_after_it(self, ledger, clock):
        stage = delayed(options={"fetch": {"background": True}})
        launch(ledger, stage)
        assert events(ledger)[-2:] == ["StepSucceeded", "DelayStarted"]
        pass_time(ledger, clock, "30m")
        assert stage.calls == ["fetch", "charge"]

    def test_one_runs_again_for_a_consumer_that_a_route_led_back_to(self, ledger, clock):
        flow = Flow("orders", policy=AGAIN)
        flow.step(name="render", background=True)(lambda ctx: "page")

        @flow.step(needs=["render"])
        def notify(ctx):
            if (ctx.visit, ctx.attempt) == (2, 1):
                raise busy()
            return ctx.outputs["render"]

        flow.step(name="confirm")(lambda ctx: Goto("notify") if ctx.visit == 1 else None)
        run(ledger, flow)
        run_next_rerun(ledger, clock)
        assert ledger.get("order-1").status == "succeeded"

    def test_one_sees_the_outputs_from_before_it_was_started(self, ledger):
        flow, overtaken = Flow("orders"), Gate()
        flow.step(name="first")(lambda ctx: 1)
        flow.step(name="beside", background=True)(lambda ctx: overtaken(ctx) or list(ctx.outputs))
        flow.step(name="second")(lambda ctx: 2)
        flow.step(name="third")(lambda ctx: overtaken.open())
        flow.step(name="last", needs=["beside"])(lambda ctx: ctx.outputs["beside"])
        assert run(ledger, flow).outputs["last"] == ["first"]


def nothing(ctx):
    pass


async def later(ctx):
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda flow: None, "needs at least one step"),
        (lambda flow: [flow.step(nothing), flow.step(nothing)], "already has a step named 'nothing'"),
        (lambda flow: flow.step("charge"), "name goes in name="),
        (lambda flow: flow.step(lambda: None), "function of one argument"),
        (lambda flow: flow.step(nothing, name=""), "A step's name must be text"),
        (lambda flow: flow.step(nothing, on_errors=[]), "Did you mean 'on_error'"),
        (lambda flow: flow.step(nothing, loops=True), "unknown option 'loops'"),
        (lambda flow: flow.step(nothing, needs=["nothing"]), "which is no earlier step"),
        (lambda flow: flow.step(nothing, needs="fetch"), "needs: "),
        (lambda flow: flow.step(nothing, checkpoint="always"), "checkpoint: "),
        (lambda flow: flow.step(nothing, timeout=0), "more than 0"),
        (lambda flow: flow.step(nothing, timeout=-1), "Step 'nothing'.*expected a duration"),
        (lambda flow: flow.step(nothing, when=True), "when= must be a function"),
        (lambda flow: flow.step(nothing, for_each=later), "must be a plain function"),
        (lambda flow: flow.step(nothing, background=True, checkpoint=True), "cannot be a checkpoint or a loop"),
        (lambda flow: flow.delay("wait", 30), "with units"),
        (lambda flow: flow.delay("wait", None), "needs either a duration"),
        (lambda flow: flow.delay("wait", "1h", checkpoint=True), "a delay cannot be a checkpoint"),
        (lambda flow: flow.delay("wait", "5mm"), "with units"),
        (lambda flow: flow.delay("wait", "1 5m"), "with units"),
        (lambda flow: Flow("orders", policy=presets.zoho), "Expected a Policy"),
        (lambda flow: ErrorRule(statuses=[99]), "ErrorRule: statuses.0: expected an HTTP status"),
        (lambda flow: ErrorRule(then="retry"), "'stop', 'continue' or 'skip_item'"),
        (lambda flow: Breaker(failures=0), "Breaker: failures: "),
        (lambda flow: Policy(manual={"limit": -1}), "Policy: manual.limit: "),
        (lambda flow: Policy(jitter=True), "jitter: "),
        (lambda flow: Policy(reruns=1001, when_switched_off="drop"), "at most 1000"),
        (lambda flow: Policy(count_from="first_failure"), "longer than the one before"),
        (lambda flow: Schedule(), "either cron or every"),
        (lambda flow: Schedule(cron="61 * * * *"), "not a cron expression"),
        (lambda flow: Schedule(cron="0 9 * * *", zone="Mars/Olympus"), "Unknown time zone"),
        (lambda flow: Schedule(every="1ms"), "at least a second"),
    ],
)
def test_a_bad_definition_is_refused_with_its_cause(sqlite_url, mistake, message):
    flow = Flow("orders")
    with Ledger(sqlite_url) as ledger:
        with pytest.raises(InvalidArgument, match=message):
            mistake(flow)
            ledger.register(flow)
        assert ledger.flows() == []


def test_one_error_rule_stands_for_a_list_of_one():
    def specs(rules):
        flow = Flow("orders")
        flow.step(lambda ctx: 1, name="charge", on_error=rules)
        flow.undo("charge", on_error=rules)(lambda ctx: 1)
        flow.use("mail", on_error=rules)
        flow.call("ship", "parcel", on_error=rules)
        return flow.specs

    rule = ErrorRule(retries=2)
    assert specs(rule) == specs([rule]) and specs(rule)["charge"].undo.on_error == (rule,)
