"""`rerun-ledger serve`: the link, sessions, tokens, and the names it answers under."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from starlette.testclient import TestClient

from rerun_ledger.adapters.cli import main
from rerun_ledger.adapters.web.serving import Listener, standalone_app
from rerun_ledger.adapters.web.signing_in import SESSION_SECONDS, Authenticator
from rerun_ledger.adapters.web.tokens import add_token, read_tokens
from rerun_ledger.web import User
from support.console import submit, words

OPS = User("ops", "operator")


def browser_for(ledger, authenticator, scheme="http"):
    return TestClient(standalone_app(ledger, authenticator, ["localhost"]), base_url=f"{scheme}://localhost")


def test_serve_is_closed_by_default_and_its_link_works_once(lone_ledger, sqlite_url, stock, tmp_path, capsys):
    stock(lone_ledger)
    assert main(["token", "deploy-bot", "--role", "operator", "--tokens", str(tmp_path / "tokens.toml")]) == 0
    token = capsys.readouterr().out.strip()
    command = [sys.executable, "-m", "rerun_ledger.adapters.cli", "serve", "--db", sqlite_url, "--by", "ops"]
    command += ["--port", "0", "--tokens", str(tmp_path / "tokens.toml")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout if "/sign-in" in line)
            url = link.partition("/sign-in")[0]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, follow_redirects=True, timeout=60, trust_env=False) as client:
                assert client.get("/").status_code == 401
                assert client.get(link, headers={"Host": "rebound.test"}).status_code == 400
                assert "ops admin" in words(client.get(link))
                assert client.get("/api/executions").status_code == 401, "a session is not a token"
                client.cookies.clear()
                assert "already used" in words(client.get(link))
                client.post("/api/executions/failed/rerun", headers={"Authorization": f"Bearer {token}"})
        finally:
            server.send_signal(signal.SIGINT)
        rest = server.stdout.read()
    assert link.partition("code=")[2] not in rest and "Traceback" not in rest
    assert lone_ledger.why("failed")[-1].by == "deploy-bot"


def test_a_taken_port_or_a_bad_url_is_a_clear_error(lone_ledger, sqlite_url, capsys):
    with Listener("127.0.0.1", 0).socket as taken:
        assert main(["serve", "--db", sqlite_url, "--port", str(taken.getsockname()[1])]) != 0
    assert "Choose another --host or --port" in capsys.readouterr().err
    assert main(["serve", "--db", sqlite_url, "--url", "ledger.test"]) == 2


def test_behind_a_proxy_it_answers_under_its_public_name():
    listener = Listener("127.0.0.1", 0, "https://Ledger.test/")
    with listener.socket:
        assert (listener.url, listener.hosts) == ("https://Ledger.test", {"ledger.test", "localhost", "127.0.0.1"})


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_session_cookie_is_hidden_from_scripts_and_secure_over_https(lone_ledger, scheme):
    authenticator = Authenticator({})
    link = authenticator.sign_in_link(OPS) + "&next=https://other.test/"
    response = browser_for(lone_ledger, authenticator, scheme).get(link, follow_redirects=False)
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and ("Secure" in cookie) == (scheme == "https")
    assert response.headers["location"] == "/"


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:8321", 200), ("[::1]:8321", 200), ("[::2]:8321", 400), ("localhost.other.test", 400)],
)
def test_it_answers_only_under_its_own_names(lone_ledger, host, status):
    client = TestClient(standalone_app(lone_ledger, Authenticator({}), ["localhost", "[::1]"]))
    assert client.get("/health", headers={"Host": host}).status_code == status


def test_sessions_and_unused_links_expire(lone_ledger):
    now = [0]
    authenticator = Authenticator({}, seconds=lambda: now[0])
    client, unused = browser_for(lone_ledger, authenticator), authenticator.sign_in_link(OPS)
    assert client.get(authenticator.sign_in_link(OPS)).status_code == 200
    now[0] = SESSION_SECONDS
    assert client.get("/").status_code == client.get(unused).status_code == 401


def test_a_token_signs_in_and_signing_out_ends_the_session(lone_ledger, tmp_path):
    token = add_token(tmp_path / "tokens.toml", OPS)
    client = browser_for(lone_ledger, Authenticator(read_tokens(tmp_path / "tokens.toml")))
    assert "not known here" in words(client.post("/sign-in", data={"token": "guess"}))
    assert "ops operator" in words(client.post("/sign-in", data={"token": f" {token}\n"}))
    kept = dict(client.cookies)
    submit(client, "/sign-out")
    client.cookies.update(kept)
    assert client.get("/").status_code == 401


def test_the_token_file_holds_no_token_and_a_new_one_replaces_the_old(tmp_path, capsys):
    path = tmp_path / "tokens.toml"
    old, _ = add_token(path, OPS), add_token(path, User("a.b c", "auditor"))
    assert main(["token", "ops", "--role", "admin", "--tokens", str(path), "--json"]) == 0
    new = json.loads(capsys.readouterr().out)["token"]
    assert old not in path.read_text() and new not in path.read_text()
    assert list(read_tokens(path).values()) == [User("ops", "admin"), User("a.b c", "auditor")]


@pytest.mark.parametrize("text", ["ops = 1", "[ops", '[ops]\nrole = "admin"\nsha256 = "a-token"'])
def test_a_file_that_is_not_tokens_is_refused_and_left_alone(tmp_path, text, capsys):
    path = tmp_path / "tokens.toml"
    path.write_text(text)
    assert main(["token", "ops", "--tokens", str(path)]) == 2
    assert str(path) in capsys.readouterr().err and path.read_text() == text
