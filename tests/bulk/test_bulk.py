from datetime import timedelta

import pytest

from rerun_ledger import InvalidArgument, Ledger, NotAllowed, StepError, UnknownFlow, presets
from rerun_ledger.adapters.ledger import bulk
from support.flows import START, Script, events, launch, reasons

NO_RERUNS = presets.fixed(0, "1m")
BUSY = StepError("busy", status=503)


def fail_many(ledger, count, policy=NO_RERUNS, name="orders", step="charge", error=BUSY, labels=None):
    script = Script(policy, name=name).fail(step, error)
    ledger.register(script.flow)
    ids = ledger.start_many(name, [None] * count, [f"{name}-{number}" for number in range(count)], labels)
    ledger.drain()
    return script, ids


def ids_of(results):
    return [result.id for result in results]


def test_many_failed_executions_are_selected_and_restarted_together(ledger):
    script, ids = fail_many(ledger, 5, presets.zoho(), error=ValueError("bad"))
    script.heal()
    results = ledger.rerun_many(status="failed", by="ops", note="fixed the mapping")
    ledger.drain()
    assert [(each.id, each.done, each.reason, each.repeats) for each in results] == [
        (id, True, "manual", ("fetch",)) for id in ids
    ]
    assert {ledger.get(id).status for id in ids} == {"succeeded"}
    [request] = [entry for entry in ledger.timeline(ids[0]) if entry.event == "ManualRerunRequested"]
    assert (request.by, request.payload) == ("ops", "fixed the mapping")


def test_a_refusal_is_a_result_on_record_and_stops_no_other(ledger):
    _, [failed] = fail_many(ledger, 1)
    succeeded = launch(ledger, Script(name="fine"))
    results = ledger.rerun_many([succeeded, "nobody", "nul\0", failed, failed])
    assert [(each.done, each.reason) for each in results] == [
        (False, "already_succeeded"),
        (False, "unknown_execution"),
        (False, "unknown_execution"),
        (True, "manual"),
    ]
    assert results[0].text == ledger.why(succeeded)[-1].text
    assert events(ledger, failed).count("ManualRerunRequested") == 1


@pytest.mark.parametrize(
    "filter",
    [
        {"flow": "billing"},
        {"step": "fetch"},
        {"error": "timeout"},
        {"labels": {"tenant": "acme"}},
        {"since": START + timedelta(seconds=30)},
        {"status": ["scheduled", "running"]},
    ],
    ids=lambda filter: next(iter(filter)),
)
def test_each_part_of_a_filter_narrows_the_selection_and_given_ids(ledger, clock, filter):
    _, others = fail_many(ledger, 2)
    clock.advance("1m")
    _, wanted = fail_many(ledger, 2, presets.fixed(1, "1h"), "billing", "fetch", TimeoutError(), {"tenant": "acme"})
    assert ids_of(ledger.resolve_many(dry_run=True, **filter)) == wanted
    assert [each.id for each in ledger.resolve_many(others + wanted, **filter) if each.done] == wanted
    assert ids_of(ledger.resolve_many(error=503, until=START + timedelta(seconds=30))) == others


@pytest.mark.parametrize("act", [Ledger.rerun_many, Ledger.cancel_many, Ledger.resolve_many])
def test_a_dry_run_on_a_read_only_ledger_gives_the_real_results_and_records_nothing(ledger, url, clock, act):
    fail_many(ledger, 1, name="failed")
    fail_many(ledger, 1, presets.zoho(), name="scheduled")
    fail_many(ledger, 1, presets.adeptia(), name="unresumable")
    launch(ledger, Script(name="fine"))
    ledger.start("fine", id="queued")
    before = [events(ledger, each.id) for each in ledger.list()]
    with Ledger(url, clock=clock, read_only=True) as reader:
        preview = act(reader, everything=True, dry_run=True)
        with pytest.raises(NotAllowed):
            act(reader, everything=True)
    assert [events(ledger, each.id) for each in ledger.list()] == before
    assert {each.done for each in preview} == {True, False}
    assert act(ledger, everything=True) == preview


def test_cancel_and_resolve_say_which_status_they_do_not_fit(ledger):
    _, [failed] = fail_many(ledger, 1)
    queued = ledger.start("orders")
    cancelled = ledger.cancel_many([failed, queued])
    assert [(each.done, each.reason) for each in cancelled] == [(False, "wrong_status"), (True, "cancelled")]
    assert "Resolve it instead" in cancelled[0].text
    assert [each.reason for each in ledger.resolve_many([failed, queued])] == ["resolved", "wrong_status"]
    assert [ledger.get(id).status for id in (failed, queued)] == ["resolved", "cancelled"]


@pytest.mark.parametrize("empty", [{}, {"flow": None}, {"status": []}, {"labels": {}}, {"status": ""}])
def test_an_empty_filter_never_means_everything(ledger, empty):
    _, [id] = fail_many(ledger, 1)
    with pytest.raises(InvalidArgument, match="everything=True"):
        ledger.resolve_many(**empty)
    assert ledger.resolve_many([], **empty) == []
    assert ledger.get(id).status == "failed"


def test_bad_arguments_are_refused_before_anything_is_done(ledger):
    _, [id] = fail_many(ledger, 1)
    for arguments, message in [
        ({"ids": id}, "list of text"),
        ({"ids": [id, 7]}, "list of text"),
        ({"ids": [id], "dryrun": True}, "dryrun"),
        ({"status": "faild"}, "Did you mean 'failed'"),
        ({"ids": [id], "per_second": 0}, "per_second"),
        ({"ids": [id], "per_second": float("nan")}, "per_second"),
        ({"ids": [id], "by": "", "dry_run": True}, "by must be"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            ledger.rerun_many(**arguments)
    with pytest.raises(UnknownFlow, match="Did you mean 'orders'"):
        ledger.rerun_many(flow="order")
    assert reasons(ledger, id) == ["auto_disabled"]


def test_an_execution_that_fails_again_meanwhile_is_rerun_once_and_newcomers_are_left_out(ledger, monkeypatch):
    monkeypatch.setattr(bulk, "PIECE", 2)
    monkeypatch.setattr(bulk, "DRY_PIECE", 2)
    monkeypatch.setattr(bulk, "MAX_PAGE", 3)
    _, ids = fail_many(ledger, 7)
    pieces = []

    def meanwhile(results, selected):
        pieces.append((len(results), selected))
        ledger.start("orders")
        ledger.drain()

    assert ids_of(ledger.rerun_many(status="failed", progress=meanwhile)) == ids
    assert pieces == [(2, 7), (2, 7), (2, 7), (1, 7)]
    assert {len(ledger.get(id).attempts) for id in ids} == {2}


def test_an_execution_that_has_left_the_filter_by_its_turn_is_left_alone(ledger, monkeypatch):
    monkeypatch.setattr(bulk, "PIECE", 1)
    monkeypatch.setattr(bulk, "DRY_PIECE", 1)
    _, ids = fail_many(ledger, 2, presets.fixed(1, "1h"))

    def meanwhile(results, selected):
        if results[0].id == ids[0]:
            ledger.rerun(ids[1])

    results = ledger.cancel_many(status="scheduled", progress=meanwhile)
    assert [each.reason for each in results] == ["cancelled", "no_longer_matches"]
    assert ledger.get(ids[1]).status == "queued"


class Stopwatch:
    def __init__(self):
        self.now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_a_pace_spreads_the_acts_but_not_refusals_or_a_dry_run(ledger, monkeypatch):
    monkeypatch.setattr(bulk, "time", watch := Stopwatch())
    _, ids = fail_many(ledger, 4)
    ledger.resolve(ids[1])
    ledger.resolve_many(ids, per_second=2, dry_run=True)
    moments = []
    ledger.resolve_many(ids, per_second=2, progress=lambda *_: moments.append(watch.now))
    assert moments == [100, 100.5, 100.5, 101]
