"""What undoing takes back after a step has run more than once, and what it cannot be sure of."""

import pytest

from rerun_ledger import ErrorRule, Flow, Policy, RerunRefused, StepError
from support.flows import run_next_rerun

pytestmark = pytest.mark.usefixtures("oracle_checks_the_log")

BY_HAND = Policy(reruns=0)
ON_REQUEST = BY_HAND.replace(undo_on=[])
DECLINED = StepError("declined", status=402)
MAY_STAND = 'An effect of "charge" may stand'


def start(ledger, *flows, input=None):
    for flow in flows:
        ledger.register(flow)
    ledger.start(flows[-1], input, id="order-1")
    ledger.drain()


def act(ledger, request, **options):
    request("order-1", **options)
    ledger.drain()


def raising(errors):
    def step(ctx):
        if errors and (error := errors.pop(0)):
            raise error
        return ctx.attempt

    return step


@pytest.mark.parametrize("new_keys", [False, True])
@pytest.mark.parametrize("first", [[1, 2, 0], [1, 2]], ids=["failed", "joined"])
def test_every_child_that_succeeded_is_undone_whichever_batch_it_was_in(ledger, first, new_keys):
    child, flow, undone = Flow("parcel", BY_HAND), Flow("orders", ON_REQUEST), []
    child.step(name="send")(lambda ctx: 12 // ctx.input)
    flow.call("ship", child, for_each=lambda ctx: ctx.input)
    flow.step(name="close")(lambda ctx: 1 / 0)
    flow.undo("ship")(lambda ctx: undone.append((ctx.item, ctx.item_output["send"], ctx.idempotency_key)))
    start(ledger, child, flow, input=first)
    act(ledger, ledger.rerun, from_step="ship", input=[3, 0], new_keys=new_keys)
    act(ledger, ledger.undo)
    ids, outputs, keys = zip(*undone, strict=True)
    assert (ledger.get("order-1").status, outputs) == ("undone", (4, 6, 12))
    assert set(ids) == {each.id for each in ledger.list(parent="order-1", status="succeeded")}
    assert (keys[0] == keys[2], keys[1] in (keys[0], keys[2])) == (not new_keys, False)
    assert ledger.list(parent="order-1", status="failed") == []


@pytest.mark.parametrize(("new_keys", "expected"), [(False, [2]), (True, [2, 1])])
@pytest.mark.parametrize("items", [None, lambda ctx: ["a"]], ids=["step", "loop"])
def test_a_step_that_ran_under_two_keys_is_undone_for_each(ledger, items, new_keys, expected):
    flow, undone = Flow("orders", ON_REQUEST), {}
    flow.step(name="charge", for_each=items)(raising([]))
    flow.step(name="ship")(lambda ctx: 1 / 0)
    flow.undo("charge")(lambda ctx: undone.update({ctx.idempotency_key: ctx.item_output or ctx.outputs["charge"]}))
    start(ledger, flow)
    act(ledger, ledger.rerun, from_step="charge", new_keys=new_keys)
    act(ledger, ledger.undo)
    assert list(undone.values()) == expected


def checkout(errors, policy=BY_HAND, reserves=True, **options):
    flow = Flow("orders", policy)
    flow.step(name="reserve")(raising([]))
    flow.step(name="charge", **options)(raising(errors))
    flow.step(name="ship")(raising([DECLINED] * 9))
    for step in ["charge", *["reserve"] * reserves]:
        flow.undo(step)(lambda ctx: None)
    return flow


@pytest.mark.parametrize(
    ("errors", "options"),
    [
        ([TimeoutError()] * 2, {}),
        ([TimeoutError(), DECLINED], {}),
        ([TimeoutError()], {"on_error": [ErrorRule(then="continue")]}),
        ([TimeoutError(), None], {"for_each": lambda ctx: [1, 2], "on_error": [ErrorRule(then="skip_item")]}),
    ],
    ids=["timed out", "then declined", "passed over", "one item"],
)
def test_a_step_that_never_answered_is_named_wherever_the_undoing_is_told(ledger, errors, options):
    start(ledger, checkout(list(errors), Policy(reruns=1, waits=["0s"]), **options))
    plan, outlook = ledger.plan("order-1"), ledger.outlook("order-1")
    assert (ledger.get("order-1").status, plan.undoes, plan.uncertain) == ("undone", [], ["charge"])
    told = [ledger.why("order-1")[-1], ledger.timeline("order-1")[-1], ledger.alerts(after=0).poll()[-1], plan]
    assert all(MAY_STAND in text for text in (outlook.next, *(each.text for each in told)))
    assert outlook.headline == "It was undone, but an effect may stand"


@pytest.mark.parametrize("new_keys", [False, True])
def test_a_later_success_settles_a_timeout_only_under_the_same_key(ledger, new_keys):
    start(ledger, checkout([TimeoutError()], ON_REQUEST))
    assert ledger.plan("order-1").uncertain == ["charge"]
    act(ledger, ledger.rerun, new_keys=new_keys)
    assert ledger.plan("order-1").uncertain == ["charge"] * new_keys


def test_every_item_that_was_under_way_on_a_lost_worker_may_have_had_its_effect(ledger, clock):
    flow = checkout([], Policy(reruns=0), for_each=lambda ctx: [1, 2], parallel=2)
    ledger.register(flow)
    ledger.start(flow, id="order-1")
    engine = ledger.engine("crashes", flows=["orders"], lease="1m")
    engine.report(engine.report(engine.claim()[0].token).token, [1, 2])
    clock.advance("2m")
    [first] = engine.claim()
    engine.report(engine.report(first.token).token, error=DECLINED)
    assert ledger.plan("order-1").uncertain == ["charge"]


def test_an_undo_that_finds_only_an_uncertain_effect_says_so(ledger):
    start(ledger, checkout([TimeoutError()], reserves=False))
    with pytest.raises(RerunRefused, match=MAY_STAND):
        ledger.undo("order-1")


def test_a_child_that_never_answered_leaves_its_parents_call_uncertain(ledger, clock):
    child, flow = Flow("payment"), Flow("orders")
    child.step(name="capture")(raising([TimeoutError(), ConnectionError()]))
    flow.call("charge", child)
    flow.undo("charge")(lambda ctx: None)
    start(ledger, child, flow)
    run_next_rerun(ledger, clock, ledger.list(parent="order-1")[0].id)
    act(ledger, ledger.cancel)
    assert (ledger.get("order-1").status, ledger.plan("order-1").uncertain) == ("undone", ["charge"])
    assert [(each.kind, each.execution_id) for each in ledger.alerts(after=0).poll()] == [
        ("effect_uncertain", "order-1")
    ]
