import pytest
from starlette.testclient import TestClient

from rerun_ledger import Ledger, StepError, presets
from rerun_ledger.web import create_app
from support.console import as_user, by_header
from support.flows import Script


@pytest.fixture
def lone_ledger(sqlite_url, clock):
    """For what does not depend on the database."""
    with Ledger(sqlite_url, clock=clock) as ledger:
        yield ledger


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
