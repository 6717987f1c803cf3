"""Waiting for a signal, computed delays, and finishing early."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from rerun_ledger import Finish, Flow, Goto, InvalidArgument, Ledger, NotAllowed, Policy, UnknownExecution
from support.flows import START, events, refuse, run_next_rerun


def checkout(ledger, policy=None, ship=lambda ctx: Finish(ctx.outputs["paid"]), **wait):
    flow = Flow("checkout", policy or Policy(reruns=0))
    flow.step(name="reserve")(lambda ctx: None)
    flow.wait_for("paid", **wait)
    flow.step(name="ship")(ship)
    flow.step(name="release")(lambda ctx: "released")
    ledger.register(flow)
    return ledger.start(flow, id="order-1")


def test_a_step_waits_for_its_signal_whose_payload_is_its_output(ledger, clock):
    id = checkout(ledger, timeout="24h", on_timeout="release")
    ledger.drain()
    waiting = ledger.get(id)
    assert (waiting.status, waiting.waiting_for, waiting.waiting_until) == (
        "waiting",
        "paid",
        START + timedelta(days=1),
    )
    assert 'It waits for the signal "paid", until' in ledger.outlook(id).next
    clock.advance("23h")
    ledger.drain()
    assert ledger.signal(id, "paid", {"amount": 12}, by="gateway", note="card")
    ledger.drain()
    assert (ledger.get(id).status, ledger.get(id).outputs) == (
        "succeeded",
        {"reserve": None, "paid": {"amount": 12}, "ship": {"amount": 12}},
    )
    [received] = [each for each in ledger.timeline(id) if each.event == "SignalReceived"]
    assert (received.by, received.note, received.payload) == ("gateway", "card", {"amount": 12})
    assert len(events(ledger)) == 9


def test_at_the_timeout_it_goes_to_that_step_and_a_late_signal_does_not_count(ledger, clock):
    id = checkout(ledger, timeout="24h", on_timeout="release")
    ledger.drain()
    clock.advance("25h")
    ledger.signal(id, "paid")
    ledger.drain()
    assert ledger.get(id).outputs == {"reserve": None, "release": "released"}
    with pytest.raises(NotAllowed, match="has succeeded, so it can never take"):
        ledger.signal(id, "paid")


def test_a_signal_in_time_counts_however_late_a_worker_comes(ledger, clock):
    id = checkout(ledger, timeout="24h", on_timeout="release")
    ledger.drain()
    ledger.signal(id, "paid", 1)
    clock.advance("3d")
    ledger.drain()
    assert ledger.get(id).outputs["ship"] == 1


def test_without_on_timeout_the_step_fails_and_a_rerun_takes_a_signal_that_came_since(ledger, clock):
    id = checkout(ledger, timeout="1h")
    ledger.drain()
    clock.advance("1h")
    ledger.drain()
    assert (ledger.get(id).status, ledger.get(id).failure.kind) == ("failed", "timeout")
    ledger.signal(id, "paid", 1)
    ledger.rerun(id)
    ledger.drain()
    assert ledger.get(id).outputs["ship"] == 1


def test_early_signals_are_kept_in_order_and_a_repeated_key_does_nothing(ledger):
    seen = []

    def ship(ctx):
        seen.append(ctx.outputs["paid"])
        return Goto("paid") if len(seen) < 3 else Finish()

    id = checkout(ledger, ship=ship)
    assert [ledger.signal(id, "paid", n, key=key) for n, key in enumerate("aabc")] == [True, False, True, True]
    assert ledger.get(id).signals == ["paid"]
    ledger.drain()
    assert (seen, ledger.get(id).status, ledger.signal(id, "paid", key="a")) == ([0, 2, 3], "succeeded", False)


def test_a_signal_that_can_never_be_taken_is_refused(ledger):
    id = checkout(ledger)
    with pytest.raises(InvalidArgument, match="Did you mean 'paid'"):
        ledger.signal(id, "payd")
    with pytest.raises(UnknownExecution):
        ledger.signal("nobody", "paid")
    ledger.drain()
    ledger.cancel(id)
    with pytest.raises(NotAllowed, match="is cancelled"):
        ledger.signal(id, "paid")
    assert "SignalReceived" not in events(ledger)


def test_signals_that_are_kept_have_a_limit(ledger, monkeypatch):
    monkeypatch.setattr("rerun_ledger.domain.execution.waiting.MAX_KEPT_SIGNALS", 2)
    id = checkout(ledger)
    assert ledger.signal(id, "paid") and ledger.signal(id, "paid")
    with pytest.raises(NotAllowed, match="at most 2 signals"):
        ledger.signal(id, "paid")


def test_a_restart_by_the_policy_keeps_the_signal_and_a_person_can_ask_for_another(ledger, clock):
    id = checkout(
        ledger, Policy(reruns=1, restart="first_step"), ship=lambda ctx: 1 / 0 if ctx.attempt > 1 else refuse()
    )
    ledger.signal(id, "paid")
    ledger.drain()
    run_next_rerun(ledger, clock)
    assert (ledger.get(id).status, ledger.get(id).failure.type) == ("failed", "ZeroDivisionError")
    ledger.rerun(id, from_step="paid")
    ledger.drain()
    assert ledger.get(id).waiting_for == "paid"


def test_a_wait_with_no_timeout_leaves_a_worker_nothing_to_look_at(ledger):
    checkout(ledger)
    ledger.drain()
    database = ledger._core.store.database
    assert database.rows(database.tables.due.select()) == []
    assert ledger._core.store.backlog().wake_at is None


def test_a_signal_in_the_hosts_transaction_commits_or_rolls_back_with_it(ledger, clock, host):
    id = checkout(ledger, timeout="1h", on_timeout="release")
    ledger.drain()
    with host.connect() as connection:
        ledger.signal(id, "paid", "undone", within=connection)
        connection.rollback()
        assert [ledger.signal(id, "paid", "kept", "evt-9", connection) for _ in range(2)] == [True, False]
        with pytest.raises(InvalidArgument, match="Did you mean"):
            ledger.signal(id, "payd", within=connection)
        ledger.start("checkout", id="order-2", within=connection)
        ledger.signal("order-2", "paid", "at once", within=connection)
        connection.commit()
    clock.advance("2h")
    engine = ledger.engine("other", flows=["checkout"])
    assert sorted(job.step for job in engine.claim(2)) == ["reserve", "ship"]
    assert (ledger.get(id).outputs["paid"], ledger.get("order-2").signals) == ("kept", ["paid"])


@pytest.mark.parametrize("rival", ["timeout", "cancel"])
def test_a_signal_that_races_has_exactly_one_outcome(ledger, url, clock, rival):
    checkout(ledger, timeout="1h", on_timeout="release")
    ids = ["order-1", *ledger.start_many("checkout", range(29))]
    ledger.drain()
    barrier, accepted = threading.Barrier(3), set()

    def signal(other):
        for id in ids:
            barrier.wait()
            with suppress(NotAllowed):
                other.signal(id, "paid", 1)
                accepted.add(id)

    def cancel(other):
        for id in ids:
            barrier.wait()
            with suppress(NotAllowed):
                other.cancel(id) if rival == "cancel" else None

    with (
        Ledger(url, clock=clock) as one,
        Ledger(url, clock=clock) as two,
        ledger.worker(),
        ThreadPoolExecutor() as pool,
    ):
        racers = [pool.submit(signal, one), pool.submit(cancel, two)]
        for id in ids:
            barrier.wait()
            if rival == "timeout" and id == ids[15]:
                clock.advance("61m")
        for racer in racers:
            racer.result()
    ledger.drain()
    for id in ids:
        execution, names = ledger.get(id), events(ledger, id)
        assert names.count("SignalReceived") == (id in accepted)
        assert names.count("SignalTaken") + names.count("WaitTimedOut") <= 1
        assert [step in execution.outputs for step in ("ship", "release")].count(True) == (
            execution.status == "succeeded"
        )
        assert execution.status in ("succeeded", "cancelled")
    assert rival == "cancel" or {"ship", "release"} <= {step for id in ids for step in ledger.get(id).outputs}


def test_a_signal_that_was_taken_outlives_the_workers_crash(ledger, clock):
    id = checkout(ledger)
    ledger.drain()
    ledger.signal(id, "paid", 1)
    assert ledger.engine("crashes", flows=["checkout"], lease="1m").claim()[0].step == "ship"
    clock.advance("2m")
    ledger.drain()
    assert (ledger.get(id).outputs["ship"], events(ledger).count("SignalTaken")) == (1, 1)


def test_a_renamed_wait_takes_its_signal_by_either_name(ledger):
    id = checkout(ledger, ship=lambda ctx: Finish())
    ledger.drain()
    flow = Flow("checkout")
    flow.wait_for("payment", was="paid")
    flow.step(name="ship")(lambda ctx: Finish(ctx.outputs["payment"]))
    flow.step(name="release")(lambda ctx: None)
    ledger.register(flow)
    ledger.signal(id, "payment", 7)
    ledger.drain()
    assert ledger.get(id).outputs["ship"] == 7


@pytest.mark.parametrize(
    ("given", "minutes"),
    [
        ("10m", 10),
        (timedelta(hours=1), 60),
        (120, 2),
        (START + timedelta(minutes=5), 5),
        (START - timedelta(days=1), 0),
    ],
)
def test_a_computed_delay_is_asked_once(ledger, clock, given, minutes):
    flow, asked = Flow("slow"), []
    flow.delay("cool_off", lambda ctx: asked.append(ctx.input) or given)
    flow.step(name="go_on")(lambda ctx: None)
    ledger.register(flow)
    id = ledger.start("slow", "input")
    ledger.drain()
    assert ledger.get(id).waiting_until == (START + timedelta(minutes=minutes) if minutes else None)
    clock.advance(timedelta(minutes=minutes))
    ledger.drain()
    assert (asked, ledger.get(id).status, ledger.get(id).outputs) == (["input"], "succeeded", {"go_on": None})


@pytest.mark.parametrize("given", [None, "soon", START.replace(tzinfo=None), "20000d", True])
def test_a_computed_delay_that_is_no_time_fails_its_step(ledger, given):
    flow = Flow("slow")
    flow.delay("cool_off", lambda ctx: given)
    ledger.register(flow)
    id = ledger.start("slow")
    ledger.drain()
    assert (ledger.get(id).failure.kind, ledger.get(id).failure.message[:26]) == ("data", "A delay must be a duration")


def test_a_wait_that_does_not_fit_is_refused_when_it_is_defined(ledger):
    with pytest.raises(InvalidArgument, match="on_timeout needs"):
        Flow("a").wait_for("paid", on_timeout="x")
    with pytest.raises(InvalidArgument, match="Did you mean 'release'"):
        checkout(ledger, timeout="1h", on_timeout="relase")


def test_a_process_that_saw_the_wait_begin_knows_what_others_did_since(ledger, url, clock):
    id = checkout(ledger)
    repeated, cancelled = ledger.start_many("checkout", [None, None])
    ledger.drain()
    with Ledger(url, clock=clock) as other:
        assert other.signal(id, "paid", "first")
        assert other.signal(repeated, "paid", "first", key="payment-1")
        other.cancel(cancelled)
    assert not ledger.signal(repeated, "paid", "second", key="payment-1")
    with pytest.raises(NotAllowed, match="can never take"):
        ledger.signal(cancelled, "paid")
    ledger.drain()
    assert [ledger.get(each).outputs["ship"] for each in (id, repeated)] == ["first", "first"]
