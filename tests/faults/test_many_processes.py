import os
import signal
import threading
from contextlib import ExitStack

import pytest
from psycopg import generators

from rerun_ledger import Flow, Ledger, Schedule, StoreUnavailable, presets
from rerun_ledger.adapters.sql.dialects import sqlite as sqlite_module
from support.flows import Script
from support.processes import CallLog, drain_flows, exit_code, forked, process


def run_together(target, count):
    """`target` takes its number. Returns the exit codes."""
    barrier = forked.Barrier(count)

    def when_all_are_ready(number):
        barrier.wait()
        target(number)

    with ExitStack() as stack:
        children = [stack.enter_context(process(when_all_are_ready, number)) for number in range(count)]
        for child in children:
            child.join()
        return [child.exitcode for child in children]


def test_ten_processes_can_set_up_one_ledger_at_once(url):
    def set_up(number):
        with Ledger(url) as ledger:
            ledger.register(Script().flow)
            ledger.start("orders", id=f"order-{number}")

    assert run_together(set_up, 10) == [0] * 10
    with Ledger(url) as ledger:
        assert (len(ledger.list()), ledger.flow("orders").version) == (10, 1)


def test_processes_that_share_a_ledger_run_each_step_once(url, tmp_path):
    flow, calls = Flow("orders"), CallLog(tmp_path / "calls")
    for step in ("fetch", "charge"):
        flow.step(name=step)(lambda ctx: calls.add(ctx.execution_id, ctx.step))
    with Ledger(url) as ledger:
        ledger.register(flow)
        ledger.start_many("orders", range(1200))
        assert run_together(lambda _: drain_flows(url, [flow]), 4) == [0] * 4
        assert [(each.status, each.executions) for each in ledger.counts()] == [("succeeded", 1200)]
    assert len(calls.lines()) == len(set(calls.lines())) == 2400


def test_sequential_order_holds_across_processes(ledger, url, clock, tmp_path):
    flow, calls = Flow("orders", policy=presets.make(sequential=True)), CallLog(tmp_path / "calls")
    for step in ("fetch", "charge"):
        flow.step(name=step)(lambda ctx: calls.add(ctx.input))
    ledger.register(flow)
    ledger.start_many("orders", range(30))
    assert run_together(lambda _: drain_flows(url, [flow], clock), 3) == [0] * 3
    assert calls.lines() == [str(number) for number in range(30) for _ in range(2)]


def test_a_parallel_limit_holds_across_processes(ledger, url, clock, tmp_path):
    flow = Flow("orders", policy=presets.default().replace(concurrency={"attempts": 2}))
    calls = CallLog(tmp_path / "calls")
    flow.step(name="enter")(lambda ctx: calls.add(+1))
    flow.step(name="leave")(lambda ctx: calls.add(-1))
    ledger.register(flow)
    ledger.start_many("orders", range(40))
    assert run_together(lambda _: drain_flows(url, [flow], clock), 3) == [0] * 3
    changes = list(map(int, calls.lines()))
    assert len(changes) == 80
    assert max(sum(changes[:end]) for end in range(80)) <= 2


def test_a_cron_tick_fires_once_across_processes(ledger, url, clock):
    flow = Script(schedule=Schedule(cron="0 * * * *")).flow
    ledger.register(flow)
    clock.advance("1h")
    assert run_together(lambda _: drain_flows(url, [flow], clock), 4) == [0] * 4
    assert [each.status for each in ledger.list()] == ["succeeded"]


def test_a_reader_tailing_the_log_misses_nothing_of_two_writers(ledger, url):
    def write(number):
        with Ledger(url) as writer:
            for each in range(100):
                writer.start("orders", id=f"{number}-{each}")

    ledger.register(Script().flow)
    positions = []
    with process(write, 0), process(write, 1), ledger._core.store.application.recorder.subscribe(gt=0) as tail:
        while len(positions) < 201:
            positions.append(next(tail).id)
    assert positions == list(range(1, 202))


def test_a_ledger_opened_before_a_fork_works_in_the_children(url):
    with Ledger(url) as ledger:
        ledger.register(Script().flow)
        with ledger.worker():
            ledger.wait(ledger.start("orders", id="before"))

            def use_it(number):
                ledger.start("orders", id=f"child-{number}")
                ledger.drain()
                assert ledger.get(f"child-{number}").status == "succeeded"
                ledger.close()

            assert run_together(use_it, 3) == [0] * 3
            assert ledger.wait(ledger.start("orders", id="after")).status == "succeeded"
        assert len(ledger.list(status="succeeded")) == 5


def test_a_childs_commits_survive_its_parent_closing_the_ledger(url):
    written, closed = forked.Event(), forked.Event()
    ledger = Ledger(url)
    ledger.register(Script().flow)

    def write_before_and_after():
        ledger.start("orders", id="before")
        written.set()
        closed.wait()
        ledger.start("orders", id="after")

    with process(write_before_and_after) as child:
        written.wait()
        ledger.close()
        closed.set()
        child.join()
    with Ledger(url) as reopened:
        assert {each.id for each in reopened.list()} == {"before", "after"}


def freeze_while_writing(url, frozen):
    """On PostgreSQL, when it has begun to send a commit of several megabytes."""

    def freeze_once(function, is_writing):
        def freeze_first(*args):
            if is_writing(*args) and not frozen.is_set():
                frozen.set()
                os.kill(os.getpid(), signal.SIGSTOP)
            return function(*args)

        return freeze_first

    generators.execute = freeze_once(generators.execute, lambda pgconn: pgconn.flush())
    sqlite_module.Sqlite._write = freeze_once(sqlite_module.Sqlite._write, lambda *_: True)
    Ledger(url).start_many("orders", ["x" * 1_000_000] * 50)


def test_others_go_on_when_a_worker_freezes_in_mid_commit_on_postgresql(postgres_url):
    frozen = forked.Event()
    with Ledger(postgres_url) as ledger:
        ledger.register(Script().flow)
        with process(freeze_while_writing, postgres_url, frozen) as child:
            frozen.wait()
            ledger.start("orders", id="other")
            assert [each.id for each in ledger.list()] == ["other"]
            os.kill(child.pid, signal.SIGCONT)
            child.join()
            assert child.exitcode == 0
        assert len(ledger.list()) == 51


def test_a_frozen_writer_on_sqlite_gives_a_clear_error_after_a_bounded_wait(sqlite_url, monkeypatch):
    frozen = forked.Event()
    with Ledger(sqlite_url) as ledger:
        ledger.register(Script().flow)
        with process(freeze_while_writing, sqlite_url, frozen), monkeypatch.context() as patch:
            frozen.wait()
            patch.setattr(sqlite_module, "LOCK_WAIT_SECONDS", 0.2)
            with pytest.raises(StoreUnavailable, match="may be frozen"):
                ledger.start("orders", id="other")
        ledger.start("orders", id="other")
        assert [each.id for each in ledger.list()] == ["other"]


def test_a_worker_wakes_for_work_that_another_process_starts(url, monkeypatch):
    with Ledger(url) as ledger:
        if url.startswith("postgresql"):  # Leave only the notification to wake it.
            monkeypatch.setattr(ledger._core.store, "poll_interval", 3600)
            monkeypatch.setattr("rerun_ledger.scheduler.worker.tick.SWEEP_SECONDS", 3600)
            monkeypatch.setattr(ledger._core, "lease", ledger._core.lease * 1000)
        ledger.register(Script().flow)
        with ledger.worker():
            for number in range(3):
                assert exit_code(lambda id: Ledger(url).start("orders", id=id), f"order-{number}") == 0
                assert ledger.wait(f"order-{number}", timeout=60).status == "succeeded"


def test_many_threads_share_one_ledger(ledger):
    ledger.register(Script().flow)

    def start_and_drain(number):
        for each in range(10):
            ledger.start("orders", id=f"{number}-{each}")
        ledger.drain()
        finished.append(ledger.get(f"{number}-9").status)

    finished = []
    threads = [threading.Thread(target=start_and_drain, args=[number]) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert finished == ["succeeded"] * 8
