"""What is kept of a failure, and what reaches the log."""

import asyncio
import logging
import socket
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from rerun_ledger import Flow, Ledger, StepError, presets
from rerun_ledger.projections.views.records import traceback_in
from rerun_ledger.scheduler.writing import commit_log
from support.scenes import PATIENCE

log = logging.getLogger("shop")
KEY = "k3y" + "0fTheShop"


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def failure_of(ledger, step, input=None, id=None, **options):
    flow = Flow("orders", policy=presets.fixed(0, 0))
    flow.step(step, name="call", **options)
    ledger.register(flow)
    id = ledger.start("orders", input, id=id)
    ledger.drain()
    return ledger.get(id).failure


def fail(error):
    raise error


def test_the_users_frames_are_kept_and_the_librarys_folded(ledger, caplog):
    def fetch_price(url):
        return httpx.get(url, trust_env=False, verify=False)

    def quote(ctx):
        return fetch_price(ctx.input)

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        failure = failure_of(ledger, quote, f"http://127.0.0.1:{not_listening.getsockname()[1]}")
    assert failure.traceback.splitlines()[1:6] == [
        f'  File "{__file__}", line {quote.__code__.co_firstlineno + 1}, in quote',
        "    return fetch_price(ctx.input)",
        f'  File "{__file__}", line {fetch_price.__code__.co_firstlineno + 1}, in fetch_price',
        "    return httpx.get(url, trust_env=False, verify=False)",
        "  … through httpx, contextlib",
    ]
    assert "Caused by httpcore.ConnectError" in failure.traceback
    assert all(each in caplog.text for each in ("httpx.ConnectError", "in quote", "in fetch_price"))


def test_an_application_that_is_itself_installed_keeps_its_frames(ledger):
    code = "def step(ctx): inner()\ndef inner(): innermost()\ndef innermost(): raise OSError"
    exec(compile(code, "/app/site-packages/shop.py", "exec"), shop := {"__name__": "shop"})
    traceback = failure_of(ledger, shop["step"]).traceback
    assert [line.split()[-1] for line in traceback.splitlines()] == ["OSError", "step", "inner", "innermost"]


def test_causes_notes_and_group_members_are_kept(ledger):
    async def reserve():
        try:
            fail(KeyError("sku"))
        except KeyError as error:
            error.add_note("in warehouse 7")
            raise RuntimeError("cannot reserve") from error

    async def charge():
        raise ConnectionError("gateway down")

    async def step(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(reserve())
            group.create_task(charge())

    traceback = failure_of(ledger, step).traceback
    told = ["1 of 2: RuntimeError: cannot reserve", "in reserve", "Caused by KeyError: 'sku'", "Note: in warehouse 7"]
    places = [traceback.index(each) for each in [*told, "2 of 2: ConnectionError: gateway down", "in charge"]]
    assert places == sorted(places)


def test_a_traceback_is_bounded_and_keeps_the_first_cause(ledger):
    error = KeyError("the root")
    for _ in range(5000):
        cause, error = error, RuntimeError("x" * 5000)
        error.__cause__ = cause
    traceback = failure_of(ledger, lambda ctx: fail(error)).traceback
    assert len(traceback) < 10_000 and traceback.endswith("Caused by KeyError: 'the root'")

    group = OSError("x" * 5000)
    for _ in range(2000):
        group = ExceptionGroup("tasks" * 300, [group] * 50)
    assert len(failure_of(ledger, lambda ctx: fail(group)).traceback) < 20_100

    def recurse(ctx):
        recurse(ctx)

    assert failure_of(ledger, recurse).traceback.count("in recurse") == 30


def test_a_timeout_shows_where_the_step_stood(ledger, clock):
    release = threading.Event()

    def wait_for_the_bank(ctx):
        log.warning("asking the bank")
        clock.advance("2h")
        release.wait(PATIENCE)

    try:
        failure = failure_of(ledger, wait_for_the_bank, timeout="1h")
    finally:
        release.set()
    assert "in wait_for_the_bank" in failure.traceback.splitlines()[1]
    assert failure.logs == ("WARNING [shop] asking the bank",)


def test_a_loop_names_its_item(ledger, caplog):
    assert failure_of(ledger, lambda ctx: 1 / ctx.item, for_each=lambda ctx: [4, 2, 0, 1]).item == 2
    assert 'Step "call" (item 3) hit a data error' in caplog.text
    assert failure_of(ledger, lambda ctx: 1 / 0).item is None


def test_a_failure_of_format_1_shows_its_frames():
    detail = {"type": "KeyError", "message": "'sku'", "frames": ["shop.py:3 in ship", "shop.py:9 in pack"]}
    assert traceback_in(detail) == "KeyError: 'sku'\n  shop.py:3 in ship\n  shop.py:9 in pack"


def test_a_purge_leaves_none_of_it(ledger, tmp_path):
    def step(ctx):
        log.warning("packing for %s", ctx.input)
        raise RuntimeError("cannot pack") from KeyError(ctx.input)

    failure = failure_of(ledger, step, "Ann Example", "order-1")
    assert "Ann Example" in failure.traceback and "Ann Example" in failure.logs[0]
    ledger.purge("order-1")
    failure = ledger.get("order-1").failure
    assert (failure.traceback, failure.logs) == (None, ())
    assert [file.name for file in tmp_path.iterdir() if b"Ann Example" in file.read_bytes()] == []


def test_no_credential_is_stored(ledger, tmp_path):
    def step(ctx):
        request = httpx.Request("GET", f"https://api.example.com/v1?page=2&api_key={KEY}")
        log.warning("sending %s", {"Authorization": f"Token {KEY}"})
        log.warning("%s postgresql://app:%s@db", "long " * 92, KEY)
        try:
            httpx.Response(401, request=request).raise_for_status()
        except httpx.HTTPStatusError as error:
            error.add_note(f"Cookie: id={KEY}")
            raise ExceptionGroup(f"redis://:{KEY}@cache", [RuntimeError(error), error]) from None

    failure = failure_of(ledger, step)
    assert "/v1?page=2&api_key=***" in failure.traceback and failure.message.startswith("redis://***@cache")
    assert [file.name for file in tmp_path.iterdir() if KEY[:5].encode() in file.read_bytes()] == []


def test_an_engines_report_is_masked(ledger):
    flow = Flow("orders")
    flow.use("charge")
    ledger.save_flow(flow, expected_version=0)
    id, engine = ledger.start("orders"), ledger.engine("node", step_types=["charge"])
    engine.report(engine.claim()[0].token, error=StepError(f"GET /pay?token={KEY}"))
    assert ledger.get(id).failure.message == "GET /pay?token=***"
    assert KEY not in repr(ledger.timeline(id))


class TestThePythonLog:
    def test_it_has_types_and_frames_and_no_text(self, ledger, caplog):
        def bill(ctx):
            raise RuntimeError("a literal") from KeyError(ctx.input)

        with caplog.at_level(logging.DEBUG, "rerun_ledger"):
            failure_of(ledger, bill, "Ann Example")
        assert all(each in caplog.text for each in ("RuntimeError", "in bill", "Caused by KeyError"))
        assert "literal" not in caplog.text and "Ann" not in caplog.text

    @pytest.mark.parametrize("fault", [KeyError, SystemExit])
    def test_so_it_is_when_a_classifier_raises(self, ledger, caplog, fault):
        def sort_out(customer, error):
            raise fault(str(error))

        ledger.add_classifier(partial(sort_out, "Ann Example"))
        assert failure_of(ledger, lambda ctx: fail(TimeoutError(ctx.input)), "Ann Example").kind == "timeout"
        assert fault.__name__ in caplog.text and "in sort_out" in caplog.text
        assert "Ann" not in caplog.text and not any(record.exc_info for record in caplog.records)

    def test_so_it_is_when_an_alerts_callback_raises(self, ledger, caplog):
        with ledger.on_alert(lambda alert: fail(OSError(ledger.get(alert.execution_id).input)), tries=2):
            failure_of(ledger, lambda ctx: 1 / 0, "Ann Example")
        assert "Gave up" in caplog.text and "OSError" in caplog.text and "Ann" not in caplog.text

    def test_the_same_failure_is_a_warning_once_a_minute(self, ledger, caplog, monkeypatch):
        with caplog.at_level(logging.INFO, "rerun_ledger"):
            for seconds, error in [(0, OSError), (59, OSError), (59, RuntimeError), (60, OSError)]:
                monkeypatch.setattr(commit_log, "time", SimpleNamespace(monotonic=partial(float, seconds)))
                failure_of(ledger, lambda ctx, error=error: fail(error()))
        levels = [record.levelname for record in caplog.records if "in fail" in record.message]
        assert levels == ["WARNING", "INFO", "WARNING", "WARNING"]


class TestAStepsLines:
    def test_the_last_are_kept_each_cut_to_length(self, ledger):
        def step(ctx):
            for number in range(100):
                log.warning("line %d", number)
            log.error("x" * 1_000_000)
            raise OSError

        *short, long = failure_of(ledger, step).logs
        assert short == [f"WARNING [shop] line {number}" for number in range(81, 100)]
        assert long.startswith("ERROR [shop] xxx") and len(long) < 600

    def test_steps_that_run_together_each_get_their_own(self, ledger):
        flow, together = Flow("orders", policy=presets.fixed(0, 0)), asyncio.Barrier(3)

        @flow.step
        def earlier(ctx):
            log.warning("an earlier step")

        @flow.step
        async def call(ctx):
            log.warning("%s begins", ctx.execution_id)
            await together.wait()
            await asyncio.to_thread(log.warning, "%s ends", ctx.execution_id)
            raise OSError

        ledger.register(flow)
        ids = ledger.start_many("orders", [1, 2, 3])
        ledger.drain()
        for id in ids:
            assert ledger.get(id).failure.logs == (f"WARNING [shop] {id} begins", f"WARNING [shop] {id} ends")

    def test_a_line_is_as_it_was_logged_and_as_the_hosts_filter_left_it(self, ledger, monkeypatch):
        def redact(record):
            if "card" in record.msg:
                record.msg, record.args = "(redacted)", ()
            return True

        def step(ctx):
            log.warning("card %s", "4242")
            log.warning("basket %s", basket := ["tea"])
            basket.clear()
            log.warning("%d", "not a number")
            log.warning("retrying", exc_info=OSError("busy"))
            log.warning("card %s", "4242")
            raise OSError

        monkeypatch.setattr(log, "filters", [redact])
        monkeypatch.setattr(log, "handlers", [logging.NullHandler()])
        monkeypatch.setattr(log, "propagate", False)
        lines = [line.removeprefix("WARNING [shop] ") for line in failure_of(ledger, step).logs]
        assert lines == ["(redacted)", "basket ['tea']", "%d", "retrying [OSError] busy", "(redacted)"]

    @pytest.mark.parametrize("chained", [True, False])
    def test_a_record_factory_that_the_host_sets_later_works_too(self, ledger, caplog, chained):
        def step(ctx):
            log.warning("once")
            raise OSError

        def with_tenant(*arguments, **options):
            record = (before if chained else logging.LogRecord)(*arguments, **options)
            record.tenant = "acme"
            return record

        failure_of(ledger, step)
        before = logging.getLogRecordFactory()
        logging.setLogRecordFactory(with_tenant)
        try:
            assert failure_of(ledger, step).logs == ("WARNING [shop] once",)
        finally:
            logging.setLogRecordFactory(before)
        assert caplog.records[-1].tenant == "acme"

    def test_they_need_no_set_up_and_the_hosts_logging_is_as_it_was(self, sqlite_url):
        program = f"""
import logging
from rerun_ledger import Flow, Ledger
flow = Flow("orders")
flow.step(name="call")(lambda ctx: logging.getLogger("shop").warning("by last resort") or 1 / 0)
with Ledger({sqlite_url!r}) as ledger:
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    ledger.drain()
print(logging.root.handlers, logging.getLogger("rerun_ledger").handlers, logging.root.level)
logging.basicConfig(format="later: %(message)s")
logging.getLogger("shop").warning("configured")
"""
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        assert done.stdout == "[] [] 30\n"
        assert done.stderr.startswith("by last resort\n") and done.stderr.endswith("later: configured\n")
        with Ledger(sqlite_url) as ledger:
            assert ledger.get("order-1").failure.logs == ("WARNING [shop] by last resort",)
