"""Acting on many executions in the console."""

import json

import pytest

from rerun_ledger import Ledger, Policy
from support.console import field_errors, link, send, submit, typed, words
from support.flows import Script

BY_HAND = Policy(reruns=0)


def outage(ledger, ids=("a", "b", "c"), step="charge"):
    script = Script(BY_HAND).fail(step, KeyError())
    ledger.register(script.flow)
    ledger.start_many("orders", [{"n": 0}] * len(ids), ids)
    ledger.drain()
    script.heal()
    return script


def preview(client, action="rerun", **fields):
    return submit(client, "/actions/preview", action=action, **(fields or {"all": "yes"}))


def queued(ledger):
    return [row.id for row in ledger.list(status="queued", oldest_first=True)]


def test_a_confirmation_acts_only_on_what_the_preview_accepted(ledger, client_of, stock):
    stock(ledger).fail("charge", KeyError())
    client = client_of(ledger)
    page = preview(client, all="yes", filters="step=charge")
    assert "1 would be queued to rerun, and 1 left alone" in words(page) and "fetch in 1 execution" in words(page)
    ledger.start("orders", id="later")
    ledger.drain()
    ledger.cancel("scheduled")
    assert "Rerun of 1 execution" in words(send(client, page, do="confirm")) and queued(ledger) == ["failed"]


def test_one_that_was_cancelled_after_the_preview_is_left_alone_and_listed(ledger, client_of):
    script = Script(Policy()).fail("charge", OSError())
    ledger.register(script.flow)
    ledger.start_many("orders", [None] * 2, ["a", "b"])
    ledger.drain()
    client = client_of(ledger)
    page = preview(client)
    ledger.cancel("b")
    results = [send(client, page, do="confirm") for _ in range(2)]
    for result in (*results, client.get(results[0].url)):
        assert "Left alone 1 b It or its flow changed after the preview. It is now Cancelled" in words(result)
    assert queued(ledger) == ["a"]


def test_a_preview_that_follows_the_typing_takes_in_no_change_until_one_is_asked_for(lone_ledger, client_of):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    page = preview(client)
    lone_ledger.rerun("b")
    lone_ledger.cancel("b")
    outage(lone_ledger, ["later"])
    page = send(client, page, per_second="5")
    assert "2 would be queued to rerun, and 1 left alone" in words(page)
    assert "4 would be queued to rerun" in words(send(client, page, do="preview"))
    send(client, page, do="confirm")
    assert queued(lone_ledger) == ["a", "c"]


@pytest.mark.parametrize("action", ["rerun", "replay", "resolve"])
def test_reloading_the_result_or_sending_the_form_again_does_nothing_twice(lone_ledger, client_of, action):
    outage(lone_ledger).fail("charge", KeyError())
    client, before = client_of(lone_ledger), lone_ledger.head()
    page = preview(client, action)
    result = send(client, page, do="confirm")
    assert (result.history[0].status_code, result.request.method) == (303, "GET") and "3 executions" in words(result)
    lone_ledger.drain()
    head = lone_ledger.head()
    assert client.get(result.url).status_code == send(client, page, do="confirm").status_code == 200
    assert before != head == lone_ledger.head()


@pytest.mark.parametrize(("action", "past"), [("cancel", "cancelled"), ("resolve", "resolved")])
def test_closing_one_that_is_closed_already_is_said_as_it_is(lone_ledger, client_of, stock, action, past):
    stock(lone_ledger)
    client = client_of(lone_ledger)
    page = preview(client, action, id="scheduled", alone="yes")
    assert f"Would be {past} 1 scheduled Failed: rerunning automatically charge HTTP 503" in words(page)
    assert f"It is {past}" not in words(page)
    getattr(lone_ledger, action)("scheduled", by="another")
    result = words(send(client, page, do="confirm"))
    assert f"0 executions {past}" in result and f"It is now {past.capitalize()}" in result
    again = words(preview(client, action, id="scheduled"))
    assert f"0 would be {past}" in again and f"It was already {past}" in again


def test_the_ledger_keeps_the_pace_and_another_console_shows_the_progress(ledger, url, clock, client_of):
    outage(ledger)
    client = client_of(ledger)
    page = send(client, preview(client), per_second="0.1")
    assert "the last would be due in 20 s" in words(page)
    result = send(client, page, do="confirm")
    assert "0 of 3 at rest the last is due in 20 s" in words(result) and "No worker is running" in words(result)
    address = link(client.get("/executions/c"), r'href="([^"]*progress[^"]*)"')
    with Ledger(url, clock=clock, read_only=True) as reader:
        for done in (1, 2, 3):
            ledger.drain()
            progress = client_of(reader, "auditor").get(address)
            assert f"{done} of 3 at rest Succeeded {done}" in words(progress)
            clock.advance("10s")
    assert client.get(link(progress, r'href="([^"]*status=succeeded[^"]*)"')).text.count("data-row") == 3
    assert "data-live" not in progress.text and ledger.verify().problems == []


def test_plans_are_summed_up_with_the_steps_that_were_replaced(lone_ledger, client_of):
    outage(lone_ledger, ["a", "b"], "notify")
    outage(lone_ledger, ["c"], "fetch")
    lone_ledger.register(Script(BY_HAND, ("fetch", "bill", "notify")).flow)
    page = words(preview(client_of(lone_ledger)))
    assert "2 Would reuse fetch Would run bill notify 1 Would run fetch bill notify" in page
    assert "under a new idempotency key, in 2 executions. Succeeded, and gone from the flow: charge" in page


CORRECTIONS = '{"id": "a", "input": {"n": 9007199254740993}}\r\n{"id": "b", "outputs": {"charge": "é"}}\r\n'


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_corrections_are_pasted_or_uploaded_and_alone_they_name_the_executions(lone_ledger, client_of, encoding):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    upload = {"files": {"file": ("fixes.jsonl", CORRECTIONS.encode(encoding))}} if encoding else None
    page = send(client, client.get("/actions/preview"), **(upload or {"corrections": CORRECTIONS}))
    assert "2 with a correction" in words(page)
    send(client, page, do="confirm")
    assert queued(lone_ledger) == ["a", "b"]
    assert (lone_ledger.get("a").input, lone_ledger.get("b").outputs["charge"]) == ({"n": 2**53 + 1}, "é")


def test_a_correction_that_would_not_be_used_or_does_not_fit_is_named(lone_ledger, client_of):
    outage(lone_ledger)
    corrections = json.dumps({"a": {"from_step": "chrage"}, "c": {"input": 1}})
    page = words(preview(client_of(lone_ledger), id=["a", "b"], corrections=corrections))
    assert "1 correction would not be used, being for executions that are not selected: c" in page
    assert "Did you mean 'charge'" in page and "1 would be queued to rerun, and 1 left alone" in page


@pytest.mark.parametrize(
    ("field", "text"),
    [("per_second", "0"), ("per_second", "fast"), ("per_second", "nan"), ("corrections", '{"id": "a", "inptu": 1}')],
)
def test_a_bad_option_is_told_at_its_field_and_nothing_is_done_or_lost(lone_ledger, client_of, field, text):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    page = send(client, preview(client), do="confirm", note="kept", **{field: text})
    assert (page.status_code, list(field_errors(page)), queued(lone_ledger)) == (422, [field], [])
    assert (typed(page, field), typed(page, "note")) == (text, "kept")


@pytest.mark.parametrize("content", [b"", "é".encode("cp1252") * 9])
def test_a_file_that_cannot_be_read_is_named(lone_ledger, client_of, content):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    page = send(client, preview(client), do="confirm", files={"file": ("fixes.json", content)})
    assert "fixes.json" in field_errors(page)["file"] and queued(lone_ledger) == []


def test_options_edited_after_the_preview_are_previewed_before_they_are_used(lone_ledger, client_of):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    page = send(client, preview(client), do="confirm", from_step="fetch")
    assert (page.status_code, queued(lone_ledger)) == (409, []) and "fetch in 3 executions" in words(page)


def test_more_than_one_action_takes_is_offered_in_turns_without_the_new_replays(lone_ledger, client_of, monkeypatch):
    monkeypatch.setattr("rerun_ledger.adapters.web.request_context.MOST_AT_ONCE", 2)
    script, client = outage(lone_ledger), client_of(lone_ledger)
    script.calls.clear()
    result = send(client, preview(client, "replay", all="yes", from_step="charge"), do="confirm")
    lone_ledger.drain()
    result = send(client, send(client, result), do="confirm")
    lone_ledger.drain()
    assert "Preview the rest" not in result.text and sorted(script.calls) == ["charge"] * 3 + ["notify"] * 3


def test_the_address_of_a_result_stays_short_however_many_were_left_alone(lone_ledger, client_of):
    ids = [f"{number}{'é' * 50}" for number in range(40)]
    outage(lone_ledger, ids)
    client = client_of(lone_ledger)
    page = preview(client)
    lone_ledger.resolve_many(ids)
    result = send(client, page, do="confirm")
    assert len(str(result.url)) < 3000 and "Left alone 40" in words(result) and "and 32 more" in words(result)


@pytest.mark.parametrize("fields", [{"action": "shred"}, {"ids": "[1]"}, {"as_of": ""}])
def test_a_damaged_form_is_refused(lone_ledger, client_of, fields):
    outage(lone_ledger)
    client = client_of(lone_ledger)
    assert send(client, preview(client), do="confirm", **fields).status_code == 422 and queued(lone_ledger) == []
