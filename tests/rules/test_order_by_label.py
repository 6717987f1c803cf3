"""A sequential flow with a label keeps the order of each value, and no value waits for another."""

import threading

from rerun_ledger import Ledger, StepError, presets
from rerun_ledger.scheduler.claiming.claimants import MOST_LANES_PER_LOOK
from rerun_ledger.scheduler.commands.flows import SetPolicy
from support.scenes import Stage, busy, caught_in, delayed, pass_time, rerun_now, said, standing

IN_ORDER = presets.fixed(1, "1h").replace(concurrency={"sequential": True, "label": "customer"})


def start(ledger, *ids):
    """An id's first letter is its customer; "x" has none."""
    for id in ids:
        ledger.start("orders", id=id, labels=None if id[0] == "x" else {"customer": id[0]})


def failing(stage, *ids, error=None):
    left = set(ids)

    def fail_once(ctx):
        if ctx.execution_id in left:
            left.remove(ctx.execution_id)
            raise error or busy()

    return stage.before("charge", fail_once)


def test_a_pending_rerun_holds_only_its_own_customer(ledger, clock):
    stage = failing(Stage(IN_ORDER, steps=["charge"]), "a1", "x1")
    ledger.register(stage.flow)
    start(ledger, "a1", "x1", "b1", "a2", "x2", "b2")
    ledger.drain()
    assert sorted(stage.ran) == ["a1", "b1", "b2", "x1"]
    assert 'runs one execution with customer=a at a time, in order, and "a1" is ahead' in said(ledger, "a2")
    assert "without the label customer" in said(ledger, "x2")
    pass_time(ledger, clock, "1h")
    assert [id for id in stage.ran if id[0] == "a"] == ["a1", "a1", "a2"]
    assert len(ledger.list(status="succeeded")) == 6


def test_customers_run_side_by_side(ledger):
    stage = Stage(IN_ORDER, steps=["charge"])
    ledger.register(stage.flow)
    start(ledger, "a1", "a2", "b1", "b2")
    with caught_in(ledger, stage, "charge", count=2) as gate:
        assert sorted(gate.arrived) == ["a1", "b1"]


def test_a_delay_and_a_failure_that_blocks_hold_their_own_line(ledger, clock):
    stage = delayed(IN_ORDER.replace(reruns=0, concurrency={"failed_blocks": True}))
    ledger.register(failing(stage, "a1", error=StepError("declined", status=402)).flow)
    start(ledger, "a1", "a2")
    ledger.drain()
    pass_time(ledger, clock, "30m")
    start(ledger, "b1", "b2")
    ledger.drain()
    assert [ledger.get(id).status for id in ("a1", "a2", "b1", "b2")] == ["failed", "queued", "waiting", "queued"]
    rerun_now(ledger, "a1")
    assert [ledger.get(id).status for id in ("a1", "a2")] == ["succeeded", "waiting"]


def test_those_started_before_the_label_was_named_keep_their_places(ledger, clock):
    stage = failing(Stage(presets.fixed(1, "1h"), steps=["charge"]), "a1")
    ledger.register(stage.flow)
    start(ledger, "a1")
    ledger.drain()
    ledger._core.submit(SetPolicy("orders", IN_ORDER, None), "ops")  # Its caller dies before the review.
    start(ledger, "a2", "b1")
    ledger.drain()
    assert (standing(ledger, "a2"), ledger.get("b1").status) == (("queued", "sequential"), "succeeded")


def test_naming_the_label_frees_other_customers_and_dropping_it_makes_one_line(ledger, clock):
    whole = IN_ORDER.replace(concurrency={"label": None})
    ledger.register(failing(Stage(whole, steps=["charge"]), "a1").flow)
    start(ledger, "a1", "b1", "a2")
    ledger.drain()
    ledger.set_policy("orders", IN_ORDER)
    ledger.drain()
    assert [ledger.get(id).status for id in ("b1", "a2")] == ["succeeded", "queued"]
    ledger.set_policy("orders", whole)
    start(ledger, "b2")
    ledger.drain()
    assert standing(ledger, "b2") == ("queued", "sequential")


def test_several_workers_keep_the_order_of_more_customers_than_one_look_reads(url, ledger, clock):
    stage, customers = Stage(IN_ORDER.replace(waits=["0s"]), steps=["charge"]), MOST_LANES_PER_LOOK + 5
    ledger.register(stage.fail("charge", busy(), times=1).flow)
    ids = [f"{customer}-{turn}" for turn in range(3) for customer in range(customers)]
    ledger.start_many("orders", ids, ids=ids, labels=[{"customer": id[:-2]} for id in ids])

    def work():
        with Ledger(url, clock=clock) as own:
            own.register(stage.flow)
            own.drain()

    threads = [threading.Thread(target=work) for _ in range(3)]
    [each.start() for each in threads]
    [each.join() for each in threads]
    for customer in map(str, range(customers)):
        assert [id[-1] for id in stage.ran if id[:-2] == customer] == list("001122")


def test_the_what_if_finds_those_that_would_have_waited(ledger):
    ledger.register(failing(Stage(presets.fixed(1, "1h"), steps=["charge"]), "a1").flow)
    for id in ("a1", "b1", "a2"):
        start(ledger, id)
        ledger.drain()
    [difference] = ledger.what_if("orders", IN_ORDER).differences
    assert (difference.execution_id, difference.would) == ("a2", "held (sequential)")
