import json
import os
import re
import signal
from pathlib import Path

import pytest

from rerun_ledger import Flow, Ledger

APP = """
import contextlib, logging, os, signal, sys, threading, time
from rerun_ledger import Flow, Ledger, StepError, presets

orders, refunds = Flow("orders", policy=presets.fixed(1, "0s")), Flow("refunds")
refunds.delay("cool_off", "0s")

@orders.step
def first(ctx):
    if ctx.input == "flaky" and ctx.attempt == 1:
        logging.warning("calling /pay?api_key=abc")
        raise StepError("busy", status=503)
    if ctx.input == "deadly" and ctx.attempt == 1:
        os._exit(3)
    if ctx.input == "signalled":
        signal.raise_signal(signal.SIGTERM)
    if ctx.input == "slow":
        print("inside the step", file=sys.stderr, flush=True)
        while not os.path.exists("go-on"):
            time.sleep(0.01)

@orders.step
def second(ctx):
    pass

together = threading.Barrier(40, timeout=60)
crowded = Flow("orders")
crowded.step(name="meet")(lambda ctx: together.wait())

flows, number = [orders, refunds], 7

def returns_flows():
    return flows

def takes_ledger(ledger):
    ledger.register(orders)

def returns_ledger():
    ledger = Ledger(os.environ["RERUN_LEDGER_DB"])
    ledger.register(orders)
    return ledger

class SignalledAsItStarts(Ledger):
    @contextlib.contextmanager
    def worker(self, *arguments, **options):
        with super().worker(*arguments, **options) as worker:
            signal.raise_signal(signal.SIGTERM)
            yield worker

def signalled_as_it_starts():
    return SignalledAsItStarts(os.environ["RERUN_LEDGER_DB"])
"""


@pytest.fixture(autouse=True)
def app():
    Path("app.py").write_text(APP)
    Path("opened.py").write_text("import app\nledger = app.returns_ledger()")
    Path("broken.py").write_text("\n\nsettings = {}['KEY']")


def ledger_with(url, *inputs):
    """It knows the flow's name and none of its code, as a process that only starts executions does."""
    with Ledger(url) as ledger:
        flow = Flow("orders")
        flow.delay("placeholder", "0s")
        ledger.register(flow)
        ledger.start_many("orders", inputs, inputs)
    return Ledger(url)


def read_until(process, words):
    for line in process.stderr:
        if words in line:
            return line
    pytest.fail(f"The worker ended with {process.wait()} before it said {words!r}.")


def pid_of_next_worker(process):
    return int(re.search(r"\[(\d+)\]", read_until(process, "Working for"))[1])


@pytest.mark.parametrize(
    "target", ["app:flows", "app.py:returns_flows", "app:takes_ledger", "app:returns_ledger", "opened:ledger"]
)
def test_a_target_is_flows_a_ledger_or_a_function_of_either(spawn, sqlite_url, target):
    with ledger_with(sqlite_url, "fine") as ledger:
        process = spawn("worker", target, "--drain", "--quiet", "--db", sqlite_url)
        assert (process.stderr.read(), process.wait()) == ("", 0)
        assert list(ledger.get("fine").outputs) == ["first", "second"]


@pytest.mark.parametrize("options", ["", "--processes 2"])
def test_threads_sets_how_many_sync_steps_run_at_once(spawn, sqlite_url, options):
    with ledger_with(sqlite_url, *map(str, range(40))) as ledger:
        process = spawn("worker", "app:crowded", "--drain", "--threads", "40", "--db", sqlite_url, *options.split())
        process.stderr.read()
        assert (process.wait(), len(ledger.list(status="succeeded"))) == (0, 40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("app", "MODULE:ATTR"),
        ("apps:orders", "No module named 'apps'"),
        ("app:order", "Did you mean 'orders'"),
        ("app:number", "must be a Flow"),
        ("broken:flow --processes 3", "broken.py, line 3: KeyError"),
        ("app:orders --grace soon", "--grace: expected a duration"),
    ],
)
def test_a_mistake_is_told_once_and_creates_no_ledger(spawn, arguments, message):
    process = spawn("worker", *arguments.split())
    [line] = process.stderr.readlines()
    assert message in line
    assert process.wait() == 2
    assert not Path("rerun-ledger.db").exists()


def test_failures_and_decisions_are_logged_as_they_happen_and_a_start_wakes_the_worker(spawn, cli, url):
    process = spawn("worker", "app:orders", "--db", url, "--json")
    read_until(process, "Working for")
    cli("start", "orders", '"flaky"', "--id", "order-1", "--db", url)
    assert json.loads(read_until(process, "calling"))["message"] == "calling /pay?api_key=***"
    failure = json.loads(read_until(process, "order-1"))["message"]
    assert failure.startswith('order-1: Step "first" answered 503.\nStepError\n') and failure.endswith("in first")
    assert json.loads(read_until(process, "order-1"))["message"].startswith("order-1: Rerun 1 of 1 is due now")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0


@pytest.mark.parametrize("options", ["", "--drain", "--processes 2"])
def test_sigterm_lets_the_step_finish_and_hands_the_attempt_back(spawn, sqlite_url, options):
    with ledger_with(sqlite_url, "slow") as ledger:
        process = spawn("worker", "app:orders", "--db", sqlite_url, "--grace", "2m", *options.split())
        read_until(process, "inside the step")
        process.terminate()
        read_until(process, "Stopping")
        process.terminate()  # A service manager may send it to every process, and so twice.
        with pytest.raises(TimeoutError):
            ledger.wait("slow", timeout=1)
        Path("go-on").touch()
        assert process.wait() == 0
        execution = ledger.get("slow")
        assert (execution.status, list(execution.outputs), ledger.why("slow")) == ("queued", ["first"], [])


def test_a_signal_as_the_worker_starts_stops_it_like_any_other(spawn, sqlite_url):
    process = spawn("worker", "app:signalled_as_it_starts", "--db", sqlite_url)
    read_until(process, "Stopping")
    read_until(process, "Stopped.")
    assert process.wait() == 0


def test_a_signal_that_a_steps_thread_receives_stops_the_worker(spawn, cli, sqlite_url):
    process = spawn("worker", "app:orders", "--db", sqlite_url)
    read_until(process, "Working for")
    cli("start", "orders", '"signalled"', "--db", sqlite_url)
    read_until(process, "Stopping")
    assert process.wait() == 0


def test_a_step_that_outlasts_the_grace_period_is_handed_back_unfinished(spawn, sqlite_url):
    with ledger_with(sqlite_url, "slow") as ledger:
        process = spawn("worker", "app:orders", "--db", sqlite_url, "--grace", "0.1")
        read_until(process, "inside the step")
        process.terminate()
        assert process.wait() == 0
        assert (ledger.timeline("slow")[-1].event, ledger.get("slow").outputs) == ("AttemptHandedBack", {})


@pytest.mark.parametrize("processes", [1, 2])
def test_a_second_ctrl_c_does_not_wait(spawn, sqlite_url, processes):
    with ledger_with(sqlite_url, "slow"):
        process = spawn("worker", "app:orders", "--db", sqlite_url, "--grace", "1h", "--processes", processes)
        read_until(process, "inside the step")
        process.send_signal(signal.SIGINT)
        read_until(process, "Stopping")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


def test_a_process_that_a_step_kills_is_replaced_and_its_attempt_recovered(spawn, url):
    with ledger_with(url, "deadly") as ledger:
        process = spawn("worker", "app:orders", "--db", url, "--processes", 2, "--lease", "2s", "--drain")
        assert "exited with 3. Another starts" in process.stderr.read()
        assert process.wait() == 0
        assert [attempt.kind for attempt in ledger.get("deadly").attempts][:2] == ["initial", "recovery"]
        assert ledger.get("deadly").status == "succeeded"


def test_a_killed_child_is_replaced_and_none_outlives_a_killed_supervisor(spawn, sqlite_url):
    process = spawn("worker", "app:orders", "--db", sqlite_url, "--processes", 2)
    first, second = pid_of_next_worker(process), pid_of_next_worker(process)
    os.kill(first, signal.SIGKILL)
    third = pid_of_next_worker(process)
    process.kill()
    rest = process.stderr.read()  # It ends when every process that shares the pipe has.
    assert f"[{second}] Stopped." in rest
    assert f"[{third}] Stopped." in rest


@pytest.mark.parametrize("processes", ["1", "2"])
def test_a_worker_registers_its_flows_in_the_name_that_it_is_given(spawn, sqlite_url, processes):
    process = spawn("worker", "app:flows", "--drain", "--by", "deploy-7", "--processes", processes, "--db", sqlite_url)
    assert process.wait() == 0
    with Ledger(sqlite_url) as ledger:
        assert {each.by for name in ledger.flow_names() for each in ledger.flow_history(name)} == {"deploy-7"}
