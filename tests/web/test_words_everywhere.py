"""Python, the command line and the HTTP API read the same words in a filter."""

import json

import pytest

from rerun_ledger import InvalidArgument, Ledger, StepError, presets
from rerun_ledger.adapters.cli import main
from support.console import words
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


def test_a_range_of_statuses_is_read_as_a_policy_reads_it(found):
    assert found("error", "5xx") == found("error", "HTTP 500-599") == {"busy"}
    assert found("error", "4xx") == {"refused", "limited"}
    assert found("error", "rate_limit:4xx") == {"limited"}


def test_a_range_of_statuses_is_counted_and_acted_on(ledger, stock, client_of):
    stock(ledger)
    assert [each.id for each in ledger.resolve_many(error="5xx", dry_run=True) if each.done] == ["scheduled"]
    assert "Failed 1" in words(client_of(ledger).get("/executions?error=4xx"))
    with pytest.raises(InvalidArgument):
        ledger.list(error="599-500")


def test_times_are_read_as_people_write_them(found):
    assert len(found("since", "yesterday", in_python=False)) == len(found("until", "in 2 hours", in_python=False)) == 4
    assert found("until", "yesterday", in_python=False) == found("until", "2 hours ago", in_python=False) == set()
    assert found("until", "2020-01-04 13:00:00 UTC") == set()


def test_python_takes_such_words_for_the_past_for_a_start_and_for_a_bulk_action(lone_ledger, stock, clock):
    stock(lone_ledger)
    clock.advance("1h")
    before = "2027-01-04 13:30 UTC"
    lone_ledger.start("orders", id="later", at="5 Jan 2027 09:00 +01:00")
    assert lone_ledger.outlook("later").next.startswith("It is due at 08:00 UTC on 2027-01-05")
    assert [len(lone_ledger.due(until=f"2027-01-04T{time}Z")) for time in ("13:04", "13:05")] == [0, 1]
    done = lone_ledger.resolve_many(status="Failed", error="HTTP 402", until=before)
    assert [(each.id, each.done) for each in done] == [("failed", True)]
    assert (lone_ledger.get("failed", at=before).status, lone_ledger.flow("orders", at=before).version) == ("failed", 1)
    for unclear, cause in (("2h ago", "depends on when"), ("13:00 UTC", "depends on when"), ("2027-01-04", "zone")):
        with pytest.raises(InvalidArgument, match=cause):
            lone_ledger.list(since=unclear)


def test_the_console_counts_a_status_however_it_is_written(lone_ledger, stock, client_of):
    stock(lone_ledger)
    client = client_of(lone_ledger)
    assert words(client.get("/executions?status=Failed")) == words(client.get("/executions?status=failed"))
