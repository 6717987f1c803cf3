"""Acting on many in a browser: the preview, the pace, Back, and purging."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from rerun_ledger import Policy
from support.deployments import also_hosted
from support.flows import START, Script, launch
from support.scenes import busy


def outage(ledger, ids):
    script = Script(Policy(reruns=0)).fail("charge", busy())
    ledger.register(script.flow)
    ledger.start_many("orders", [{"card": "4242"}] * len(ids), ids)
    ledger.drain()
    script.heal()


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_ledger_keeps_the_pace_of_a_bulk_rerun_after_the_browser_closes(lone_ledger, clock, sign_in):
    outage(lone_ledger, [f"order-{number}" for number in range(180)])
    page = sign_in("operator")
    page.goto("/executions?status=failed")
    page.get_by_label("Take all 180 that match").check()
    press(page, "Rerun")
    page.wait_for_url("**/actions/preview?*")
    page.get_by_label("Pace").fill("2")
    expect(page.locator("#plans")).to_contain_text("the last would be due in 1 min 30 s")
    press(page, "Rerun 180 executions")
    expect(page.locator("h1")).to_have_text("Rerun of 180 executions")
    page.close()
    for seconds, succeeded in ((0, 1), (30, 61), (90, 180)):
        clock.set(START + timedelta(seconds=seconds))
        lone_ledger.drain()
        assert len(lone_ledger.list(status="succeeded", limit=200)) == succeeded


@pytest.mark.parametrize(
    ("action", "forecast"),
    [
        ("Cancel", "It would stop at once."),
        ("Resolve", "It would be closed for good."),
        ("Preserve", "It would be under a legal hold."),
        ("Purge", "Its data would be erased, and what is pending would be called off."),
    ],
)
def test_a_preview_is_in_the_future_tense_with_status_and_cause(lone_ledger, stock, sign_in, action, forecast):
    stock(lone_ledger)
    page = sign_in("admin")
    page.goto("/executions")
    page.get_by_label("Tick scheduled").check()
    press(page, action)
    expect(page.locator(".result")).to_contain_text("scheduled Failed: rerunning automatically charge HTTP 503")
    expect(page.locator(".result .hint")).to_have_text(forecast)


@also_hosted
@pytest.mark.parametrize("scripts", [True, False], ids=["scripts", "no scripts"])
def test_back_after_a_confirmation_shows_the_preview_afresh_and_then_the_list(lone_ledger, sign_in, scripts):
    outage(lone_ledger, ["a"])
    page = sign_in("operator", java_script_enabled=scripts)
    page.goto("/executions?status=failed")
    page.get_by_label("Tick a", exact=True).check()
    press(page, "Resolve")
    press(page, "Resolve 1 execution")
    expect(page.locator("h1")).to_have_text("1 execution resolved")
    head = lone_ledger.head()
    page.go_back()
    expect(page.locator(".refused")).to_contain_text("It was already resolved")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Executions")
    assert lone_ledger.head() == head


def test_back_to_a_page_that_answered_a_form_fetches_it_and_sends_nothing(lone_ledger, sign_in):
    long_ids = [f"{number}{'é' * 100}" for number in range(9)]
    outage(lone_ledger, ["a", *long_ids])
    page = sign_in("admin")

    def leave_and_come_back(heading):
        page.wait_for_load_state()
        head = lone_ledger.head()
        page.goto("/flows")
        assert page.go_back().request.method == "GET"
        expect(page.locator("h1")).to_contain_text(heading)
        assert lone_ledger.head() == head

    page.goto("/executions/a/repair")
    with page.expect_navigation():
        press(page, "Preview")
    leave_and_come_back("Repair a")
    page.goto("/executions")
    page.get_by_label("Tick all on this page").check()
    press(page, "Resolve")
    expect(page.locator("h1")).to_have_text("Resolve 10 executions?")
    leave_and_come_back("Executions")
    page.goto("/flows/orders")
    lone_ledger.delete_flow("orders")
    press(page, "Switch off")
    expect(page.locator("h1")).to_have_text("Not possible now")
    leave_and_come_back("orders Deleted")


@also_hosted
def test_an_admin_purges_many_after_a_preview_that_spares_holds_and_the_minimum_retention(lone_ledger, sign_in):
    outage(lone_ledger, ["a", "b", "held", "held later"])
    launch(lone_ledger, Script(Policy(min_retention="30d"), name="invoices"), "recent")
    lone_ledger.preserve("held")
    page = sign_in("operator")
    page.goto("/executions")
    expect(page.get_by_role("button", name="Purge")).to_have_count(0)
    assert page.goto("/actions/preview?action=purge&all=yes").status == 403
    page = sign_in("admin")
    page.goto("/executions")
    page.get_by_label("Take all 5 that match").check()
    press(page, "Purge")
    expect(page.locator(".refused .reason")).to_have_text(["preserved", "min_retention"])
    page.get_by_label("Note").fill("Request 7")
    page.get_by_label("type the number").fill("5")
    press(page, "Purge 3 executions")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was erased")
    assert not lone_ledger.get("a").purged
    lone_ledger.preserve("held later")
    page.get_by_label("type the number").fill("3")
    press(page, "Purge 3 executions")
    expect(page.locator("h1")).to_have_text("2 executions purged")
    expect(page.locator(".refused .id")).to_have_text(["held later"])
    assert [row.id for row in lone_ledger.list() if lone_ledger.get(row.id).purged] == ["b", "a"]
    assert [(act.by, act.note) for act in lone_ledger.actions("ops")] == [("ops", "Request 7")] * 2
