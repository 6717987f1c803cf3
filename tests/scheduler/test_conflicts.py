"""Two ledgers stand for two processes. One decides, the other commits, and only then does the first send its commit."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import timedelta
from functools import partial
from threading import Event
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from rerun_ledger import Conflict, Flow, Ledger, ManualClock, NotAllowed, StoreUnavailable, presets
from rerun_ledger.adapters.sql.queries import scheduler_queries
from rerun_ledger.domain.errors import ConnectionLost
from rerun_ledger.domain.execution.state import ExecutionState
from rerun_ledger.scheduler.claiming.claimants import Claimant
from rerun_ledger.scheduler.claiming.claims import claim_due
from rerun_ledger.scheduler.claiming.reports import ReportOutcome
from rerun_ledger.scheduler.writing import writer
from rerun_ledger.scheduler.writing.changes import PRIORITY, Changes, StaleRead
from support.flows import Script, events, reasons
from support.races import has, overtaken
from support.servers import eventually

POLICY = presets.fixed(3, "1m")


@pytest.fixture
def other(ledger, url, clock):
    with Ledger(url, clock=clock) as other:
        yield other
        assert other.verify().ok


@pytest.fixture(autouse=True)
def no_reservations(request, ledger, other):
    """As if each had run out, so that both ledgers decide on the same rows and only the commit's checks part them."""
    if "reserv" not in request.node.name:
        other._core.store._owner = ledger._core.store._owner


def save(ledger, steps=1, name="orders", **policy):
    flow = Flow(name, POLICY.replace(**policy))
    for number in range(steps):
        flow.use("http", name=f"step_{number}")
    ledger.save_flow(flow, 0)


def engine(ledger):
    return ledger.engine("go", step_types=["http"])


def ids(jobs):
    return [job.execution_id for job in jobs]


def start(ledger, *ids):
    ledger.start_many("orders", [None] * len(ids), ids=ids)


# Starts


def test_the_same_start_from_two_processes_is_stored_once(ledger, other):
    save(ledger)
    with overtaken(ledger, lambda: other.start("orders", 1, id="a")):
        ledger.start("orders", 1, id="a")
    with overtaken(ledger, lambda: other.start("orders", 1, id="b")), pytest.raises(Conflict):
        ledger.start("orders", 2, id="b")
    assert events(ledger, "a") == events(ledger, "b") == ["ExecutionStarted"]


def test_a_start_loses_to_the_deletion_of_its_flow(ledger, other):
    save(ledger)
    with overtaken(ledger, lambda: other.delete_flow("orders")), pytest.raises(NotAllowed, match="deleted"):
        ledger.start("orders")


def test_starts_in_the_inbox_are_moved_once_by_two_processes(ledger, other):
    save(ledger)
    with ledger._core.store.database.connect() as connection:
        ledger.start_many("orders", [1, 2], ids=["a", "b"], within=connection)
    with overtaken(ledger, lambda: other.cancel("a")):
        ledger.cancel("b")
    assert [events(ledger, id).count("ExecutionStarted") for id in "ab"] == [1, 1]
    assert len(ledger.list()) == len(ledger.list(status="cancelled")) == 2


def test_a_start_loses_its_id_to_a_host_that_commits_first(ledger, other):
    save(ledger)

    def post():
        with other._core.store.database.connect() as connection:
            other.start("orders", 1, id="a", within=connection)

    with overtaken(ledger, post), pytest.raises(Conflict):
        ledger.start("orders", 2, id="a")
    assert ledger.get("a").input == 1


# Claims and limits


def test_an_execution_is_claimed_once(ledger, other):
    save(ledger)
    start(ledger, "a", "b")
    with overtaken(ledger, engine(other).claim):
        assert ids(engine(ledger).claim()) == ["b"]


def test_rows_reserved_by_a_frozen_process_are_passed_over_and_then_taken(ledger, other, monkeypatch):
    save(ledger)
    start(ledger, "a", "b")
    moment = ledger._core.store.database.now()
    for each in (ledger, other):
        monkeypatch.setattr(each._core.store.database, "now", lambda: moment)

    def claim_both():
        nonlocal moment
        first = ids(engine(other).claim(2))
        moment += timedelta(microseconds=scheduler_queries.RESERVATION_MICROS + 1)
        return first, ids(engine(other).claim(2))

    with overtaken(ledger, claim_both) as claimed:
        assert engine(ledger).claim() == []
    assert claimed == [(["b"], ["a"])]


def test_two_flows_cannot_both_take_the_last_place_of_their_group(ledger, other):
    for name in ("orders", "refunds"):
        save(ledger, name=name, concurrency={"attempts": 1, "group": "gateway"})
        ledger.start(name, id=name)
    with overtaken(ledger, other.engine("go", flows=["refunds"]).claim, has("AttemptStarted")) as claimed:
        assert ledger.engine("go", flows=["orders"]).claim() == []
    assert ids(claimed[0]) == ["refunds"]


@pytest.mark.parametrize("concurrency", [{"attempts": 1}, {"sequential": True}])
def test_a_place_that_is_freed_while_a_hold_is_decided_is_taken(ledger, other, concurrency):
    save(ledger, concurrency=concurrency)
    start(ledger, "a")
    [job] = engine(other).claim()
    start(ledger, "b")
    with overtaken(ledger, lambda: engine(other).report(job.token), lambda changes: changes.lanes_held):
        assert ids(engine(ledger).claim()) == ["b"]


def test_a_claim_is_counted_once_by_a_later_look_of_its_commit(ledger, other):
    save(ledger, concurrency={"attempts": 3})
    start(ledger, "a", "b", "c")
    looks = [writer.Submission(partial(claim_due, claimant=Claimant(room, lambda *_: True)), "go") for room in (1, 3)]
    ledger._core.runtime.writer.run(looks)
    assert [ids(look.value.assignments) for look in looks] == [["a"], ["b", "c"]]


def test_a_limit_is_not_passed_on_the_strength_of_an_ending_that_a_crash_loses(ledger, other):
    save(ledger, concurrency={"attempts": 1})
    start(ledger, "a")
    [job] = engine(other).claim()
    start(ledger, "b")
    store, ended = ledger._core.store, []

    def read_after_the_ending(read=store.running_at_head):
        if not ended:
            engine(other).report(job.token)
            ended.append(other._core.store.head())
        return read()

    with patch.object(store, "running_at_head", read_after_the_ending), patch.object(store, "commit") as commit:
        commit.side_effect = partial(type(store).commit, store)
        assert ids(engine(ledger).claim()) == ["b"]
    [claim] = [call.args[0] for call in commit.call_args_list if has("AttemptStarted")(call.args[0])]
    assert ended[0] in claim.anchors


def test_a_claim_in_a_sequential_flow_loses_to_a_rerun_of_an_older_execution(ledger, other):
    save(ledger, concurrency={"sequential": True}, reruns=0)
    own = engine(ledger)
    start(ledger, "a")
    own.report(own.claim()[0].token, error=KeyError())
    start(ledger, "b")
    with overtaken(ledger, lambda: other.rerun("a"), has("AttemptStarted")):
        assert ids(own.claim(2)) == ["a"]


def test_a_claim_loses_to_a_pause(ledger, other):
    save(ledger)
    start(ledger, "a")
    with overtaken(ledger, other.pause):
        assert engine(ledger).claim() == []
    other.resume()
    assert ids(engine(ledger).claim()) == ["a"]


def test_a_worker_that_keeps_losing_places_under_a_limit_runs_its_other_flows(ledger, other):
    limited, free = Script(POLICY.replace(concurrency={"attempts": 2}), steps=["fetch"]), Script(name="free")
    ledger.register(limited.flow), ledger.register(free.flow)
    ledger.start_many("orders", range(40)), ledger.start("free", id="free")
    rival = other.engine("go", flows=["orders"])

    def claims_a_place(changes):
        return changes.guards_read and has("AttemptStarted")(changes) and not free.calls

    with overtaken(ledger, lambda: rival.report(rival.claim()[0].token), claims_a_place, times=40) as lost:
        ledger.drain()
    assert len(lost) < 20
    assert len(ledger.list(status="succeeded")) == 41


def test_an_open_breaker_lets_one_probe_through(ledger, other, clock):
    save(ledger, breaker={"failures": 1, "probe_every": "5m"})
    start(ledger, "a", "b")
    for job in engine(ledger).claim(2):
        engine(ledger).report(job.token, error=ConnectionError())
    clock.advance("6m")

    def probe_and_fail():
        return [engine(other).report(job.token, error=ConnectionError()) for job in engine(other).claim(2)]

    with overtaken(ledger, probe_and_fail, has("AttemptStarted")) as probes:
        assert engine(ledger).claim(2) == []
    assert probes == [[None]]


def test_a_probe_waits_for_a_rerun_that_resumed_as_it_was_claimed(ledger, url, clock):
    flow = Flow("orders", POLICY.replace(breaker={"failures": 2, "probe_every": "5m"}))
    flow.use("http", name="charge")
    flow.delay("settle", "1h")
    flow.use("mail", name="notify")
    ledger.save_flow(flow, 0)
    whole = ledger.engine("go", step_types=["http", "mail"])
    start(ledger, "resuming")
    whole.report(whole.claim()[0].token, error=ConnectionError())
    clock.advance("1m")
    whole.report(whole.claim()[0].token)
    start(ledger, "probe")
    whole.report(whole.claim()[0].token, error=ConnectionError())
    clock.advance("6m")
    # It notes its lack of the probe's code now, so that its next look changes nothing of the probe.
    assert ledger.engine("mailer", step_types=["mail"]).claim() == []

    with Ledger(url, clock=ManualClock(clock.now() + timedelta(hours=1))) as later:
        with overtaken(ledger, later.engine("mailer", step_types=["mail"]).claim, has("AttemptStarted")) as resumed:
            assert whole.claim() == []
        assert ids(resumed[0]) == ["resuming"]
    assert len(ledger.get("probe").attempts) == 1


@pytest.mark.parametrize(("overtaking", "opens"), [({"error": ConnectionError()}, True), ({}, False)])
def test_a_breaker_counts_failures_in_the_order_of_the_log(ledger, other, overtaking, opens):
    save(ledger, breaker={"failures": 3})
    start(ledger, *"abcd")
    jobs = engine(ledger).claim(4)
    for job in jobs[: 1 if opens else 2]:
        engine(ledger).report(job.token, error=ConnectionError())
    with overtaken(ledger, lambda: engine(other).report(jobs[2].token, **overtaking)):
        engine(ledger).report(jobs[3].token, error=ConnectionError())
    assert bool(ledger.follow(events=["BreakerOpened"]).poll()) == opens


# Reports, cancels and purges


def test_a_cancel_repeats_only_its_own_report_of_a_workers_commit(ledger, other):
    script, decided = Script(steps=["fetch", "charge"]), Counter()
    ledger.register(script.flow)
    start(ledger, *"abcdef")
    ticker, runner, call = ledger._core.runtime.ticker, ledger._core.runtime.runner, ReportOutcome.__call__

    def counted(report, work):
        decided[report.execution_id, report.step] += 1
        return call(report, work)

    def once_all_have_returned(*args, tick=ticker.tick, **options):
        eventually(lambda: runner.gather() or len(runner.results) == len(runner.runs))
        return tick(*args, **options)

    with (
        patch.object(ReportOutcome, "__call__", counted),
        patch.object(ticker, "tick", once_all_have_returned),
        overtaken(ledger, lambda: other.cancel("c"), has("StepSucceeded")),
    ):
        ledger.drain()
    assert {id: decided[id, "fetch"] for id in "abcdef"} == dict.fromkeys("abdef", 1) | {"c": 2}
    assert Counter(script.calls) == {"fetch": 6, "charge": 5}
    assert (ledger.get("c").status, list(ledger.get("c").outputs)) == ("cancelled", ["fetch"])


def test_a_worker_runs_nothing_of_an_execution_that_was_cancelled_as_it_claimed(ledger, other):
    script = Script(steps=["fetch"])
    ledger.register(script.flow)
    start(ledger, *"abc")
    with overtaken(ledger, lambda: other.cancel("b"), has("AttemptStarted")):
        ledger.drain()
    assert [ledger.get(id).status for id in "abc"] == ["succeeded", "cancelled", "succeeded"]
    assert len(script.calls) == 2


def test_a_cancel_gets_through_to_an_execution_whose_steps_are_quicker_than_it(ledger, other, monkeypatch):
    monkeypatch.setattr(writer, "PRIORITY_SECONDS", 600)
    save(ledger, steps=20)
    start(ledger, "a")
    [job], commit, answered, reports = engine(other).claim(), other._core.store.commit, Event(), []

    def commit_and_tell(changes):
        try:
            return commit(changes)
        finally:
            answered.set()

    with ThreadPoolExecutor(1) as thread, patch.object(other._core.store, "commit", commit_and_tell):

        def report_a_step():
            token = (reports[-1].result() if reports else job).token
            answered.clear()
            reports.append(thread.submit(engine(other).report, token))
            assert answered.wait(60)

        with overtaken(ledger, report_a_step, has("CancelRequested"), times=20):
            ledger.cancel("a")
        assert reports[-1].result() is None
    assert (ledger.get("a").status, len(ledger.get("a").outputs)) == ("cancelled", 3)


def test_a_process_that_died_with_priority_holds_an_execution_up_once(ledger, other, monkeypatch):
    monkeypatch.setattr(writer, "PRIORITY_SECONDS", 0.01)
    save(ledger, steps=2)
    start(ledger, "a")
    [job], stream = engine(ledger).claim(), f"{ExecutionState.prefix}a"
    other._core.store.commit(Changes(memos=[(PRIORITY + stream, 0, stream)]))
    with pytest.raises(StaleRead):
        other._core.store.commit(Changes(versions=[(stream, 2)]))
    assert engine(ledger).report(job.token).step == "step_1"
    other._core.store.commit(Changes(versions=[(stream, 3)]))


def test_a_purge_and_a_claim_never_both_succeed(ledger, other):
    save(ledger)
    start(ledger, "a")
    with overtaken(ledger, engine(other).claim), pytest.raises(NotAllowed, match="middle of an attempt"):
        ledger.purge("a")
    start(ledger, "b")
    with overtaken(ledger, lambda: other.purge("b")):
        assert engine(ledger).claim() == []


def test_a_claim_never_begins_on_a_version_whose_config_was_just_purged(ledger, other):
    save(ledger)
    start(ledger, "a")

    def replace_and_purge():
        flow = Flow("orders", POLICY, config={"key": "new"})
        flow.use("http", name="step_0")
        other.save_flow(flow, 1)
        return other.purge_flow("orders")

    with overtaken(ledger, replace_and_purge) as purged:
        [job] = engine(ledger).claim()
    assert (purged, job.config) == ([1], {"key": "new"})


def test_a_flows_config_is_not_purged_under_an_attempt_that_moves_while_it_is_looked_for(ledger, other, clock):
    flow = Flow("orders", POLICY, config={"key": "old"})
    for name in ("first", "second"):
        flow.delay(f"before_{name}", "1m")
        flow.use("http", name=name)
    ledger.save_flow(flow, 0)
    start(ledger, "a")
    assert engine(other).claim() == []
    flow.config = {"key": "new"}
    ledger.save_flow(flow, 1)
    clock.advance("1m")
    lanes_of = ledger._core.store.lanes_of

    def move_on_after_the_read(name):
        lanes = lanes_of(name)
        for job in engine(other).claim():
            engine(other).report(job.token)
        return lanes

    with (
        patch.object(ledger._core.store, "lanes_of", move_on_after_the_read),
        pytest.raises(NotAllowed, match="middle"),
    ):
        ledger.purge_flow("orders")


def test_a_rebuild_does_not_put_back_a_row_that_a_claim_has_changed(ledger, other):
    save(ledger)
    start(ledger, "a", "b")
    database = ledger._core.store.database
    with database.connect() as connection:
        connection.execute(sa.update(database.tables.executions).values(attempts=7))
    with overtaken(ledger, engine(other).claim, lambda changes: changes.listing):
        ledger.rebuild()
    assert ids(engine(ledger).claim(2)) == ["b"]


# Sweeps


def test_a_sweep_loses_to_a_heartbeat(ledger, other, clock):
    save(ledger)
    start(ledger, "a")
    [job] = engine(other).claim()
    clock.advance("31s")
    with overtaken(ledger, lambda: engine(other).heartbeat([job.token]), has("AttemptLost")) as lost_tokens:
        assert engine(ledger).claim() == []
    assert (lost_tokens, reasons(ledger, "a")) == ([[]], [])


def test_a_sweep_is_not_repeated_for_claims_that_are_made_while_it_reads(ledger, other):
    save(ledger)
    start(ledger, *"abcdef")
    running, claimed = ledger._core.store.running, []

    def claim_first(**options):
        claimed.extend(engine(other).claim())
        return running(**options)

    with patch.object(ledger._core.store, "running", claim_first):
        assert (ids(engine(ledger).claim()), ids(claimed)) == (["b"], ["a"])


def test_a_heartbeat_that_loses_to_a_sweep_says_so(ledger, other, clock):
    save(ledger)
    start(ledger, "a")
    [job] = engine(ledger).claim()
    clock.advance("31s")
    with overtaken(ledger, engine(other).claim, lambda changes: changes.leases):
        assert engine(ledger).heartbeat([job.token]) == [job.token]
    assert reasons(ledger, "a") == ["worker_lost"]


# Lost replies


@pytest.mark.parametrize("lands", ["at once", "before the repeat", "after the repeat"])
def test_a_commit_that_is_sent_twice_is_stored_once(ledger, other, lands):
    script, commit, late = (
        Script(presets.fixed(1, "0s")).fail("charge", ConnectionError(), 1),
        ledger._core.store.commit,
        [],
    )
    ledger.register(script.flow)

    def unreliable(changes):
        if changes.records and not late:
            late.append(deepcopy(changes) if lands != "at once" else commit(changes))
            raise ConnectionLost("The reply is lost.")
        zombie = late.pop() if changes.records else None
        if zombie and lands == "before the repeat":
            commit(zombie)
        head = commit(changes)
        if zombie and lands == "after the repeat":
            with pytest.raises(StaleRead):
                commit(zombie)
        return head

    with patch.object(ledger._core.store, "commit", unreliable):
        id = ledger.start("orders")
        ledger.drain()
    assert script.calls == ["fetch", "charge", "charge", "notify"]
    assert events(ledger, id).count("StepSucceeded") == 3


def test_a_commit_in_doubt_stays_so_whatever_refuses_its_repeat(ledger, other):
    save(ledger)
    errors = [ConnectionLost("The reply is lost."), StoreUnavailable("The disk is full.")]
    with (
        patch.object(ledger._core.store, "commit", side_effect=errors),
        pytest.raises(StoreUnavailable, match="may have"),
    ):
        ledger.start("orders")
