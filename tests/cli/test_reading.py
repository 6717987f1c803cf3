import os
import signal
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from rich.console import Console

from rerun_ledger import Flow
from rerun_ledger.adapters.cli.output import table
from support.failures import fail_to_pack
from support.flows import Script


def ids(ran):
    return [each["id"] for each in ran.json]


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ("", ["busy", "failed", "fine"]),
        ("--oldest-first -n 2", ["fine", "failed"]),
        ("--status failed,succeeded", ["failed", "fine"]),
        ("--status failed --status scheduled", ["busy", "failed"]),
        ("--flow orders --step charge --error 503", ["busy"]),
        ("--error data", ["failed"]),
        ("--error-type ValueError", ["failed"]),
        ("--reason retryable_error", ["busy"]),
        ("--label tenant=other", ["fine"]),
        ("--since 2027-01-04T13:01 --until 2027-01-04T13:02Z", ["failed"]),
        ("--since 2027-01-04T14:02 --zone Europe/Berlin", ["busy"]),
    ],
)
def test_list_is_narrowed_by_its_options(cli, shop, options, listed):
    assert ids(cli("list", "--json", *options.split())) == listed


def test_a_time_can_be_counted_from_now(cli, shop, clock):
    clock.set(datetime.now(UTC) - timedelta(hours=1))
    shop.start("orders", id="recent", labels={"batch": "new"})
    for since, listed in [("2h", ["recent"]), ("2h ago", ["recent"]), ("30m", []), ("in 2h", [])]:
        assert ids(cli("list", "--json", "--label", "batch=new", "--since", since)) == listed


def test_list_says_how_to_get_the_next_page(cli, shop):
    first = cli("list", "-n", 2)
    assert "charge: 503; rerun 1 of 8" in first.out
    assert "charge: data; not_retryable" in first.out
    last = cli("list", "-n", 1, "--after", first.err.split()[-1])
    assert (last.out.splitlines()[1].split()[0], last.err) == ("fine", "")


def test_show_leads_with_what_happens_next_and_why(cli, shop):
    lines = cli("show", "busy").out.splitlines()
    assert lines[:3] == ["busy  Failed: rerunning automatically", shop.outlook("busy").next, ""]
    assert lines[1].startswith(shop.why("busy")[-1].text) and "no worker is running" in lines[1]
    for entry in shop.timeline("busy"):
        assert any(f"#{entry.position} " in line and entry.text in line for line in lines)


def test_show_has_the_failures_traceback_item_and_log_lines_as_text(cli, shop):
    fail_to_pack(shop, "\x1b[2Jjam")
    lines = [" ".join(line.split()) for line in cli("show", "parcel-1").out.splitlines()]
    assert {"Item 2 (index 1)", "WARNING [shop] looking for \\x1b[2Jjam"} <= set(lines)
    traceback = lines[lines.index("Traceback") + 1 : lines.index("Last log lines") - 1]
    assert traceback == [line.strip() for line in shop.get("parcel-1").failure.traceback.splitlines()]


def test_show_says_what_is_next_where_no_decision_does(cli, shop):
    slow = Flow("slow")
    slow.delay("cool_off", "1h")
    shop.register(slow)
    shop.start("slow", id="waiting")
    shop.drain()
    shop.start("orders", id="queued")
    shop.resolve("failed")
    for id, words in [("waiting", "until 14:03"), ("queued", "no worker"), ("fine", "succeeded"), ("failed", "closed")]:
        assert words in cli("show", id, "--json").json["next"]


@pytest.mark.parametrize("command", ["show", "why"])
def test_what_happens_next_is_said_from_the_present_state(cli, shop, command):
    for act, id, said, no_longer_said in [
        ("pause", "busy", "workers are paused", "no worker is running"),
        ("resume", "busy", "no worker is running", "workers are paused"),
        ("flow off orders", "busy", "the flow is switched off", "no worker is running"),
        ("flow on orders", "busy", "no worker is running", "the flow is switched off"),
        ("purge failed", "failed", shop.why("failed")[-1].text.partition(". ")[0], "rerun it by hand"),
    ]:
        cli(*act.split())
        line = cli(command, id).out.splitlines()[1 if command == "show" else -1]
        assert said in line and no_longer_said not in line, act


def test_show_goes_back_to_a_position_or_a_time(cli, shop, clock):
    clock.advance("10m")
    shop.drain()
    now = cli("show", "busy", "--json").json
    assert (now["status"], now["input"]) == ("succeeded", {"order": "busy"})
    assert cli("show", "busy", "--json", "--at", now["timeline"][0]["position"]).json["status"] == "queued"
    then = cli("show", "busy", "--json", "--at", "2027-01-04 13:05").json
    assert (then["status"], then["next_rerun_at"]) == ("scheduled", "2027-01-04T13:07:00Z")
    assert "did not exist yet" in cli("show", "busy", "--at", "2026-01-01", exits=3).err


def test_why_prints_each_decision_whole_on_one_line_in_the_chosen_zone(cli, shop):
    [decision] = shop.why("busy")
    assert decision.text in cli("why", "busy").out
    [printed] = cli("why", "busy", "--json", "--zone", "Asia/Tokyo").json
    assert (printed["reason"], printed["due_at"]) == ("retryable_error", "2027-01-04T13:07:00Z")
    assert "22:07 JST" in printed["text"]
    assert "No rerun has been decided on" in cli("why", "fine").out


def test_due_lists_pending_reruns_now_or_as_they_were(cli, shop):
    assert "2027-01-04 13:07:00  busy" in cli("due").out
    assert ids(cli("due", "--json", "--until", "2027-01-04T13:06")) == []
    shop.cancel("busy")
    assert "No rerun is pending" in cli("due").out
    assert ids(cli("due", "--json", "--at", "2027-01-04T13:02:30")) == ["busy"]


@pytest.mark.parametrize(
    "command", ["list", "due", "show busy", "why busy", "plan failed", "flow list", "flow history orders"]
)
def test_an_export_answers_as_its_ledger_does(cli, shop, command):
    cli("pause")  # Else the ledger would say that no worker is running, which an export cannot know.
    cli("export", "log.jsonl")
    from_export = cli(*command.split(), "--json", "--export", "log.jsonl", "--db", "missing.db")
    assert from_export.json == cli(*command.split(), "--json").json != []


@pytest.mark.parametrize("id", ["order-1", "order-" + "1" * 60])
def test_a_narrow_terminal_wraps_the_words_and_never_the_id(id):
    words = "a sentence that is far too long for one line " * 3
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(table(["ID", "STATUS", "DETAIL"], [(id, "failed", words)]))
    assert capture.get().split() == ["ID", "STATUS", "DETAIL", id, "failed", *words.split()]
    assert max(map(len, capture.get().splitlines())) <= 80


def test_an_export_without_payloads_says_that_they_are_withheld(cli, shop):
    shop.register(Script(config={"currency": "EUR"}).flow)
    cli("export", "log.jsonl", "--no-payloads")
    shown = " ".join(cli("show", "failed", "--export", "log.jsonl").out.split())
    assert "Error withheld Input withheld Outputs withheld" in shown and "null" not in shown
    assert cli("show", "failed", "--export", "log.jsonl", "--json").json["withheld"] is True
    assert "config: withheld" in cli("flow", "history", "orders", "--export", "log.jsonl").out
    assert "withheld" in cli("flow", "show", "orders", "--export", "log.jsonl").out
    assert "withheld" not in cli("show", "failed").out


def test_show_at_a_failure_gives_the_state_after_its_commit(cli, shop):
    position = next(each.position for each in shop.timeline("busy") if each.event == "StepFailed")
    assert cli("show", "busy", "--at", position, "--json").json["status"] == "scheduled"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_served_export_leaves_no_copy_when_it_is_told_to_stop(cli, shop, spawn, tmp_path, stop):
    cli("export", "log.jsonl")
    (folder := tmp_path / "temporary").mkdir()
    inherited = signal.signal(stop, signal.SIG_DFL)  # Under nohup, the server would ignore SIGHUP too.
    server = spawn("serve", "--export", "log.jsonl", "--port", 0, env=os.environ | {"TMPDIR": str(folder)})
    signal.signal(stop, inherited)
    link = next(line.strip() for line in server.stdout if "/sign-in" in line)
    assert httpx.get(link.partition("/sign-in")[0] + "/health", timeout=60, trust_env=False).status_code == 200
    assert list(folder.iterdir())
    server.send_signal(stop)
    assert (server.wait(), list(folder.iterdir())) == (-stop, [])
