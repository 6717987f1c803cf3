"""Errors of real clients, SDKs and drivers, against servers on loopback."""

import errno
import json
import smtplib
import socket
import ssl
import struct
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import xmlrpc.client
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import aiohttp
import botocore.config
import botocore.exceptions
import botocore.session
import httpx
import httpx2
import openai
import psycopg
import pytest
import requests
import sqlalchemy
import stripe
import urllib3
from pydantic import TypeAdapter
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from rerun_ledger import ErrorRule, Flow, InvalidArgument, StepError, presets
from support.scenes import PATIENCE, minutes

REFUSAL = b'{"error": {"message": "No", "type": "card_error"}}'
PAGES = {
    "outage": (503, "text/html", b"<h1>Back soon</h1>"),
    "portal": (200, "text/html", b"<h1>Sign in</h1>"),
    "half": (200, "application/json", b'{"total": '),
    "half-a-character": (200, "application/json", '{"name": "é'.encode()[:-1]),
    "throttled": (400, "application/json", b'{"__type": "ThrottlingException"}'),
}


class Misbehaving(BaseHTTPRequestHandler):
    def do_GET(self):
        act = self.path.split("/")[1]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if act.isdigit() or act in PAGES:
            status, type, body = PAGES.get(act) or (act, "application/json", REFUSAL)
            head = f"HTTP/1.1 {status} No\r\nretry-after: 120\r\nContent-Type: {type}\r\nContent-Length: {len(body)}"
            self.wfile.write(f"{head}\r\n\r\n".encode() + body)
        if act == "garbled":
            self.wfile.write(b"\x00\x01 this is not HTTP\r\n\r\n")
        if act in ("cut", "stall"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
        if act in ("silent", "stall"):
            self.rfile.read()  # Until the client gives up.
        if act == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    do_POST = do_GET


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield not_listening.getsockname()[1]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(stripe, "enable_telemetry", False)


def with_httpx(url, timeout, library=httpx):
    library.get(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


def with_httpx2(url, timeout):
    with_httpx(url, timeout, httpx2)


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


def with_urllib3(url, timeout):
    with urllib3.PoolManager() as pool:
        pool.request("GET", url, timeout=timeout, retries=1)


def with_stripe(url, timeout):
    options = {"base_addresses": {"api": url}, "http_client": stripe.RequestsClient(timeout=timeout)}
    stripe.StripeClient("sk_test_dummy", max_network_retries=0, **options).v1.charges.create({"amount": 5})


def with_openai(url, timeout):
    with openai.OpenAI(api_key="dummy", base_url=url, timeout=timeout, max_retries=0) as client:
        client.models.list()


AWS = botocore.session.Session()


def with_botocore(url, timeout):
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": 1}, proxies={})
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    AWS.create_client("dynamodb", "us-east-1", endpoint_url=url, config=config, **keys).list_tables()


RAISE_FOR_STATUS = [with_httpx, with_httpx2, with_requests, with_aiohttp, with_urllib]
SDKS = [with_stripe, with_openai, with_botocore]


def failure_of(ledger, step, **options):
    flow = Flow("orders", policy=presets.default())
    flow.step(step, name="call", **options)
    ledger.register(flow)
    id = ledger.start("orders")
    ledger.drain()
    return ledger.get(id)


def raising(error):
    def step(ctx):
        raise error

    return step


def caused(error, cause):
    error.__cause__ = cause
    return error


def made_up(name, base=Exception, **attributes):
    """An error of an SDK that the ledger has never heard of."""
    return type(name, (base,), attributes)()


@pytest.mark.parametrize("get", [*RAISE_FOR_STATUS, with_urllib3, *SDKS])
class TestEachClient:
    def test_a_refused_connection(self, sqlite_ledger, get, closed_port):
        url = f"http://127.0.0.1:{closed_port}"
        assert failure_of(sqlite_ledger, lambda ctx: get(url, PATIENCE)).failure.kind == "connection"

    @pytest.mark.parametrize("path", ["reset", "closed", "cut", "garbled"])
    def test_a_broken_connection(self, sqlite_ledger, server, get, path):
        assert failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{path}", PATIENCE)).failure.kind == "connection"

    def test_a_name_that_does_not_resolve(self, sqlite_ledger, get, monkeypatch):
        def no_such_name(*_, **__):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

        monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
        failure = failure_of(sqlite_ledger, lambda ctx: get("http://gateway.invalid/", PATIENCE)).failure
        assert failure.kind == "connection" and "not known" in failure.traceback
        assert "not known" in failure.message or get in SDKS

    @pytest.mark.parametrize("path", ["silent", "stall"])
    def test_a_timeout(self, sqlite_ledger, server, get, path):
        assert failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{path}", 0.1)).failure.kind == "timeout"


@pytest.mark.parametrize("get", [*RAISE_FOR_STATUS, *SDKS])
@pytest.mark.parametrize(
    ("status", "due_at"), [(429, minutes(2)), (503, minutes(2)), (400, None), (402, None), (403, None), (404, None)]
)
def test_a_status_with_retry_after(sqlite_ledger, server, get, status, due_at):
    execution = failure_of(sqlite_ledger, lambda ctx: get(f"{server}/{status}", PATIENCE))
    assert (execution.failure.kind, execution.failure.status, execution.next_rerun_at) == ("http", status, due_at)


@pytest.mark.parametrize("get", [with_httpx2, *SDKS])
def test_a_status_is_read_from_a_cause(sqlite_ledger, server, get):
    def step(ctx):
        try:
            get(f"{server}/402", PATIENCE)
        except Exception as error:
            raise RuntimeError("could not charge") from error

    execution = failure_of(sqlite_ledger, step)
    assert (execution.status, execution.failure.status, execution.failure.type) == ("failed", 402, "RuntimeError")


def with_retrying_requests(url):
    with requests.Session() as session:
        retry = urllib3.Retry(0, status_forcelist=[503], respect_retry_after_header=False)
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        session.get(url)


@pytest.mark.parametrize("get", [with_retrying_requests, lambda url: xmlrpc.client.ServerProxy(url).ping()])
def test_a_status_is_read_where_there_is_no_response(sqlite_ledger, server, get):
    failure = failure_of(sqlite_ledger, lambda ctx: get(f"{server}/503")).failure
    assert (failure.kind, failure.status) == ("http", 503)


def test_a_wait_in_milliseconds_is_read(sqlite_ledger):
    error = made_up("RateLimitError", status_code=429, headers={"Retry-After-Ms": "120000"})
    assert failure_of(sqlite_ledger, raising(error)).next_rerun_at == minutes(2)


def test_an_error_that_was_dealt_with_is_no_cause(sqlite_ledger, server):
    def step(ctx):
        try:
            with_httpx(f"{server}/404", PATIENCE)
        except httpx.HTTPStatusError:
            raising(RuntimeError("the fallback is busy"))(ctx)

    execution = failure_of(sqlite_ledger, step)
    assert (execution.status, execution.failure.kind, execution.failure.status) == ("scheduled", "unknown", None)


def test_a_steps_own_rule_matches_an_sdks_status(sqlite_ledger, server):
    rules = [ErrorRule(statuses=[429], retries=1, wait="5m")]
    execution = failure_of(sqlite_ledger, lambda ctx: with_openai(f"{server}/429", PATIENCE), on_error=rules)
    assert (execution.decision.reason, execution.next_rerun_at) == ("step_rule", minutes(5))


def test_throttling_that_aws_sends_as_a_400_is_rerun(sqlite_ledger, server):
    execution = failure_of(sqlite_ledger, lambda ctx: with_botocore(f"{server}/throttled", PATIENCE))
    assert (execution.failure.kind, execution.next_rerun_at) == ("rate_limit", minutes(2))


async def json_by_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return await response.json()


JSON_READERS = {
    "aiohttp": json_by_aiohttp,
    "httpx": lambda url: httpx.get(url, verify=False).json(),
    "requests": lambda url: requests.get(url).json(),
    "urllib3": lambda url: urllib3.request("GET", url, retries=False).json(),
    "json": lambda url: json.loads(httpx.get(url, verify=False).content),
    "pydantic": lambda url: TypeAdapter(dict).validate_json(httpx.get(url, verify=False).content),
}


@pytest.mark.parametrize("reader", JSON_READERS)
@pytest.mark.parametrize("page", ["outage", "portal", "half", "half-a-character"])
def test_a_reply_that_is_not_the_json_expected_is_rerun(sqlite_ledger, server, reader, page):
    execution = failure_of(sqlite_ledger, lambda ctx: JSON_READERS[reader](f"{server}/{page}"))
    known = ("http", 503) if (reader, page) == ("aiohttp", "outage") else ("unknown", None)
    assert (execution.status, execution.failure.kind, execution.failure.status) == ("scheduled", *known)


@pytest.mark.parametrize(
    "connect",
    [
        lambda port: Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0)).ping(),
        lambda port: psycopg.connect(host="127.0.0.1", port=port),
        lambda port: sqlalchemy.create_engine(f"postgresql+psycopg://127.0.0.1:{port}/shop").connect(),
    ],
    ids=["redis", "psycopg", "sqlalchemy"],
)
def test_a_drivers_refused_connection(sqlite_ledger, closed_port, connect):
    assert failure_of(sqlite_ledger, lambda ctx: connect(closed_port)).failure.kind == "connection"


@pytest.mark.parametrize(
    ("query", "kind"),
    [
        ("SELECT pg_terminate_backend(pg_backend_pid())", "connection"),
        ("SELECT pg_sleep(60)", "timeout"),
        ("SELECT * FROM missing", "unknown"),
        ("DO $$ BEGIN RAISE deadlock_detected; END $$", "unknown"),
    ],
)
def test_a_database_error_is_known_by_its_sqlstate(sqlite_ledger, postgres_url, query, kind):
    def step(ctx):
        url = sqlalchemy.make_url(postgres_url).set(drivername="postgresql", query={})
        with psycopg.connect(url.render_as_string(hide_password=False)) as connection:
            if kind == "timeout":
                connection.execute("SET statement_timeout = 100")
            connection.execute(query)

    assert failure_of(sqlite_ledger, step).failure.kind == kind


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
        (ExceptionGroup("tasks", [RuntimeError(), ExceptionGroup("more", [StepError(status=429)])]), "http", 429),
        (caused(RuntimeError(), ExceptionGroup("tasks", [caused(RuntimeError(), TimeoutError())])), "timeout", None),
        (AttributeError(), "data", None),
        (IndexError(), "data", None),
        (NameError(), "data", None),
        (ZeroDivisionError(), "data", None),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"), "data", None),
        (botocore.exceptions.ParamValidationError(report="no bucket"), "data", None),
        (ssl.SSLCertVerificationError(), "connection", None),
        (caused(ValueError(), ConnectionError()), "data", None),
        (RuntimeError("wrapped", ConnectionError()), "connection", None),
        (made_up("AcmeError", status_code=402), "http", 402),
        (made_up("AcmeError", ValueError, response=SimpleNamespace(status_code=503)), "http", 503),
        (made_up("AcmeError", resp=SimpleNamespace(status=403)), "http", 403),
        (made_up("AcmeError", status=404, uri="/orders"), "http", 404),
        (made_up("AcmeError", code=HTTPStatus.CONFLICT), "http", 409),
        (made_up("ApiException", status=422), "http", 422),
        (made_up("AcmeConnectionError"), "connection", None),
        (made_up("AcmeTimeoutError"), "timeout", None),
        (made_up("OperationalError", args=(2006, "MySQL server has gone away")), "connection", None),
        (made_up("OperationalError", args=("no such table",)), "unknown", None),
        (made_up("OrderError", status=404), "unknown", None),
        (made_up("OrderError", status="declined", headers={}), "unknown", None),
        (made_up("ApiError", code=401), "unknown", None),
        (made_up("AcmeError", status_code=200), "unknown", None),
        (made_up("AcmeError", status_code=40001), "unknown", None),
        (made_up("AcmeError", response=property(lambda self: 1 / 0)), "unknown", None),
        (smtplib.SMTPResponseException(450, "Try again later"), "unknown", None),
        (subprocess.CalledProcessError(404, "sync"), "unknown", None),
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


def test_an_unknown_sdks_retry_after_is_read(sqlite_ledger):
    for carried in ({"headers": {"RETRY-AFTER": "120"}}, {"retry_after": 120}, {"retry_after": 120.0}):
        error = made_up("AcmeError", status_code=429, **carried)
        assert failure_of(sqlite_ledger, raising(error)).next_rerun_at == minutes(2)


def test_causes_in_a_circle_end(sqlite_ledger):
    first = RuntimeError()
    assert failure_of(sqlite_ledger, raising(caused(first, caused(RuntimeError(), first)))).failure.kind == "unknown"


FINAL = StepError("charged, but not confirmed", status=503, retryable=False)


@pytest.mark.parametrize(
    "error", [FINAL, caused(RuntimeError(), FINAL), ExceptionGroup("tasks", [ConnectionError(), FINAL])], ids=repr
)
def test_an_error_that_forbids_a_rerun_gets_none(sqlite_ledger, error):
    execution = failure_of(sqlite_ledger, raising(error))
    assert (execution.status, execution.decision.reason, execution.failure.status) == ("failed", "not_retryable", 503)


def test_a_classifier_is_asked_about_causes_and_can_forbid_a_rerun(sqlite_ledger):
    sqlite_ledger.add_classifier(lambda error: FINAL if isinstance(error, ConnectionError) else None)
    assert failure_of(sqlite_ledger, raising(caused(RuntimeError(), ConnectionError()))).status == "failed"


def test_retryable_is_true_or_false():
    with pytest.raises(InvalidArgument, match="retryable must be True or False"):
        StepError("no", retryable="false")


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
    clients = {"httpx", "httpx2", "requests", "urllib3", "aiohttp", "stripe", "openai", "botocore", "redis", "psycopg"}
    check = f"from rerun_ledger import *; import sys; sys.exit(bool({clients} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
