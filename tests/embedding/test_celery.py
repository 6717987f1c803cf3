import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue

import kombu
import pytest
from celery import Celery
from redis import Redis

from rerun_ledger import Flow, Goto, InvalidArgument, Ledger, StoreUnavailable
from rerun_ledger.adapters.celery import dispatcher
from rerun_ledger.celery import CeleryEngine
from rerun_ledger.domain.execution import attempts
from support import servers
from support.flows import Script, reasons
from support.recipients import SECRET, Webhook
from support.servers import eventually

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture
def ledger(url):
    with Ledger(url) as ledger:
        yield ledger


@pytest.fixture
def queue():
    return f"hints-{uuid.uuid4().hex}"


@pytest.fixture
def worker(url, ledger, redis, queue, tmp_path):
    @contextmanager
    def running(*options, lease=30, **settings):
        settings = {"BROKER": redis.url, "LEDGER": url, "QUEUE": queue, "LEASE": str(lease)} | settings
        command = [sys.executable, "-m", "celery", "-A", "celery_host", "worker", "-c", "2", "--without-mingle"]
        env = os.environ | settings | {"PYTHONPATH": str(Path(__file__).parent)}
        known = ledger.workers()
        with subprocess.Popen([*command, *options], env=env, cwd=tmp_path, process_group=0) as process:
            try:
                eventually(lambda: {each.id for each in ledger.workers()} - {each.id for each in known})
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    yield running
    with Redis.from_url(redis.url) as broker:
        broker.flushdb()


def is_idle(redis):
    with Celery(broker=redis.url, set_as_current=False) as app:
        return list((app.control.inspect(limit=1).active() or {}).values()) == [[]]


def calls(tmp_path):
    return sorted((tmp_path / "calls").read_text().split())


@pytest.mark.parametrize(
    ("url", "pool"), [("sqlite", "prefork"), ("postgres", "prefork"), ("sqlite", "threads")], indirect=["url"]
)
def test_celery_workers_run_attempts_and_their_reruns_and_stop_cleanly(
    ledger, worker, host, redis, queue, tmp_path, pool
):
    with worker("--pool", pool) as process:
        ids = ledger.start_many("orders", [None] * 20)
        with host.begin() as connection:
            ids.append(ledger.start("orders", "fail", within=connection))
        executions = [ledger.wait(id, 60) for id in ids]
        with Redis.from_url(redis.url) as broker:  # Celery can linger 30 s if a task ends just as it stops.
            eventually(lambda: not broker.exists(queue, "unacked") and is_idle(redis))
        process.terminate()
        assert process.wait(60) == 0
    assert {each.outputs["notify"] for each in executions} == {"sent"}
    assert (calls(tmp_path), reasons(ledger, ids[-1])) == (sorted(ids), ["retryable_error"])
    assert (process.pid in {each.outputs["fetch"] for each in executions}) == (pool == "threads")
    assert ledger.workers() == [] and ledger.verify().ok


@on_sqlite
def test_a_paused_flow_waits_until_it_is_resumed(ledger, worker, tmp_path):
    with worker():
        ledger.pause_flow("orders")
        id = ledger.start("orders")
        eventually(lambda: reasons(ledger, id) == ["flow_paused"])
        assert not (tmp_path / "calls").exists()
        ledger.resume_flow("orders")
        assert ledger.wait(id, 60).status == "succeeded"


@on_sqlite
def test_a_worker_sends_alerts(ledger, worker):
    with Webhook() as hook, worker(RERUN_LEDGER_ALERT_TO=hook.url):
        ledger.switch_off("orders")
        eventually(lambda: hook.messages)
    assert hook.titles == ["1 switched off"]


def test_a_bad_alert_url_stops_the_worker_from_starting(sqlite_url, tmp_path):
    settings = {"BROKER": "memory://", "LEDGER": sqlite_url, "QUEUE": "q", "LEASE": "30"}
    env = os.environ | settings | {"PYTHONPATH": str(Path(__file__).parent), "RERUN_LEDGER_ALERT_TO": SECRET}
    command = [sys.executable, "-m", "celery", "-A", "celery_host", "worker"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Alert URL 1 is not one" in done.stderr and SECRET not in done.stderr


@on_sqlite
def test_a_killed_child_is_recovered_while_a_step_longer_than_the_lease_is_not(ledger, worker, tmp_path):
    with worker(lease=3):
        ids = ledger.start_many("orders", ["die", 5], ["dies", "slow"])
        assert [ledger.wait(id, 60).status for id in ids] == ["succeeded"] * 2
    assert ([reasons(ledger, id) for id in ids], calls(tmp_path)) == ([["worker_lost"], []], ids)


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_the_next_worker_recovers_what_a_killed_one_held(ledger, worker, tmp_path):
    with worker(lease=2):
        ledger.start("orders", "hang", id="order-1")
        eventually((tmp_path / "hanging").exists)
    with worker(lease=2):
        assert ledger.wait("order-1", 60).status == "succeeded"
    assert (reasons(ledger), calls(tmp_path)) == (["worker_lost"], ["order-1"])


@on_sqlite
def test_celerys_soft_time_limit_is_a_timeout_of_the_step(ledger, worker, queue):
    with worker("-Q", queue, SOFT_LIMIT="2"):
        ledger.start("orders", "hang", id="order-1")
        assert ledger.wait("order-1", 60).status == "succeeded"
    assert [(each.facts["step"], each.facts["error"]) for each in ledger.why("order-1")] == [("charge", "timeout")]


@pytest.fixture
def engine(ledger, redis, queue):
    with Celery(broker=redis.url, set_as_current=False) as app:
        yield CeleryEngine(ledger, app, queue=queue, max_hints=5)


def test_hints_match_the_work_are_bounded_and_are_sent_again_when_lost(ledger, engine, redis, queue, monkeypatch):
    rounds, count_work = [], dispatcher.Dispatcher._count_work
    monkeypatch.setattr(dispatcher.Dispatcher, "_count_work", lambda self: rounds.append(1) or count_work(self))
    monkeypatch.setattr(dispatcher, "ROUND_SECONDS", 0.005)

    def hints():
        rounds.clear()
        eventually(lambda: len(rounds) > 5)
        return broker.llen(queue)

    ledger.register(Script().flow)
    foreign = Flow("foreign")
    foreign.use("elsewhere")
    ledger.save_flow(foreign, 0)
    ledger.start("foreign")
    with Redis.from_url(redis.url) as broker, engine.dispatcher():
        assert hints() == 0
        ledger.start_many("orders", [1, 2])
        assert hints() == 2
        ledger.start_many("orders", range(50))
        assert hints() == 5
        broker.flushdb()
        assert hints() == 5
        ledger.pause()
        hints()
        broker.flushdb()
        assert hints() == 0
    assert {each.status for each in ledger.list()} == {"queued"}


@on_sqlite
def test_hints_go_on_after_the_broker_restarts(ledger, queue, caplog, monkeypatch, redis):
    monkeypatch.setattr(dispatcher, "_PAUSE_AFTER_ERROR_SECONDS", 0.01)
    ledger.register(Script().flow)
    ledger.start("orders")
    server = servers.Redis()
    with Celery(broker=server.url, set_as_current=False) as app, CeleryEngine(ledger, app, queue=queue).dispatcher():
        for _ in range(2):
            caplog.clear()
            eventually(lambda: "Could not send hints" in caplog.text)
            with server, Redis.from_url(server.url) as broker:
                assert eventually(lambda broker=broker: broker.llen(queue)) == 1


QUORUM = {"x-queue-type": "quorum"}


@on_sqlite
@pytest.mark.parametrize("names_queue", [False, True], ids=["plain worker", "worker with -Q"])
@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"task_queue_max_priority": 5}, {"x-max-priority": 5}),
        ({"task_create_missing_queue_type": "quorum", "task_create_missing_queue_exchange_type": "topic"}, QUORUM),
        ({"task_queues": {"QUEUE": {"exchange": "own", "queue_arguments": QUORUM}}}, QUORUM),
    ],
    ids=["priority", "quorum by default", "quorum by name"],
)
def test_a_dispatcher_and_a_worker_declare_the_queue_as_the_app_defines_it(
    ledger, worker, rabbitmq, queue, settings, arguments, names_queue
):
    settings = json.dumps(settings | {"task_default_queue": "default-QUEUE"}).replace("QUEUE", queue)
    ledger.register(Script().flow)
    with Celery(broker=rabbitmq.url, set_as_current=False) as app, app.connection() as broker:
        app.conf.update(json.loads(settings))
        # RabbitMQ refuses whoever then declares it with other arguments.
        declared = kombu.Queue(queue, queue_arguments=arguments).bind(broker.default_channel)
        declared.queue_declare()
        id = ledger.start("orders")
        with CeleryEngine(ledger, app, queue=queue).dispatcher():
            eventually(lambda: declared.queue_declare().message_count, 20)
    with worker(*(["-Q", queue] if names_queue else []), BROKER=rabbitmq.url, SETTINGS=settings):
        assert ledger.wait(id, 60).status == "succeeded"


def test_a_task_keeps_a_steps_result_through_an_outage(ledger, engine, monkeypatch):
    flow, calls, writer = Flow("orders"), [], ledger._core.runtime.writer
    submit = writer.submit

    def fail_once(*_):
        monkeypatch.setattr(writer, "submit", submit)
        raise StoreUnavailable("no answer")

    flow.step(name="charge")(lambda ctx: calls.append(1) or monkeypatch.setattr(writer, "submit", fail_once))
    ledger.register(flow)
    id = ledger.start("orders")
    engine.task()
    assert (ledger.get(id).status, calls) == ("succeeded", [1])


def test_a_task_whose_claim_was_recovered_elsewhere_tells_its_step_to_stop(url, clock, redis):
    flow, told = Flow("orders"), Queue()
    with Ledger(url, clock=clock, lease=0.3) as ledger, Celery(broker=redis.url, set_as_current=False) as app:

        @flow.step
        def charge(ctx):
            ledger.pause()
            ledger._core.submit(
                lambda work: attempts.lose(work, work.execution("order-1"), work.flow("orders")), "test"
            )
            told.put(ctx.sleep(60))

        ledger.register(flow)
        ledger.start("orders", id="order-1")
        assert CeleryEngine(ledger, app).task() == 1
        assert told.get(timeout=60) and ledger.get("order-1").outputs == {}


def test_a_duplicate_hint_runs_nothing_twice(ledger, engine):
    script = Script()
    ledger.register(script.flow)
    id = ledger.start("orders")
    assert [engine.task() for _ in range(2)] == [1, 0]
    assert (script.calls, ledger.get(id).status) == (["fetch", "charge", "notify"], "succeeded")


def test_background_steps_loops_routes_and_timeouts_work_inside_a_task(ledger, engine):
    flow = Flow("orders")
    flow.step(name="stream", background=True)(lambda ctx: iter([1, 2]))
    flow.step(name="read", needs=["stream"])(lambda ctx: Goto("double", list(ctx.outputs["stream"])))
    flow.step(name="passed")(lambda ctx: 1 / 0)
    flow.step(name="double", for_each=lambda ctx: ctx.outputs["read"])(lambda ctx: ctx.item * 2)
    flow.step(name="hang", timeout=0.01)(lambda ctx: ctx.sleep(60))
    ledger.register(flow)
    id = ledger.start("orders")
    engine.task()
    assert (ledger.get(id).outputs["double"], ledger.get(id).failure.kind) == ([2, 4], "timeout")


@on_sqlite
def test_bad_settings_are_refused(ledger):
    for arguments in ({"ledger": "sqlite:///ledger.db"}, {"max_hints": 0}, {"queue": ""}):
        with pytest.raises(InvalidArgument):
            CeleryEngine(**{"ledger": ledger, "app": Celery(set_as_current=False), **arguments})


def test_celery_workers_run_parallel_items_children_signals_and_undo_steps(ledger, worker):
    with worker():
        shipped, undone = ledger.start_many("saga", [None, None])
        ledger.signal(shipped, "paid", 1)
        eventually(lambda: ledger.get(undone).waiting_for == "paid")
        ledger.signal(undone, "paid", 0)
        assert [ledger.wait(id, 60).status for id in (shipped, undone)] == ["succeeded", "undone"]
    outputs = ledger.get(shipped).outputs
    assert (outputs["reserve"], [each["notify"] for each in outputs["orders"]]) == ([0, 1, 2, 3, 4], ["sent"] * 3)
    assert [each.payload for each in ledger.timeline(undone) if each.event == "StepUndone"] == [4, 3, 2, 1, 0]
    assert ledger.verify().problems == []
