import asyncio
import itertools
import os
import resource
import shutil
import signal
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy as sa

from rerun_ledger import Flow, Ledger, ManualClock, StoreUnavailable, presets
from rerun_ledger.adapters.sql.dialects import sqlite as sqlite_module
from rerun_ledger.adapters.sql.dialects.postgres import database as postgres_module
from rerun_ledger.domain.errors import ConnectionLost
from support.flows import START, Script, events, reasons
from support.processes import Gate, drain_flows, exit_code
from support.programs import require
from support.servers import Postgres, eventually, postgres_programs


@pytest.fixture(scope="module")
def own_postgres():
    """One that these tests may crash."""
    require(postgres_programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


def flaky_three():
    return Script(presets.fixed(1, "0s")).fail("charge", ConnectionError(), times=1)


def until_it_works(action):
    while True:
        with suppress(StoreUnavailable):
            return action()


@contextmanager
def before_each_statement(ledger, hook, monkeypatch):
    """`hook` gets the class of error to raise, if it wants to."""
    engine = ledger._core.store.database.engine
    if engine.name == "sqlite":

        def listener(*_):
            hook(sqlite3.OperationalError)

        sa.event.listen(engine, "do_execute", listener)
        with monkeypatch.context() as patch:
            execute = sqlite_module._execute
            patch.setattr(sqlite_module, "_execute", lambda *args: listener() or execute(*args))
            yield
        sa.event.remove(engine, "do_execute", listener)
        return
    with monkeypatch.context() as patch:
        for owner, method in ((psycopg.Cursor, "execute"), (postgres_module, "call")):
            real = getattr(owner, method)
            patch.setattr(
                owner,
                method,
                lambda *args, real=real, **options: hook(psycopg.errors.IoError) or real(*args, **options),
            )
        yield


def test_the_ledger_carries_on_whichever_statement_fails(ledger, monkeypatch):
    script = flaky_three()
    ledger.register(script.flow)
    for failing in itertools.count():
        statements, id = itertools.count(), f"order-{failing}"
        script.calls.clear()

        def fail_one(error, statements=statements, failing=failing):
            if next(statements) == failing:
                raise error("planted failure")

        with before_each_statement(ledger, fail_one, monkeypatch):
            until_it_works(lambda id=id: ledger.start("orders", id=id))
            until_it_works(ledger.drain)
        assert ledger.get(id).status == "succeeded", failing
        assert script.calls == ["fetch", "charge", "charge", "notify"], failing
        assert reasons(ledger, id) == ["retryable_error"], failing
        if next(statements) <= failing:
            break
    assert failing > 15
    assert ledger.verify().ok


def test_a_commit_whose_reply_is_lost_is_neither_repeated_nor_lost(postgres_url, clock):
    script = flaky_three()
    with Ledger(postgres_url, clock=clock) as ledger:
        ledger.register(script.flow)
        database, lost = ledger._core.store.database, []
        commit = database.commit

        def commit_then_drop_the_connection(events, changes):
            head = commit(events, changes)
            if events:
                lost.append(head)
                raise ConnectionLost("the connection is lost")
            return head

        database.commit = commit_then_drop_the_connection
        id = ledger.start("orders")
        ledger.drain()
        assert len(lost) >= 6
        assert [each.id for each in ledger.list(status="succeeded")] == [id]
        assert Counter(events(ledger, id))["StepSucceeded"] == 3
        assert script.calls == ["fetch", "charge", "charge", "notify"]


def test_a_sweep_cut_short_by_a_restart_is_finished_by_the_next(own_postgres):
    url, flow, all_claimed = own_postgres.new_ledger_url(), Flow("orders"), asyncio.Barrier(250)

    @flow.step
    async def charge(ctx):
        if ctx.attempt == 1:
            await all_claimed.wait()
            os.kill(os.getpid(), signal.SIGKILL)

    with Ledger(url, clock=ManualClock(START + timedelta(hours=1))) as ledger:
        ledger.register(flow)
        with Ledger(url, clock=ManualClock(START)) as starter:
            ids = starter.start_many("orders", range(250))
        assert exit_code(drain_flows, url, [flow], ManualClock(START)) == -signal.SIGKILL
        database, restarts = ledger._core.store.database, []
        commit = database.commit

        def restart_halfway(events, changes):
            """The sweep's events are in, and it is waiting to write the list."""
            if not events or restarts:
                return commit(events, changes)
            with psycopg.connect(own_postgres.url) as blocker, ThreadPoolExecutor(1) as thread:
                blocker.execute(f"LOCK TABLE {database.name_of(database.tables.executions)} IN SHARE MODE")
                committing = thread.submit(commit, events, changes)
                eventually(lambda: blocker.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
                restarts.append(own_postgres.restart())
                blocker.close()
                return committing.result()

        database.commit = restart_halfway
        with ledger.worker():
            assert {ledger.wait(id).status for id in eventually(lambda: restarts and ids)} == {"succeeded"}
        assert {tuple(reasons(ledger, id)) for id in ids} == {("worker_lost",)}


def test_after_an_outage_workers_get_a_lease_to_show_that_they_live(own_postgres):
    url, flow, gate = own_postgres.new_ledger_url(), Flow("orders"), Gate()
    flow.step(name="charge")(lambda ctx: gate.hold())
    with Ledger(url, lease="10m") as ledger:
        ledger.register(flow)
        ledger.start("orders", id="order-1")
        with ledger.worker():
            gate.wait_until_reached()
            own_postgres.restart()
            with Ledger(url) as newcomer:
                runtime, workers = newcomer._core.runtime, newcomer._core.store.database.tables.workers
                newcomer._core.store.database.rows(workers.update().values(expires_at=0).returning(workers.c.id))
                runtime.writer.submit(lambda work: runtime.ticker._sweeper.sweep(work, ()), "test")
                assert reasons(newcomer) == []
            gate.open()
            assert len(ledger.wait("order-1").attempts) == 1


def test_postgresql_syncs_every_commit_even_where_the_session_would_not(own_postgres):
    url = own_postgres.new_ledger_url()
    with Ledger(f"{url}&options=-c synchronous_commit%3Doff") as ledger:
        ledger.register(flaky_three().flow)
        ids = [ledger.start("orders") for _ in range(20)]
        own_postgres.restart()
        assert [each.id for each in ledger.list(oldest_first=True)] == ids


def test_a_full_disk_on_sqlite_loses_nothing_that_was_acknowledged(sqlite_url):
    def fill_then_free():
        with Ledger(sqlite_url) as ledger:
            ledger.register(flaky_three().flow)
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, most))
            acknowledged = []
            with pytest.raises(StoreUnavailable, match="half-written"):
                while True:
                    acknowledged += ledger.start_many("orders", ["x" * 1000] * 20)
                    ledger.drain()
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
            ledger.drain()
            assert acknowledged
            assert sorted(each.id for each in ledger.list(status="succeeded", limit=10_000)) == sorted(acknowledged)
            assert ledger.verify().ok

    assert exit_code(fill_then_free) == 0


def test_a_full_disk_on_postgresql_loses_nothing_that_was_acknowledged(own_postgres):
    require(shutil.which("prlimit"), "prlimit")
    with Ledger(own_postgres.new_ledger_url()) as ledger:
        ledger.register(flaky_three().flow)
        acknowledged = ledger.start_many("orders", range(50))
        database = ledger._core.store.database

        def leave_no_space(connection, *_):
            own_postgres.deny_disk_space(connection.info.backend_pid)

        database._connections.return_kept()
        sa.event.listen(database.engine, "checkout", leave_no_space)
        with pytest.raises(StoreUnavailable, match="disk space"):
            ledger.start_many("orders", range(500))
        with pytest.raises(StoreUnavailable):
            ledger.drain()
        sa.event.remove(database.engine, "checkout", leave_no_space)
        database.engine.dispose()  # New backends have room again.
        acknowledged += until_it_works(lambda: ledger.start_many("orders", range(40)))
        until_it_works(ledger.drain)
        assert sorted(each.id for each in ledger.list(status="succeeded")) == sorted(acknowledged)
        assert ledger.verify().ok
