import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from rerun_ledger import Ledger
from rerun_ledger.adapters.cli import main
from support.console import words
from support.flows import Script, launch


def test_the_demo_shows_a_rerun_that_succeeds_one_refused_and_one_called_off(cli):
    out = cli("demo").out
    with Ledger("sqlite:///rerun-ledger-demo.db", read_only=True) as ledger:
        told = {each.id: (each.status, ledger.why(each.id)) for each in ledger.list(oldest_first=True, limit=3)}
    assert [(status, [each.reason for each in decisions]) for status, decisions in told.values()] == [
        ("succeeded", ["retryable_error", "retryable_error"]),
        ("failed", ["not_retryable"]),
        ("failed", ["retryable_error", "auto_window_open", "flow_changed"]),
    ]
    assert all(each.text in out for _, decisions in told.values() for each in decisions)


def test_the_demo_repairs_an_input_without_charging_again(cli):
    assert 'input.postcode: "2O095" → "20095"' in cli("demo").out
    with Ledger("sqlite:///rerun-ledger-demo.db", read_only=True) as ledger:
        succeeded = [each.facts["step"] for each in ledger.timeline("order-1005") if each.event == "StepSucceeded"]
    assert succeeded == ["reserve", "check_address", "charge", "ship"]


def test_the_demo_logs_none_of_its_staged_failures(cli, caplog):
    cli("demo")
    assert not caplog.records


def test_the_demo_runs_twice_and_the_commands_that_it_suggests_work(cli):
    cli("demo")
    suggested = cli("demo").out.partition("Try:")[2].strip().splitlines()
    assert len(suggested) > 3
    for line in suggested:
        assert "--db rerun-ledger-demo.db" in line
        assert cli(*shlex.split(line)[1:]).out


def test_the_demo_never_touches_a_real_ledger_even_under_its_own_name(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = [Path(name) for name in ("rerun-ledger.db", "named.db", "rerun-ledger-demo.db")]
    for file in files:
        with Ledger(f"sqlite:///{file}") as ledger:
            launch(ledger, Script(name="order-sync"))
    before = [file.read_bytes() for file in files]
    monkeypatch.setenv("RERUN_LEDGER_DB", "sqlite:///named.db")
    demo = cli("demo", "--db", "sqlite:///named.db", "--json").json
    assert [file.read_bytes() for file in files] == before
    assert len(cli("list", "--db", demo["db"], "--json").json) == len(demo["executions"]) == 5


@pytest.mark.parametrize("as_suggested", [True, False], ids=["as suggested", "serve alone"])
def test_the_demo_leads_to_the_console_which_shows_its_repair(cli, as_suggested):
    [suggested] = [shlex.split(line)[1:] for line in cli("demo").out.splitlines() if line.endswith(" serve")]
    command = [sys.executable, "-m", "rerun_ledger.adapters.cli", *(suggested if as_suggested else ["serve"])]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout if "/sign-in" in line)
            with httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as client:
                page = words(client.get(client.get(link).url.join("executions/order-1005")))
        finally:
            server.send_signal(signal.SIGINT)
    assert 'input.postcode: "2O095" → "20095"' in page and not Path("rerun-ledger.db").exists()


def test_serve_never_takes_the_demo_for_a_ledger_that_was_named(cli):
    cli("demo")
    assert main(["serve", "--db", "rerun-ledger.db", "--port", "0"]) != 0
