"""Django's connections are looked after around steps, with no set-up."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pytest


@pytest.fixture
def host(postgres, sqlite_url):
    user = f"django_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"create role {user} login connection limit 97")  # What the default of 100 leaves to users.

    def run(scenario, style, max_age=0):
        arguments = [sqlite_url, str(postgres.port), user, scenario, style, json.dumps(max_age)]
        program = Path(__file__).with_name("django_host.py")
        return json.loads(subprocess.check_output([sys.executable, program, *arguments]))

    return run


@pytest.mark.parametrize("style", ["sync", "async", "celery"])
def test_a_dropped_connection_fails_no_later_step(host, style):
    assert host("drop", style) == ["succeeded"] * 4


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_persistent_connection_that_was_dropped_while_idle_fails_no_step(host, style):
    assert host("drop", style, max_age=None) == ["succeeded"] * 4


@pytest.mark.parametrize("style", ["sync", "async", "paused"])
def test_300_executions_all_succeed_at_the_first_attempt(host, style):
    assert host("crowd", style) == ["succeeded"] * 300


def test_django_is_left_alone_unless_the_host_has_configured_it(sqlite_url):
    program = f"""
import sys
from rerun_ledger import Flow, Ledger

flow, ledger = Flow("orders"), Ledger({sqlite_url!r})
flow.step(name="call")(lambda ctx: "django" in sys.modules)
ledger.register(flow)
for _ in range(2):
    id = ledger.start("orders")
    ledger.drain()
    print(ledger.get(id).outputs["call"])
    import django.db
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
