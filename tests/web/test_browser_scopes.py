"""Users with a scope at their ordinary work, in Chromium."""

from playwright.sync_api import expect

from rerun_ledger.web import User
from support import tenants
from support.deployments import hosted
from support.tenants import MARK, SCOPES


@hosted
def test_a_customer_finds_their_failures_reruns_them_and_downloads_the_record(lone_ledger, sign_in):
    tenants.fill(lone_ledger, SCOPES["labels"])
    tenants.add_others(lone_ledger, SCOPES["labels"], "")
    page = sign_in(User("ann", "operator", **SCOPES["labels"]))
    expect(page.locator("header.top")).to_contain_text("tenant=acme")
    page.get_by_role("link", name="Need a person").click()
    expect(page.locator("[data-row]")).to_have_text(["own-failed"])
    page.wait_for_load_state()
    page.get_by_label("Take all").check()
    page.get_by_role("button", name="Rerun").click()
    page.get_by_role("button", name="Rerun 1 execution").click()
    expect(page.locator("#progress")).to_contain_text("0 of 1 at rest")
    assert [lone_ledger.get(id).status for id in ("own-failed", f"{MARK}-failed-1")] == ["queued", "failed"]
    page.get_by_role("link", name="Audit").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="actions.csv").click()
    record = download.value.path().read_text()
    assert "ann,ManualRerunRequested" in record and MARK not in record


def test_a_projects_admin_switches_their_flow_off_and_a_customers_admin_is_told_why_not(lone_ledger, sign_in):
    tenants.fill(lone_ledger, SCOPES["labels"])
    customer, owner = (sign_in(User("ann", "admin", **SCOPES[kind])) for kind in ("labels", "flows"))
    for page in (customer, owner):
        page.get_by_role("link", name="Flows").click()
        page.get_by_role("link", name="orders", exact=True).click()
    expect(customer.get_by_role("button", name="Switch off")).to_be_disabled()
    expect(customer.locator("main")).to_contain_text("a flow that others share")
    owner.get_by_role("button", name="Switch off").click()
    expect(owner.locator("h1")).to_contain_text("Switched off")
