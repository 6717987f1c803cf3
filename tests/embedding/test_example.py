import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from support.servers import eventually, free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


def connect(url):
    url = sa.make_url(url)
    url = url.set(drivername=url.drivername.replace("postgresql", "postgresql+psycopg"))
    return sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect()


@pytest.fixture(params=["sqlite alone", "postgres and celery"])
def settings(request, tmp_path):
    settings = {"SHOP_PASSWORD": "test", "SHOP_DATABASE": f"sqlite:///{tmp_path}/shop.db"}
    if request.param != "sqlite alone":
        server, name = request.getfixturevalue("postgres").url, f"shop_{uuid.uuid4().hex}"
        with connect(server) as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        settings["SHOP_DATABASE"] = f"{server.rpartition('/')[0]}/{name}"
        settings["SHOP_BROKER"] = request.getfixturevalue("redis").url
    return settings


@contextmanager
def running(settings, *command):
    with subprocess.Popen(
        [sys.executable, "-m", *command], cwd=EXAMPLES, env=os.environ | settings, process_group=0
    ) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def shop(settings):
    def answers():
        with suppress(httpx.ConnectError):
            return client.get("/ledger/health").is_success

    port = free_port()
    with ExitStack() as stack:
        stack.enter_context(running(settings, "uvicorn", "shop.service:app", "--port", str(port)))
        if "SHOP_BROKER" in settings:
            stack.enter_context(running(settings, "celery", "-A", "shop.work", "worker", "-c", "1", "--without-mingle"))
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("ops", "test"), timeout=60, trust_env=False)
        stack.enter_context(client)
        eventually(answers)
        yield client


def test_the_example_service_does_what_its_page_says(shop, settings):
    def order(id, quantity, tenant="acme"):
        return shop.post(f"/tenants/{tenant}/orders", json={"id": id, "quantity": quantity}).status_code

    def ended(id, status):
        return eventually(lambda: (answer := shop.get(f"/orders/{id}").json())["status"] == status and answer)

    def save(definition, version):
        return shop.put("/tenants/acme/flow", params={"version": version}, json=definition)

    flow = json.loads((EXAMPLES / "flow.json").read_text())
    assert save(flow, 0).json() == {"version": 1}
    assert [save(flow, 0).status_code, save({"steps": [{}]}, 1).status_code] == [409, 422]
    assert save(shop.get("/tenants/acme/flow").json()["definition"], 1).json() == {"version": 1}

    assert [order("1", 2), order("1", 2), order("1", 3), order("2", 21), order("3", 1, "nobody")] == [
        202,
        202,
        409,
        202,
        404,
    ]
    with connect(settings["SHOP_DATABASE"]) as connection:
        assert connection.exec_driver_sql("SELECT id, quantity FROM orders ORDER BY id").all() == [("1", 2), ("2", 21)]
    paid, declined = ended("1", "succeeded"), ended("2", "failed")
    assert paid["outputs"]["price"] == 10 and "503" in paid["why"][0] and "402" in declined["why"][0]

    eventually(lambda: 'rerun_ledger_executions{status="succeeded"} 2.0' in shop.get("/metrics").text)
    assert shop.get("/ledger/api/executions", params={"flow": "page-ops"}).text.count('"alert-') == 1
    assert shop.get("/", follow_redirects=True).status_code == 200
    for path in ("/orders/1", "/ledger/api/executions"):
        assert shop.get(path, auth=("ops", "wrong")).status_code == 401
