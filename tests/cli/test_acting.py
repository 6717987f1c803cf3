import getpass
import subprocess
from pathlib import Path

import pytest

from rerun_ledger import Policy, presets
from support.flows import Script, launch, reasons
from support.history import behind_its_back


def test_start_prints_the_id_and_records_the_input_labels_and_actor(cli, shop):
    id = cli("start", "orders", '{"total": 19.9}', "--label", "tenant=a=b").out.strip()
    assert (shop.get(id).input, shop.get(id).labels) == ({"total": 19.9}, {"tenant": "a=b"})
    assert shop.timeline(id)[0].by == getpass.getuser()


def test_start_with_an_id_can_be_repeated_but_not_with_another_input(cli, shop):
    assert [cli("start", "orders", "1", "--id", "a", "--json").json for _ in range(2)] == [{"id": "a"}] * 2
    assert "another input" in cli("start", "orders", "2", "--id", "a", exits=2).err


@pytest.mark.parametrize(
    "arguments",
    [["{total: 1}"], [""], ["0.1234567890123456789012"], ["1", "--batch", "-"], ["--id-field", "id"], ["--id", ""]],
)
def test_start_refuses_what_it_would_have_to_guess_at(cli, shop, arguments):
    cli("start", "orders", *arguments, exits=2)
    assert shop.list(status="queued") == []


def test_a_batch_with_a_bad_line_starts_nothing(cli, shop):
    Path("orders.jsonl").write_text('{"n": "a"}\n{"n": "b"}\n{"n": \n')
    assert "orders.jsonl, line 3" in cli("start", "orders", "--batch", "orders.jsonl", exits=2).err
    assert shop.list(status="queued") == []


def test_a_batch_comes_from_standard_input_with_its_own_ids(spawn, shop):
    process = spawn("start", "orders", "--batch", "-", "--id-field", "n", stdin=subprocess.PIPE)
    assert process.communicate('[{"n": "a"}, {"n": 18446744073709551615}]')[0] == "a\n18446744073709551615\n"
    assert shop.get("18446744073709551615").input == {"n": 2**64 - 1}


def test_rerun_tells_which_steps_run_again_and_records_who_asked(cli, shop):
    assert 'make duplicates: "fetch"' in cli("--by", "ops", "rerun", "failed", "--note", "mapping fixed").out
    request = shop.timeline("failed")[-2]
    assert (request.event, request.by, request.payload) == ("ManualRerunRequested", "ops", "mapping fixed")


def test_the_exit_code_tells_a_refusal_from_an_unknown_id(cli, shop):
    assert cli("rerun", "busy", "--json", exits=1).json[0]["reason"] == "auto_window_open"
    assert "Resolve it instead" in cli("cancel", "failed", exits=1).out
    assert "No execution has the id" in cli("resolve", "nobody", "failed", exits=3).out
    assert shop.get("failed").status == "resolved"


def test_a_dry_run_gives_a_result_for_each_and_changes_nothing(cli, shop):
    out = cli("rerun", "--label", "tenant=acme", "--dry-run").out
    assert "1 would be granted; 1 would be refused (1 auto_window_open)." in out
    assert (reasons(shop, "failed"), reasons(shop, "busy")) == (["not_retryable"], ["retryable_error"])


def test_acting_needs_ids_a_filter_or_all(cli, shop):
    for arguments in ([], ["--flow", ""], ["--status", ""]):
        cli("cancel", *arguments, exits=2)
    assert "No execution matches" in cli("cancel", "--status", "queued").out
    results = cli("cancel", "--all", "--per-second", 1000, "--json", exits=1).json
    assert [each["id"] for each in results if each["done"]] == ["busy"]


@pytest.mark.parametrize(("answer", "code", "status"), [("y", 0, "queued"), ("n", 1, "failed")])
def test_a_person_is_asked_before_steps_that_succeeded_run_again(in_terminal, shop, answer, code, status):
    asked = in_terminal("rerun", "failed")
    asked.wait_for('will run again, which can make duplicates: "fetch"')
    assert shop.get("failed").status == "failed"
    assert asked.answer(answer) == code
    assert shop.get("failed").status == status


@pytest.mark.parametrize("command", ["resolve failed", "cancel busy", "purge fine", "set-label fine tier=gold"])
def test_doing_what_is_done_already_is_said_as_it_is_and_is_no_error(cli, shop, command):
    assert "already" not in cli(*command.split()).out
    head = shop.head()
    assert "already" in cli(*command.split()).out
    assert shop.head() == head


def test_one_that_was_closed_already_is_not_counted_as_closed_by_this_command(cli, shop):
    shop.resolve("failed", by="someone else")
    assert "1 resolved; 1 already done." in cli("resolve", "failed", "busy").out


def test_a_label_is_set_and_removed_on_record(cli, shop):
    labels = cli("set-label", "fine", "ticket=a=7", "--by", "ops", "--note", "escalated", "--json").json["labels"]
    assert labels == shop.get("fine").labels == {"tenant": "other", "ticket": "a=7"}
    assert 'set to "a=7". By ops. Note: escalated' in cli("show", "fine").out
    for mistake in (["ticket"], [""], ["ticket="], ["ticket=a=7", "--remove"]):
        cli("set-label", "fine", *mistake, exits=2)
    cli("set-label", "fine", "ticket", "--remove")
    assert shop.get("fine").labels == {"tenant": "other"}


@pytest.mark.parametrize("which", ["posted", "--label customer=42"])
def test_a_dry_purge_of_a_start_in_the_inbox_is_what_the_real_one_does(cli, url, ledger, which):
    ledger.register(Script().flow)
    with behind_its_back(ledger) as (connection, _):
        ledger.start("orders", "secret", id="posted", labels={"customer": "42"}, within=connection)
        ledger.start("orders", id="other", labels={"customer": "43"}, within=connection)
    head = ledger.head()
    [preview] = cli("purge", *which.split(), "--dry-run", "--json", "--db", url).json
    assert (preview["id"], preview["done"], ledger.head()) == ("posted", True, head)
    assert cli("purge", *which.split(), "--json", "--db", url).json == [preview | {"as_of": None}]


def test_a_dry_purge_of_a_handed_over_execution_is_what_the_real_one_does(cli, shop):
    shop.register(Script(name="cleanup").flow)
    launch(shop, Script(Policy(reruns=0, on_error_flow="cleanup"), name="sync").fail("charge", OSError()))
    [preview] = cli("purge", "--status", "handed_over", "--dry-run", "--json").json
    assert preview["done"] and cli("purge", "order-1", "--json").json == [preview | {"as_of": None}]


def test_a_flow_is_switched_off_and_on_and_deleted_on_record(cli, shop):
    assert "dropped" in cli("flow", "off", "orders", "--by", "ops").out
    assert cli("flow", "list").out.splitlines()[1].split()[:4] == ["orders", "1", "off", "zoho"]
    assert cli("flow", "on", "orders", "--json").json["switched_on"]
    cli("flow", "delete", "orders")
    assert reasons(shop, "busy")[-1] == "flow_deleted"
    assert "was deleted" in cli("flow", "on", "orders", exits=1).err
    assert "The flow was switched off. By ops." in cli("flow", "history", "orders").out


def test_a_batch_is_started_from_csv(cli, shop, tmp_path):
    (tmp_path / "orders.txt").write_text("number\nA-1\nA-2\n")
    started = cli("start", "orders", "--batch", f"{tmp_path}/orders.txt", "--format", "csv", "--id-field", "number")
    assert started.out.split() == ["A-1", "A-2"]
    assert cli("show", "A-2", "--json").json["input"] == {"number": "A-2"}


def test_one_flow_is_paused_and_resumed(cli, shop):
    assert "is paused until" in cli("flow", "pause", "orders", "--by", "ana", "--note", "an upgrade").out
    assert "paused" in cli("flow", "list").out and "by ana, at " in cli("flow", "show", "orders").out
    assert "The flow was paused. By ana. Note: an upgrade" in " ".join(cli("flow", "history", "orders").out.split())
    assert cli("flow", "resume", "orders", "--json").json["paused"] is False


def test_pause_holds_every_flow_until_resume(cli, shop):
    cli("pause")
    shop.start("orders", id="held")
    shop.drain()
    assert shop.get("held").status == "queued"
    assert "paused" in cli("flow", "list").out
    assert cli("resume", "--json").json == {"paused": False}
    shop.drain()
    assert shop.get("held").status == "succeeded"


def test_policy_show_gives_words_and_a_schedule_without_a_ledger(cli):
    lines = cli("policy", "show", "pabbly:3").out.splitlines()
    assert "-  A manual rerun counts as one of the automatic ones." in lines
    assert [line.split() for line in lines[-3:]] == [["1", "10m", "10m"], ["2", "1h", "1h10m"], ["3", "3h", "4h10m"]]
    assert "pabbly:ATTEMPTS" in cli("policy", "show", "pabbly", exits=2).err
    assert cli("policy", "schema").json["properties"]["reruns"]["type"] == "integer"


@pytest.mark.parametrize("format", ["toml", "json"])
def test_what_policy_show_prints_policy_set_applies(cli, shop, format):
    Path("policy").write_text(cli("policy", "show", "pabbly:0", f"--{format}").out)
    assert "version 1, not 7" in cli("policy", "set", "orders", "policy", "--expected-version", 7, exits=2).err
    assert "version 2" in cli("policy", "set", "orders", "policy").out
    assert "Nothing was changed" in cli("policy", "set", "orders", "pabbly:0").out
    assert (shop.flow("orders").policy, reasons(shop, "busy")[-1]) == (presets.pabbly(0), "auto_disabled")
    assert "set by an operator" in cli("policy", "show", "--flow", "orders").out
    assert 'Policy "zoho"' in cli("flow", "show", "orders", "--at", 1).out
