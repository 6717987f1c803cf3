"""On PostgreSQL a commit is one call, and the log's lock is taken and freed within it."""

import threading
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import sqlalchemy as sa
from psycopg import pq

from rerun_ledger import Flow, Ledger, WaitTimeout
from rerun_ledger.adapters.ledger import working
from rerun_ledger.adapters.sql.dialects.postgres.deadline import Deadline
from rerun_ledger.adapters.sql.dialects.postgres.routines import LOCK_CLASS
from rerun_ledger.scheduler.writing import cache
from support.flows import Script
from support.processes import Gate
from support.servers import eventually

LOCKS = f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_CLASS}"


@pytest.fixture
def url(postgres_url):
    return postgres_url


@contextmanager
def round_trips(ledger, path):
    """Yields a function that counts the server's answers so far, as libpq traces them."""
    connections = ledger._core.store.database._connections
    pool = connections.engine

    def count():
        connections.return_kept()  # Which ends its trace, and so writes it out.
        return path.read_text(errors="replace").count("\tReadyForQuery")

    connections.return_kept()
    with path.open("w") as file:

        def trace(connection, *_):
            connection.pgconn.trace(file.fileno())
            connection.pgconn.set_trace_flags(pq.Trace.SUPPRESS_TIMESTAMPS)

        def untrace(connection, *_):
            connection.pgconn.untrace()

        sa.event.listen(pool, "checkout", trace)
        sa.event.listen(pool, "checkin", untrace)
        yield count
        sa.event.remove(pool, "checkout", trace)
        sa.event.remove(pool, "checkin", untrace)


def test_a_start_and_a_report_are_one_round_trip_each(url, tmp_path):
    with Ledger(url, lease="1h") as ledger:
        ledger.register(Script().flow)
        ledger.start("orders")
        engine = ledger.engine("go", flows=["orders"])
        [job] = engine.claim()
        with round_trips(ledger, tmp_path / "trace") as count:
            ledger.start("orders", id="order-1")
            assert count() == 1
            for reported in (1, 2, 3):
                job = engine.report(job.token)
                assert count() == 1 + reported
        assert job is None


@pytest.mark.parametrize(("id", "trips"), [("newest", 1), ("oldest", 2), ("large-input", 2), ("large-early-signal", 2)])
def test_a_signal_needs_no_read_where_a_small_execution_lately_began_to_wait(url, tmp_path, monkeypatch, id, trips):
    monkeypatch.setattr(cache, "_MOST_WAITING", 2)
    flow = Flow("orders")
    flow.wait_for("paid")
    flow.wait_for("packed")
    with Ledger(url, lease="1h") as ledger:
        ledger.register(flow)
        for each in ("oldest", "newer", "newest", "large-input", "large-early-signal"):
            ledger.start(flow, "x" * 5000 if each == "large-input" else None, id=each)
            if each == "large-early-signal":
                ledger.signal(each, "packed", "x" * 5000)
            ledger.drain()
        with round_trips(ledger, tmp_path / "trace") as count:
            assert ledger.signal(id, "paid")
            assert count() == trips


def test_wait_takes_no_early_looks_at_an_execution_that_runs_in_this_process(ledger):
    flow, gate = Flow("orders"), Gate()
    flow.step(name="ship")(lambda ctx: gate.hold())
    ledger.register(flow)
    with ledger.worker():
        id = ledger.start(flow)
        gate.wait_until_reached()
        with patch.object(working, "get", wraps=working.get) as get, pytest.raises(WaitTimeout):
            ledger.wait(id, timeout=0.09)
        gate.open()
        assert get.call_count <= 2  # At once, and when the time is up.
        assert ledger.wait(id).status == "succeeded"


def test_a_client_that_freezes_after_any_message_holds_nobody_up(ledger, url, clock, postgres):
    """Each time that the client is about to read an answer, it stands still until another process has committed."""
    script, wait, freezes, me = Script(), Deadline.__call__, [], threading.local()
    ledger.register(script.flow)
    with Ledger(url, clock=clock) as other:
        other.register(Script(name="others").flow)

        def freeze_first(deadline, generator, *args, **options):
            if not getattr(me, "is_frozen", False):
                me.is_frozen = True
                deadline._connection.pgconn.flush()
                freezes.append(other.start("others"))
                eventually(lambda: postgres.ask(LOCKS) == 0)
                me.is_frozen = False
            return wait(deadline, generator, *args, **options)

        engine = ledger.engine("go", flows=["orders"])
        with patch.object(Deadline, "__call__", freeze_first):
            ledger.start("orders", id="order-1")
            [job] = engine.claim()
            while job:
                job = engine.report(job.token)
            ledger.purge("order-1")
    assert len(freezes) > 6
    assert ledger.get("order-1").status == "succeeded"


def test_a_worker_whose_python_stands_still_with_400_steps_to_report_delays_no_start(ledger, url, clock, postgres):
    """CPU-bound steps slow a worker by starving its Python. Here it gets no time at all, in the midst of deciding."""
    flow, gate = Flow("orders"), Gate()
    flow.step(name="compute")(lambda ctx: sum(range(10_000)))
    ledger.register(flow)
    ledger.start_many("orders", range(400))
    commit = ledger._core.store.commit

    def starved(changes):
        if any(type(each.event).__name__ == "StepSucceeded" for each in changes.records):
            gate.hold()
        return commit(changes)

    with patch.object(ledger._core.store, "commit", starved), ledger.worker(400), Ledger(url, clock=clock) as other:
        gate.wait_until_reached()
        assert postgres.ask(LOCKS) == 0
        id = other.start("orders")
        gate.open()
        assert ledger.wait(id).status == "succeeded"
