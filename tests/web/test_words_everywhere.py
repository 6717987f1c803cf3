"""Python, the command line and the HTTP API read the same words in a filter."""

import json

import pytest

from rerun_ledger import Ledger, StepError, presets
from rerun_ledger.adapters.cli import main
from support.flows import Script, launch


@pytest.fixture
def found(sqlite_url, client_of, capsys):
    """The ids that each of them finds. The ledger has the real clock, as the command line does."""
    with Ledger(sqlite_url) as ledger:
        script = Script(presets.zoho())
        for id, error in {
            "busy": StepError(status=503),
            "refused": StepError(status=402),
            "limited": StepError(kind="rate_limit", status=429),
            "cut-off": ConnectionError(),
        }.items():
            launch(ledger, script.fail("charge", error), id)

        def find(name, words, in_python=True):
            capsys.readouterr()
            assert main(["list", "--db", sqlite_url, "--json", f"--{name}", words]) == 0
            by_command = {each["id"] for each in json.loads(capsys.readouterr().out)}
            answer = client_of(ledger).get("/api/executions", params={name: words})
            assert {each["id"] for each in answer.json()["executions"]} == by_command
            assert not in_python or {each.id for each in ledger.list(**{name: words})} == by_command
            return by_command

        yield find


def test_statuses_reasons_and_errors_are_read_as_they_are_printed(found):
    assert found("status", "Failed") == found("reason", "Not retryable") == {"refused"}
    assert found("status", "Failed: rerunning automatically") == {"busy", "limited", "cut-off"}
    assert found("error", "HTTP 503") == found("error", "http 503") == {"busy"}
    assert found("error", "rate limit") == found("error", "rate_limit 429") == {"limited"}
    assert found("error", "connection error") == {"cut-off"}
    assert found("error", "worker lost") == found("error", "timeout 429") == set()


def test_times_are_read_as_people_write_them(found):
    assert len(found("since", "yesterday", in_python=False)) == len(found("until", "in 2 hours", in_python=False)) == 4
    assert found("until", "yesterday", in_python=False) == found("until", "2 hours ago", in_python=False) == set()
    assert found("until", "2020-01-04 13:00:00 UTC", in_python=False) == set()
