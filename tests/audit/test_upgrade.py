"""A real process of the first release goes on running during the migration, and after it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rerun_ledger import Ledger
from rerun_ledger.adapters.sql import migrations
from support import release_1
from support.release_1_program import flows
from support.servers import eventually


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return release_1.unpack(tmp_path_factory.mktemp("release-1"))


@pytest.fixture
def old(environment, url):
    with release_1.running(environment, url) as evaluate:
        yield evaluate


def result(answer):
    assert "error" not in answer, answer
    return answer["result"]


def finish(ledger, ids, anchor):
    for flow in flows(lambda ctx: None):
        ledger.register(flow)
    with ledger.worker():
        assert {ledger.wait(id, timeout=60).status for id in ids} == {"succeeded"}
    assert ledger.verify(anchor).problems == [] and ledger.rebuild().mended == 0


def test_a_busy_old_worker_and_caller_lose_nothing_that_they_acknowledged(url, old):
    result(old("(worker := ledger.worker()).__enter__() and None"))
    ids, anchor = [result(old("ledger.start('orders', id='blocked')"))], result(old("ledger.head()"))
    eventually(lambda: result(old("ledger.get('blocked').status")) == "running")

    def keep_starting():
        while "result" in (answer := old("ledger.start('orders')")):
            ids.append(answer["result"])
        return answer["error"]

    with ThreadPoolExecutor() as threads:
        refusal = threads.submit(keep_starting)
        eventually(lambda: len(ids) > 10)
        with Ledger(url) as ledger:
            assert refusal.result().startswith("StoreUnavailable")
            result(old("released.set()"))  # Its step ends, and the report cannot be recorded.
            finish(ledger, ids, anchor)
            assert "worker_lost" in [each.reason for each in ledger.why("blocked")]
            assert len(ledger.list(limit=len(ids) + 1)) == len(ids)


def test_an_old_engine_and_operator_change_no_execution_and_no_table(url, old):
    result(old("ledger.start_many('orders', [1, 2, 3], ids=['done', 'claimed', 'queued'])"))
    result(old("(engine := ledger.engine('executor', flows=['orders'], lease=2)) and None"))
    result(old("engine.report(engine.report(engine.claim()[0].token, 1).token, 2)"))
    result(old("(token := engine.claim()[0].token)"))
    with Ledger(url) as ledger:
        anchor = ledger.head()
        for call in (
            *("engine.report(token, error=StepError('busy'))", "engine.report(token, 1)", "engine.claim()"),
            *("engine.hand_back(token)", "engine.heartbeat([token])", "ledger.rebuild()", "ledger.drain()"),
            *("ledger.start('orders')", "ledger.cancel('queued')", "ledger.purge('done')"),
        ):
            assert old(call).get("error", "").startswith("StoreUnavailable"), call
            assert (ledger.head(), ledger.verify(anchor).problems) == (anchor, []), call
        finish(ledger, ["claimed", "queued"], anchor)


def test_an_old_operator_changes_no_flow(url, old):
    result(old("(operator := Ledger(url)).delete_flow('orders')"))  # It has no lease to renew, which would fail first.
    with Ledger(url) as ledger:
        anchor = ledger.head()
        for call in (
            *("pause()", "switch_off('parcels')", "delete_flow('parcels')", "purge_flow('orders')"),
            "set_policy('parcels', Policy(reruns=7))",
        ):
            assert old(f"operator.{call}").get("error", "").startswith("StoreUnavailable"), call
        assert (ledger.head(), ledger.verify(anchor).problems) == (anchor, [])


def test_an_old_hosts_starts_are_kept_during_the_migration_and_after_it(url, old):
    anchor = result(old("ledger.head()"))
    assert old("start_within(ledger, url, 'during', pause)") == {"paused": True}
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(Ledger, url)
        if url.startswith("postgresql"):  # SQLite has one writer, so there the migration waits for the host.
            opening.result(60)
        result(old("go on"))
        with opening.result() as ledger:
            result(old("start_within(ledger, url, 'after')"))
            finish(ledger, ["during", "after"], anchor)
            ledger.switch_off("orders")
            assert "upgrade" in old("start_within(ledger, url, 'too-late')")["error"]
            assert "too-late" not in [each.id for each in ledger.list()]


def test_the_migration_gives_way_to_an_old_reader_that_then_needs_its_locks(environment, postgres_url, monkeypatch):
    gave_way, upgrade = threading.Event(), migrations._upgrade

    def watched(database):
        try:
            upgrade(database)
        finally:
            gave_way.set()

    monkeypatch.setattr(migrations, "_upgrade", watched)
    with release_1.running(environment, postgres_url) as old, ThreadPoolExecutor() as threads:
        result(old("(database := ledger._store.database, reader := (held := database.snapshot()).__enter__()) and 0"))
        result(old("reader.execute(database.tables.due.select()).all()"))
        opening = threads.submit(Ledger, postgres_url)
        assert gave_way.wait(20)
        result(old("reader.execute(database.tables.executions.select()).all()"))
        id = result(old("ledger.start('orders')"))
        result(old("held.__exit__(None, None, None)"))
        with opening.result() as ledger:
            finish(ledger, [id], None)


def test_the_old_release_refuses_a_migrated_ledger_and_its_export(url, old, tmp_path):
    for read_only in (True, False):
        with Ledger(url, read_only=read_only) as ledger:
            ledger.export(tmp_path / f"{read_only}.jsonl")
    assert result(old(f"Ledger.verify_export('{tmp_path}/True.jsonl').ok"))
    assert "Upgrade" in old(f"Ledger.verify_export('{tmp_path}/False.jsonl')")["error"]
    assert "Upgrade" in old("Ledger(url)")["error"]


def test_a_recovery_that_the_old_release_counted_for_one_that_never_failed_is_taken_out(url, old):
    for act in ("start('orders', id='blocked')", "engine('executor', flows=['orders'])"):
        result(old(f"(last := ledger.{act}) and None"))
    result(old("[(job := last.claim()[0]), ledger.cancel('blocked'), last.report(job.token, 1)] and None"))
    result(old("[ledger.rerun('blocked'), released.set(), ledger.drain()] and None"))
    assert result(old("sum(hour.recovered for hour in ledger.activity())")) == 1
    with Ledger(url, read_only=True) as unmigrated:
        assert unmigrated.verify().problems == []
    with Ledger(url) as ledger:
        assert (sum(hour.recovered for hour in ledger.activity()), ledger.verify().problems) == (0, [])
