"""What the pages show of the present comes from the ledger, so Python and the HTTP API have it too."""

import json
from zoneinfo import ZoneInfo

import pytest
from starlette.testclient import TestClient

from rerun_ledger import ErrorRule, Flow, Policy, presets
from rerun_ledger.adapters.cli import main
from rerun_ledger.adapters.web.serving import standalone_app
from rerun_ledger.adapters.web.signing_in import Authenticator
from rerun_ledger.web import User
from support.console import send, submit, words
from support.flows import START, Script, launch
from support.scenes import Gate, Stage, busy, caught_in, minutes


def test_a_loop_runs_since_its_first_item_and_a_background_step_beside_it(lone_ledger, clock, client_of):
    flow, gate = Flow("orders"), Gate()
    flow.step(name="warm", background=True)(gate)
    flow.step(name="fetch")(lambda ctx: clock.advance("5s") and None)
    flow.step(name="each", for_each=lambda _: [0, 1])(
        lambda ctx: gate(ctx) if ctx.item else clock.advance("5s") and None
    )
    flow.step(name="use", needs=["warm"])(lambda ctx: None)
    lone_ledger.register(flow)
    lone_ledger.start("orders", id="a")
    with lone_ledger.worker():
        try:
            gate.wait_for(2)
            outlook = client_of(lone_ledger).get("/api/executions/a/outlook").json()
        finally:
            gate.open()
    assert [(it["name"], it["since"][11:19]) for it in outlook["running"]] == [
        ("each", "13:00:05"),
        ("warm", "13:00:00"),
    ]
    assert outlook["attempt"] == "running" and 'at step "each" since' in outlook["next"]


def test_a_step_that_runs_again_is_not_shown_by_its_earlier_failure(lone_ledger, client_of):
    stage = Stage(Policy(reruns=0)).fail("charge", busy(), times=1)
    lone_ledger.rerun(launch(lone_ledger, stage))
    with caught_in(lone_ledger, stage, "charge"):
        assert "charge running since 13:00:00" in words(client_of(lone_ledger).get("/executions/order-1"))
    assert (lone_ledger.outlook("order-1").running, lone_ledger.outlook("order-1").attempt) == ((), None)


def test_an_attempt_is_lost_once_its_lease_has_run_out_but_not_in_the_past(ledger, clock):
    ledger.register(Script().flow)
    ledger.start("orders", id="a")
    assert ledger.engine("doomed", flows=["orders"]).claim()
    assert (ledger.outlook("a").attempt, ledger.list()[0].lost) == ("running", False)
    clock.advance("5m")
    assert (ledger.outlook("a").attempt, ledger.list()[0].lost) == ("lost", True)
    assert ledger.outlook("a", at=ledger.timeline("a")[-1].position).attempt == "running"


@pytest.mark.parametrize(
    ("options", "count"), [({}, (1, 20)), ({"charge": {"on_error": [ErrorRule(retries=3, wait="1m")]}}, (1, 3))]
)
def test_a_pending_rerun_is_counted_by_the_policy_in_force_unless_a_steps_rule_granted_it(ledger, options, count):
    launch(ledger, Script(presets.fixed(8, "5m"), options=options).fail("charge", busy()))
    ledger.set_policy("orders", presets.fixed(20, "5m"))
    assert [(it.rerun, it.reruns) for it in (*ledger.list(), *ledger.due())] == [count] * 2
    assert f"{count[0]} of {count[1]}" in ledger.outlook("order-1").next
    then = int(ledger.head().partition(":")[0])
    ledger.set_policy("orders", presets.fixed(5, "5m"))
    assert [(it.rerun, it.reruns) for it in ledger.due(at=then)] == [count]


def test_a_page_reads_histories_only_after_an_edit_of_the_count_and_then_in_batches(lone_ledger, monkeypatch):
    lone_ledger.register(Script(policy := presets.fixed(8, "5m"), steps=["charge"]).fail("charge", busy()).flow)
    lone_ledger.start_many("orders", [None] * 501)
    lone_ledger.drain()
    store, reads = lone_ledger._core.store, []
    read = store.read

    def streams_read_by_a_page(edit):
        lone_ledger.set_policy("orders", edit)
        reads.clear()
        with monkeypatch.context() as patch:
            patch.setattr(store, "read", lambda streams: reads.append(len(streams)) or read(streams))
            assert {it.reruns for it in lone_ledger.list(limit=10_000)} == {edit.reruns}
        return reads

    assert streams_read_by_a_page(policy.replace(retention="90d")) == [1]
    assert streams_read_by_a_page(presets.fixed(2, "5m")) == [1, 500, 1]


def test_a_list_says_stopping_only_of_the_attempt_that_was_cancelled(ledger):
    ledger.register(Script().flow)
    for id in ("running", "stopping", "cancelled-earlier"):
        ledger.start("orders", id=id)
    ledger.cancel("cancelled-earlier")
    ledger.rerun("cancelled-earlier")
    engine = ledger.engine("elsewhere", flows=["orders"])
    while engine.claim():
        pass
    ledger.cancel("stopping")
    assert {it.id: it.stopping for it in ledger.list(status="running")} == {
        "running": False,
        "stopping": True,
        "cancelled-earlier": False,
    }


def test_a_save_of_the_default_policy_keeps_one_that_came_just_before_it(lone_ledger, client_of, monkeypatch):
    lone_ledger.set_default_policy(presets.fixed(3, "10m"))
    client, save = client_of(lone_ledger), lone_ledger.set_default_policy
    read, page = client.get("/api/default-policy").json(), client.get("/default-policy")

    def after_another_admin(*arguments, **options):
        monkeypatch.undo()
        save(presets.fixed(3, "1h"), "ana")
        return save(*arguments, **options)

    monkeypatch.setattr(lone_ledger, "set_default_policy", after_another_admin)
    page = send(client, page, do="save", reruns="5")
    assert page.status_code == 409 and "10m → 1h" in words(page)
    assert client.put("/api/default-policy", json={"policy": None, "expected": read}).status_code == 409
    send(client, page, do="save")
    assert lone_ledger.default_policy == presets.fixed(5, "1h")
    read = client.get("/api/default-policy").json()
    assert client.put("/api/default-policy", json={"policy": None, "expected": read}).status_code == 200


def test_the_pauses_in_force_say_who_and_when(ledger, clock, client_of):
    for name in ("orders", "refunds", "resumed"):
        ledger.register(Script(name=name).flow)
        ledger.pause_flow(name, "ana")
    ledger.resume_flow("resumed")
    clock.advance("1m")
    ledger.pause("bo")
    assert [(it.flow, it.by, it.at) for it in ledger.pauses("orders")] == [
        (None, "bo", minutes(1)),
        ("orders", "ana", START),
    ]
    ledger.resume()
    assert [it["flow"] for it in client_of(ledger).get("/api/workers").json()["pauses"]] == ["orders", "refunds"]


@pytest.mark.parametrize("edit", [{"ids": json.dumps(["failed", "scheduled"])}, {"as_of": "999999"}])
def test_a_form_whose_selection_is_not_its_previews_does_nothing(lone_ledger, client_of, stock, edit):
    stock(lone_ledger)
    client, head = client_of(lone_ledger), lone_ledger.head()
    page = send(client, submit(client, "/actions/preview", action="resolve", id="failed"), do="confirm", **edit)
    assert (page.status_code, lone_ledger.head()) == (409, head)


def test_all_that_match_a_search_are_never_all_that_there_are(lone_ledger, client_of, stock):
    stock(lone_ledger)
    page = submit(client_of(lone_ledger), "/actions/preview", action="resolve", all="yes", filters="q=nothing")
    assert page.status_code == 422


def test_a_purge_of_all_that_match_reaches_the_archive_and_spares_the_notes_of_earlier_purges(
    lone_ledger, clock, client_of, stock, tmp_path
):
    stock(lone_ledger)
    lone_ledger.purge("failed", note="request 6")
    lone_ledger.preserve("scheduled")
    clock.advance("2d")
    lone_ledger.archive(tmp_path / "archive", older_than="1d")
    assert "succeeded" not in [row.id for row in lone_ledger.list()]
    client = client_of(lone_ledger)
    page = submit(client, "/actions/preview", action="purge", all="yes", filters="flow=orders")
    assert "is under a legal hold" in words(page)
    assert "1 execution purged" in words(send(client, page, do="confirm", count="1"))
    assert lone_ledger.get("succeeded").purged and lone_ledger.timeline("failed")[-1].note == "request 6"


@pytest.mark.parametrize(
    "wanted", ["//other.test/", "/\\other.test", "https://other.test/", "/\t/other.test", "/sign-out"]
)
def test_a_sign_in_leads_only_to_a_page_of_the_console(lone_ledger, wanted):
    authenticator = Authenticator({})
    client = TestClient(standalone_app(lone_ledger, authenticator, ["testserver"]), follow_redirects=False)
    code = authenticator.sign_in_link(User("ops", "admin")).partition("=")[2]
    assert client.get("/sign-in", params={"code": code, "next": wanted}).headers["location"] == "/"


def test_the_command_line_shows_no_flow_as_on_while_workers_are_paused(lone_ledger, sqlite_url, capsys):
    lone_ledger.register(Script().flow)
    lone_ledger.pause("ana")
    for command in (["list"], ["show", "orders"]):
        main(["flow", *command, "--db", sqlite_url])
        said = " ".join(capsys.readouterr().out.split())
        assert "workers paused" in said and "ana paused them at 2027-01-04 13:00" in said


def test_the_apis_refusals_and_the_downloads_are_in_the_consoles_zone(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client = client_of(lone_ledger, zone=ZoneInfo("Europe/Berlin"))
    assert "14:05 CET" in client.post("/api/executions/scheduled/rerun").json()["message"]
    assert "14:05 CET" in client.get("/audit/decisions.csv").text
    lone_ledger.set_policy("orders", Policy(min_retention="1d"))
    assert "2027-01-05 14:00:00 CET" in client.post("/api/executions/failed/purge").json()["message"]
    assert "2027-01-05 14:00:00 CET" in words(submit(client, "/executions/failed/purge"))


def test_a_purge_knows_of_a_hold_on_a_child_and_counts_a_child_that_it_takes(lone_ledger, client_of, monkeypatch):
    monkeypatch.setattr("rerun_ledger.adapters.ledger.bulk.PIECE", 1)
    monkeypatch.setattr("rerun_ledger.adapters.ledger.bulk.DRY_PIECE", 1)
    parent = Flow("parent")
    parent.call("order", "orders")
    for flow in (Script().flow, parent):
        lone_ledger.register(flow)
    lone_ledger.start("parent", id="p")
    lone_ledger.drain()
    client, [child] = client_of(lone_ledger), lone_ledger.list(parent="p")
    lone_ledger.preserve(child.id)
    assert f"Its child {child.id!r} is under a legal hold" in words(client.get("/executions/p/purge"))
    lone_ledger.release(child.id)
    page = submit(client, "/actions/preview", action="purge", all="yes")
    assert "2 executions purged" in words(send(client, page, do="confirm", count="2"))
