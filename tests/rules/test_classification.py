"""Errors of the real HTTP clients, against a server on loopback."""

import errno
import socket
import struct
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest
import requests
from pydantic import TypeAdapter

from rerun_ledger import Flow, InvalidArgument, StepError, presets
from support.scenes import PATIENCE, minutes


class Misbehaving(BaseHTTPRequestHandler):
    def do_GET(self):
        act = self.path[1:]
        if act.isdigit():
            self.wfile.write(f"HTTP/1.1 {act} No\r\nretry-after: 120\r\nContent-Length: 0\r\n\r\n".encode())
        if act in ("cut", "stall"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
        if act in ("silent", "stall"):
            self.rfile.read()  # Until the client gives up.
        if act == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def with_httpx(url, timeout):
    httpx.get(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.get(url, timeout=timeout).raise_for_status()


async def with_aiohttp(url, timeout):
    connector, limit = aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver()), aiohttp.ClientTimeout(timeout)
    async with aiohttp.ClientSession(connector=connector, timeout=limit) as session, session.get(url) as response:
        response.raise_for_status()
        await response.read()


def with_urllib(url, timeout):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout) as response:
        response.read()


def failure_of(ledger, step):
    flow = Flow("orders", policy=presets.default())
    flow.step(step, name="call")
    ledger.register(flow)
    id = ledger.start("orders")
    ledger.drain()
    return ledger.get(id)


def raising(error):
    def step(ctx):
        raise error

    return step


@pytest.mark.parametrize("get", [with_httpx, with_requests, with_aiohttp, with_urllib])
class TestEachClient:
    def test_a_refused_connection(self, sqlite_ledger, get):
        with socket.socket() as not_listening:
            not_listening.bind(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/"
            assert failure_of(sqlite_ledger, lambda ctx: get(url, PATIENCE)).failure.kind == "connection"

    @pytest.mark.parametrize("path", ["reset", "closed", "cut"])
    def test_a_broken_connection(self, sqlite_ledger, server, get, path):
        assert failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{path}", PATIENCE)).failure.kind == "connection"

    def test_a_name_that_does_not_resolve(self, sqlite_ledger, get, monkeypatch):
        def no_such_name(*_, **__):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

        monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
        failure = failure_of(sqlite_ledger, lambda ctx: get("http://gateway.invalid/", PATIENCE)).failure
        assert failure.kind == "connection" and "not known" in failure.message

    @pytest.mark.parametrize("path", ["silent", "stall"])
    def test_a_timeout(self, sqlite_ledger, server, get, path):
        assert failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{path}", 0.1)).failure.kind == "timeout"

    @pytest.mark.parametrize(("status", "due_at"), [(429, minutes(2)), (503, minutes(2)), (404, None)])
    def test_a_status_with_retry_after(self, sqlite_ledger, server, get, status, due_at):
        execution = failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{status}", PATIENCE))
        assert (execution.failure.kind, execution.failure.status, execution.next_rerun_at) == ("http", status, due_at)


@pytest.mark.parametrize(
    ("error", "kind", "status"),
    [
        (StepError("plain"), "unknown", None),
        (StepError("busy", status=503), "http", 503),
        (StepError("slow down", kind="rate_limit", status=429), "rate_limit", 429),
        (BrokenPipeError(), "connection", None),
        (socket.gaierror(), "connection", None),
        (OSError(errno.EHOSTUNREACH, "No route to host"), "connection", None),
        (TimeoutError(), "timeout", None),
        (requests.ConnectTimeout(), "timeout", None),
        (httpx.ConnectTimeout(""), "timeout", None),
        (aiohttp.ConnectionTimeoutError(), "timeout", None),
        (urllib.error.URLError(TimeoutError()), "timeout", None),
        (urllib.error.HTTPError("/", 502, "Bad Gateway", None, None), "http", 502),
        (requests.HTTPError("no response attached"), "http", None),
        (KeyError("card"), "data", None),
        (ValueError(), "data", None),
        (TypeError(), "data", None),
        (ExceptionGroup("tasks", [ConnectionError()]), "connection", None),
        (FileNotFoundError(), "unknown", None),
        (RuntimeError(), "unknown", None),
    ],
    ids=repr,
)
def test_other_errors(sqlite_ledger, error, kind, status):
    failure = failure_of(sqlite_ledger, raising(error)).failure
    assert (failure.kind, failure.status) == (kind, status)


def test_a_validation_error_is_a_data_error(sqlite_ledger):
    assert failure_of(sqlite_ledger, lambda ctx: TypeAdapter(int).validate_python("many")).failure.kind == "data"


def test_an_unknown_kind_gets_the_nearest_one():
    with pytest.raises(InvalidArgument, match="Did you mean 'timeout'"):
        StepError("slow", kind="timeouts")


def test_a_users_classifier_comes_first_and_a_broken_one_is_passed_over(sqlite_ledger, caplog):
    sqlite_ledger.add_classifier(lambda error: 1 / 0)
    sqlite_ledger.add_classifier(
        lambda error: StepError(kind="rate_limit", retry_after=60) if "quota" in str(error) else None
    )
    execution = failure_of(sqlite_ledger, raising(ValueError("quota exceeded")))
    assert (execution.failure.kind, execution.failure.type) == ("rate_limit", "ValueError")
    assert execution.next_rerun_at == minutes(1)
    assert failure_of(sqlite_ledger, raising(ValueError("other"))).failure.kind == "data"
    assert "was passed over" in caplog.text


def test_no_client_is_imported_to_classify_its_errors():
    check = (
        "from rerun_ledger import *; import sys; sys.exit(bool({'httpx', 'requests', 'aiohttp'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
