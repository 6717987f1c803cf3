"""What the pages say."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from rerun_ledger import ErrorRule, Flow, Policy, StepError, presets
from rerun_ledger.adapters.web.pages import policy_form
from support.console import link, submit, words
from support.flows import Script, launch, run_next_rerun


def test_an_empty_ledger_says_what_to_do_next(ledger, client_of):
    client = client_of(ledger)
    assert "Nothing needs a person" in words(client.get("/"))
    assert "No executions yet" in words(client.get("/executions"))
    assert "No flows yet" in words(client.get("/flows"))


def test_the_overview_groups_by_cause_and_warns_when_work_is_due_with_no_worker(ledger, clock, client_of, stock):
    stock(ledger)
    client = client_of(ledger)
    page = client.get("/")
    for said in ("1 charge HTTP 402 orders", "rerun 1 of 8, in 5 min", "2 failed attempts", "0 rescued"):
        assert said in words(page)
    assert "Take all 1 that match" in words(client.get(link(page, r'href="([^"]*error=http%3A402)"')))
    assert "Work is due" not in words(page)
    clock.advance(timedelta(minutes=7))
    assert "Work is due and no worker is running. It came due 2 min ago" in words(client.get("/"))
    with ledger.worker():
        ledger.wait("scheduled", timeout=60)
        page = words(client.get("/?period=7d"))
    assert "Work is due" not in page and "Live workers 1" in page and "1 rescued" in page


def test_the_overview_also_warns_of_a_hosts_start_and_of_an_attempt_that_no_worker_has(
    lone_ledger, sqlite_url, clock, client_of
):
    lone_ledger.register(Script().flow)
    client, host = client_of(lone_ledger), sa.create_engine(sqlite_url)
    with host.begin() as transaction:
        lone_ledger.start("orders", within=transaction)
    host.dispose()
    assert "Work is due and no worker is running" in words(client.get("/"))
    assert lone_ledger.engine("brief", flows=["orders"]).claim()
    assert "no worker is running." not in words(client.get("/"))
    clock.advance(timedelta(minutes=5))
    assert "1 attempt began and no worker is running" in words(client.get("/"))


def test_the_list_pages_both_ways_and_keeps_its_filters(ledger, client_of, stock):
    stock(ledger)
    ledger.start_many("orders", [None] * 120, [f"n{index}" for index in range(120)])
    client = client_of(ledger)
    pages = [client.get("/executions?status=queued&flow=")]
    for rel in ("next", "next", "prev", "prev"):
        pages.append(client.get(link(pages[-1], f'rel="{rel}" href="([^"]*)"')))
    shown = [re.findall(r"data-row>(\w+)<", page.text) for page in pages]
    assert shown[0] + shown[1] + shown[2] == [f"n{index}" for index in reversed(range(120))]
    assert shown[3:] == [shown[1], shown[0]]
    assert 'rel="next"' not in pages[2].text and 'rel="prev"' not in pages[4].text


def test_a_search_finds_an_id_or_a_label_and_a_bad_filter_is_explained(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client = client_of(lone_ledger)
    assert client.get("/executions?q=%20failed").url.path == "/executions/failed"
    assert re.findall(r"data-row>(\w+)<", client.get("/executions?q=tenant=of-failed").text) == ["failed"]
    assert "No execution has “faild” as its id" in words(client.get("/executions?q=faild"))
    assert "Did you mean 'timeout'" in words(client.get("/executions?error=timout"))
    for query in (
        "since=soon",
        "until=0001-01-01T00:00%2B14:00",
        "label=x",
        "older=-1",
        "flow=%00",
        "q=%00",
        "status=x",
    ):
        assert 'role="alert"' in client.get(f"/executions?{query}").text


def test_times_are_shown_and_read_in_the_consoles_zone(lone_ledger, client_of, stock):
    stock(lone_ledger)
    client = client_of(lone_ledger, zone=ZoneInfo("Europe/Berlin"))
    assert "is due at 14:05 CET" in words(client.get("/executions/scheduled"))
    assert "data-row" in client.get("/executions?since=2027-01-04T14:00").text
    assert "data-row" not in client.get("/executions?since=2027-01-04T14:01").text
    assert 'name="since" value="2027-01-03T00:00"' in client.get("/executions?since=yesterday").text


def test_an_execution_leads_with_what_happens_next_and_can_be_seen_as_of_any_entry(ledger, clock, client_of, stock):
    stock(ledger)
    client = client_of(ledger)
    with ledger.worker():
        ledger.drain()
        page = words(client.get("/executions/scheduled"))
    assert f"What happens next It reruns in 5 min {ledger.why('scheduled')[-1].text}" in page
    assert "Slot 8 13:00 Jan 05" in page and "gateway says no" in page and "notify not reached" in page
    run_next_rerun(ledger, clock, "scheduled")
    assert "charge succeeded after 1 failure" in words(client.get("/executions/scheduled"))
    pages = [words(client.get(f"/executions/scheduled?at={entry.position}")) for entry in ledger.timeline("scheduled")]
    assert "The next free worker picks it up" in pages[0] and "It reruns in 5 min" in pages[4]
    assert client.get("/executions/scheduled?at=1").status_code == 404


@pytest.mark.parametrize(
    ("change", "heading", "cause"),
    [
        (lambda ledger: None, "It waits for a worker", "no worker is running"),
        (lambda ledger: ledger.pause(), "It waits for workers to be resumed", "workers are paused"),
        (lambda ledger: ledger.switch_off("orders"), "It waits for its flow to be switched on", "is dropped"),
    ],
)
def test_a_rerun_that_something_stands_against_is_not_promised(lone_ledger, client_of, stock, change, heading, cause):
    stock(lone_ledger)
    change(lone_ledger)
    page = words(client_of(lone_ledger).get("/executions/scheduled"))
    assert f"What happens next {heading}" in page and cause in page and "It reruns in" not in page


def test_a_hold_that_was_lifted_is_not_the_heading(lone_ledger, clock, client_of):
    launch(lone_ledger, Script(Policy()).fail("charge", OSError()))
    lone_ledger.switch_off("orders")
    clock.advance("1h")
    lone_ledger.drain()
    lone_ledger.switch_on("orders")
    verdict = words(client_of(lone_ledger).get("/executions/order-1")).partition("Attempts and waits")[0]
    assert "switched" not in verdict and "It waits for a worker" in verdict


@pytest.mark.parametrize(
    "change",
    [
        lambda ledger: ledger.purge("failed"),
        lambda ledger: ledger.delete_flow("orders"),
        lambda ledger: ledger.register(Script(presets.zoho(), trigger="webhook").flow),
    ],
    ids=["purge", "deletion", "trigger"],
)
def test_a_rerun_that_would_be_refused_is_neither_advised_nor_offered(lone_ledger, client_of, stock, change):
    stock(lone_ledger)
    change(lone_ledger)
    page = client_of(lone_ledger).get("/executions/failed")
    verdict = words(page).partition("Attempts and waits")[0]
    assert "rerun it by hand" not in verdict and lone_ledger.outlook("failed").refusals["rerun"] in verdict
    assert re.search(r'<button id="do-rerun"[^>]* disabled', page.text)


def test_executions_are_found_by_lookup_field_error_type_and_reason(lone_ledger, client_of):
    script = Script(presets.fixed(0, "1m"), lookup=["order.number"])
    launch(lone_ledger, script.fail("charge", KeyError()), "a", {"order": {"number": "SO=77"}})
    launch(lone_ledger, script.fail("charge", OSError()), "b", {"order": {"number": 78}})
    lone_ledger.cancel(lone_ledger.start("orders", id="c"))
    client = client_of(lone_ledger)
    found = {
        "q=SO=77": ["a"],
        "q=order.number=78": ["b"],
        "q=78": ["b"],
        "q=KeyError": ["a"],
        "q=cancelled": ["c"],
        "error_type=OSError": ["b"],
        "reason=cancelled": ["c"],
        "lookup=order.number=78&error_type=KeyError": [],
        "q=order.number=79": [],
        "q=nothing": [],
    }
    pages = {query: client.get(f"/executions?{query}") for query in found}
    assert {query: re.findall(r"data-row>(\w+)<", page.text) for query, page in pages.items()} == found
    assert "Take all" not in words(pages["q=nothing"]) and "Take all that match" in words(pages["q=KeyError"])
    assert "Did you mean 'order.number'" in words(client.get("/executions?lookup=order.numbr=1"))


def test_every_kind_of_history_has_a_page_at_every_entry(lone_ledger, clock, client_of):
    ledger, rule = lone_ledger, ErrorRule(retries=1, then="continue")
    options = {"fetch": {"on_error": [rule]}, "charge": {"needs": ["fetch"]}, "notify": {"for_each": lambda _: []}}
    partial = Script(name="partial", options=options).fail("fetch", KeyError("sku"))
    partial.flow.delay("rest", "1m")
    handed = Script(presets.flowize(0, 3, "partial"), name="handed").fail("charge", ValueError())
    endless = Script(presets.fixed(1000, "0s").replace(waits=["0s"] * 20 + ["1h"]), ("fetch",), "endless")
    for script in (partial, handed, endless.fail("fetch", TimeoutError())):
        launch(ledger, script, script.flow.name)
    clock.advance(timedelta(minutes=1))
    ledger.drain()
    ledger.switch_off("handed")
    ledger.start("handed", id="held")
    ledger.drain()
    ledger.purge("handed")
    ledger.delete_flow("handed")
    client = client_of(ledger)
    for row in ledger.list():
        for entry in ledger.timeline(row.id)[-12:]:
            assert entry.text in words(client.get(f"/executions/{row.id}?at={entry.position}"))
    assert "rest succeeded" in words(client.get("/executions/partial"))
    assert "21 attempts, 980 slots left" in (page := words(client.get("/executions/endless"))) and "977 more" in page
    assert "Called off before it ran" in words(client.get("/"))
    assert "deleted, and cannot be changed" in words(client.get("/flows/handed"))


def test_a_long_loop_and_a_huge_payload_give_a_small_page(lone_ledger, client_of):
    flow = Flow("big")
    flow.step(name="copy")(lambda ctx: ctx.input)
    flow.step(name="each", for_each=lambda _: range(1000))(lambda ctx: ctx.item)
    lone_ledger.register(flow)
    lone_ledger.start("big", "é" * 3_900_000, "big")
    lone_ledger.drain()
    client = client_of(lone_ledger)
    page = client.get("/executions/big")
    assert len(page.content) < 250_000 and "succeeded · 1,000 items" in words(page)
    assert "(item 800)" in words(client.get(link(page, r'href="([^"]*page=2)')))
    assert len(client.get("/executions/big?page=99").content) < 250_000
    for which in ("position", "step"):
        assert client.get(link(page, f'href="([^"]*payload[?]{which}[^"]*)"')).json() == "é" * 3_900_000


POLICIES = [
    *(presets.default(), presets.zoho(), presets.pabbly(3), presets.make(True, True), presets.adeptia()),
    presets.flowize(2, 5, "handler", True, group="project"),
    Policy(name="never undone", undo_on=[]),
    Policy(name="7", only={}, breaker={"failures": 2}, retention="30d", jitter=1e-05, waits=["0s", "1ms"]),
]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.name)
def test_a_policy_goes_through_the_form_unchanged(policy):
    assert policy_form.policy_from(policy_form.values_of(policy), Policy(), policy.ranges) == policy


def test_the_limits_are_shown_and_no_form_changes_them(lone_ledger, client_of):
    lone_ledger.register(Script(Policy(max_visits=7, max_batch_bytes=5000)).flow)
    client = client_of(lone_ledger)
    page = client.get("/flows/orders/policy")
    assert "7 in an execution" in words(page) and "5,000 bytes" in words(page) and 'name="max_visits"' not in page.text
    submit(client, "/flows/orders/policy", do="save", version="1", reruns="9", max_visits="8", max_batch_bytes="1")
    policy = lone_ledger.flow("orders").policy
    assert (policy.reruns, policy.max_visits, policy.max_batch_bytes) == (9, 7, 5000)


def test_a_policy_edited_meanwhile_is_not_overwritten_and_the_form_keeps_what_was_typed(lone_ledger, client_of):
    lone_ledger.register(Script().flow)
    lone_ledger.set_policy("orders", presets.fixed(1, "1m"))
    page = submit(client_of(lone_ledger), "/flows/orders/policy", do="save", version="1", reruns="77")
    assert page.status_code == 409 and "moved to version 2" in words(page) and 'value="77"' in page.text
    assert lone_ledger.flow("orders").policy.reruns == 1


def test_flows_are_searched_and_paged(lone_ledger, client_of):
    for index in range(55):
        lone_ledger.register(Script(name=f"flow/{index:02}").flow)
    client = client_of(lone_ledger)
    rest = client.get(link(client.get("/flows"), r'rel="next" href="([^"]*)"'))
    assert re.findall(r"data-row>flow/(\w+)<", rest.text) == ["50", "51", "52", "53", "54"]
    assert "flow/07 On" in words(client.get(link(client.get("/flows?q=W/07"), r'href="([^"]*)" data-row')))
    submit(client, "/pause", paused="yes")
    assert lone_ledger.is_paused() and "Resume workers" in words(client.get("/flows"))


def test_a_failed_verification_names_the_position(lone_ledger, client_of, stock):
    stock(lone_ledger)
    database = lone_ledger._core.store.database
    with database.connect() as connection:
        connection.execute(database.tables.events.update().values(hash=b"x" * 32).filter_by(position=3))
    page = words(submit(client_of(lone_ledger), "/audit"))
    assert "found" in page and str(lone_ledger.verify().problems[0]) in page
    assert submit(client_of(lone_ledger), "/audit", anchor="nonsense").status_code == 422


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (presets.zoho(), {}),
        (presets.pabbly(4), {}),
        (presets.adeptia(), {"charge": {"on_error": [ErrorRule(retries=3, wait=timedelta(minutes=2))]}}),
    ],
)
def test_the_slots_that_are_forecast_are_the_reruns_that_follow(lone_ledger, clock, policy, options):
    launch(lone_ledger, Script(policy, options=options).fail("charge", StepError("busy", status=503)))
    run_next_rerun(lone_ledger, clock)
    outlook = lone_ledger.outlook("order-1")
    assert outlook.slots[0].number == 2 and outlook.slots_left == len(outlook.slots)
    assert [run_next_rerun(lone_ledger, clock) for _ in outlook.slots] == [slot.at for slot in outlook.slots]
    assert lone_ledger.get("order-1").status == "failed" and lone_ledger.outlook("order-1").slots == ()


def test_looking_back_at_a_failure_shows_the_state_after_its_commit(lone_ledger, client_of, stock):
    stock(lone_ledger)
    position = next(each.position for each in lone_ledger.timeline("scheduled") if each.event == "StepFailed")
    page = client_of(lone_ledger).get(f"/executions/scheduled?at={position}").text
    assert 'class="card verdict scheduled"' in page and 'class="later"' not in page


def test_an_export_without_payloads_says_that_they_are_withheld(lone_ledger, client_of, stock, tmp_path):
    stock(lone_ledger)
    lone_ledger.export(tmp_path / "log.jsonl", payloads=False)
    with type(lone_ledger).open_export(tmp_path / "log.jsonl") as copy:
        page = words(client_of(copy).get("/executions/succeeded"))
    assert "Withheld from this export" in page and "null" not in page
