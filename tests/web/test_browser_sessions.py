"""Signing in leads to the page that was wanted, and the end of a session loses nothing that was typed."""

import pytest
from playwright.sync_api import expect

from rerun_ledger.adapters.web.serving import Listener, standalone_app
from rerun_ledger.adapters.web.signing_in import SESSION_SECONDS, Authenticator
from rerun_ledger.adapters.web.tokens import digest
from rerun_ledger.web import User
from support.console import running
from support.deployments import deployed
from support.flows import Script, launch

ANA = User("ana", "admin")


class Served:
    """A console that takes the token "secret", and whose sessions can be made to end."""

    def __init__(self):
        self.seconds = 0
        self.authenticator = Authenticator({digest("secret"): ANA}, lambda: self.seconds)

    def end_sessions(self):
        self.seconds += SESSION_SECONDS

    def stranger(self, **options):
        return self.browser.new_context(base_url=self.url, **options).new_page()

    def signed_in(self, **options):
        page = self.stranger(**options)
        page.goto(self.authenticator.sign_in_link(ANA))
        return page


@pytest.fixture
def served(chromium, lone_ledger, stock):
    stock(lone_ledger)
    script = Script(name="approvals")
    script.flow.wait_for("approved")
    launch(lone_ledger, script, "waiting")
    served, listener = Served(), Listener("127.0.0.1", 0)
    with running(listener, standalone_app(lone_ledger, served.authenticator, listener.hosts)) as url:
        served.browser, served.url = chromium, url
        yield served
        for context in chromium.contexts:
            context.close()


def give_token(page, token="secret"):
    page.get_by_label("token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def sign_in_beside(page):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="sign in in a new tab").locator("visible=true").click()
    give_token(opened.value)
    expect(opened.value.locator("h1")).to_have_text("You are signed in")
    opened.value.close()


def test_signing_in_from_a_deep_link_leads_to_the_page_that_was_wanted(served):
    wanted, page = "/executions?status=failed&label=tenant%3Dof-failed", served.stranger()
    page.goto(wanted)
    page.context.new_page().goto("/flows")
    give_token(page, "a guess")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    give_token(page)
    expect(page).to_have_url(served.url + wanted)
    expect(page.locator("[data-row]")).to_have_text(["failed"])


def test_the_one_time_link_also_leads_to_the_page_that_was_wanted(served):
    page = served.stranger()
    page.goto("/executions/failed")
    page.goto(served.authenticator.sign_in_link(ANA))
    expect(page.locator("h1")).to_have_text("failed Failed")


@pytest.mark.parametrize(
    ("path", "button"),
    [
        ("/flows/orders/policy", "Save policy"),
        ("/executions/failed/repair", "Rerun now"),
        ("/actions/preview?action=resolve&id=failed", "Resolve 1 execution"),
        ("/executions/waiting", "Send the signal"),
        ("/executions/failed/hold", "Preserve it"),
        ("/flows", "Pause workers"),
    ],
)
def test_a_form_sent_after_its_session_ended_says_so_and_loses_nothing(lone_ledger, served, path, button):
    page = served.signed_in()
    page.goto(path)
    if "policy" in path:
        page.locator("[name=reruns]").fill("3")
    page.get_by_label("Note for the record").fill("typed with care")
    served.end_sessions()
    page.context.clear_cookies()
    page.get_by_role("button", name=button).click()
    expect(page.get_by_text("You are signed out")).to_be_in_viewport()
    assert lone_ledger.actions("ana") == []
    sign_in_beside(page)
    with page.expect_navigation():
        page.get_by_role("button", name=button).click()
    assert [act.note for act in lone_ledger.actions("ana")] == ["typed with care"]


def test_a_preview_says_that_it_is_behind_and_catches_up_after_signing_in(served):
    page = served.signed_in()
    page.goto("/executions/failed/repair")
    served.end_sessions()
    page.get_by_label("Input, as JSON").fill('{"card": "5555"}')
    expect(page.get_by_text("You are signed out")).to_be_visible()
    sign_in_beside(page)
    expect(page.locator("#preview .changes")).to_have_text('input.card: "4242" → "5555"')
    expect(page.get_by_text("You are signed out")).to_be_hidden()


def test_without_scripts_a_form_is_sent_again_by_reloading_after_signing_in(lone_ledger, served):
    page = served.signed_in(java_script_enabled=False)
    page.goto("/executions/failed/hold")
    page.get_by_label("Note for the record").fill("typed with care")
    served.end_sessions()
    page.get_by_role("button", name="Preserve it").click()
    expect(page.locator("h1")).to_have_text("You are signed out")
    sign_in_beside(page)
    page.reload()
    expect(page.locator("blockquote")).to_have_text("typed with care")


@deployed("mounted")
def test_the_end_of_a_hosts_session_and_a_console_out_of_reach_lose_nothing_either(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("admin")
    page.goto("/executions/failed/hold")
    page.get_by_label("Note for the record").fill("typed with care")
    cookies, button = page.context.cookies(), page.get_by_role("button", name="Preserve it")
    page.context.clear_cookies()
    button.click()
    expect(page.get_by_text("You are signed out")).to_be_visible()
    page.context.add_cookies(cookies)
    page.context.set_offline(True)
    button.click()
    expect(page.get_by_text("The console does not answer")).to_be_visible()
    page.context.set_offline(False)
    button.click()
    expect(page.locator("blockquote")).to_have_text("typed with care")
