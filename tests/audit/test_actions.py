"""Who did what: every act of a person, granted or refused, with its note."""

import asyncio
import csv
import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from rerun_ledger import (
    AsyncLedger,
    Conflict,
    InvalidArgument,
    Ledger,
    ManualClock,
    NotAllowed,
    Schedule,
    flow_from_dict,
    presets,
)
from support.flows import START, Script, events, launch
from support.history import BUSY
from support.keys import NEW

DAY = timedelta(days=1)


def failing():
    return Script(presets.fixed(0, "1m")).fail("charge", BUSY)


def sheet(ledger, name, **options):
    return list(csv.DictReader(ledger.export_csv_lines(name, **options)))


def test_all_acts_of_one_person_are_listed_and_are_in_the_csv(ledger):
    ledger.register(failing().flow)
    ids = ledger.start_many("orders", [None] * 36)
    ledger.drain()
    ledger.resolve_many(ids[:34], by="ana")
    ledger.resolve(ids[34], by="bo")
    ledger.purge_many(ids[:14], by="ana", note="=request 7")
    assert not any(each.done for each in ledger.cancel_many(ids[:3], by="ana"))
    expected = ["ExecutionResolved"] * 34 + ["ExecutionPurged"] * 14 + ["ActRefused"] * 3
    assert [each.event for each in ledger.actions(by="ana")] == expected
    rows = sheet(ledger, "actions", actor="ana", by="auditor")
    assert [row["event"] for row in rows] == expected
    assert (rows[34]["note"], rows[34]["outcome"], rows[-1]["outcome"]) == ("'=request 7", "done", "refused")
    assert sheet(ledger, "actions", actor="ana", payloads=False)[34]["note"] == ""
    assert ledger.verify().problems == []


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["plain", "encrypted"])
def test_every_act_takes_a_note_and_is_one_entry(url, clock, keys):
    with Ledger(url, clock=clock, keys=keys) as ledger:
        saved = flow_from_dict({"name": "saved", "steps": [{"wait_for": "paid"}]})
        acts = [
            ("FlowCreated", ledger.register, failing().flow),
            ("FlowCreated", ledger.save_flow, saved, 0),
            ("SignalReceived", ledger.signal, "waiting", "paid"),
            ("CancelRequested", ledger.cancel, "waiting"),
            ("ManualRerunRequested", ledger.rerun, "order-1"),
            ("ReplayRequested", ledger.replay, "waiting"),
            ("LabelSet", ledger.set_label, "order-1", "ticket", "7"),
            ("ExecutionPreserved", ledger.preserve, "order-1"),
            ("ExecutionReleased", ledger.release, "order-1"),
            ("ExecutionResolved", ledger.resolve, "order-1"),
            ("ExecutionPurged", ledger.purge, "order-1"),
            ("FlowEdited", ledger.set_policy, "orders", presets.zoho()),
            ("FlowSwitchedOff", ledger.switch_off, "orders"),
            ("FlowSwitchedOn", ledger.switch_on, "orders"),
            ("FlowPaused", ledger.pause_flow, "orders"),
            ("FlowResumed", ledger.resume_flow, "orders"),
            ("FlowDeleted", ledger.delete_flow, "orders"),
            ("FlowPurged", ledger.purge_flow, "orders"),
            ("WorkersPaused", ledger.pause),
            ("WorkersResumed", ledger.resume),
            ("DefaultPolicySet", ledger.set_default_policy, presets.zoho()),
            ("Exported", ledger.export, io.BytesIO()),
        ]
        for count, (event, act, *arguments) in enumerate(acts, 1):
            act(*arguments, by="ana", note=f"note {count}")
            *_, last = found = ledger.actions(by="ana")
            assert (len(found), last.event, last.note, last.refused) == (count, event, f"note {count}", False)
            if count == 2:
                ledger.start("orders", id="order-1")
                ledger.start("saved", id="waiting")
            if event != "SignalReceived":
                ledger.drain()
        assert ledger.actions() == found
        assert ledger.verify().problems == []


def test_refusals_are_on_record_with_their_cause_and_change_nothing(ledger):
    script = Script()
    script.flow.wait_for("paid")
    launch(ledger, script)
    ledger.signal("order-1", "paid", by="gateway")
    ledger.drain()
    before = ledger.get("order-1")
    ledger.delete_flow("orders", by="bo")
    refused = [
        (ledger.cancel, "order-1"),
        (ledger.resolve, "order-1"),
        (ledger.signal, "order-1", "paid"),
        (ledger.rerun, "order-1"),
        (ledger.undo, "order-1"),
        (ledger.switch_off, "orders"),
        (ledger.set_policy, "orders", presets.zoho()),
        (ledger.confirm_retention, "orders", 3),
    ]
    for count, (act, *arguments) in enumerate(refused, 1):
        with pytest.raises(NotAllowed) as refusal:
            act(*arguments, by="ana", note="please")
        *_, last = found = ledger.actions(by="ana")
        assert (len(found), last.refused, last.note) == (count, True, "please")
        assert str(refusal.value) in last.text
    with pytest.raises(Conflict):
        ledger.set_policy("orders", presets.zoho(), "ana", expected_version=9)
    assert len(ledger.actions(by="ana")) == len(refused) + 1
    assert (ledger.get("order-1"), ledger.verify().problems) == (before, [])


def test_a_dry_run_and_what_programs_do_by_themselves_are_no_acts(ledger, clock):
    launch(ledger, Script(presets.fixed(1, "0s").replace(retention="1h"), schedule=Schedule(every="1h")))
    ledger.cancel_many(["order-1"], dry_run=True)
    clock.advance("2h")
    ledger.engine("executor", flows=["orders"]).claim()
    assert ledger.get("order-1").purged and len(ledger.list()) == 2
    assert ledger.actions() == []
    ledger.start("orders", id="by-hand", by="ana")
    assert [each.execution_id for each in ledger.actions()] == ["by-hand"]


def test_a_backdated_act_is_in_the_period_in_which_it_was_recorded(ledger, url, clock):
    ledger.pause(by="ana")
    clock.advance(10 * DAY)
    ledger.resume(by="ana")
    with Ledger(url, clock=ManualClock(START)) as behind:
        behind.pause(by="mallory")
    assert [each.by for each in ledger.actions(until=clock.now())] == ["ana"]
    assert [each.by for each in ledger.actions(since=clock.now())] == ["ana", "mallory"]
    first, second = ledger.actions(since=datetime.min.replace(tzinfo=UTC), limit=2)
    assert ledger.actions(after=first.position, limit=1) == [second]
    assert asyncio.run(AsyncLedger(ledger).actions("mallory")) == ledger.actions(after=second.position)


@pytest.mark.parametrize(
    "bad", [{"since": START, "until": START - DAY}, {"since": START.replace(tzinfo=None)}, {"limit": 0}, {"by": ""}]
)
def test_a_bad_question_is_refused(sqlite_url, bad):
    with Ledger(sqlite_url) as ledger, pytest.raises(InvalidArgument):
        ledger.actions(**bad)


def test_stats_and_the_csv_keep_to_a_period(ledger, clock):
    script = Script(presets.fixed(1, "1d")).fail("charge", BUSY)
    for id in ("monday", "tuesday", "wednesday"):
        launch(ledger, script, id)
        clock.advance(DAY)
    tuesday = {"since": START + DAY, "until": START + 2 * DAY}
    assert (ledger.stats(**tuesday).executions, ledger.stats(since=START + DAY).executions) == (1, 2)
    attempts = [(row["execution_id"], row["attempt"]) for row in sheet(ledger, "attempts", **tuesday)]
    decisions = [(row["execution_id"], row["reason"]) for row in sheet(ledger, "decisions", **tuesday)]
    assert attempts == [("monday", "2"), ("tuesday", "1")]
    assert decisions == [("monday", "budget_exhausted"), ("tuesday", "retryable_error")]


def test_an_export_has_its_own_event_unless_the_ledger_is_read_only(ledger, url, tmp_path):
    ledger.register(Script().flow)
    ledger.start("orders", id="order-1")
    with suppress(InvalidArgument):
        ledger.export(tmp_path / "no such folder/log.jsonl")
    head = ledger.export(tmp_path / "log.jsonl", payloads=False, by="auditor")
    with Ledger(url, read_only=True) as reader, Ledger.open_export(tmp_path / "log.jsonl") as copy:
        assert reader.export(io.BytesIO()) == head == ledger.head()
        assert [(it.by, it.text) for it in copy.actions()] == [("auditor", "The log was exported, without payloads.")]
    assert events(ledger) == ["ExecutionStarted"]


def test_a_flows_notes_are_in_its_history_and_go_with_its_old_config(ledger):
    ledger.register(Script().flow, by="ana", note="first")
    ledger.register(Script().flow, by="bo", note="nothing new")
    ledger.start("orders", id="order-1")
    ledger.switch_off("orders", note="an outage")
    ledger.set_policy("orders", presets.zoho(), note="slower")
    assert [each.note for each in ledger.flow_history("orders")] == ["first", "an outage", "slower"]
    assert [each.note for each in ledger.timeline("order-1")] == [None, "an outage", "slower"]
    ledger.purge_flow("orders", note="a token")
    assert [each.note for each in ledger.flow_history("orders")] == [None, None, "slower", "a token"]
    assert ledger.verify().problems == []


def test_a_purges_own_note_stays_until_a_purge_without_one(ledger, clock):
    launch(ledger, Script(presets.zoho().replace(retention="1d")))
    ledger.purge("order-1", note="request 7")
    assert ledger.purge_many(["order-1"], note="request 7")[0].reason == "already_done"
    clock.advance(2 * DAY)
    ledger.drain()
    assert [each.note for each in ledger.actions()] == ["request 7"]
    assert "note of its earlier purge" in ledger.purge_many(["order-1"])[0].text
    assert ([each.note for each in ledger.actions()], ledger.verify().problems) == ([None, None], [])
    assert ledger.purge_many(["order-1"])[0].reason == "already_done"


def test_a_label_cannot_pass_a_persons_start_off_as_a_programs(ledger):
    ledger.register(Script(name="labelled").flow)
    ledger.start("labelled", id="by-hand", labels={"by": "app", "team": "a"}, by="ops")
    ledger.start("labelled", id="by-program", labels={"by": "ops"})
    assert [each.execution_id for each in ledger.actions() if each.execution_id] == ["by-hand"]
