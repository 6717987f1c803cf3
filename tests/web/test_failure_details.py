"""A failure's traceback, item and log lines in the console and the HTTP API."""

from rerun_ledger import Flow
from support.console import words
from support.failures import fail_to_pack


def test_the_page_shows_them_as_text_until_a_purge(lone_ledger, client_of):
    fail_to_pack(lone_ledger, "<b id=planted>")
    page = client_of(lone_ledger).get("/executions/parcel-1")
    card = words(page).partition("Traceback")[2].partition("Attempts and waits")[0]
    for part in ("step pack , item 2", "in pack", "Caused by KeyError: '<b id=planted>'", "looking for <b id=planted>"):
        assert part in card
    assert "<b id=planted>" not in page.text
    lone_ledger.purge("parcel-1")
    assert "planted" not in client_of(lone_ledger).get("/executions/parcel-1").text


def test_the_api_gives_them(lone_ledger, client_of):
    fail_to_pack(lone_ledger, "jam")
    failure = client_of(lone_ledger).get("/api/executions/parcel-1").json()["failure"]
    assert (failure["item"], failure["logs"]) == (1, ["WARNING [shop] looking for jam"])
    assert "Caused by KeyError: 'jam'" in failure["traceback"]


def test_an_engine_can_forbid_a_rerun_and_its_message_is_masked(lone_ledger, client_of):
    flow, client, can_run = Flow("orders"), client_of(lone_ledger), {"step_types": ["charge"]}
    flow.use("charge")
    lone_ledger.save_flow(flow, expected_version=0)
    id = lone_ledger.start("orders")
    [job] = client.post("/api/engine/claim", json=can_run).json()["jobs"]
    error = {"message": "POST /pay?key=abc", "status": 503, "retryable": False}
    client.post("/api/engine/report", json={"token": job["token"], "error": error}).raise_for_status()
    execution = lone_ledger.get(id)
    assert (execution.status, execution.failure.message) == ("failed", "POST /pay?key=***")
