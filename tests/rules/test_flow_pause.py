"""The pause of one flow."""

from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from rerun_ledger import Flow, Ledger, NotAllowed, Schedule, presets
from rerun_ledger.web import create_app
from support.console import as_user, by_header
from support.flows import launch, reasons
from support.scenes import START, Stage, busy, kinds, rerun_times, said, standing
from support.servers import eventually


def failing(policy):
    return Stage(policy).fail("charge", busy())


def test_a_paused_flow_holds_starts_and_manual_reruns_while_other_flows_run(ledger):
    stage = failing(presets.fixed(0, "1m"))
    launch(ledger, stage)
    other = Flow("refunds")
    other.step(lambda ctx: None, name="refund")
    ledger.register(other)
    ledger.pause_flow("orders", by="ana")
    stage.calls.clear()
    ledger.rerun("order-1")
    ledger.start("orders", id="order-2")
    ledger.start("refunds", id="refund-1")
    assert "the flow is paused" in ledger.outlook("order-1").next
    ledger.drain()
    ledger.drain()
    assert standing(ledger) == standing(ledger, "order-2") == ("queued", "flow_paused")
    assert (stage.calls, ledger.get("refund-1").status) == ([], "succeeded")
    assert reasons(ledger).count("flow_paused") == 1
    assert said(ledger).startswith("The manual rerun, due at 13:00 UTC, is held: the flow is paused.")
    assert ledger.verify().problems == []

    ledger.resume_flow("orders")
    assert ledger.outlook("order-1").blocked_by != "flow_paused" and "paused" not in ledger.outlook("order-1").next
    ledger.drain()
    assert (kinds(ledger), kinds(ledger, "order-2")) == (["initial", "manual"], ["initial"])


def test_a_running_worker_holds_a_paused_flow_and_takes_it_up_on_resuming(url):
    with Ledger(url) as ledger, Ledger(url) as admin:
        launch(ledger, stage := failing(presets.fixed(0, "1m")))
        stage.heal()
        with ledger.worker():
            admin.pause_flow("orders")
            admin.rerun("order-1")
            eventually(lambda: standing(admin) == ("queued", "flow_paused"))
            admin.resume_flow("orders")
            assert admin.wait("order-1", 60).status == "succeeded"


def test_an_engine_over_http_ends_its_attempt_during_a_pause_and_gets_no_other(ledger):
    ledger.register(Stage(steps=["fetch", "charge"]).flow)
    ledger.start_many("orders", [None] * 2)
    client = TestClient(create_app(ledger, by_header), headers=as_user("admin"))

    def call(route, **body):
        return client.post(f"/api/engine/{route}", json={"flows": ["orders"], **body}).json()

    [job] = call("claim", limit=1)["jobs"]
    client.put("/api/flows/orders/pause", json={"paused": True})
    job = call("report", token=job["token"], output=1, claim_next=True)["next"]
    assert job["step"] == "charge"
    assert call("report", token=job["token"], output=2, claim_next=True)["next"] is None
    assert call("claim")["jobs"] == []
    client.put("/api/flows/orders/pause", json={"paused": False})
    assert len(call("claim")["jobs"]) == 1


def test_slots_that_pass_during_a_pause_are_made_up_without_a_burst(ledger, clock):
    launch(ledger, failing(presets.zoho()))
    ledger.pause_flow("orders")
    clock.advance("4h")
    ledger.drain()
    assert standing(ledger) == ("scheduled", "flow_paused")
    assert "called off if it is still held at the policy's deadline, 14:00 UTC on" in ledger.outlook("order-1").next
    ledger.resume_flow("orders")
    ledger.drain()
    assert "5 minutes after the failure, to make up its slot at 13:10 UTC" in said(ledger)
    foreseen = [(slot.at - START) / timedelta(minutes=1) for slot in ledger.outlook("order-1").slots]
    assert rerun_times(ledger, clock) == foreseen == [245, 250, 255, 260, 360, 720, 1440]
    assert kinds(ledger).count("auto") == 8 and "slot_missed" not in reasons(ledger)
    assert ledger.verify().problems == []


def test_a_pause_that_ended_before_the_failure_makes_nothing_up(ledger, clock):
    ledger.register(failing(presets.zoho()).flow)
    ledger.pause_flow("orders")
    ledger.resume_flow("orders")
    ledger.start("orders", id="order-1")
    ledger.drain()
    clock.advance("20m")
    ledger.drain()
    assert "slot_missed" in reasons(ledger)


def test_the_deadline_passes_during_a_pause(ledger, clock):
    launch(ledger, failing(presets.default()))
    ledger.pause_flow("orders")
    for span in ("1h", "23h"):
        clock.advance(span)
        ledger.drain()
    assert (standing(ledger), kinds(ledger)) == (("failed", "deadline_passed"), ["initial"])


def test_the_record_says_who_paused_it_when_and_why(ledger, clock):
    ledger.register(Stage(presets.default()).flow)
    paused_at = clock.now()
    ledger.pause_flow("orders", by="ana", note="an upgrade")
    clock.advance("1h")
    ledger.pause_flow("orders", by="ben")
    flow = ledger.flow("orders")
    assert (flow.paused, flow.paused_by, flow.paused_at, flow.switched_on) == (True, "ana", paused_at, True)
    ledger.resume_flow("orders", by="ben")
    assert not ledger.flow("orders").paused and ledger.flow("orders", at=paused_at).paused_by == "ana"
    acts = {(each.event, each.by, each.note) for each in ledger.actions()}
    assert acts == {("FlowPaused", "ana", "an upgrade"), ("FlowResumed", "ben", None)}


def test_the_latest_tick_alone_starts_on_resuming(ledger, clock):
    flow = Flow("report", schedule=Schedule(every="1h"))
    flow.step(lambda ctx: None, name="send")
    ledger.register(flow)
    ledger.pause_flow("report")
    for _ in range(3):
        clock.advance("1h")
        ledger.drain()
    assert list(ledger.list()) == []
    ledger.resume_flow("report")
    ledger.drain()
    assert [each.status for each in ledger.list()] == ["succeeded"]


def test_deleting_a_paused_flow_lets_an_attempt_that_has_begun_end(ledger, clock):
    flow = Flow("orders")
    flow.delay("cool_off", "1m")
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    ledger.drain()
    ledger.pause_flow("orders")
    clock.advance("2m")
    ledger.drain()
    assert standing(ledger) == ("waiting", "flow_paused")
    ledger.delete_flow("orders")
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded" and ledger.verify().problems == []
    with pytest.raises(NotAllowed, match="was deleted"):
        ledger.pause_flow("orders")
