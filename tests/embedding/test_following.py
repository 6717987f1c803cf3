import queue
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psycopg
import pytest

from rerun_ledger import InvalidArgument, Ledger, Policy, StepError, StoreUnavailable, presets
from rerun_ledger.adapters.following import alerts
from rerun_ledger.adapters.sql.log import recorder
from support.flows import Script, launch, run_next_rerun
from support.history import behind_its_back
from support.servers import eventually


def failing(policy=None):
    return Script(policy or presets.adeptia()).fail("fetch", StepError("card 4111 refused", status=503))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(alerts, "_FIRST_PAUSE_SECONDS", 0.001)


def test_a_follower_misses_nothing_while_two_writers_commit(url, ledger):
    ledger.register(Script().flow)

    def write():
        with Ledger(url) as writer:
            for _ in range(30):
                writer.start_many("orders", [1, 2])

    with ThreadPoolExecutor() as threads, ledger.follow() as entries:
        for _ in range(2):
            threads.submit(write)
        assert [entry.position for entry in islice(entries, 121)] == list(range(1, 122))


def test_a_follower_carries_on_from_its_position(ledger):
    launch(ledger, Script())
    first = ledger.follow()
    seen = list(islice(first, 3))
    assert seen + ledger.follow(first.position).poll() == ledger.follow().poll()
    assert ledger.follow(None).poll() == []


def test_a_follower_finds_rare_events_across_pages(ledger, monkeypatch):
    monkeypatch.setattr(recorder, "PAGE", 2)
    monkeypatch.setattr(recorder, "_POSITIONS_PER_READ", 7)
    ledger.register(Script().flow)
    ids = ledger.start_many("orders", range(9))
    ledger.drain()
    entries = ledger.follow(events=["ExecutionSucceeded"])
    assert sorted(entry.execution_id for page in iter(entries.poll, []) for entry in page) == ids


def test_stopping_ends_a_follower_that_is_waiting(ledger):
    with ThreadPoolExecutor() as threads, ledger.follow() as entries:
        rest = threads.submit(list, entries)
    assert rest.result() == []


def test_what_could_never_come_is_refused(ledger):
    for call, message in (
        (lambda: ledger.follow(events=["StepFaild"]), "Did you mean 'StepFailed'"),
        (lambda: ledger.follow(events=[]), "empty"),
        (lambda: ledger.follow(5), "another ledger"),
        (lambda: ledger.on_alert("page"), "must be a function"),
        (lambda: ledger.on_alert(print, tries=0), "tries"),
    ):
        with pytest.raises(InvalidArgument, match=message):
            call()


def test_only_a_final_failure_and_a_switch_off_alert_and_neither_holds_error_text(ledger, clock):
    heard = []
    ledger.register(failing(Policy(reruns=1, switch_off_when_exhausted=True)).flow)
    with ledger.on_alert(heard.append):
        ledger.start("orders", id="order-1", labels={"tenant": "a"})
        ledger.cancel(ledger.start("orders"))
        ledger.drain()
        run_next_rerun(ledger, clock)
    assert [(each.kind, each.flow, each.execution_id, each.reason) for each in heard] == [
        ("failed", "orders", "order-1", "budget_exhausted"),
        ("switched_off", "orders", "order-1", None),
    ]
    assert (heard[0].text, heard[0].labels) == (ledger.why("order-1")[-1].text, {"tenant": "a"})
    assert "4111" not in repr(heard)


def test_alerts_come_from_any_process_and_resume_by_position(url, ledger):
    before, after = [], []
    with Ledger(url, read_only=True) as watcher:
        subscription = watcher.on_alert(before.append)
        launch(ledger, failing(), "first")
    launch(ledger, failing(), "missed")
    ledger.on_alert(after.append, after=subscription.position).stop(60)
    assert [[each.execution_id for each in heard] for heard in (before, after)] == [["first"], ["missed"]]


def test_a_callback_may_call_the_ledger_and_may_be_async(ledger):
    async def resolve(alert):
        ledger.resolve(alert.execution_id, by="alerts")

    with ledger.on_alert(resolve):
        launch(ledger, failing())
    assert ledger.get("order-1").status == "resolved"


def test_a_stuck_callback_holds_up_neither_the_ledger_nor_other_subscribers(ledger):
    began, release, heard = threading.Event(), threading.Event(), []
    stuck = ledger.on_alert(lambda alert: began.set() or release.wait())
    with ledger.on_alert(heard.append):
        launch(ledger, failing(), "first")
        assert began.wait(60)
        launch(ledger, failing(), "second")
    stuck.stop(grace=0)
    assert len(heard) == 2 and stuck.position < heard[0].position
    release.set()


@pytest.mark.parametrize(
    ("tries", "expected"), [(2, ["first"] * 2 + ["second"] * 2), (None, ["first"] * 4 + ["second"])]
)
def test_a_callback_that_raises_is_tried_again_before_later_alerts(ledger, caplog, tries, expected):
    calls = []

    def flaky(alert):
        calls.append(alert.execution_id)
        if len(calls) <= 3:
            raise SystemExit

    with ledger.on_alert(flaky, tries=tries):
        for id in ("first", "second"):
            launch(ledger, failing(), id)
    assert calls == expected
    assert ("Gave up on the alert" in caplog.text) == (tries is not None)


def test_alerts_outlive_an_outage_of_the_database(postgres, caplog):
    heard, name = queue.Queue(), f"alerts_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with Ledger(f"{postgres.url.rpartition('/')[0]}/{name}") as ledger, ledger.on_alert(heard.put):
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            eventually(lambda: "Alerts wait" in caplog.text)
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            launch(ledger, failing())
            assert heard.get(timeout=60).execution_id == "order-1"


def test_a_follower_waits_for_a_sync_once_for_new_events_and_never_when_idle(ledger, monkeypatch):
    monkeypatch.setattr(recorder, "PAGE", 2)
    launch(ledger, Script())
    waits, entries = [], ledger.follow()
    monkeypatch.setattr(ledger._core.store.database, "wait_until_durable", lambda: waits.append(entries.position))
    assert len(list(iter(entries.poll, []))) > 2
    assert [entries.poll() for _ in range(3)] == [[]] * 3 and waits == [0]


def test_a_follower_hands_out_nothing_that_is_not_known_to_be_durable(ledger, monkeypatch):
    def fail():
        raise StoreUnavailable("The disk is full.")

    launch(ledger, Script())
    entries, rows = ledger.follow(), ledger._core.store.application.recorder.subscribe()
    with monkeypatch.context() as patch:
        patch.setattr(ledger._core.store.database, "wait_until_durable", fail)
        for call in (entries.poll, rows.__next__, lambda: ledger.follow(None)):
            with pytest.raises(StoreUnavailable):
                call()
    assert (next(entries).position, next(rows).id) == (1, 1)


def test_a_follower_skips_nothing_when_a_crash_takes_back_the_head_that_it_saw(ledger, monkeypatch):
    def lose_the_start():
        with behind_its_back(ledger) as (connection, tables):
            connection.execute(tables.events.delete().where(tables.events.c.position > 1))

    ledger.register(Script().flow)
    ledger.start("orders")
    monkeypatch.setattr(ledger._core.store.database, "wait_until_durable", lose_the_start)
    entries = ledger.follow()
    assert (len(entries.poll()), entries.position) == (1, 1)
