"""The console in headless Chromium, as `rerun-ledger serve` runs it, and in a host behind a proxy.

What sends forms or fetches by script runs in the host, where a wrong address shows.
"""

import re
from datetime import timedelta
from urllib.parse import quote

from playwright.sync_api import expect

from rerun_ledger import Flow, StepError, presets
from support.console import open_shop
from support.deployments import also_hosted, hosted
from support.flows import Script, launch

MARKUP = "<img src=x onerror=alert(1)>\"'</pre><b id=planted>"


def button(page, name):
    return page.get_by_role("button", name=name)


@also_hosted
def test_an_operator_signs_in_filters_previews_and_reruns_in_bulk(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("operator")
    assert "code=" not in page.url
    page.get_by_role("link", name="Executions").click()
    page.get_by_label("Step").fill("charge")
    button(page, "Filter").click()
    expect(page.locator("[data-row]")).to_have_text(["scheduled", "failed"])
    assert page.url.endswith("/executions?step=charge")
    page.wait_for_load_state()
    expect(button(page, "Rerun")).to_be_disabled()
    page.get_by_label("Tick all on this page").check()
    button(page, "Rerun").click()
    expect(page.locator(".refused")).to_contain_text("auto_window_open")
    expect(page.locator("#repeats")).to_contain_text("fetch in 1 execution")
    assert lone_ledger.get("failed").status == "failed"
    page.get_by_label("Note").fill("The card was renewed")
    button(page, "Rerun 1 execution").click()
    expect(page.locator("h1")).to_have_text("Rerun of 1 execution")
    [request] = [entry for entry in lone_ledger.timeline("failed") if entry.event == "ManualRerunRequested"]
    assert (request.by, request.payload) == ("ops", "The card was renewed")


@hosted
def test_an_operator_corrects_an_input_beside_its_error_reads_the_plan_and_reruns(lone_ledger, sign_in):
    script = Script(presets.fixed(0, "1m")).fail("charge", KeyError("vat_id"))
    launch(lone_ledger, script, input={"ref": 2**63 + 1, "text": "a\r\nb", "vat": None})
    script.heal()
    page = sign_in("operator")
    page.goto("/executions/order-1")
    page.get_by_role("link", name="Rerun…").click()
    expect(page.locator(".error-line")).to_contain_text("vat_id")
    page.wait_for_load_state()
    field = page.get_by_label("Input, as JSON")
    shown = field.input_value()
    field.fill(shown.replace("null", "DE1"))
    expect(field).to_have_accessible_description(re.compile("It is not JSON.*line 4"))
    expect(button(page, "Rerun now")).to_be_disabled()
    field.fill(shown.replace("null", '"DE1"'))
    page.get_by_label("From step").select_option("fetch")
    page.locator("summary", has_text="notify").click()
    page.get_by_label("Result of notify").fill("null")
    expect(page.locator(".plan")).to_have_text("Given by hand notify Would run fetch again charge")
    expect(page.locator("#preview .changes")).to_have_text('input.vat: null → "DE1"')
    page.get_by_label("Note").fill("Asked the customer\nby phone")
    button(page, "Rerun now").click()
    expect(page.locator("#timeline .changes")).to_have_text('input.vat: null → "DE1"')
    expect(page.locator("blockquote")).to_have_text("Asked the customer by phone")
    lone_ledger.drain()
    execution = lone_ledger.get("order-1")
    assert (execution.status, execution.input) == ("succeeded", {"ref": 2**63 + 1, "text": "a\r\nb", "vat": "DE1"})
    assert script.calls == ["fetch", "charge", "fetch", "charge"]


@hosted
def test_an_operator_uploads_corrections_sets_a_pace_and_watches_the_progress(lone_ledger, clock, sign_in):
    script = Script()
    for id in ("a", "b"):
        launch(lone_ledger, script, id, {"rate": 0})
    page = sign_in("operator")
    page.clock.install()
    page.goto("/executions")
    page.get_by_role("link", name="Repair from a file").click()
    page.wait_for_load_state()
    page.get_by_role("radio", name="Replay").check()
    page.get_by_label("From step").fill("notify")
    page.get_by_label("Pace").fill("0.1")
    lines = '{"id": "a", "input": {"rate": 1}}\r\n{"id": "b", "input": {"rate": 2}}\r\n'
    file = {"name": "fixes.jsonl", "mimeType": "text/plain", "buffer": lines.encode("utf-8-sig")}
    page.get_by_label("Or a file").set_input_files(file)
    expect(page.locator("#plans")).to_contain_text("2 with a correction")
    button(page, "Replay 2 executions").click()
    expect(page.locator("#progress")).to_contain_text("0 of 2 at rest")
    page.reload()
    lone_ledger.drain()
    page.clock.fast_forward(5000)
    expect(page.locator("#progress")).to_contain_text("1 of 2 at rest")
    page.close()
    clock.advance("10s")
    lone_ledger.drain()
    replays = [lone_ledger.get(new) for id in "ab" for new in lone_ledger.get(id).replayed_as]
    assert [(each.status, each.input["rate"]) for each in replays] == [("succeeded", 1), ("succeeded", 2)]


@hosted
def test_an_approval_being_typed_survives_a_refresh_and_is_sent_under_the_users_name(lone_ledger, clock, sign_in):
    script = Script()
    script.flow.wait_for("approved", timeout="1h")
    launch(lone_ledger, script)
    page = sign_in("operator")
    page.clock.install()
    page.goto("/executions/order-1")
    page.get_by_label("Payload").fill('{"limit": 500}')
    page.locator("h1").click()
    clock.advance("10m")
    page.clock.fast_forward(5000)
    expect(page.locator("#title")).to_contain_text("10 min ago")
    button(page, "Send the signal").click()
    expect(page.locator("#timeline")).to_contain_text('The signal "approved" was received. ops')
    lone_ledger.drain()
    assert lone_ledger.get("order-1").outputs["approved"] == {"limit": 500}


@hosted
def test_an_admin_edits_a_policy_after_seeing_its_schedule_and_a_what_if(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("admin")
    page.goto("/flows/orders/policy")
    page.get_by_label("Waits").fill("5 mns")
    expect(page.get_by_role("alert")).to_contain_text("was not understood")
    page.get_by_label("Reruns", exact=True).first.fill("2")
    page.get_by_label("Waits").fill("2m, 1h30m")
    expect(page.locator(".slots li")).to_have_text(["12 min", "21 h 30 min"])
    expect(page.locator("#what-if")).to_contain_text("1 of 2")
    assert lone_ledger.flow("orders").version == 1
    button(page, "Save policy").click()
    expect(page.locator("#versions")).to_contain_text("policy.reruns: 8 → 2")
    assert lone_ledger.flow("orders").policy == presets.zoho().replace(reruns=2, waits=["2m", "1h30m"])
    button(page, "Switch off").click()
    expect(page.locator("h1")).to_contain_text("Switched off")


def test_an_auditor_sees_the_settings_and_why_they_cannot_change_them(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page, head = sign_in("auditor"), lone_ledger.head()
    page.goto("/flows/orders/policy")
    expect(page.get_by_label("Waits")).to_be_disabled()
    expect(page.get_by_label("Waits")).to_have_value("5m, 10m, 30m, 1h, 3h, 6h, 12h, 1d")
    why_not = "Only an admin can change settings or purge; you are an auditor."
    expect(button(page, "Save policy")).to_have_accessible_description(why_not)
    page.goto("/executions/failed")
    expect(button(page, "Rerun")).to_be_disabled()
    button(page, "Rerun").evaluate("button => { button.disabled = false; button.click() }")
    expect(page.get_by_role("alert")).to_contain_text("Only an operator or an admin")
    assert lone_ledger.head() == head


@hosted
def test_a_disabled_button_says_why_and_the_others_work_without_scripts(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("admin", java_script_enabled=False)
    page.goto("/executions/scheduled")
    expect(button(page, "Rerun")).to_be_disabled()
    expect(page.locator("#about-rerun")).to_contain_text("an automatic rerun is due at 13:05 UTC")
    button(page, "Resolve").click()
    button(page, "Resolve 1 execution").click()
    page.get_by_role("link", name="Purge").click()
    button(page, "Erase its data").click()
    expect(page.locator("h1")).to_contain_text("Resolved")
    assert "4242" not in page.locator("#steps").inner_text() and lone_ledger.get("scheduled").purged


def test_markup_in_any_name_error_payload_or_note_shows_as_text(lone_ledger, sign_in):
    def fail(ctx):
        raise StepError(MARKUP, status=400)

    flow = Flow(MARKUP, config={MARKUP: MARKUP})
    flow.step(name="echo")(lambda ctx: ctx.input)
    flow.step(name=MARKUP)(fail)
    lone_ledger.register(flow)
    lone_ledger.start(MARKUP, {MARKUP: MARKUP}, MARKUP, {"tenant": MARKUP}, by=MARKUP)
    lone_ledger.drain()
    page = sign_in("admin")

    def shows_as_text():
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, #planted").count() == 0

    shows_as_text()
    for path in ("/flows", f"/flows/-?exact={quote(MARKUP)}", f"/flows/-/policy?exact={quote(MARKUP)}", "/executions"):
        page.goto(path)
        shows_as_text()
    expect(page.locator(".label")).to_have_text(f"tenant{MARKUP}")
    page.locator("[data-row]").click()
    expect(page.locator(".error-line")).to_have_text(f"StepError {MARKUP}")
    shows_as_text()
    page.get_by_role("link", name="Rerun…").click()
    shows_as_text()
    page.go_back()
    button(page, "Resolve").click()
    page.get_by_label("Note").fill(MARKUP)
    shows_as_text()
    button(page, "Resolve 1 execution").click()
    expect(page.locator("blockquote")).to_have_text(MARKUP)
    shows_as_text()


@also_hosted
def test_any_id_opens_its_own_page(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    ids = ["..", ".", "-", "a/../failed", "//other.test", "x/purge", "a?b#c", "100%2F", "a\\b", " é + ü "]
    lone_ledger.start_many("orders", [None] * len(ids), ids)
    page = sign_in("auditor")
    page.goto("/executions?status=queued")
    for id, address in zip(
        reversed(ids), page.eval_on_selector_all("[data-row]", "all => all.map(a => a.href)"), strict=True
    ):
        page.goto(address)
        assert page.locator("h1 .id").text_content() == id


@hosted
def test_a_list_refreshes_itself_and_loses_neither_focus_nor_ticks(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("operator")
    page.clock.install()
    page.goto("/executions")
    page.keyboard.type("jj")
    lone_ledger.start("orders", id="fresh")
    page.clock.fast_forward(5000)
    expect(page.locator("[data-row]").first).to_have_text("fresh")
    expect(page.locator(":focus")).to_have_text("scheduled")
    page.keyboard.type("x")
    lone_ledger.start("orders", id="fresher")
    page.clock.run_for(20_000)
    expect(page.locator("#live")).to_have_text("Paused while you tick")
    expect(page.get_by_label("Tick scheduled")).to_be_checked()
    expect(page.locator("[data-row]")).to_have_count(4)
    page.keyboard.type("x/fai")
    page.clock.fast_forward(5000)
    expect(page.locator("[data-row]")).to_have_count(5)
    page.keyboard.type("led\n")
    expect(page.locator("h1")).to_contain_text("failed Failed")


def test_no_page_is_wider_than_a_phone_and_the_theme_follows_the_system_until_switched(lone_ledger, clock, sign_in):
    open_shop(lone_ledger, clock, ticks=6)
    lone_ledger.start("order-sync", {"long": "y" * 500}, "x" * 200, {"tenant": "z" * 200})
    clock.advance(timedelta(minutes=1))
    page = sign_in("admin", viewport={"width": 360, "height": 700}, color_scheme="dark")
    paths = ["", "executions", "executions/order-7420", f"executions/{'x' * 200}", "flows", "flows/order-sync", "audit"]
    for path in [*paths, "flows/order-sync/policy", "executions/order-7420/repair", "actions/preview"]:
        assert page.goto(f"/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    button(page, "light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
