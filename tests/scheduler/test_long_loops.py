from collections import Counter

import pytest

from rerun_ledger import ErrorRule, Flow, Ledger, Policy
from rerun_ledger.adapters.sql.log import histories
from rerun_ledger.adapters.sql.log.mapper import LedgerMapper
from rerun_ledger.domain.execution import progress
from rerun_ledger.scheduler.writing.unit_of_work import UnitOfWork
from support.flows import Script, launch
from support.history import BUSY, read_rows

MIB = 1024 * 1024
POLICY = Policy(reruns=5, waits=["1m"], restart="failed_step")


def loop(items, fails_at=(), output=lambda item: item):
    """Each of the items `fails_at` fails once for each execution."""
    flow, calls = Flow("orders", policy=POLICY), Counter()

    @flow.step(for_each=lambda ctx: list(range(items)))
    def send(ctx):
        calls[ctx.execution_id, ctx.item] += 1
        if ctx.item in fails_at and calls[ctx.execution_id, ctx.item] == 1:
            raise BUSY
        return output(ctx.item)

    flow.step(name="collect")(lambda ctx: list(ctx.outputs["send"]))
    return flow


def run(ledger, flow, ids=("order-1",)):
    ledger.register(flow)
    ledger.start_many("orders", [None] * len(ids), ids=ids)
    ledger.drain()


def rerun(ledger, clock):
    clock.advance("1m")
    ledger.drain()


@pytest.fixture
def rows_read(monkeypatch):
    read, decode = [], LedgerMapper.to_domain_event
    monkeypatch.setattr(LedgerMapper, "to_domain_event", lambda self, row: read.append(row.id) or decode(self, row))
    return read


def test_resuming_a_loop_reads_its_finished_items_only_when_it_closes(ledger, clock, rows_read):
    run(ledger, loop(400, fails_at={300, 350, 390}))
    for _ in range(2):
        rows_read.clear()
        rerun(ledger, clock)
        assert 0 < len(rows_read) < 50
    rerun(ledger, clock)
    assert (ledger.get("order-1").outputs["collect"], ledger.verify().problems) == (list(range(400)), [])


def test_a_report_on_an_execution_that_left_the_cache_reads_no_finished_items(ledger, clock, url, rows_read):
    run(ledger, loop(300, fails_at={298}))
    clock.advance("1m")
    [job] = ledger.engine("executor", flows=["orders"]).claim()
    with Ledger(url, clock=clock) as other:
        rows_read.clear()
        job = other.engine("executor", flows=["orders"]).report(job.token, 298)
        assert 0 < len(rows_read) < 50
    with Ledger(url, clock=clock) as other:
        job = other.engine("executor", flows=["orders"]).report(job.token, 299)
    with Ledger(url, clock=clock) as other:
        assert UnitOfWork(other._core.store).execution("order-1").progress.results["send", 1].output.count(b",") == 299
    assert job.outputs["send"] == list(range(300))


def test_two_loops_that_resume_one_after_the_other_keep_their_own_items(ledger, clock):
    flow, failures = Flow("orders", policy=POLICY), {("first", 50), ("second", 50), ("second", 70)}

    def send(ctx):
        if (ctx.step, ctx.item) in failures:
            failures.remove((ctx.step, ctx.item))
            raise BUSY
        return f"{ctx.step} {ctx.item}"

    flow.step(name="first", for_each=lambda ctx: list(range(80)), on_error=[ErrorRule(then="continue")])(send)
    flow.step(name="second", for_each=lambda ctx: list(range(80)))(send)
    flow.step(name="collect")(lambda ctx: [*ctx.outputs["first"], *ctx.outputs["second"]])
    run(ledger, flow)
    rerun(ledger, clock)
    rerun(ledger, clock)
    assert ledger.get("order-1").outputs["collect"] == [f"{s} {n}" for s in ("first", "second") for n in range(80)]


def test_an_unreadable_item_sets_the_execution_aside_when_its_loop_closes(ledger, clock):
    run(ledger, loop(100, fails_at={90}))
    [row] = [row for row in read_rows(ledger) if b'"item":60' in row["state"]]
    events = ledger._core.store.database.tables.events
    with ledger._core.store.database.connect() as connection:
        restate = events.update().where(events.c.position == row["position"])
        connection.execute(restate.values(state=row["state"].replace(b'"v":1', b'"v":9')))
        for _ in range(3):
            rerun(ledger, clock)
            assert [each.reason for each in ledger.list()] == ["set_aside"]
        connection.execute(restate.values(state=row["state"]))
    rerun(ledger, clock)
    assert (ledger.get("order-1").outputs["collect"], ledger.verify().problems) == (list(range(100)), [])
    assert sum(row["name"] == "ExecutionSetAside" for row in read_rows(ledger)) == 1


@pytest.mark.parametrize(("limit", "most"), [("MOST_EVENTS", 12), ("MOST_BYTES", 10_000)])
def test_one_commit_loads_only_some_of_many_large_executions_and_all_finish(ledger, clock, monkeypatch, limit, most):
    ids = [f"order-{number}" for number in range(12)]
    run(ledger, loop(60, fails_at={55}, output=lambda item: "x" * 100), ids)
    monkeypatch.setattr(histories, limit, most)
    assert 0 < len(UnitOfWork(ledger._core.store).preload_some(ids)) <= 4
    rerun(ledger, clock)
    assert {each.status for each in ledger.list()} == {"succeeded"}


@pytest.mark.parametrize("fails_at", [(), {70}])
def test_a_loop_fails_at_the_item_whose_output_passes_the_limit(ledger, clock, fails_at):
    run(ledger, loop(1000, fails_at, output=lambda item: "x" * (MIB // 10)))
    rerun(ledger, clock)
    execution = ledger.get("order-1")
    assert (execution.status, execution.failure.kind) == ("failed", "data")
    assert "add up to 8,388,801 bytes" in execution.failure.message and "reference" in execution.failure.message
    assert [each.facts["item"] for each in ledger.timeline("order-1") if each.event == "StepFailed"][-1] == 79


def test_a_loop_that_passed_the_limit_under_a_release_without_one_carries_on(ledger, clock, monkeypatch):
    run(ledger, loop(60, fails_at={50}))
    monkeypatch.setattr(progress, "MAX_PAYLOAD_BYTES", 20)
    rerun(ledger, clock)
    assert ledger.get("order-1").outputs["collect"] == list(range(60))


def test_an_execution_fails_at_the_step_whose_output_passes_the_limit(ledger, monkeypatch):
    monkeypatch.setattr(progress, "MAX_EXECUTION_BYTES", 35)
    failure = ledger.get(launch(ledger, Script())).failure
    assert (failure.step, failure.kind) == ("notify", "data") and "those of the execution" in failure.message
