import shutil

import pytest
from starlette.testclient import TestClient

from rerun_ledger import Ledger, StepError, presets
from rerun_ledger.web import User, create_app
from support.console import as_user, by_header
from support.deployments import DEPLOYMENTS, console_of
from support.flows import Script
from support.programs import require

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def deployment(request):
    return DEPLOYMENTS[getattr(request, "param", "served")]


@pytest.fixture
def lone_ledger(request, deployment, clock):
    """On one database: SQLite, unless the test's deployment has another."""
    with Ledger(request.getfixturevalue(f"{deployment.database}_url"), clock=clock) as ledger:
        yield ledger


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    path = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


@pytest.fixture
def sign_in(chromium, lone_ledger, deployment):
    """Opens a page as a `User`, or as "ops" in a role. Its `goto` takes a path from the console's root.

    It fails the test on any script error, breach of the security policy or request to elsewhere.
    """
    troubles = []

    def open_page(who, **options):
        page = chromium.new_page(ignore_https_errors=True, **options)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: "Content Security" in message.text and troubles.append(message.text))
        link, goto = sign_in_link(who if isinstance(who, User) else User("ops", who)), page.goto
        page.on("request", lambda request: request.url.startswith((url, link)) or troubles.append(request.url))
        page.goto = lambda address, **how: goto(url + address if address.startswith("/") else address, **how)
        page.goto(link)
        return page

    with console_of(lone_ledger, deployment) as (url, sign_in_link):
        yield open_page
        for context in chromium.contexts:
            context.close()
    assert troubles == []


@pytest.fixture
def client_of():
    def client(ledger, role="admin", **options):
        return TestClient(create_app(ledger, by_header, **options), headers=as_user(role, "ops") if role else {})

    return client


@pytest.fixture
def stock():
    """Gives a ledger one execution that failed, one that is scheduled and one that succeeded, each so named."""

    def fill(ledger):
        script = Script(presets.zoho())
        ledger.register(script.flow)
        for id, status in (("failed", 402), ("scheduled", 503), ("succeeded", None)):
            script.heal() if status is None else script.fail("charge", StepError("gateway says no", status=status))
            ledger.start("orders", {"card": "4242"}, id, {"tenant": f"of-{id}"})
            ledger.drain()
        return script

    return fill
