"""Alerts that workers send through Apprise."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
import sqlalchemy as sa

from rerun_ledger import ErrorRule, Flow, InvalidArgument, Ledger, StepError
from rerun_ledger.adapters.following import cursor, sending
from rerun_ledger.adapters.ledger import core_of
from rerun_ledger.adapters.ledger.embedding import sending_alerts
from support.processes import process
from support.recipients import SECRET, Mailbox, Webhook
from support.servers import eventually

VARIABLE = "RERUN_LEDGER_ALERT_TO"


def declining(name="orders", **options):
    def charge(ctx):
        raise StepError("card 4111 declined", status=ctx.input or 402, retryable=False)

    flow = Flow(name)
    flow.step(charge, **options)
    return flow


def fail(ledger, *ids, flow="orders", status=402):
    ledger.start_many(flow, [status] * len(ids), ids)
    ledger.drain()


def memos(ledger):
    database = core_of(ledger).store.database
    return repr(database.rows(sa.select(database.tables.memos)))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    for name in ("GATHER_SECONDS", "FIRST_PAUSE_SECONDS", "_FIRST_RETRY_SECONDS", "_POLL_SECONDS"):
        monkeypatch.setattr(sending, name, 0.01)
    monkeypatch.setattr(sending, "STOP_GRACE_SECONDS", 60)


@pytest.fixture
def ledger(url):
    with Ledger(url) as ledger:
        ledger.register(declining())
        yield ledger


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def sender(url, monkeypatch):
    """The part of a worker that sends, on a ledger of its own."""

    @contextmanager
    def sender(*urls, lease=30):
        monkeypatch.setenv(VARIABLE, " ".join(urls))
        with Ledger(url, lease=lease) as ledger, sending_alerts(core_of(ledger)):
            yield

    return sender


def restart(sender, *urls):
    with sender(*urls):
        pass


def test_a_failure_reaches_a_webhook_and_a_mailbox_without_its_error_text(ledger, sender, hook):
    with Mailbox() as mailbox, sender(hook.url, mailbox.url):
        fail(ledger, "order-1")
        eventually(lambda: hook.messages and mailbox.messages)
    [posted], [mail] = hook.messages, mailbox.messages
    assert posted["title"] == mail["Subject"] == "Rerun Ledger: 1 failed"
    for body in (posted["message"], mail.get_body(["plain"]).get_content()):
        assert '1 in flow "orders": failed at step "charge" (HTTP 402, not retryable)' in body
        assert "order-1" in body and ledger.why("order-1")[-1].text in body and "4111" not in body


@pytest.mark.parametrize("rule", [{"then": "continue"}, {"then": "skip_item"}], ids=str)
def test_a_partial_execution_is_an_alert(ledger, sender, hook, rule):
    loop = {"for_each": lambda ctx: [1]} if rule["then"] == "skip_item" else {}
    ledger.register(declining("lenient", on_error=[ErrorRule(**rule)], **loop))
    heard = []
    with sender(hook.url), ledger.on_alert(heard.append):
        fail(ledger, "order-1", flow="lenient")
    assert [(each.kind, each.execution_id, each.step) for each in heard] == [("partial", "order-1", "charge")]
    assert hook.titles == ["1 partial"]


def test_a_first_start_sends_no_history_and_a_later_one_sends_what_it_missed_once(ledger, sender, hook):
    fail(ledger, "old")
    restart(sender, hook.url)
    assert hook.calls == 0
    fail(ledger, "a", "b")
    restart(sender, hook.url)
    restart(sender, hook.url)
    assert hook.titles == ["2 failed"]


def test_an_outage_is_a_few_messages_with_counts_and_examples(ledger, sender, hook, monkeypatch):
    monkeypatch.setattr(sending, "FIRST_PAUSE_SECONDS", 3600)
    ledger.register(declining("refunds"))
    with sender(hook.url):
        fail(ledger, "first")
        eventually(lambda: hook.messages)
        fail(ledger, *(f"order-{n}" for n in range(4990)), status=503)
        fail(ledger, *(f"refund-{n}" for n in range(9)), flow="refunds")
    assert hook.titles == ["1 failed", "4,999 failed"]
    lines = hook.messages[1]["message"].splitlines()
    assert lines[:2] == [
        '4,990 in flow "orders": failed at step "charge" (HTTP 503, not retryable)',
        '9 in flow "refunds": failed at step "charge" (HTTP 402, not retryable)',
    ]
    assert [line.partition("-")[0] for line in lines[4:-2]] == ["order", "refund", "order", "refund", "order"]


def test_many_causes_keep_the_message_short(ledger, sender, hook):
    restart(sender, hook.url)
    for status in range(500, 513):
        fail(ledger, f"order-{status}", status=status)
    restart(sender, hook.url)
    assert hook.messages[0]["message"].splitlines()[10] == "3 with 3 other causes"


def test_the_pause_doubles_while_alerts_keep_coming_and_outlasts_a_restart(ledger, sender, hook, monkeypatch):
    monkeypatch.setattr(sending, "FIRST_PAUSE_SECONDS", 60)
    now, looks = [1e9], []
    monkeypatch.setattr(cursor.Cursor, "now", lambda _: looks.append(0) or now[0])

    def is_sent_after(seconds):
        before, now[0], enough = len(hook.messages), now[0] + seconds, len(looks) + 10
        eventually(lambda: len(hook.messages) > before or len(looks) > enough)
        return len(hook.messages) > before

    with sender(hook.url):
        fail(ledger, "a")
    with sender(hook.url):
        for id, pause in (("b", 60), ("c", 120), ("d", 240)):
            fail(ledger, id)
            assert not is_sent_after(pause - 1)
            now[0] += 1
            eventually(lambda: f'"pause":{2 * pause}' in memos(ledger))  # noqa: B023
    assert hook.titles == ["1 failed"] * 4


def test_a_target_that_is_down_loses_nothing_and_makes_no_other_repeat(ledger, sender, hook, caplog):
    hook.status = 503
    with Webhook() as other:
        with sender(hook.url, other.url):
            fail(ledger, "a")
            eventually(lambda: hook.calls >= 2 and other.messages)
            fail(ledger, "b")
        hook.status = 200
        restart(sender, hook.url, other.url)
    assert (hook.titles, other.titles) == (["2 failed"], ["1 failed", "1 failed"])
    assert "Could not send 1 alert to alert URL 1 (JSON), and will try again. It answered 503." in caplog.text


def test_a_target_that_hangs_keeps_its_sender_and_holds_up_no_other(ledger, sender, hook):
    hook.answering.clear()
    with Webhook() as other, sender(hook.url, other.url, lease=3), sender(hook.url, other.url, lease=3):
        fail(ledger, "a")
        eventually(lambda: hook.calls and other.messages)
        seen = set()
        eventually(lambda: seen.add(memos(ledger)) or len(seen) > 10)  # Renewals for longer than a lease lasts.
        hook.answering.set()
    assert (hook.calls, other.calls) == (1, 1)


def test_a_changed_url_takes_up_what_the_old_one_was_not_sent(ledger, sender, hook, monkeypatch):
    restart(sender, hook.url)
    fail(ledger, "a")
    restart(sender, hook.url.replace(SECRET, "second"))
    assert hook.titles == ["1 failed"]
    monkeypatch.setattr(cursor, "REPLACED_WITHIN", timedelta(0))
    restart(sender, hook.url.replace(SECRET, "third"))
    assert hook.calls == 1


def test_a_position_past_the_logs_end_skips_no_later_alert(ledger, sender, hook):
    restart(sender, hook.url)
    store = core_of(ledger).store
    content = store.database.tables.memos.c.content
    ahead = sa.func.replace(content, f'"position":{store.head().position},', '"position":1000,')
    with store.database.connect() as connection:
        connection.execute(content.table.update().values(content=ahead))
    assert '"position":1000' in memos(ledger)
    restart(sender, hook.url)
    fail(ledger, "a")
    restart(sender, hook.url)
    assert hook.titles == ["1 failed"]


def test_one_of_many_processes_sends_and_another_takes_over_when_it_is_killed(ledger, url, hook, monkeypatch):
    def work():
        own = Ledger(url, lease=3)
        own.register(declining())
        with own.worker():
            threading.Event().wait()

    monkeypatch.setenv(VARIABLE, hook.url)
    with ExitStack() as stack:
        first = stack.enter_context(process(work))
        eventually(lambda: "sender" in memos(ledger))
        for _ in range(2):
            stack.enter_context(process(work))
        eventually(lambda: len(ledger.workers()) == 3)
        fail(ledger, "a")
        eventually(lambda: '"pause":0.01' in memos(ledger))
        hook.status = 503
        fail(ledger, "b")
        eventually(lambda: hook.calls >= 2)
        os.kill(first.pid, signal.SIGKILL)
        first.join()
        hook.status = 200
        eventually(lambda: len(hook.messages) >= 2)
        fail(ledger, "last")
        eventually(lambda: "last" in hook.messages[-1]["message"])
    assert [each["message"].splitlines()[2].partition(",")[0] for each in hook.messages] == ["a", "b", "last"]


def test_no_secret_is_stored_or_logged(ledger, sender, hook, caplog):
    caplog.set_level(1)
    hook.status = 500
    with sender(hook.url):
        fail(ledger, "a")
        eventually(lambda: hook.calls)
        hook.status = 200
    with pytest.raises(InvalidArgument, match="Alert URL 2 is not one") as refusal:
        restart(sender, hook.url, f"{SECRET}://{SECRET}")
    assert hook.titles == ["1 failed"] and "Sent 1 alert" in caplog.text
    assert SECRET.lower() not in (caplog.text + memos(ledger) + str(refusal.value)).lower()
    logging.getLogger("apprise").warning("the host's own")
    assert "the host's own" in caplog.text


def test_users_text_stays_text_in_mail_and_chat(ledger, sender, hook):
    id = "<b>x</b> @channel <@42> [pay](//shop.test) bob@shop.test"
    with Mailbox() as mailbox, sender(f"{mailbox.url}&format=html", f"mmost://{hook.address}/{SECRET}"):
        fail(ledger, id)
    html = mailbox.messages[0].get_body(["html"]).get_content()
    assert "&lt;b&gt;x" in html and "<b>" not in html
    chat = hook.messages[0]["text"]
    assert [each for each in ("@channel", "<@42>", "](") if each in chat] == []
    assert "bob@shop.test" in chat and id in chat.replace("\u200b", "").replace("\\", "")


def test_alerts_carry_on_after_the_database_has_crashed(postgres, postgres_url, hook, monkeypatch):
    monkeypatch.setenv(VARIABLE, hook.url)
    with Ledger(postgres_url) as ledger, ledger.worker():
        ledger.register(declining())
        postgres.restart()
        ledger.start("orders", id="a")
        eventually(lambda: hook.messages)
    assert hook.titles == ["1 failed"]


def run_worker(folder, url, *options):
    (folder / "shop.py").write_text(
        "from rerun_ledger import Flow\norders = Flow('x')\norders.step(lambda ctx: 1 / 0, name='s')"
    )
    command = [sys.executable, "-m", "rerun_ledger.adapters.cli", "worker", "shop:orders", "--db", url, "--drain"]
    return subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)


def test_the_workers_option_reaches_its_processes_and_a_drain_sends_before_it_ends(tmp_path, sqlite_url, hook):
    with Ledger(sqlite_url) as ledger:
        flow = Flow("x")
        flow.step(lambda ctx: None, name="s")
        ledger.register(flow)
        ledger.start("x")
    done = run_worker(tmp_path, sqlite_url, "--processes=2", "--alert-to", hook.url)
    assert (done.returncode, hook.titles) == (0, ["1 failed"]) and SECRET not in done.stderr


def test_the_worker_refuses_a_bad_url_before_it_creates_a_ledger(tmp_path, sqlite_url):
    done = run_worker(tmp_path, sqlite_url, "--alert-to", f"slack://{SECRET}")
    assert done.returncode == 2 and "Alert URL 1 is not one" in done.stderr and SECRET not in done.stderr
    assert not list(tmp_path.glob("*.db"))
