"""Who gets in, what each role may do, and what stands before every request."""

import asyncio
import re

import pytest
from fastapi import FastAPI, HTTPException
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from rerun_ledger import InvalidArgument, Ledger
from rerun_ledger.adapters.web import api, pages
from rerun_ledger.web import User, create_app
from support.console import as_user, by_header, submit, words

ROUTES = [
    (method, re.sub(r"\{name(:path)?\}", "orders" if "flows" in route.path else "failed", route.path))
    for router in (*api.ROUTERS, *pages.ROUTERS)
    for route in router.routes
    for method in route.methods
]
ROUTES = [(method, path.format(file="log.jsonl", action="rerun")) for method, path in ROUTES if path != "/health"]
QUESTIONS = ("/api/verify", "/audit", "/api/flows/orders/what-if")
FORMS = ("/purge", "/hold", "/repair", "/label", "/actions/preview")
CHANGES = [(method, path) for method, path in ROUTES if method != "GET" and path not in QUESTIONS]


def ask(client, method, path):
    return submit(client, path) if method == "POST" and not path.startswith("/api") else client.request(method, path)


def test_a_stranger_gets_401_from_every_route_but_the_health_check(lone_ledger, client_of):
    client = client_of(lone_ledger, role=None)
    assert len(ROUTES) > 40
    assert {client.request(method, path, content=b"{broken").status_code for method, path in ROUTES} == {401}
    assert client.get("/api/executions").headers["www-authenticate"] == "Bearer"
    assert client.get("/health").json() == {"ok": True}


def test_an_auditor_reads_everything_and_changes_nothing(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client, head = client_of(lone_ledger, "auditor"), lone_ledger.head()
    assert {ask(client, *change).status_code for change in CHANGES} == {403}
    forms = [path for method, path in ROUTES if method == "GET" and path.endswith(FORMS)]
    assert {client.get(path).status_code for path in forms} == {403}
    reads = [path for method, path in ROUTES if method == "GET" and not path.endswith((*FORMS, "/payload"))]
    assert {path: status for path in reads if (status := client.get(path).status_code) != 200} == {}
    assert {each.event for each in lone_ledger.follow(int(head.partition(":")[0])).poll()} == {"Exported"}


def test_only_an_admin_changes_settings_or_purges(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client = client_of(lone_ledger, "operator")
    barred = {path for method, path in CHANGES if ask(client, method, path).status_code == 403}
    settings = ("/flows/orders/policy", "/flows/orders/switch", "/pause", "/executions/failed/purge")
    settings += ("/default-policy", "/flows/orders/confirm-retention", "/flows/orders/pause")
    holds = {f"/api/{whose}/{act}" for whose in ("bulk", "executions/failed") for act in ("preserve", "release")}
    assert barred == {prefix + path for path in settings for prefix in ("", "/api")} | holds | {
        "/executions/failed/hold",
        "/api/bulk/purge",
    }


def test_a_read_only_ledger_is_an_auditors_console_whatever_the_role(ledger, url, client_of, stock):
    stock(ledger)
    with Ledger(url, read_only=True) as reader:
        client = client_of(reader, "admin")
        assert "This console reads the ledger and cannot change it." in words(client.get("/executions/failed"))
        assert {ask(client, *change).status_code for change in CHANGES} == {403}
        assert {client.get(path).status_code for path in ("/", "/executions", "/flows/orders", "/metrics")} == {200}
        assert "The record is intact" in words(submit(client, "/audit"))


def test_an_export_is_a_console_too(lone_ledger, client_of, stock, tmp_path):
    stock(lone_ledger)
    lone_ledger.export(tmp_path / "log.jsonl")
    with Ledger.open_export(tmp_path / "log.jsonl") as export:
        client = client_of(export, "auditor")
        assert "1 charge HTTP 402 orders" in words(client.get("/"))
        assert lone_ledger.why("failed")[-1].text in words(client.get("/executions/failed"))
        assert "The record is intact" in words(submit(client, "/audit", anchor=lone_ledger.head()))


def test_there_is_no_console_without_a_function_that_names_the_user(lone_ledger):
    with pytest.raises(InvalidArgument, match="no open mode"):
        create_app(lone_ledger, None)
    with pytest.raises(TypeError, match="User or None"):
        TestClient(create_app(lone_ledger, lambda request: True)).get("/api/executions")
    with pytest.raises(InvalidArgument, match="Did you mean 'admin'"):
        User("ops", "admn")


async def by_header_async(request):
    return by_header(request)


@pytest.mark.parametrize("identify", [by_header, by_header_async, lambda request: by_header_async(request)])
@pytest.mark.parametrize("prefix", ["/ledger", "/api/back office"])
def test_it_mounts_under_any_path_and_every_link_stays_there(lone_ledger, stock, identify, prefix):
    stock(lone_ledger)
    client = TestClient(Starlette(routes=[Mount(prefix, create_app(lone_ledger, identify))]), headers=as_user("admin"))
    root = prefix.replace(" ", "%20")
    for path in ("", "/executions/scheduled", "/flows/orders"):
        links = set(re.findall(r'(?:href|src)="([^"#]+)', client.get(prefix + path).text))
        assert links and all(link.startswith(f"{root}/") for link in links)
        assert {client.get(link.replace("&amp;", "&")).status_code for link in links} == {200}
    assert client.get(f"{prefix}/api/executions/nothing").json()["error"] == "unknown_execution"
    assert "Not found" in words(client.get(f"{prefix}/executions/nothing"))
    assert client.get(f"{prefix}/api/openapi.json").json()["servers"] == [{"url": root}]


def test_a_host_can_send_strangers_to_its_own_sign_in_page(lone_ledger):
    def identify(request):
        raise HTTPException(303, headers={"Location": "/login"})

    host = FastAPI()
    host.mount("/ledger", create_app(lone_ledger, identify))
    response = TestClient(host).get("/ledger/", follow_redirects=False)
    assert (response.status_code, response.headers["location"]) == (303, "/login")


def test_neither_the_database_nor_a_sync_identify_is_touched_on_the_event_loop(lone_ledger, stock, monkeypatch):
    stock(lone_ledger)
    database, on_loop = lone_ledger._core.store.database, []

    def watched(function):
        def call(*arguments):
            on_loop.append(asyncio._get_running_loop() is not None)
            return function(*arguments)

        return call

    monkeypatch.setattr(database, "connect", watched(database.connect))
    client = TestClient(create_app(lone_ledger, watched(by_header)), headers=as_user("admin"))
    for method, path in [*ROUTES, ("GET", "/health")]:
        ask(client, method, path)
    assert len(on_loop) > 2 * len(ROUTES) and not any(on_loop)


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
    ],
)
def test_a_change_asked_for_by_another_site_is_refused(lone_ledger, client_of, stock, headers):
    stock(lone_ledger)
    client = client_of(lone_ledger)
    client.headers.update(headers)
    assert submit(client, "/flows/orders/switch", on="no").status_code == 403
    assert client.post("/api/executions/failed/resolve").status_code == 403
    assert lone_ledger.flow("orders").switched_on and lone_ledger.get("failed").status == "failed"


def test_a_form_must_repeat_the_browsers_token(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client = client_of(lone_ledger)
    assert client.post("/flows/orders/switch", data={"on": "no", "form_token": ""}).status_code == 403
    assert submit(client, "/flows/orders/switch", on="no", form_token="gü3ssed").status_code == 403
    assert lone_ledger.flow("orders").switched_on
    client.headers["Origin"] = "http://testserver"
    assert submit(client, "/flows/orders/switch", on="no").status_code == 200
    assert not lone_ledger.flow("orders").switched_on


def test_every_answer_carries_the_strict_content_security_policy(lone_ledger, client_of):
    client = client_of(lone_ledger)
    for path in ("/", "/nowhere", "/api/executions", "/static/icon.svg"):
        policy = client.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_is_refused_with_the_limit(lone_ledger, client_of, stock, declared):
    stock(lone_ledger)
    body = b'{"flow": "orders", "input": "%s"}' % (b"x" * 2000)
    client = client_of(lone_ledger, max_body_bytes=1000)
    for path, kind in (("/api/executions", "json"), ("/actions/preview", "x-www-form-urlencoded")):
        response = client.post(
            path, content=body if declared else iter([body]), headers={"content-type": f"application/{kind}"}
        )
        assert response.status_code == 413 and "1,000 bytes" in response.text
    assert len(lone_ledger.list()) == 3
