"""`count_per="item"`: progress renews the budget, the waits and the deadline."""

import pytest

from rerun_ledger import Flow, Policy, StepError, presets
from support.in_memory import Run
from support.scenes import rerun_times

LOOP = {"name": "send", "loops": True}
TWICE = Policy(reruns=2, waits=["1m", "1h"], count_per="item")


def rerun(run):
    assert run.begin()
    return run


def test_under_the_default_a_loop_of_500_items_gets_past_a_429_at_every_20th(ledger, clock):
    flow, refused = Flow("orders"), set()

    @flow.step(for_each=lambda ctx: range(500))
    def send(ctx):
        if ctx.item % 20 == 19 and ctx.item not in refused:
            refused.add(ctx.item)
            raise StepError(status=429)
        return ctx.item

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    ledger.drain()
    minutes = rerun_times(ledger, clock)
    assert ledger.get("order-1").outputs["send"] == list(range(500))
    assert len(minutes) == 25 and minutes[-1] * 60 <= 25 * 10
    assert ledger.why("order-1")[-1].text.startswith("Rerun 1 of 12 for item 500 is due")


def test_a_later_item_has_its_own_budget_and_waits():
    run, waits = Run(TWICE, LOOP).list_items(2), []
    for _ in range(2):
        waits += [run.fail().seconds_to_wait, rerun(run).fail().seconds_to_wait]
        last = rerun(run).move.item == 1
        run.fail() if last else run.succeed()
    assert waits == [60, 3600, 60, 3600]
    assert run.standing == ("failed", "budget_exhausted") and "budget of 2 reruns per item is spent" in run.said


def test_a_loop_may_outlast_the_deadline_and_what_is_kept_does_not_grow_with_it():
    run = Run(presets.default(), LOOP).list_items(300)
    for _ in range(300):
        rerun(run.fail(429, retry_after="1h")).succeed()
    assert run.order.status == "succeeded" and len(run.order.spent.items) == 1


def test_each_step_and_each_visit_has_its_own_budget():
    run = Run(TWICE.replace(reruns=1), "poll", "charge")
    for goto in ("poll", "poll", None, None):
        rerun(run.fail()).succeed(goto)
    assert run.order.status == "succeeded"


def test_a_loop_that_starts_over_renews_nothing_by_failing_at_an_earlier_item():
    run = Run(TWICE.replace(restart="first_step"), LOOP).list_items(2).succeed().fail()
    rerun(run).list_items(2).fail()
    assert rerun(run).list_items(2).succeed().fail().standing == ("failed", "budget_exhausted")


def test_slots_count_from_each_items_first_failure():
    run = Run(TWICE.replace(count_from="first_failure"), LOOP).list_items(2).fail()
    assert rerun(run).succeed().wait("1d").fail().seconds_to_wait == 60
    assert rerun(run).fail().seconds_to_wait == 3540


def test_a_lost_worker_that_counts_as_an_error_spends_the_budget_of_its_item():
    run = Run(TWICE.replace(reruns=1, recovery={"as_error": "agent"}), LOOP).list_items(2).lose()
    assert rerun(run).succeed().lose().order.status == "scheduled"
    assert rerun(run).fail().standing == ("failed", "budget_exhausted")


@pytest.mark.parametrize("policy", [presets.flowize(1, 5), presets.fixed(1, "1m")], ids=lambda each: each.name)
def test_a_count_for_each_step_or_execution_is_shared_by_a_loops_items(policy):
    run = Run(policy, LOOP).list_items(2).fail()
    assert rerun(run).succeed().fail().standing == ("failed", "budget_exhausted")
