"""The example project as it is deployed: a web server, a worker, and the console behind the login."""

import re

import httpx
import pytest

from rerun_ledger import Ledger
from support.servers import eventually

SERVERS = {
    "runserver": "manage.py runserver --noreload 127.0.0.1:{port}",
    "gunicorn": "-m gunicorn --preload --workers 2 --bind 127.0.0.1:{port} preloaded:application",
    "uvicorn": "-m uvicorn --port {port} --lifespan off --factory django.core.asgi:get_asgi_application",
}
PRELOADED = """
from django.core.wsgi import get_wsgi_application
from rerun_ledger.django import get_ledger

application = get_wsgi_application()
get_ledger().list()
"""


def submit(browser, page, action, /, **fields):
    """With the tokens of the page's forms."""
    tokens = re.findall(r'name="(csrfmiddlewaretoken|form_token)" value="(.+?)"', browser.get(page).text)
    return browser.post(action, data=dict(tokens) | fields)


@pytest.mark.parametrize(
    ("database", "server"), [*(("postgres", each) for each in SERVERS), ("sqlite", "gunicorn")], ids=str
)
def test_an_order_is_shipped_and_a_failed_one_resolved(request, database, server):
    project = request.getfixturevalue(f"{database}_project")
    project.manage("migrate")
    project.play("add_operator")
    project.use_the_examples_own_settings()
    (project.folder / "preloaded.py").write_text(PRELOADED)
    with (
        project.running("manage.py", "rerun_ledger", "worker") as worker,
        project.serving(SERVERS[server]) as address,
        httpx.Client(base_url=address, follow_redirects=True, timeout=60, trust_env=False) as browser,
        Ledger(project.url, read_only=True) as ledger,
    ):
        login = browser.get("/ledger/executions").url
        assert login.path == "/login/" and browser.get("/ledger/api/executions").status_code == 401
        assert submit(browser, login, login, username="olga", password="pw").url.path == "/ledger/executions"

        for title in ("Emma", "Necronomicon"):
            submit(browser, "/", "/", title=title)
        eventually(lambda: "Emma: reserved" in browser.get("/").text)
        submit(browser, "/", "/orders/1/pay")
        eventually(lambda: "Emma: shipped" in browser.get("/").text)
        eventually(lambda: [each.status for each in ledger.list()] == ["failed", "succeeded"])

        page = browser.get("/ledger/executions/order-2")
        assert "out of print" in page.text and "default-src 'none'" in page.headers["Content-Security-Policy"]
        [style, *_] = re.findall(r'href="(/ledger/static/\S+?\.css\S*)"', page.text)
        assert browser.get(style).headers["Content-Type"].startswith("text/css")
        form = {"action": "resolve", "id": "order-2"}
        assert browser.post("/ledger/actions/preview", data=form).status_code == 403
        assert submit(browser, "/ledger/executions", "/ledger/actions/preview", **form).status_code == 200
        assert browser.post("/ledger/api/executions/order-2/resolve", json={"note": "refunded ✓"}).is_success
        assert [(each.by, each.note) for each in ledger.timeline("order-2")][-1] == ("olga", "refunded ✓")

        odd = "ü/a b%2F?"
        started = browser.post("/ledger/api/executions", json={"flow": "fulfil", "id": odd, "input": "x" * 300_000})
        assert started.is_success and ledger.get(odd).input == "x" * 300_000
        assert browser.get("/ledger/api/executions/-", params={"exact": odd}).json()["id"] == odd
        for _ in range(10):  # More than the long reads that may be open at once.
            with browser.stream("GET", "/ledger/api/exports/log.jsonl") as given_up:
                assert given_up.is_success
        (project.folder / "export.jsonl").write_bytes(browser.get("/ledger/api/exports/log.jsonl").content)
        assert Ledger.verify_export(project.folder / "export.jsonl").ok
    assert worker.returncode == 0
