import logging
import subprocess
import sys
from datetime import timedelta

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from rerun_ledger import ErrorRule, Flow, Ledger, StepError, StoreUnavailable, presets
from rerun_ledger.adapters.telemetry import totals
from rerun_ledger.telemetry import LedgerCollector, instrument
from support.flows import Script, launch, run_next_rerun


def flaky(**options):
    script = Script(presets.fixed(1, timedelta(minutes=1)), steps=["fetch", "charge"], **options)
    return script.fail("charge", StepError("card 4111 refused", status=503), times=1)


@pytest.fixture
def provider():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def spans(ledger, provider):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for _ in range(2):  # As a module that is imported twice would.
        instrument(ledger, provider)
    return exporter.get_finished_spans


def ours(span):
    return {key.removeprefix("rerun_ledger."): value for key, value in span.attributes.items()}


def test_each_attempt_has_a_span_with_its_steps_inside_and_its_decision(ledger, clock, spans):
    launch(ledger, flaky(), input={"card": "4111"})
    run_next_rerun(ledger, clock)
    fetch, failed, first, charged, second = spans()
    assert [span.name for span in spans()[:3]] == ["step fetch", "step charge", "attempt orders"]
    assert [span.parent for span in spans()] == [first.context, first.context, None, second.context, None]
    assert [span.status.is_ok for span in (fetch, failed, first, charged, second)] == [True, False, False, True, True]
    assert ours(first) == {
        "flow": "orders",
        "execution_id": "order-1",
        "attempt": 1,
        "kind": "initial",
        "outcome": "failed",
        "error.type": "http",
        "decision": "RerunScheduled",
        "reason": "retryable_error",
    }
    assert (ours(second)["kind"], ours(second)["outcome"]) == ("auto", "succeeded")
    assert "4111" not in "".join(span.to_json() for span in spans())


def test_a_steps_own_spans_nest_in_it_and_a_delay_holds_no_span_open(ledger, clock, provider, spans):
    flow, tracer = Flow("orders"), provider.get_tracer("host")
    flow.step(name="sync")(lambda ctx: tracer.start_span("query").end())
    flow.delay("pause", "1h")

    @flow.step
    async def call(ctx):
        tracer.start_span("request").end()

    ledger.register(flow)
    ledger.start("orders", labels={"traceparent": f"00-{7:032x}-{9:016x}-01"})
    for _ in range(2):
        ledger.drain()
        clock.advance("1h")
    query, sync, before, request, awaited, after = spans()
    assert (query.parent, request.parent) == (sync.context, awaited.context)
    assert (ours(before)["outcome"], ours(after)["kind"]) == ("waiting", "resumed")
    assert [link.context.trace_id for span in (before, after) for link in span.links] == [7, 7]


def test_a_failure_that_is_passed_over_does_not_end_the_attempts_span(ledger, spans):
    script = Script(options={"fetch": {"on_error": [ErrorRule(then="continue")]}}).fail("fetch", ValueError())
    launch(ledger, script)
    *steps, attempt = spans()
    assert ([step.parent for step in steps], ours(attempt)["error.type"]) == ([attempt.context] * 3, "passed_over")


def test_no_telemetry_library_is_imported_until_it_is_asked_for():
    check = "import sys, rerun_ledger.telemetry; assert not {'opentelemetry', 'prometheus_client'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_decisions_are_logged_without_users_data(ledger, caplog):
    with caplog.at_level(logging.DEBUG, "rerun_ledger"):
        launch(ledger, flaky(), input={"card": "4111"})
    assert f"order-1: {ledger.why('order-1')[0].text}" in caplog.messages
    assert "4111" not in caplog.text


def scrape(collector):
    """The samples that are not zero."""
    registry = CollectorRegistry()
    registry.register(collector)
    return {
        " ".join([sample.name.removeprefix("rerun_ledger_"), *sample.labels.values()]): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.value
    }


def test_metrics_tell_the_backlog_its_lateness_and_what_has_happened(ledger, clock):
    collector = LedgerCollector(ledger)
    launch(ledger, flaky())
    assert "due" not in scrape(collector)
    ledger.register(flaky(name="off").flow)
    ledger.switch_off("off")
    ledger.start("off")
    ledger.drain()
    clock.advance("90s")
    assert scrape(collector) == {
        "up": 1,
        "executions queued": 1,
        "executions scheduled": 1,
        "due": 1,
        "lateness_seconds": 30,
        "held flow_switched_off": 1,
        "attempts_total initial": 1,
        "step_failures_total http": 1,
        "decisions_total RerunScheduled retryable_error": 1,
        "decisions_total RerunHeld flow_switched_off": 1,
    }
    ledger.drain()
    assert scrape(collector)["attempts_total auto"] == 1
    assert scrape(LedgerCollector(ledger, by_flow=True))["executions succeeded orders"] == 1


def test_a_start_in_a_hosts_transaction_is_backlog_at_once(ledger, host):
    ledger.register(flaky().flow)
    with host.begin() as connection:
        ledger.start("orders", within=connection)
    assert scrape(LedgerCollector(ledger))["due"] == 1


def test_every_process_gives_the_same_numbers_whenever_it_began(url, clock, ledger):
    early = LedgerCollector(ledger)
    for id in ("first", "second"):
        launch(ledger, flaky(), id)
        scrape(early)
    with Ledger(url, clock=clock, read_only=True) as reader:
        assert scrape(LedgerCollector(reader)) == scrape(early)
    assert scrape(early)["attempts_total initial"] == 2


def test_counters_are_left_out_until_caught_up_and_no_process_counts_twice(ledger, monkeypatch):
    launch(ledger, flaky())
    monkeypatch.setattr(totals, "PIECE", ledger.timeline("order-1")[-1].position - 1)
    monkeypatch.setattr(totals, "PATIENCE_SECONDS", 0)  # One piece a scrape.
    assert "attempts_total initial" not in scrape(LedgerCollector(ledger))
    assert scrape(LedgerCollector(ledger))["attempts_total initial"] == 1


def test_a_ledger_that_cannot_be_read_is_down_and_fails_no_scrape(ledger, monkeypatch):
    def unreachable(*_):
        raise StoreUnavailable("no answer")

    monkeypatch.setattr(ledger._core.store.database, "rows", unreachable)
    [up] = LedgerCollector(ledger).collect()
    assert (up.name, up.samples[0].value) == ("rerun_ledger_up", 0)
