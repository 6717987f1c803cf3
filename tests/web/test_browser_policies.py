"""The policy page, in Chromium."""

from playwright.sync_api import expect

from rerun_ledger import presets
from rerun_ledger.web import User
from support.flows import Script

PHONE = {"width": 360, "height": 640}


def opened(sign_in, name="ops", **options):
    page = sign_in(User(name, "admin"), **options)
    page.goto("/flows/orders/policy")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def test_the_page_opens_on_a_preset_and_its_numbers_with_the_schedule_beside_them(lone_ledger, sign_in):
    lone_ledger.register(Script(presets.pabbly(3)).flow)
    page = opened(sign_in)
    expect(page.get_by_role("button", pressed=True)).to_have_text("Pabbly")
    expect(page.get_by_role("textbox")).to_have_count(2)  # With the note.
    field(page, "Attempts").fill("2")
    expect(page.locator(".slots li")).to_have_text(["110 min", "21 h 10 min"])
    for part in (field(page, "Attempts"), page.locator(".slots"), page.get_by_role("button", name="Save policy")):
        expect(part).to_be_in_viewport(ratio=1)
    press(page, "Flowize")
    field(page, "Retries").fill("1")
    field(page, "Wait").fill("15")
    with page.expect_navigation():
        field(page, "Wait").press("Enter")
    expect(page.locator(".slots li")).to_have_text(["115 min"])
    page.get_by_text("More options").click()
    field(page, "Retention").fill("90 days")
    press(page, "Save policy")
    expect(page.locator("#versions")).to_be_visible()
    assert lone_ledger.flow("orders").policy == presets.flowize(1, 15).replace(retention="90d")


def test_the_first_of_two_admins_edits_is_shown_and_kept_when_the_second_saves_again(lone_ledger, sign_in):
    lone_ledger.register(Script(presets.fixed(3, "10m")).flow)
    ana, ben = opened(sign_in, "ana"), opened(sign_in, "ben")
    field(ben, "Reruns").fill("5")
    expect(ben.locator("#differences")).to_contain_text("Reruns 3 → 5")
    field(ana, "Wait").fill("1h")
    field(ana, "Note for the record (optional)").fill("the gateway asked")
    press(ana, "Save policy")
    expect(ana.locator("#versions")).to_be_visible()

    press(ben, "Save policy")
    notice = ben.locator("#meanwhile")
    for words in ("Nothing was saved yet", "By ana", "the gateway asked", "Waits 10m → 1h"):
        expect(notice).to_contain_text(words)
    expect(notice).to_be_in_viewport()
    expect(field(ben, "Wait")).to_have_value("1h")
    assert lone_ledger.flow("orders").policy == presets.fixed(3, "1h")
    field(ben, "Reruns").fill("6")
    expect(ben.locator("#differences li")).to_have_text(["Reruns 3 → 6"])
    expect(notice).to_contain_text("Waits 10m → 1h")
    press(ben, "Save policy")
    expect(ben.locator("#versions")).to_be_visible()
    assert lone_ledger.flow("orders").policy == presets.fixed(6, "1h")


def test_starting_from_a_preset_keeps_retention_and_limits_and_lists_every_change(lone_ledger, sign_in):
    kept = {"retention": "90d", "min_retention": "30d", "concurrency": {"attempts": 2}, "max_visits": 7}
    lone_ledger.register(Script(presets.fixed(3, "10m").replace(jitter=0.5, **kept)).flow)
    page = opened(sign_in)
    press(page, "Pabbly")
    expect(page.locator("#differences li")).to_have_text(
        [
            "Name fixed → pabbly",
            "Waits 10m → 10m, 1h, 3h, 6h, 9h",
            "Jitter 0.5 → 0",
            "Passed over partial → failure",
            "Manual reruns: limit unset → 5",
            "Manual reruns: spends budget off → on",
            "Allowed numbers any → reruns from 0 to 5",
        ]
    )
    assert lone_ledger.flow("orders").version == 1
    press(page, "Save policy")
    expect(page.locator("#versions")).to_be_visible()
    assert lone_ledger.flow("orders").policy == presets.pabbly(3).replace(**kept)


def test_a_refused_save_on_a_phone_shows_the_field_with_its_error_in_plain_words(lone_ledger, sign_in):
    lone_ledger.register(Script(presets.default()).flow)
    page = opened(sign_in, viewport=PHONE)
    page.get_by_text("More options").click()
    page.locator("[name='recovery.limit']").fill("many")
    page.get_by_text("More options").click()
    with page.expect_navigation():
        press(page, "Save policy")
    wrong = page.locator("[name='recovery.limit']")
    expect(wrong).to_be_focused()
    expect(wrong).to_have_value("many")
    expect(page.get_by_role("alert")).to_have_text("Enter a whole number, such as 3.")
    for part in (wrong, page.get_by_role("alert")):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert lone_ledger.flow("orders").version == 1
    wrong.fill("2")
    expect(page.get_by_role("alert")).to_have_count(0)
