"""A confirmation is held to what its preview showed: the selection as well as the corrections."""

from datetime import timedelta

import pytest

from rerun_ledger import Flow, Policy
from rerun_ledger.adapters.cli import main
from support.flows import START, Script, launch


@pytest.fixture
def client(lone_ledger, clock, client_of):
    """a and b failed, an hour apart, in one flow. c failed in another."""
    for id, flow in (("a", "orders"), ("b", "orders"), ("c", "refunds")):
        launch(lone_ledger, Script(Policy(reruns=0), name=flow).fail("charge", KeyError()), id)
        clock.advance("1h")
    return client_of(lone_ledger)


def resolved(ledger):
    return [row.id for row in ledger.list(status="resolved", oldest_first=True)]


def mark_of(client, body, action="resolve"):
    return {"unchanged_since": client.post(f"/api/bulk/{action}", json=body | {"dry_run": True}).json()["as_of"]}


@pytest.mark.parametrize(
    "wider", [{"filter": {"status": ["failed"]}}, {"filter": {"flow": "refunds"}}, {"ids": ["a", "b", "c"]}]
)
def test_the_api_refuses_a_confirmation_with_another_selection(lone_ledger, client, wider):
    refused = client.post("/api/bulk/resolve", json=wider | mark_of(client, {"filter": {"flow": "orders"}}))
    assert (refused.status_code, "its selection" in refused.text, resolved(lone_ledger)) == (422, True, [])


@pytest.mark.parametrize("same", [{"filter": {"flow": "orders"}}, {"ids": ["b", "a"]}])
def test_the_previews_own_filter_or_its_ids_confirm_it(lone_ledger, client, same):
    client.post("/api/bulk/resolve", json=same | mark_of(client, {"filter": {"flow": "orders"}}))
    assert resolved(lone_ledger) == ["a", "b"]


def test_a_time_that_has_moved_since_the_preview_takes_in_no_more(lone_ledger, client):
    then, later = ({"filter": {"until": (START + timedelta(minutes=each)).isoformat()}} for each in (30, 300))
    client.post("/api/bulk/resolve", json=later | mark_of(client, then))
    assert resolved(lone_ledger) == ["a"]


def test_a_filter_that_matches_more_than_its_preview_took_does_not_confirm_it(lone_ledger, client, monkeypatch):
    monkeypatch.setattr("rerun_ledger.adapters.web.visits.MOST_AT_ONCE", 2)
    mark = mark_of(client, body := {"filter": {"status": ["failed"]}})
    lone_ledger.resolve("a")
    assert client.post("/api/bulk/resolve", json=body | mark).status_code == 422
    client.post("/api/bulk/resolve", json={"ids": ["a", "b"]} | mark)
    assert resolved(lone_ledger) == ["a", "b"]


def test_the_command_line_speaks_of_the_future_and_refuses_its_mark_with_another_selection(
    lone_ledger, sqlite_url, client, capsys
):
    command = ["resolve", "--db", sqlite_url]
    main([*command, "--flow", "orders", "--dry-run"])
    said = capsys.readouterr().out
    assert "It would be closed for good." in said and "It is resolved" not in said
    mark = ["--unchanged-since", said.split()[-1]]
    assert main([*command, "--all", *mark]) == main([*command, "a", "c", *mark]) == 2
    assert resolved(lone_ledger) == []
    assert main([*command, "--flow", "orders", *mark]) == 0
    assert resolved(lone_ledger) == ["a", "b"]


def test_what_a_confirmation_does_to_a_parent_is_no_change_to_its_child(lone_ledger):
    parent = Flow("parent")
    parent.call("order", "orders")
    for flow in (Script().flow, parent):
        lone_ledger.register(flow)
    lone_ledger.start("parent")
    lone_ledger.drain()
    preview = lone_ledger.purge_many(status="succeeded", dry_run=True)
    assert "with that of 1 child" in preview[0].forecast
    assert [each.done for each in lone_ledger.purge_many(preview)] == [True, True]


def test_the_api_purges_many_for_an_admin_and_spares_what_is_kept(lone_ledger, client, client_of):
    lone_ledger.preserve("b")
    lone_ledger.set_policy("refunds", Policy(min_retention="30d"))
    body = {"filter": {"status": ["failed"]}}
    assert client_of(lone_ledger, "operator").post("/api/bulk/purge", json=body).status_code == 403
    results = client.post("/api/bulk/purge", json=body | mark_of(client, body, "purge")).json()["results"]
    assert [each["reason"] for each in results] == ["data_purged", "preserved", "min_retention"]
    assert [lone_ledger.get(id).purged for id in "abc"] == [True, False, False]
