import pytest
import sqlalchemy as sa

from rerun_ledger import Policy, Schedule
from rerun_ledger.domain.execution.own_ids import handler_id
from support.flows import Script, launch
from support.history import BUSY, read_rows, unreadable

HANDLER, TICK = handler_id("order-1"), "report@2027-01-04T14:00:00Z"


def hand_over(ledger):
    launch(ledger, Script(Policy(reruns=0, on_error_flow="alerts")).fail("fetch", BUSY), input="a secret")
    return ledger.get(ledger.get("order-1").handed_over_to)


def test_a_hand_over_passes_the_ids_that_callers_have_taken(ledger):
    ledger.register(Script(name="alerts").flow)
    ledger.start_many("alerts", [1, 2], ids=[HANDLER, f"{HANDLER}~2"])
    handler = hand_over(ledger)
    assert (handler.id, handler.handles, handler.status) == (f"{HANDLER}~3", "order-1", "succeeded")
    assert ledger.verify().problems == []
    with unreadable(ledger, "e:order-1"):
        ledger.purge("order-1")
    assert not any(b"a secret" in (row["payload"] or b"") for row in read_rows(ledger))
    assert (ledger.get(HANDLER).input, ledger.verify().problems) == (1, [])


def test_a_hand_over_leaves_its_id_to_a_start_that_a_host_has_committed(ledger):
    ledger.register(Script(name="alerts").flow)
    ledger.register(Script(Policy(reruns=0, on_error_flow="alerts")).flow)
    ledger.start("orders", id="order-1")
    engine = ledger.engine("executor", flows=["orders"])
    [job] = engine.claim()
    with ledger._core.store.database.connect() as connection:
        inbox = ledger._core.store.database.tables.inbox
        connection.execute(sa.insert(inbox).values(id=HANDLER, flow="alerts", input=b"1", actor="app", at=1))
    engine.report(job.token, error=BUSY)
    assert (ledger.get(HANDLER).input, ledger.get("order-1").handed_over_to) == (1, f"{HANDLER}~2")


@pytest.mark.parametrize("flow", ["report", "other"])
def test_a_tick_whose_id_is_taken_starts_once_all_the_same(ledger, clock, flow):
    ledger.register(Script(name="report", schedule=Schedule(every="1h")).flow)
    ledger.register(Script(name="other").flow)
    ledger.start(flow, "mine", id=TICK)
    clock.advance("1h")
    for _ in range(2):
        ledger.drain()
        ledger.rebuild()  # It wakes the schedule's lane.
    assert {each.id for each in ledger.list()} == {TICK, f"{TICK}~2"}
    assert ledger.get(f"{TICK}~2").input == {"scheduled_at": "2027-01-04T14:00:00+00:00"}
    assert ledger.verify().problems == []
