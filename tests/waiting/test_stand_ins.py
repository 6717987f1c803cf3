"""Results that were worked out from a stand-in: a list with skipped items, or a rule's output."""

import pytest

from rerun_ledger import ErrorRule, Flow, Policy, StepError
from support.flows import run_next_rerun

pytestmark = pytest.mark.usefixtures("oracle_checks_the_log")

BY_HAND = Policy(reruns=0)
KINDS = ["loop", "parallel", "output", "children"]


class Sum:
    """Its "numbers" are [1, 2], of which 2 fails at first."""

    def __init__(self, ledger, kind, policy=BY_HAND, **errors):
        self.calls, self.errors = [], {"two": StepError("gone", status=404)} | errors
        flow, skip = Flow("sum", policy), {"for_each": lambda ctx: [1, 2], "on_error": [ErrorRule(then="skip_item")]}
        flow.step(name="open")(self.call)
        if kind == "children":
            child = Flow("number", BY_HAND)
            child.step(name="n")(lambda ctx: self.number(ctx.input))
            ledger.register(child)
            flow.call("numbers", child, **skip)
        elif kind == "output":
            rule = ErrorRule(then="continue", output=[1])
            flow.step(name="numbers", on_error=[rule])(lambda ctx: [1, self.number(2)])
        else:
            flow.step(name="numbers", parallel=1 + (kind == "parallel"), **skip)(lambda ctx: self.number(ctx.item))
        flow.wait_for("approved")
        flow.step(name="total", needs=["numbers"])(self.total)
        flow.step(name="charge")(self.call)
        flow.step(name="send", needs=["total"])(self.call)
        ledger.register(flow)
        ledger.start(flow, id="order-1")
        ledger.signal("order-1", "approved")
        ledger.drain()
        self.calls.clear()

    def number(self, number):
        if number == 2 and "two" in self.errors:
            raise self.errors["two"]
        return number

    def total(self, ctx):
        self.call(ctx)
        return sum(each["n"] if isinstance(each, dict) else each or 0 for each in ctx.outputs["numbers"])

    def call(self, ctx):
        self.calls.append(ctx.step)
        if ctx.step in self.errors:
            raise self.errors[ctx.step]


def outcome(ledger, id="order-1"):
    ledger.drain()
    return ledger.get(id).status, ledger.get(id).outputs["total"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"from_step": "send"}, {"outputs": {"numbers": [1, 2]}}])
def test_a_manual_rerun_repeats_the_steps_that_need_a_stand_in_and_no_other(ledger, kind, options):
    flow = Sum(ledger, kind)
    assert outcome(ledger) == ("partial", 1)
    flow.errors.clear()
    plan = ledger.plan("order-1", **options)
    assert (plan.repeats, plan.reuses) == (["total", "send"], ["open", "approved", "charge"])
    ledger.rerun("order-1", **options)
    assert (outcome(ledger), flow.calls) == (("succeeded", 3), plan.repeats)


def test_a_step_whose_result_is_given_is_not_repeated(ledger):
    flow = Sum(ledger, "loop")
    flow.errors.clear()
    ledger.rerun("order-1", outputs={"send": None})
    assert (outcome(ledger), flow.calls) == (("succeeded", 3), ["total"])


def test_a_replay_takes_over_nothing_that_came_from_a_stand_in(ledger):
    Sum(ledger, "loop").errors.clear()
    assert outcome(ledger, ledger.replay("order-1", from_step="send")) == ("succeeded", 3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_automatic_rerun_of_a_later_step_repeats_nothing_and_ends_partial(ledger, clock, kind):
    flow = Sum(ledger, kind, Policy(), send=ConnectionError())
    flow.errors.clear()
    assert 'It runs "send", and reuses' in ledger.outlook("order-1").next
    run_next_rerun(ledger, clock)
    assert (outcome(ledger), flow.calls) == (("partial", 1), ["send"])
    ledger.rerun("order-1")
    assert outcome(ledger) == ("succeeded", 3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_policy_that_reruns_what_was_passed_over_repeats_the_steps_that_need_it(ledger, clock, kind):
    Sum(ledger, kind, Policy(passed_over="failure"), two=ConnectionError()).errors.clear()
    run_next_rerun(ledger, clock)
    assert outcome(ledger) == ("succeeded", 3)
