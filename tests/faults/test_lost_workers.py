import os
import signal
import threading
from datetime import timedelta

from rerun_ledger import Flow, Ledger, ManualClock, presets
from rerun_ledger.domain.enums import ErrorKind
from rerun_ledger.domain.execution import attempts
from rerun_ledger.domain.execution.outcomes import Failed, Report, error_detail
from support.flows import START, Script, events, launch, reasons
from support.processes import CallLog, Gate, drain_flows, exit_code, process
from support.servers import eventually


def hours_later(hours):
    return ManualClock(START + timedelta(hours=hours))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def one_step(function, policy=None):
    flow = Flow("orders", policy=policy)
    flow.step(name="charge")(function)
    return flow


def test_a_late_report_is_noted_and_changes_nothing(ledger, url):
    gate = Gate()

    def charge(ctx):
        if ctx.attempt == 1:
            gate.hold()
            raise ConnectionError("too late")

    ledger.register(one_step(charge))
    ledger.start("orders", id="order-1")
    with ledger.worker():
        gate.wait_until_reached()
        drain_flows(url, [one_step(charge)], hours_later(1))
        gate.open()
    assert ledger.get("order-1").status == "succeeded"
    assert [attempt.kind for attempt in ledger.get("order-1").attempts] == ["initial", "recovery"]
    assert events(ledger)[-1] == "LateReportNoted"
    assert "StepFailed" not in events(ledger)


def test_a_sweep_loses_to_an_attempt_that_finishes_before_the_sweep_is_committed(ledger, url):
    gate = Gate()
    ledger.register(one_step(lambda ctx: gate.hold()))
    ledger.start("orders", id="order-1")
    with ledger.worker(), Ledger(url, clock=hours_later(1)) as sweeper:
        gate.wait_until_reached()
        assert sweeper.get("order-1").status == "running"
        database = sweeper._core.store.database
        commit = database.commit

        def finish_first(events, changes):
            if any(each.topic == "AttemptLost" for each in events):
                gate.open()
                ledger.wait("order-1")
            return commit(events, changes)

        database.commit = finish_first
        sweeper.drain()
    assert ledger.get("order-1").status == "succeeded"
    assert len(ledger.get("order-1").attempts) == 1
    assert reasons(ledger) == []


def test_a_step_that_outlasts_many_leases_starts_once(url, clock):
    gate, starts = Gate(), []

    def charge(ctx):
        starts.append(ctx.attempt)
        gate.hold()

    with Ledger(url, clock=clock, lease="1m") as one, Ledger(url, clock=clock, lease="1m") as other:
        one.register(one_step(charge))
        other.register(one_step(charge))
        one.start("orders", id="order-1")
        with one.worker(), other.worker():
            gate.wait_until_reached()
            for _ in range(10):
                clock.advance("1m")
                for worker in (one, other):
                    runtime = worker._core.runtime
                    runtime.writer.submit(
                        lambda work, runtime=runtime: runtime.ticker._sweeper.sweep(work, ["order-1"]), "test"
                    )
            gate.open()
            assert one.wait("order-1").status == "succeeded"
    assert starts == [1]


def test_a_gap_that_outlasts_many_leases_gives_one_rerun(url, clock):
    script = Script(presets.fixed(1, "3h"), steps=["charge"]).fail("charge", ConnectionError(), times=1)
    with Ledger(url, clock=clock, lease="1m") as one, Ledger(url, clock=clock, lease="1m") as other:
        other.register(script.flow)
        launch(one, script)
        with one.worker(), other.worker():
            for _ in range(6):
                clock.advance("30m")
            assert one.wait("order-1").status == "succeeded"
    assert script.calls == ["charge", "charge"]


def test_a_step_that_always_kills_its_process_spends_only_its_own_recoveries(ledger, url):
    def charge(ctx):
        if ctx.input == "poison":
            die()

    ledger.register(one_step(charge))
    ledger.start("orders", "poison", id="poison")
    healthy = ledger.start_many("orders", range(20))
    for hour in range(1, 30):
        if exit_code(drain_flows, url, [one_step(charge)], hours_later(hour)) == 0:
            break
    assert ledger.get("poison").status == "failed"
    assert reasons(ledger, "poison") == ["worker_lost"] * 5 + ["recoveries_exhausted"]
    assert {ledger.get(id).status for id in healthy} == {"succeeded"}


def test_a_failure_reported_twice_is_counted_once(ledger):
    ledger.register(Script(presets.fixed(3, "1m")).flow)
    ledger.start("orders", id="order-1")

    def claim(work):
        attempts.claim(work, work.execution("order-1"), work.flow("orders"))
        return work.execution("order-1").claim

    failure = Report(
        ledger._core.submit(claim, "w"), "fetch", 1, None, Failed(ErrorKind.TIMEOUT, error_detail("E", ""))
    )
    for _ in range(2):
        ledger._core.submit(
            lambda work: attempts.report(work, work.execution("order-1"), work.flow("orders"), failure), "w"
        )
    assert events(ledger).count("StepFailed") == 1
    assert [decision.facts["number"] for decision in ledger.why("order-1")] == [1]


def test_a_sequential_flow_recovers_its_lost_execution_before_the_queued_one(ledger, url, tmp_path):
    calls = CallLog(tmp_path / "calls")

    def charge(ctx):
        calls.add(ctx.execution_id)
        if (ctx.execution_id, ctx.attempt) == ("first", 1):
            die()

    flow = one_step(charge, presets.make(sequential=True))
    ledger.register(flow)
    ledger.start_many("orders", [1, 2], ids=["first", "second"])
    assert exit_code(drain_flows, url, [flow], hours_later(1)) == -signal.SIGKILL
    drain_flows(url, [flow], hours_later(2))
    assert calls.lines() == ["first", "first", "second"]
    assert {each.status for each in ledger.list()} == {"succeeded"}


def test_no_step_repeats_after_a_crash_that_follows_the_last_result(ledger, url, tmp_path):
    calls = CallLog(tmp_path / "calls")
    flow = one_step(lambda ctx: calls.add("charge"))

    def die_once_the_result_is_committed():
        doomed = Ledger(url, clock=hours_later(1))
        doomed._core.commit_listeners.append(
            lambda records: any(type(each.event).__name__ == "StepSucceeded" for each in records) and die()
        )
        doomed.register(flow)
        doomed.drain()

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    assert exit_code(die_once_the_result_is_committed) == -signal.SIGKILL
    drain_flows(url, [flow], hours_later(2))
    assert ledger.get("order-1").status == "succeeded"
    assert calls.lines() == ["charge"]


def test_a_worker_that_thaws_after_its_lease_does_not_begin_the_step_it_had_claimed(ledger, url, clock, tmp_path):
    calls = CallLog(tmp_path / "calls")
    flow = one_step(lambda ctx: calls.add(ctx.attempt))

    def freeze_once_the_claim_is_committed():
        with Ledger(url, clock=clock, lease=1) as frozen:
            frozen._core.commit_listeners.append(
                lambda records: (
                    any(type(each.event).__name__ == "AttemptStarted" for each in records)
                    and signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
                )
            )
            frozen.register(flow)
            frozen.drain()

    ledger.register(flow)
    ledger.start("orders", id="order-1")
    with process(freeze_once_the_claim_is_committed) as child:
        eventually(lambda: ledger.get("order-1").status == "running")
        ledger.drain()
        os.kill(child.pid, signal.SIGCONT)
        child.join()
    assert calls.lines() == ["2"]


def test_drain_recovers_a_dead_workers_attempt_even_if_the_clock_stands_still(ledger, url, clock):
    flow = one_step(lambda ctx: ctx.attempt == 1 and die())
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    assert exit_code(drain_flows, url, [flow], clock, 0.5) == -signal.SIGKILL
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded"
    assert reasons(ledger) == ["worker_lost"]


def test_the_timeline_reads_without_the_exceptions_class(ledger, url):
    def fail_with_a_class_of_its_own():
        error = type("OnlyHere", (Exception,), {"__module__": "nowhere"})("gone")
        drain_flows(url, [Script(presets.adeptia()).fail("fetch", error).flow], ledger._core.clock)

    ledger.register(Script(presets.adeptia()).flow)
    ledger.start("orders", id="order-1")
    assert exit_code(fail_with_a_class_of_its_own) == 0
    [failed] = [entry for entry in ledger.timeline("order-1") if entry.event == "StepFailed"]
    assert (failed.payload["type"], failed.payload["message"]) == ("OnlyHere", "gone")
