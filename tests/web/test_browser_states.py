"""Each page says how things stand now, and its counts open what they count."""

from contextlib import contextmanager
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from rerun_ledger import Ledger, Policy, StepError, presets
from rerun_ledger.adapters.web.serving import Listener, standalone_app
from rerun_ledger.adapters.web.signing_in import Authenticator
from rerun_ledger.web import User
from support.console import running
from support.deployments import also_hosted
from support.flows import Script, launch
from support.scenes import Stage, busy, caught_in, pass_time

BY_HAND = Policy(reruns=0)


@contextmanager
def page_of(chromium, ledger, **options):
    """An admin's, in a console that the usual fixture does not serve."""
    authenticator, listener = Authenticator({}), Listener("127.0.0.1", 0)
    app = standalone_app(ledger, authenticator, listener.hosts, **options)
    with running(listener, app) as url, chromium.new_context(base_url=url) as context:
        page = context.new_page()
        page.goto(authenticator.sign_in_link(User("ops", "admin")))
        yield page


def step(page, name):
    return page.locator("#steps summary", has_text=name)


def test_a_search_or_a_filter_that_matches_nothing_gives_an_empty_list(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("operator")
    page.goto("/executions")
    page.get_by_role("searchbox").fill("no such order")
    page.keyboard.press("Enter")
    expect(page.locator("#list")).to_contain_text("No execution matches")
    for query in ("q=no such order", "q=tenant=nobody", "label=tenant", "error=timout", "stauts=failed"):
        page.goto(f"/executions?{query}")
        expect(page.locator("#list")).to_contain_text("No execution matches")
        assert page.locator("[data-row], input[name=all]").count() == 0, query
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'status'")


@also_hosted
def test_a_cause_on_the_overview_opens_exactly_those_that_it_counts(lone_ledger, sign_in):
    errors = {
        "HTTP 429": [StepError("slow down", status=429, kind="http")],
        "HTTP 429, rate limit": [StepError("slow down", status=429, kind="rate_limit")] * 2,
        "rate limit": [StepError("slow down", kind="rate_limit")] * 3,
    }
    script = Script(BY_HAND)
    for cause, raised in errors.items():
        for number, error in enumerate(raised):
            launch(lone_ledger, script.fail("charge", error), f"{cause} {number}")
    lone_ledger.start("orders", id="never ran")
    lone_ledger.delete_flow("orders")
    expected = {f"charge {cause}": [f"{cause} {n}" for n in range(len(raised))] for cause, raised in errors.items()}
    page = sign_in("operator")
    for cause, ids in (expected | {"Called off before it ran": ["never ran"]}).items():
        page.goto("/")
        page.get_by_role("link", name=f"{len(ids)} {cause} orders", exact=True).click()
        expect(page.locator("[data-row]")).to_have_text(ids[::-1])
        page.get_by_label(f"Take all {len(ids)} that match").check()
        page.get_by_role("button", name="Resolve").click()
        expect(page.locator("#executions .id")).to_have_text(ids)


def test_looking_back_at_a_failed_step_shows_the_state_after_that_commit(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("auditor")
    page.goto("/executions/scheduled")
    page.locator("#timeline li", has_text='Step "charge" answered 503').first.get_by_role("link").first.click()
    expect(page.get_by_text("As of")).to_be_visible()
    expect(page.locator("h1")).to_have_text("scheduled Failed: rerunning automatically")


def test_a_slow_step_is_running_since_its_beginning_and_stopping_after_a_cancel(lone_ledger, clock, sign_in):
    stage = Stage().before("fetch", lambda ctx: clock.advance("7s"))
    lone_ledger.register(stage.flow)
    lone_ledger.start("orders", id="slow")
    page = sign_in("operator")
    with caught_in(lone_ledger, stage, "charge"):
        page.goto("/executions/slow")
        expect(step(page, "charge")).to_have_text("charge running since 13:00:07")
        expect(step(page, "notify")).to_have_text("notify not reached")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#executions")).to_contain_text("It would stop before its next step")
        page.get_by_role("button", name="Cancel 1 execution").click()
        expect(page.locator("h1")).to_have_text("slow Stopping")
        expect(page.locator("#verdict")).to_contain_text("It was cancelled, and stops before its next step")
        expect(step(page, "charge")).to_contain_text("stopping after this step")
        page.goto("/executions")
        expect(page.locator("#list .badge")).to_have_text("Stopping")


@also_hosted
def test_an_attempt_whose_worker_died_is_lost_before_any_worker_records_that(lone_ledger, clock, sign_in):
    lone_ledger.register(Script(Policy(recovery={"limit": 0})).flow)
    lone_ledger.start("orders", id="orphan")
    assert lone_ledger.engine("doomed", flows=["orders"]).claim()
    page = sign_in("operator")
    page.goto("/executions/orphan")
    expect(page.locator("h1")).to_have_text("orphan Running")
    clock.advance("5m")
    page.reload()
    expect(page.locator("h1")).to_have_text("orphan Worker lost")
    expect(step(page, "fetch")).to_have_text("fetch worker lost, was running since 13:00:00")
    assert "under way" not in page.locator("#verdict .body").inner_text()
    page.goto("/executions")
    expect(page.locator("#list .badge")).to_have_text("Worker lost")
    lone_ledger.drain()
    page.goto("/executions/orphan")
    expect(step(page, "fetch")).to_have_text("fetch worker lost")


def test_the_lists_count_a_rerun_as_its_own_page_does_after_the_budget_is_cut(lone_ledger, clock, sign_in):
    launch(lone_ledger, Script(presets.zoho()).fail("charge", busy()))
    page = sign_in("auditor")

    def all_say(count):
        for path, where in (("/", "#due"), ("/executions", "#list"), ("/executions/order-1", "#verdict")):
            page.goto(path)
            expect(page.locator(where)).to_contain_text(f"rerun {count}", ignore_case=True)

    lone_ledger.set_policy("orders", presets.zoho().replace(reruns=2, waits=["5m", "10m"]))
    all_say("1 of 2")
    lone_ledger.switch_off("orders")
    pass_time(lone_ledger, clock, "6m")
    lone_ledger.switch_on("orders")
    all_say("2 of 2")


AFFECTED = (
    *("/", "/flows", "/flows/orders", "/flows/orders/policy", "/executions", "/executions/scheduled"),
    *("/executions/failed/repair", "/actions/preview?action=rerun&id=failed"),
)


@pytest.mark.parametrize(
    ("where", "what", "said", "badge"),
    [
        ("/flows", "workers", "Workers are paused", "Workers paused"),
        ("/flows/orders", "the flow", "The flow orders is paused", "Paused"),
    ],
)
def test_a_pause_shows_with_who_and_when_on_every_page_that_it_affects(
    lone_ledger, stock, sign_in, where, what, said, badge
):
    stock(lone_ledger)
    page = sign_in(User("ana", "admin"))
    page.goto(where)
    page.get_by_role("button", name=f"Pause {what}").click()
    banner = f"{said} by ana, since 2027-01-04 13:00:00 UTC"
    expect(page.locator("#pauses")).to_contain_text(banner)
    for path in AFFECTED:
        page.goto(path)
        expect(page.locator("#pauses")).to_contain_text(banner)
    page.get_by_role("button", name="Rerun 1 execution").click()
    expect(page.locator("#progress")).to_be_visible()
    expect(page.locator("#pauses")).to_contain_text(banner)
    for path, state in (("/flows", "#flows .badge"), ("/flows/orders", "h1 .badge")):
        page.goto(path)
        expect(page.locator(state)).to_have_text([badge])
    page.goto(where)
    page.get_by_role("button", name=f"Resume {what}").click()
    expect(page.locator("main .badge")).to_have_text(["On"])
    expect(page.locator("#pauses")).to_be_hidden()


def test_a_pause_reaches_an_open_page_and_keeps_off_those_of_other_flows(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    lone_ledger.register(Script(name="refunds").flow)
    lone_ledger.pause_flow("refunds", "ana")
    page = sign_in("auditor")
    page.clock.install()
    page.goto("/executions/scheduled")
    expect(page.locator("#pauses")).to_be_hidden()
    lone_ledger.pause("bo")
    page.clock.fast_forward(5000)
    expect(page.locator("#pauses .notice")).to_contain_text(["Workers are paused by bo"])


def test_a_served_export_says_that_it_is_one_with_its_date(chromium, lone_ledger, clock, stock, tmp_path):
    stock(lone_ledger)
    lone_ledger.start("orders", id="running")
    assert lone_ledger.engine("executor", flows=["orders"]).claim()
    clock.advance(timedelta(minutes=7))
    lone_ledger.export(tmp_path / "log.jsonl")
    with Ledger.open_export(tmp_path / "log.jsonl") as export, page_of(chromium, export) as page:
        expect(page.locator("#activity")).to_contain_text("2 failed attempts")
        for path in ("/", "/executions", "/executions/scheduled", "/executions/running", "/flows/orders", "/audit"):
            page.goto(path)
            expect(page.locator("#export")).to_contain_text("This is an export, as of 2027-01-04 13:07:00 UTC")
            said = page.locator("main").inner_text().lower()
            assert [it for it in ("live", "start one", "no worker", " ago", "lost\n") if it in said] == [], path


def test_every_time_on_a_page_is_in_the_consoles_zone(chromium, lone_ledger, stock):
    stock(lone_ledger)
    lone_ledger.set_policy("orders", presets.zoho().replace(min_retention="30d"))
    lone_ledger.pause()
    with page_of(chromium, lone_ledger, zone=ZoneInfo("Europe/Berlin")) as page:
        purges = "/executions/failed/purge", "/actions/preview?action=purge&id=failed"
        for path in (*AFFECTED, *purges, "/executions/failed", "/audit/actions"):
            page.goto(path)
            said = page.locator("main").text_content()
            assert "CET" in said and " UTC" not in said, path
        page.goto("/flows/orders/policy")
        page.get_by_label("Waits").first.fill("7m, 10m, 30m, 1h, 3h, 6h, 12h, 1d")
        expect(page.locator("#what-if")).to_contain_text("due at 14:07 CET")
        assert "UTC" not in page.locator("#what-if").text_content()


def test_only_an_execution_that_failed_counts_as_rescued_by_a_rerun(lone_ledger, clock, sign_in):
    script = Script(Policy(reruns=1, waits=["1m"]))
    launch(lone_ledger, script.fail("charge", busy(), times=1), "rescued")
    pass_time(lone_ledger, clock, "1m")
    stage = Stage(name="other").before("fetch", lambda ctx: ctx.attempt == 1 and lone_ledger.cancel(ctx.execution_id))
    lone_ledger.rerun(launch(lone_ledger, stage, "never failed"))
    lone_ledger.drain()
    assert [(it.status, it.attempts) for it in lone_ledger.list()] == [("succeeded", 2)] * 2
    expect(sign_in("auditor").locator(".legend span")).to_have_text(["1 failed attempt", "1 rescued by a rerun"])
    assert lone_ledger.verify().problems == []
