"""Which children a parent's rerun reaches, what it costs them, and what is advised where it reaches none."""

import pytest

from rerun_ledger import ErrorRule, Flow, Policy, RerunRefused, StepError, presets
from support.flows import reasons, run_next_rerun

pytestmark = pytest.mark.usefixtures("oracle_checks_the_log")

BY_HAND = Policy(reruns=0)
WAY_OUT = 'from step "each", which starts new children, or give that step\'s output'


class Family:
    """A child for each of three numbers. All but the first fail while there is an `error`."""

    def __init__(self, ledger, policy=BY_HAND, child_policy=BY_HAND, undone=(), **work):
        self.error, self.calls = ConnectionError(), []
        child, parent = Flow("child", child_policy), Flow("parent", policy)
        child.step(lambda ctx: None, name="open")
        child.step(self.work, **work)
        parent.call("each", child, for_each=lambda ctx: [0, 1, 2])
        for step in undone:
            {"open": child, "each": parent}[step].undo(step)(lambda ctx: None)
        ledger.register(child)
        ledger.register(parent)
        ledger.start(parent, id="order-1")
        ledger.drain()
        self.children = [each.id for each in ledger.list(parent="order-1", oldest_first=True)]

    def work(self, ctx):
        self.calls.append(ctx.input)
        if ctx.input and self.error:
            raise self.error


def test_a_parents_plan_counts_the_children_that_it_reruns(ledger):
    family = Family(ledger)
    plan = ledger.plan("order-1")
    assert (plan.children, plan.out_of_reach) == (2, None) and "It reruns 2 children." in plan.text
    assert [ledger.plan("order-1", **each).children for each in ({"from_step": "each"}, {"outputs": {"each": []}})] == [
        0,
        0,
    ]
    family.calls.clear()
    assert ledger.rerun("order-1") == plan.text
    ledger.drain()
    assert family.calls == [1, 2]


@pytest.mark.parametrize(
    "options", [{"undone": ["open"]}, {"child_policy": BY_HAND.replace(manual={"limit": 0})}], ids=["undone", "limit"]
)
def test_a_child_that_no_rerun_reaches_changes_the_advice(ledger, options):
    Family(ledger, **options).error = None
    plan = ledger.plan("order-1")
    assert (plan.children, plan.out_of_reach) == (0, "each")
    for text in (ledger.why("order-1")[-1].text, ledger.outlook("order-1").next, plan.text):
        assert WAY_OUT in text and "rerun it by hand" not in text
    assert ledger.plan("order-1", from_step="each").out_of_reach is None
    ledger.rerun("order-1", from_step="each")
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded"


def test_the_advice_follows_a_child_that_is_closed_after_its_parent_failed(ledger):
    family = Family(ledger)
    assert "rerun it by hand" in ledger.outlook("order-1").next
    ledger.resolve(family.children[1])
    assert WAY_OUT in ledger.outlook("order-1").next and WAY_OUT in ledger.plan("order-1").text


@pytest.mark.parametrize("limit", [0, 1])
def test_a_parents_automatic_reruns_have_nothing_to_do_with_a_childs_manual_limit(ledger, clock, limit):
    family = Family(ledger, presets.fixed(3, "1m"), BY_HAND.replace(manual={"limit": limit}))
    for _ in range(2):
        run_next_rerun(ledger, clock)
    child = family.children[2]
    assert (family.calls, reasons(ledger, child)[1::2]) == ([0, *[1, 2] * 3], ["parent_rerun"] * 2)
    assert [each.kind for each in ledger.get(child).attempts] == ["initial", "auto", "auto"]
    assert ledger.plan(child).refusal == (None if limit else "manual_limit")


def test_a_parents_manual_rerun_counts_as_one_of_each_child(ledger):
    family = Family(ledger, child_policy=BY_HAND.replace(manual={"limit": 1}))
    ledger.rerun("order-1")
    ledger.drain()
    assert ledger.plan(family.children[1]).refusal == "manual_limit"


def test_a_parents_automatic_rerun_waits_for_a_childs_flow_to_be_switched_on(ledger, clock):
    family = Family(ledger, presets.fixed(1, "1m"))
    ledger.switch_off("child")
    family.error = None
    run_next_rerun(ledger, clock)
    assert (family.calls, ledger.get(family.children[1]).held_by) == ([0, 1, 2], "flow_switched_off")
    ledger.switch_on("child")
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded"


def test_a_parents_automatic_rerun_leaves_a_child_that_a_person_has_cancelled(ledger, clock):
    family = Family(ledger, presets.fixed(1, "1m"))
    ledger.rerun(family.children[1])
    ledger.cancel(family.children[1])
    run_next_rerun(ledger, clock)
    assert family.calls == [0, 1, 2, 2]


@pytest.mark.parametrize("status", ["partial", "cancelled", "failed"])
def test_no_child_of_an_undone_parent_can_be_rerun(ledger, status):
    on_request = BY_HAND.replace(undo_on=[])
    rules = [ErrorRule(then="continue")] * (status == "partial")
    child = Family(ledger, on_request, on_request, ["open", "each"], on_error=rules).children[1]
    if status == "cancelled":
        ledger.rerun(child)
        ledger.cancel(child)
    ledger.undo("order-1")
    ledger.drain()
    assert (ledger.get("order-1").status, ledger.get(child).status) == ("undone", status)
    assert "It cannot be rerun by hand: its parent" in ledger.outlook(child).next
    with pytest.raises(RerunRefused) as refused:
        ledger.rerun(child)
    assert refused.value.reason == "parent_undone"
    ledger.undo(child)
    ledger.drain()
    assert ledger.get(child).status == "undone"


def test_nor_can_its_grandchildren(ledger):
    def refuse(ctx):
        raise StepError("no", retryable=False)

    top, middle, bottom = (Flow(name, BY_HAND) for name in ("top", "middle", "bottom"))
    bottom.step(refuse)
    middle.call("down", bottom)
    top.call("down", middle)
    top.undo("down")(lambda ctx: None)
    for flow in (bottom, middle, top):
        ledger.register(flow)
    ledger.start(top)
    ledger.drain()
    assert ledger.plan(ledger.list(flow="bottom")[0].id).refusal == "parent_undone"
