"""What differs with the way that a console is deployed: its cookies, redirects, downloads and origin checks."""

import pytest
from playwright.sync_api import expect

from support.deployments import deployed


@deployed()
def test_cookies_are_secure_just_where_the_browser_speaks_https(lone_ledger, stock, sign_in, deployment):
    stock(lone_ledger)
    page = sign_in("admin")
    own = [cookie for cookie in page.context.cookies() if cookie["name"].startswith("rerun_ledger")]
    assert len(own) == (1 if deployment.path else 2)
    assert {(cookie["secure"], cookie["httpOnly"]) for cookie in own} == {(deployment.proxy is not None, True)}


@deployed()
def test_a_search_a_form_and_a_download_stay_at_the_public_address(lone_ledger, stock, sign_in):
    stock(lone_ledger)
    page = sign_in("admin")
    root = page.url
    page.goto("/executions?q=failed")
    assert page.url == f"{root}executions/failed"
    page.get_by_role("link", name="Set a label").click()
    page.get_by_label("Name").fill("ticket")
    page.get_by_label("Value").fill("T-1")
    page.keyboard.press("Enter")
    expect(page.locator("#timeline")).to_contain_text('The label "ticket" was set to "T-1".')
    assert page.url == f"{root}executions/failed"
    page.goto("/audit")
    with page.expect_download() as download:
        page.locator('a[href$="/log.jsonl"]').click()
    assert lone_ledger.verify_export(download.value.path()).ok


@deployed("served-behind-proxy", "mounted-behind-proxy")
@pytest.mark.parametrize(("origin", "status"), [(None, 303), ("https://other.test", 403)])
def test_a_browser_that_names_only_its_origin_is_told_from_another_site(lone_ledger, stock, sign_in, origin, status):
    stock(lone_ledger)
    page = sign_in("admin")
    token = next(cookie["value"] for cookie in page.context.cookies() if cookie["name"] == "rerun_ledger_form")
    response = page.request.post(
        f"{page.url}executions/failed/label",
        form={"form_token": token, "name": "ticket", "value": "T-1"},
        headers={"Origin": origin or page.evaluate("location.origin")},
        max_redirects=0,
    )
    assert (response.status, "ticket" in lone_ledger.get("failed").labels) == (status, status == 303)
