import pytest

from rerun_ledger import Conflict, Policy
from rerun_ledger.domain.enums import Reason
from rerun_ledger.domain.execution import starts as start_rules
from rerun_ledger.projections.tables.due import NOT_HELD
from rerun_ledger.scheduler.claiming.claimants import MOST_LANES_PER_LOOK
from support.flows import Script, launch
from support.history import BUSY, read_rows


@pytest.mark.parametrize("concurrency", [1, 8, 256])
def test_flows_take_turns_before_their_tenants(ledger, concurrency):
    ledger.register(Script(Policy(concurrency={"attempts": 1, "label": "tenant"}), steps=["sync"]).flow)
    ledger.register(Script(name="mail", steps=["send"]).flow)

    def start_tenants(work):
        for number in range(MOST_LANES_PER_LOOK * 2):
            start_rules.start(work, work.flow("orders"), [(str(number), b"1")], {"tenant": str(number)})

    ledger._core.submit(start_tenants, "test")
    ledger.start("mail", id="letter")
    ledger.drain(concurrency=concurrency)
    claimed = [row["stream"] for row in read_rows(ledger) if row["name"] == "AttemptStarted"]
    assert (claimed.index("e:letter"), len(claimed)) == (1, MOST_LANES_PER_LOOK * 2 + 1)


def test_refused_batches_leave_nothing_in_the_cache(ledger):
    launch(ledger, Script(), "taken")
    for round in range(5):
        with pytest.raises(Conflict):
            ledger.start_many("orders", range(501), ids=[*(f"{round}-{n}" for n in range(500)), "taken"])
    assert [stream for stream in ledger._core.runtime.writer._cache.aggregates if stream.startswith("e:")] == []


def test_every_reason_for_a_hold_sorts_before_rows_that_are_not_held():
    """The index of due rows rests on it. Any reason may come to be one for a hold."""
    assert max(Reason) < NOT_HELD


@pytest.mark.parametrize("edited_to", [None, "30m", "2h"])
@pytest.mark.parametrize("hold", [lambda ledger: ledger.pause(), lambda ledger: ledger.switch_off("orders")])
def test_a_held_rerun_is_called_off_when_its_deadline_passes(ledger, clock, hold, edited_to):
    launch(ledger, Script(Policy(reruns=3, waits=["1m"], give_up_after="1h")).fail("fetch", BUSY))
    failed_at = clock.now()
    hold(ledger)
    clock.advance("1m")
    ledger.drain()
    if edited_to:
        ledger.set_policy("orders", Policy(reruns=3, waits=["1m"], give_up_after=edited_to))
    clock.set(failed_at + ledger.flow("orders").definition.policy.give_up_after)
    ledger.drain()
    assert ledger.get("order-1").held_by
    clock.advance("1s")
    ledger.drain()
    assert (ledger.get("order-1").decision.reason, ledger.verify().problems) == ("deadline_passed", [])
