"""What a scope refuses and why, and the ordinary work that it allows."""

import logging
import re
import subprocess
import sys
from typing import get_args

import pytest
import sqlalchemy as sa
from starlette.testclient import TestClient

from rerun_ledger import InvalidArgument, Ledger, Schedule
from rerun_ledger.adapters.ledger import core_of
from rerun_ledger.adapters.scopes import view
from rerun_ledger.adapters.scopes.visibility import HIDDEN, ID_FIELDS
from rerun_ledger.adapters.web.tokens import add_token, digest, read_tokens
from rerun_ledger.domain.errors import OutsideScope
from rerun_ledger.domain.events import EVENTS
from rerun_ledger.domain.scope import Scope
from rerun_ledger.web import User, create_app
from support import tenants
from support.console import field_errors, send, words
from support.history import behind_its_back
from support.tenants import ACME, MARK, OTHER, SCOPES, SLOW, start


def client_with(ledger, role="admin", **scope):
    return TestClient(create_app(ledger, lambda request: User("ann", role, **scope)))


def filled(ledger, kind):
    tenants.fill(ledger, SCOPES[kind])
    return client_with(ledger, **SCOPES[kind])


@pytest.mark.parametrize(
    ("scope", "complaint"),
    [
        ({"flows": "orders"}, "a list of names"),
        ({"flows": [None]}, "A flow's name"),
        ({"labels": {}}, "every execution would match"),
        ({"labels": {"tenant": None}}, "The value of label"),
        ({"labels": ["tenant=acme"]}, "mapping"),
    ],
)
def test_a_scope_that_might_grant_too_much_is_refused(scope, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        User("ann", "admin", **scope)


def test_a_token_keeps_its_scope_when_others_are_added(tmp_path):
    file = tmp_path / "tokens.toml"
    users = [User("ann", "admin", ["orders"], ACME), User("bo", "auditor", flows=[]), User("cy", "admin")]
    expected = {digest(add_token(file, user)): user for user in users}
    assert read_tokens(file) == expected
    assert [user.scope for user in users[1:]] == [Scope(flows=frozenset()), None]


def test_the_command_line_makes_a_token_with_a_scope(tmp_path):
    options = ["--flow", "orders", "--flow", "line", "--label", "tenant=acme", "--tokens", tmp_path / "tokens.toml"]
    command = [sys.executable, "-m", "rerun_ledger.adapters.cli", "token", "ann", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert read_tokens(options[-1]) == {digest(done.stdout.strip()): User("ann", "auditor", ["line", "orders"], ACME)}
    assert "auditor; flows: line, orders; tenant=acme" in done.stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('flow = ["orders"]', "unknown key 'flow'. Did you mean 'flows'"),
        ('tenant = "acme"', "unknown key 'tenant'. Known"),
        ('flows = "orders"', "'ann' is not valid: flows must be a list"),
        ("labels = {}", "labels is empty"),
        (f'[bo]\nrole = "admin"\nsha256 = "{"0" * 64}"', "has the token of 'ann'"),
    ],
)
def test_a_file_of_tokens_with_a_doubtful_scope_is_refused(tmp_path, line, complaint):
    (file := tmp_path / "tokens.toml").write_text(f'[ann]\nrole = "admin"\nsha256 = "{"0" * 64}"\n{line}')
    with pytest.raises(InvalidArgument, match=complaint):
        read_tokens(file)


def test_the_view_refuses_whatever_it_was_not_taught(lone_ledger):
    scoped = view.ScopedLedger(lone_ledger, Scope(labels=ACME))
    assert {*view._OF_EXECUTIONS, *view._OF_OWN_FLOWS} <= set(dir(lone_ledger))
    for reach in (lambda: scoped.follow, lambda: scoped.stats, lambda: scoped.archive, lambda: core_of(scoped)):
        with pytest.raises(OutsideScope, match="whole ledger"):
            reach()


def test_every_text_field_of_an_event_is_known_to_name_another_execution_or_not():
    def has_text(kind):
        return kind is str or any(map(has_text, get_args(kind)))

    fields = {name for event in EVENTS.values() for name, it in event.model_fields.items() if has_text(it.annotation)}
    of_steps = "added after conditional from_step given goto keeps leaves needs out_of_reach outputs removed repeats"
    of_steps += " reused runs standing step uncertain under_way names"
    its_own = "batch command_id debounce flow group handler key keys_from labels lookup name outcome rate_share share"
    assert fields - ID_FIELDS == {*f"{of_steps} {its_own} retired value worker".split(), "cause", "handler_chain"}


def test_a_start_gets_the_scopes_labels_and_cannot_leave_it(lone_ledger):
    tenants.register(lone_ledger, {})
    client = client_with(lone_ledger, labels=ACME)
    assert client.get("/api/flows").json() == []
    assert client.post("/api/executions", json={"flow": "orders", "id": "a", "labels": {"team": "red"}}).is_success
    assert client.post(
        "/api/batches", json={"flow": "orders", "inputs": [1], "ids": ["b"], "labels": [None]}
    ).is_success
    refused = [
        client.post("/api/executions", json={"flow": "orders", "labels": OTHER}),
        client.post("/api/batches", json={"flow": "orders", "inputs": [1, 2], "labels": [None, OTHER]}),
        *(client.post("/api/executions/a/set-label", json={"name": "tenant", "value": it}) for it in (MARK, None)),
    ]
    assert {(each.status_code, each.json()["message"]) for each in refused} == {
        (403, "Your access is to executions with tenant=acme, so that label cannot differ.")
    }
    assert {each.id: each.labels for each in lone_ledger.list()} == {"a": ACME | {"team": "red"}, "b": ACME}
    assert [flow["name"] for flow in client.get("/api/flows").json()] == ["orders"]


def test_a_customer_who_starts_a_flow_of_others_sees_its_definition_and_nothing_of_them(lone_ledger):
    tenants.fill(lone_ledger, SCOPES["labels"])
    tenants.add_others(lone_ledger, SCOPES["labels"], "")
    client = client_with(lone_ledger, "operator", labels={"tenant": "new"})
    for flow in ("orders", "line", "fragile"):
        assert client.get(f"/api/flows/{flow}").status_code == 404
        assert client.post("/api/executions", json={"flow": flow, "id": f"new-{flow}", "input": {}}).is_success
        lone_ledger.drain()
        paths = [f"/flows/{flow}", f"/flows/{flow}/policy", f"/api/flows/{flow}", f"/api/flows/{flow}/history"]
        paths += [f"/executions/new-{flow}", f"/api/executions/new-{flow}/timeline", "/", "/flows", "/api/actions"]
        for path in paths:
            assert not re.search(f"{MARK}|acme|own-", client.get(path).raise_for_status().text), path
    assert [each["executions"] for each in client.get("/api/counts").json()] == [1, 1, 1]


def test_a_schedules_input_is_shown_only_with_the_executions_that_it_starts(lone_ledger):
    for input in ("former", "present"):
        lone_ledger.register(tenants.orders_flow(schedule=Schedule(every="1h", input=input)))
    for scope, shown in (({}, ["former", "present"]), ({"labels": ACME}, [])):
        client = client_with(lone_ledger, flows=["orders"], **scope)
        flow, history = client.get("/api/flows/orders"), client.get("/api/flows/orders/history")
        assert flow.json()["definition"]["schedule"]["every"] == "1h"
        assert [input for input in ("former", "present") if input in flow.text + history.text] == shown


def test_an_id_of_another_tenant_is_only_taken_whatever_is_guessed_of_it(ledger, clock, tmp_path):
    tenants.register(ledger, {})
    for id in ("archived", "live"):
        ledger.start("orders", {"outcome": None}, id, OTHER)
        if id == "archived":
            ledger.drain()
            tenants.archive(ledger, clock, tmp_path / "archive")
    client, head = client_with(ledger, labels=ACME), ledger.head()
    for id in ("archived", "live"):
        guesses = [{"input": {"outcome": None}}, {"input": 1}, {"if_exists": "ignore"}, {"flow": "line"}]
        replies = [client.post("/api/executions", json={"flow": "orders", "id": id} | each) for each in guesses]
        replies += [client.post("/api/batches", json={"flow": "orders", "inputs": [1, 2], "ids": ["new", id]})]
        assert {(it.status_code, it.json()["message"]) for it in replies} == {
            (409, f"The id {id!r} is taken. Use a new id.")
        }
    assert ledger.head() == head
    assert [client.post("/api/executions", json={"flow": "orders", "id": "own"}).status_code for _ in "12"] == [201] * 2


def test_a_debounce_replaces_only_the_users_own_start(ledger):
    tenants.register(ledger, {})
    start(ledger, "theirs", "succeeded", labels=OTHER, debounce=("key", "1h"))
    for id in ("first", "second"):
        body = {"flow": "orders", "id": id, "debounce": {"key": "key", "duration": "1h"}}
        client_with(ledger, labels=ACME).post("/api/executions", json=body)
    assert {it.id: it.status for it in ledger.list()} == {"theirs": "queued", "first": "cancelled", "second": "queued"}


def test_sentences_keep_their_reason_without_the_other_tenants_execution(lone_ledger):
    client = filled(lone_ledger, "labels")
    assert f'"{MARK}-ahead" is ahead and has failed' in lone_ledger.why("own-behind")[0].text
    assert (
        f'"{HIDDEN}" is ahead. It goes on in its turn.'
        in client.get("/api/executions/own-behind/why").json()[0]["text"]
    )
    assert f'switched off, since "{HIDDEN}" spent' in words(client.get("/flows/fragile"))
    assert client.get("/api/executions/own-failed").json()["replayed_as"] == []
    assert client.get("/api/executions/own-handed-over").json()["handed_over_to"].startswith("handler-")
    assert MARK not in client.post("/api/bulk/purge", json={"ids": ["own-failed"]}).text


def test_a_cancel_or_a_purge_does_not_reach_a_relative_outside_the_scope(ledger):
    client = filled(ledger, "flows")
    [child], handler = ledger.list(flow="helper"), ledger.get("own-handed-over").handed_over_to
    for path in ("own-parent/cancel", "own-parent/purge", "own-handed-over/purge"):
        reply = client.post(f"/api/executions/{path}")
        assert reply.status_code == 403 and "outside your scope" in reply.json()["message"]
    results = client.post("/api/bulk/cancel", json={"ids": ["own-parent", "own-waiting"]}).json()["results"]
    assert [each["reason"] for each in results] == ["outside_scope", "cancelled"]
    assert ledger.get(child.id).status == "waiting" and not ledger.get(handler).purged
    assert client.get("/api/executions/own-handed-over").json()["handed_over_to"] is None
    assert client_with(ledger, flows=["helper"]).get(f"/api/executions/{child.id}").json()["parent"] is None
    assert client_with(ledger, flows=["parcels", "helper"]).post("/api/executions/own-parent/cancel").is_success


def test_a_projects_admin_keeps_a_handler_from_elsewhere_but_adds_none(lone_ledger):
    client = filled(lone_ledger, "flows")

    def put(flow, **changes):
        policy = SLOW.replace(**changes).model_dump(mode="json")
        return client.put(f"/api/flows/{flow}/policy", json={"policy": policy}).status_code

    assert [put("guarded", on_error_flow="cleanup"), put("orders", on_error_flow="line")] == [200, 200]
    assert [put("orders", on_error_flow="cleanup"), put("orders", concurrency={"attempts": 1, "group": "g"})] == [
        422,
        403,
    ]
    assert put("helper") == 404
    assert client.get("/api/flows/orders").json()["config"] == {"key": "acme's"}
    assert client.put("/api/flows/orders/pause", json={"paused": True}).json()["paused_by"] == "ann"
    assert not client.put("/api/flows/orders/pause", json={"paused": False}).json()["paused"]


def test_a_projects_admin_cannot_take_more_of_a_group_that_others_share(lone_ledger):
    given = {"attempts": 2, "reruns": 1, "group": "gateway"}
    lone_ledger.register(tenants.orders_flow(policy=SLOW.replace(concurrency=given)))
    client = client_with(lone_ledger, flows=["orders"])

    def put(**changes):
        policy = SLOW.replace(reruns=5, concurrency=given | changes).model_dump(mode="json")
        return client.put("/api/flows/orders/policy", json={"policy": policy}).status_code

    assert {put(attempts=500), put(attempts=None), put(reruns=2), put(label="tenant")} == {403}
    page = send(client, client.get("/flows/orders/policy"), do="save", **{"concurrency.attempts": "500"})
    assert "other flows of its group" in field_errors(page)["concurrency.attempts"]
    assert lone_ledger.flow("orders").version == 1
    assert [put(), put(attempts=500, group=None)] == [200, 200]


def test_the_policy_page_keeps_a_handler_from_elsewhere_and_marks_what_a_scope_refuses(lone_ledger):
    client = filled(lone_ledger, "flows")
    page = client.get("/flows/guarded/policy")
    joined = send(client, page, do="save", **{"concurrency.group": "g", "concurrency.attempts": "1"})
    assert joined.status_code == 422 and "you cannot join one" in " ".join(field_errors(joined).values())
    assert (
        "no flow has that name" in field_errors(send(client, page, do="save", on_error_flow="helper"))["on_error_flow"]
    )
    assert send(client, page, do="save", reruns="7").status_code == 200
    policy = lone_ledger.flow("guarded").policy
    assert (policy.reruns, policy.on_error_flow, policy.concurrency.group) == (7, "cleanup", None)


def test_an_execution_goes_with_its_label_and_its_past_goes_too(ledger):
    client = filled(ledger, "labels")
    before = ledger.timeline("own-failed")[-1].position
    ledger.set_label("own-failed", "tenant", MARK)
    assert client.get(f"/api/executions/own-failed?at={before}").status_code == 404
    assert "own-failed" not in client.get("/api/exports/attempts.csv").text + client.get("/api/actions").text
    assert client_with(ledger, labels=OTHER).get(f"/api/executions/own-failed?at={before}").status_code == 200


def test_a_label_that_another_process_has_just_changed_decides(ledger, url, clock):
    tenants.register(ledger, {})
    start(ledger, "leaves", "succeeded")
    start(ledger, "comes", "succeeded", labels=OTHER)
    ledger.set_label("leaves", "in", "the cache")
    ledger.set_label("comes", "in", "the cache")
    with Ledger(url, clock=clock) as another:
        another.set_label("leaves", "tenant", MARK)
        another.set_label("comes", "tenant", "acme")
    client = client_with(ledger, labels=ACME)
    assert [client.post(f"/api/executions/{id}/cancel").status_code for id in ("leaves", "comes")] == [404, 200]
    assert [ledger.get(id).status for id in ("leaves", "comes")] == ["queued", "cancelled"]


def test_a_repeated_replay_does_not_name_one_that_has_left_the_scope(lone_ledger):
    client = filled(lone_ledger, "labels")

    def replay():
        return client.post("/api/executions/own-succeeded/replay", json={"command_id": "once"})

    new_id = replay().json()["id"]
    assert replay().json()["id"] == new_id
    lone_ledger.set_label(new_id, "tenant", MARK)
    assert replay().status_code == 409 and new_id not in replay().text


def test_starts_that_a_host_has_committed_are_limited_too(ledger, url):
    tenants.register(ledger, {})
    with behind_its_back(ledger) as (connection, _):
        start(ledger, "theirs", "succeeded", labels=OTHER, within=connection)
        start(ledger, "own", "succeeded", within=connection)
    with Ledger(url, read_only=True) as reader:
        scoped = view.ScopedLedger(reader, Scope(labels=ACME))
        assert [each.id for each in scoped.cancel_many(everything=True, dry_run=True)] == ["own"]
    client = client_with(ledger, labels=ACME)
    assert (
        client.post("/api/executions", json={"flow": "orders", "id": "theirs"})
        .json()["message"]
        .endswith("is taken. Use a new id.")
    )
    assert [client.post(f"/api/executions/{id}/cancel").status_code for id in ("theirs", "own")] == [404, 200]


@pytest.mark.parametrize("kind", ["flows", "labels", "both"])
def test_lists_counts_and_downloads_have_all_of_the_scope(ledger, kind):
    client, scope = filled(ledger, kind), SCOPES[kind]
    tenants.add_others(ledger, scope, "")
    own = [each for each in ledger.list() if tenants.is_in(scope, each)]
    assert [each["id"] for each in client.get("/api/executions").json()["executions"]] == [each.id for each in own]
    counts = client.get("/api/counts").json()
    counted = [(it["flow"], it["status"], it["error_status"] or 0) for it in counts for _ in range(it["executions"])]
    assert sorted(counted) == sorted((each.flow, each.status, each.error_status or 0) for each in own)
    assert [each["id"] for each in client.get("/api/due").json()] == ["own-scheduled"]
    attempts = client.get("/api/exports/attempts.csv").text.splitlines()[1:]
    assert {row.partition(",")[0] for row in attempts} == {each.id for each in own if each.attempts}
    assert len(client.get("/api/actions?by=ann").json()["actions"]) == len(tenants.STATES)


def test_damage_is_told_only_of_the_users_own_execution_and_without_its_cause(ledger, url, caplog):
    tenants.fill(ledger, SCOPES["labels"])
    with behind_its_back(ledger) as (connection, tables):
        c = tables.events.c
        damaged = c.stream.in_(["e:own-failed", f"e:{MARK}-ahead"]), c.version == 2
        connection.execute(tables.events.update().where(*damaged).values(state=b"{"))
    with Ledger(url) as reopened, caplog.at_level(logging.ERROR):
        client = client_with(reopened, labels=ACME)
        assert client.get(f"/api/executions/{MARK}-ahead").status_code == 404
        assert client.post(f"/api/executions/{MARK}-ahead/cancel").status_code == 404
        assert client.get("/api/executions/own-behind").status_code == 200
        own = client.get("/api/executions/own-failed")
    assert own.status_code == 500 and "position" not in own.text and "position" in caplog.text


def work_of(ledger, read):
    """Steps of SQLite's virtual machine, or rows that PostgreSQL's plans went through."""
    database, statements = core_of(ledger).store.database, []

    def remember(connection, cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    def rows_in(plan):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return own + sum(map(rows_in, plan.get("Plans", ())))

    sa.event.listen(database.engine, "before_cursor_execute", remember)
    read()
    sa.event.remove(database.engine, "before_cursor_execute", remember)
    steps = []
    with database.snapshot() as connection:
        if is_sqlite := database.engine.name == "sqlite":
            connection.connection.set_progress_handler(lambda: steps.append(1), 1)
        for statement, parameters in statements:
            if statement.startswith("SET LOCAL") or (is_sqlite and "rerun_executions" in statement):
                result = connection.exec_driver_sql(statement, parameters)
                result.all() if is_sqlite else None
            elif "rerun_executions" in statement:
                explained = connection.exec_driver_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters)
                steps.append(rows_in(explained.scalar()[0]["Plan"]))
        if is_sqlite:
            connection.connection.set_progress_handler(None, 1)
    return sum(steps)


@pytest.mark.parametrize("kind", ["flows", "labels", "both"])
def test_lists_and_counts_do_not_read_other_tenants_rows(ledger, kind):
    client, scope = filled(ledger, kind), SCOPES[kind]
    paths = ["executions", "executions?status=scheduled", "executions?flow=orders", "counts", "due", "flows"]

    def crowd(count):
        inputs = [{"outcome": 503, "number": 1}] * count
        ledger.start_many("orders" if "labels" in scope else "helper", inputs, labels=OTHER)
        ledger.drain()
        if core_of(ledger).store.database.is_server:
            with behind_its_back(ledger) as (connection, _):
                connection.exec_driver_sql("ANALYZE")
        return work_of(ledger, lambda: [client.get(f"/api/{path}").raise_for_status() for path in paths])

    few, many = crowd(30), crowd(600)
    assert few > 0 and many < few * 1.25
