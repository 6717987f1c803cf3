"""A confirmation is held to what its preview showed: the selection as well as the corrections."""

from datetime import timedelta

import pytest

from rerun_ledger import Flow, InvalidArgument, Policy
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
    monkeypatch.setattr("rerun_ledger.adapters.web.request_context.MOST_AT_ONCE", 2)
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


def start_a_parent(ledger, child):
    parent = Flow("parent")
    parent.call("order", "orders")
    for flow in (child.flow, parent):
        ledger.register(flow)
    ledger.start("parent", id="p")
    ledger.drain()
    return ledger.list(parent="p")[0].id


@pytest.mark.parametrize("to_a_commit", [1, 250])
@pytest.mark.parametrize("action", ["purge", "cancel"])
def test_a_child_that_goes_with_its_parent_is_reported_as_done(ledger, monkeypatch, action, to_a_commit):
    monkeypatch.setattr("rerun_ledger.adapters.ledger.bulk.PIECE", to_a_commit)
    monkeypatch.setattr("rerun_ledger.adapters.ledger.bulk.DRY_PIECE", to_a_commit)
    child = start_a_parent(ledger, Script().fail("charge", ConnectionError(), times=action == "cancel"))
    act = getattr(ledger, f"{action}_many")
    preview = act(everything=True, dry_run=True)
    assert [each.along for each in preview] == [(child,), ()]
    assert [each.done for each in act(preview)] == [True, True]
    assert [each.reason for each in act(["p", child])] == ["already_done"] * 2


def purged(ledger):
    return [row.id for row in ledger.list(oldest_first=True) if ledger.get(row.id).purged]


def test_a_purge_by_age_spares_one_that_reached_the_age_after_the_preview(
    lone_ledger, sqlite_url, client, capsys, monkeypatch, clock
):
    monkeypatch.setattr("rerun_ledger.adapters.cli.ledgers.ledger_options", lambda: {"clock": clock})
    command = ["purge", "--db", sqlite_url, "--older-than", "150m"]
    main([*command, "--dry-run"])
    mark, as_of = capsys.readouterr().out.split()[-1], int(lone_ledger.head().partition(":")[0])
    clock.advance("1d")
    with pytest.raises(InvalidArgument, match="reached that age"):
        lone_ledger.purge_many(older_than="150m", unchanged_since=as_of)
    assert main([*command, "--unchanged-since", mark]) == 0
    assert purged(lone_ledger) == ["a"]


@pytest.mark.parametrize("how", ["it passes", "it is taken off"])
def test_a_purge_spares_one_that_its_min_retention_kept_at_the_preview(lone_ledger, client, clock, how):
    lone_ledger.set_policy("refunds", Policy(min_retention="1d"))
    mark = mark_of(client, body := {"filter": {"status": ["failed"]}}, "purge")
    lone_ledger.set_policy("orders", Policy(reruns=1))
    clock.advance("1d") if how == "it passes" else lone_ledger.set_policy("refunds", Policy())
    assert client.post("/api/bulk/purge", json=body | mark).json()["results"][2]["reason"] == "changed_since"
    assert purged(lone_ledger) == ["a", "b"]


def test_a_purge_spares_one_that_a_hold_on_its_child_kept_at_the_preview(ledger, client_of):
    client, body = client_of(ledger), {"filter": {"flow": "parent"}}
    ledger.preserve(child := start_a_parent(ledger, Script()))
    mark = mark_of(client, body, "purge")
    ledger.release(child)
    assert client.post("/api/bulk/purge", json=body | mark).json()["results"][0]["reason"] == "changed_since"
    assert purged(ledger) == []
    client.post("/api/bulk/purge", json=body | mark_of(client, body, "purge"))
    assert purged(ledger) == ["p", child]


def test_a_child_that_this_process_wrote_before_the_preview_is_no_change(ledger):
    child = start_a_parent(ledger, Script().fail("charge", ConnectionError()))
    ledger.cancel(child)
    ledger.drain()
    ledger.rerun(child)
    assert ledger.purge_many(ledger.purge_many(["p"], dry_run=True))[0].along == (child,)


def test_the_api_purges_many_for_an_admin_and_spares_what_is_kept(lone_ledger, client, client_of):
    lone_ledger.preserve("b")
    lone_ledger.set_policy("refunds", Policy(min_retention="30d"))
    body = {"filter": {"status": ["failed"]}}
    assert client_of(lone_ledger, "operator").post("/api/bulk/purge", json=body).status_code == 403
    results = client.post("/api/bulk/purge", json=body | mark_of(client, body, "purge")).json()["results"]
    assert [each["reason"] for each in results] == ["data_purged", "preserved", "min_retention"]
    assert [lone_ledger.get(id).purged for id in "abc"] == [True, False, False]
