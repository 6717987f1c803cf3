"""What makes busy workers and executors faster must change nothing that they record."""

import gc
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from rerun_ledger import Flow, Ledger, presets
from rerun_ledger.adapters.sql.queries import scheduler_queries
from rerun_ledger.scheduler.claiming import look_ahead
from rerun_ledger.scheduler.worker import pace
from support.flows import events


@pytest.fixture
def real_time(monkeypatch):
    moment = SimpleNamespace(seconds=1000.0)
    for module in (look_ahead, pace):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: moment.seconds))
    return moment


@pytest.fixture
def engine(ledger):
    flow = Flow("orders", presets.fixed(1, "0s"))
    flow.use("http", name="fetch")
    ledger.save_flow(flow, 0)
    return ledger.engine("go", step_types=["http"])


def test_a_report_claims_the_next_execution_in_the_same_commit(ledger, engine):
    first, second = ledger.start_many("orders", range(2))
    [job] = engine.claim()
    commits = []
    ledger._core.commit_listeners.append(commits.append)
    job = engine.report(job.token, claim_next=True)
    assert (job.execution_id, ledger.get(first).status, len(commits)) == (second, "succeeded", 1)
    assert engine.report(job.token, claim_next=True) is None
    assert ledger.verify().ok


def test_a_repeated_report_claims_nothing(ledger, engine):
    ledger.start_many("orders", range(3))
    [job] = engine.claim()
    assert engine.report(job.token, claim_next=True)
    assert engine.report(job.token, claim_next=True) is None
    assert len(ledger.list(status="running")) == 1


@pytest.mark.parametrize("concurrency", [{"attempts": 1}, {"sequential": True}])
def test_a_report_claims_the_place_that_it_frees(ledger, engine, concurrency):
    ledger.set_policy("orders", presets.fixed(1, "0s").replace(concurrency=concurrency))
    ids, claimed = ledger.start_many("orders", range(8)), []
    [job] = engine.claim()
    while job:
        claimed.append(job.execution_id)
        job = engine.report(job.token, claim_next=True)
    assert claimed == ids


def test_a_claim_asks_once_who_has_the_code_of_other_flows(ledger, engine):
    for name in "abc":
        flow = Flow(name)
        flow.use("mail", name="send")
        ledger.save_flow(flow, 0)
    assert ledger.engine("mailer", step_types=["mail"]).claim() == []
    ids = [ledger.start(name) for name in "abc"]
    store = ledger._core.store
    with patch.object(store, "holdings", wraps=store.holdings) as holdings:
        assert engine.claim() == []
    assert holdings.call_count == 1
    assert [ledger.get(id).held_by for id in ids] == [None] * 3


def test_a_report_of_a_failure_claims_its_rerun(ledger, engine):
    id, _ = ledger.start_many("orders", range(2))
    [job] = engine.claim()
    job = engine.report(job.token, error=ConnectionError(), claim_next=True)
    assert (job.execution_id, job.attempt) == (id, 2)


@pytest.fixture
def looked_ahead(ledger, engine, real_time):
    """The job in hand, and the ids that are still queued, of which the first is reserved."""
    queued = ledger.start_many("orders", range(12))
    [job] = engine.claim()
    for _ in range(7):
        job = engine.report(job.token, claim_next=True)
    [ahead] = ledger._core.runtime.external_claims._look_aheads.values()
    assert ahead.next_ids(1) == [queued[8]]
    return job, queued[8:]


def test_an_execution_that_is_cancelled_after_the_look_ahead_is_not_claimed(ledger, url, clock, engine, looked_ahead):
    job, queued = looked_ahead
    with Ledger(url, clock=clock) as other:
        other.cancel(queued[0])
    engine.report(job.token)
    assert [each.execution_id for each in engine.claim(12)] == queued[1:]
    assert "AttemptStarted" not in events(ledger, queued[0])


def test_a_pause_stops_what_was_looked_ahead_to(url, clock, engine, looked_ahead):
    with Ledger(url, clock=clock) as other:
        other.pause()
    assert engine.report(looked_ahead[0].token, claim_next=True) is None


def test_another_process_gets_what_was_looked_ahead_to_and_left(url, clock, looked_ahead, monkeypatch):
    with Ledger(url, clock=clock) as other:
        store = other._core.store
        later = store.database.now() + timedelta(microseconds=scheduler_queries.RESERVATION_MICROS + 1)
        monkeypatch.setattr(store.database, "now", lambda: later)
        assert [each.execution_id for each in other.engine("go", step_types=["http"]).claim(12)] == looked_ahead[1]


def test_an_executor_whose_steps_turn_slow_stops_looking_ahead(real_time):
    ahead = look_ahead.LookAhead()
    for _ in range(20):
        ahead.note([], ["a"], found_work=True)
    assert (ahead.size(), ahead.next_ids(1)) == (look_ahead.MOST_AHEAD, ["a"])
    real_time.seconds += 1
    assert (ahead.size(), ahead.next_ids(1)) == (0, [])


@pytest.mark.parametrize(("events_per_second", "rank", "seconds"), [(100, 3, 0), (9000, 0, 0.02), (9000, 15, 0.15)])
def test_workers_leave_work_to_others_only_under_load_and_not_for_long(real_time, events_per_second, rank, seconds):
    worker = pace.Pace()
    worker.note(1_000_000, rank)
    assert worker.deference == 0
    real_time.seconds += 1
    worker.note(1_000_000 + events_per_second, rank)
    assert worker.deference == seconds


@pytest.mark.parametrize(("executions", "is_raised"), [(3, False), (200, True)])
def test_the_hosts_threshold_for_collections_is_raised_only_during_large_ticks(ledger, executions, is_raised):
    flow, before, seen = Flow("orders"), gc.get_threshold(), set()
    for name in "abc":
        flow.step(name=name)(lambda ctx: seen.add(gc.get_threshold()))
    ledger.register(flow)
    ledger.start_many("orders", range(executions))
    ledger.drain()
    assert (seen != {before}, gc.get_threshold()) == (is_raised, before)
