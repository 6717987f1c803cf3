"""The arithmetic of waits: the default and fixed presets, caps, jitter and Retry-After."""

import time
from datetime import timedelta

import pytest

from rerun_ledger import ErrorKind, Ledger, Policy, Schedule, StepError, presets
from support.flows import START, Script, launch
from support.scenes import (
    busy,
    minutes,
    rerun_times,
)


def first_decision(ledger, error, policy=None):
    launch(ledger, Script(policy).fail("charge", error))
    return ledger.why("order-1")[0]


def test_the_default_reruns_all_but_what_waiting_cannot_mend():
    policy = presets.default()
    assert [kind for kind in ErrorKind if not policy.reruns_error(kind, None)] == ["data", "config"]
    rerun = [status for status in range(400, 600) if policy.reruns_error(ErrorKind.HTTP, status)]
    assert rerun == [408, 409, 425, 429, *range(500, 600)]


def test_the_default_makes_twelve_reruns_from_10_seconds_tripling_to_3_hours_at_the_failed_step(ledger, clock):
    script = Script().fail("charge", busy())
    launch(ledger, script)
    rerun_times(ledger, clock)
    *scheduled, last = ledger.why("order-1")
    assert (len(scheduled), last.reason, script.calls.count("fetch")) == (12, "budget_exhausted", 1)
    for number, decision in enumerate(scheduled):
        planned = min(10 * 3**number, 3 * 3600)
        assert 0.8 * planned <= (decision.due_at - decision.at).total_seconds() <= planned


def test_fixed_with_no_wait_spends_its_budget_per_execution_in_one_drain(ledger):
    script = Script(presets.fixed(3, timedelta(0))).fail("fetch", KeyError(), times=2).fail("charge", KeyError())
    launch(ledger, script)
    assert script.calls == ["fetch"] * 3 + ["charge"] * 2
    assert ledger.why("order-1")[0].text.startswith("Rerun 1 of 3 is due now")


@pytest.mark.parametrize("rerun", [32, 1025, 1_000_000, 10**9])
def test_a_doubling_wait_reaches_its_cap_without_overflow(rerun):
    policy = Policy(reruns=10**9, waits=["60s"], backoff=2)
    assert policy.replace(max_wait="1h").wait_before(rerun) == timedelta(hours=1)
    assert policy.wait_before(rerun) == timedelta(days=3650)


def test_jitter_still_spreads_at_the_cap(ledger):
    ledger.register(Script(Policy(waits=["60d"], max_wait="100m", jitter=0.2)).fail("fetch", busy()).flow)
    ledger.start_many("orders", range(60))
    ledger.drain()
    due = [each.next_rerun_at for each in ledger.due()]
    assert minutes(80) <= due[0] < minutes(88) and minutes(92) < due[-1] <= minutes(100)
    assert len(set(due)) > 50


@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai", "America/Phoenix"])
def test_due_instants_do_not_depend_on_the_machines_time_zone(ledger, clock, monkeypatch, zone):
    try:
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        policy = presets.pabbly(2).replace(retry_after_cap="1d")
        script = Script(policy, schedule=Schedule(cron="0 14 * * *"))
        launch(ledger, script.fail("charge", StepError(status=429, retry_after="Mon Jan  4 13:20:00 2027")))
        assert rerun_times(ledger, clock) == [20, 80]
        assert ledger.list()[0].id == "orders@2027-01-04T14:00:00Z"
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize(
    ("asked", "seconds", "says"),
    [
        ("120", 120, "asked for 2 minutes, which is used in place of the policy's 10 seconds"),
        ("1m0s", 60, "asked for 1 minute, which is used"),
        (timedelta(hours=1), 3600, "asked for 1 hour, which is used"),
        (minutes(3), 180, "asked for 3 minutes, which is used"),
        ("Mon, 04 Jan 2027 13:05:00 GMT", 300, "asked for 5 minutes, which is used"),
        ("Mon, 04 Jan 2027 12:00:00 GMT", 10, "which this wait already meets"),
        ("0.503", 10, "asked for 0.503 seconds, which this wait already meets"),
        ("90000", 43200, "asked for 25 hours, which is capped"),
        ("9999999999", 43200, "asked for more than ten years, which is capped"),
        *(
            (odd, 10, "it was not a usable time")
            for odd in ("-1", "soon", "", "nan", "1e999", minutes(3).replace(tzinfo=None))
        ),
    ],
)
def test_retry_after_is_used_capped_or_ignored_and_the_decision_says_which(sqlite_url, clock, asked, seconds, says):
    with Ledger(sqlite_url, clock=clock, default_policy=presets.default().replace(jitter=0)) as ledger:
        decision = first_decision(ledger, StepError(status=429, retry_after=asked))
    assert decision.due_at == START + timedelta(seconds=seconds)
    assert says in decision.text


def test_jitter_never_brings_a_rerun_before_retry_after(ledger):
    assert first_decision(ledger, StepError(status=429, retry_after=10)).due_at == START + timedelta(seconds=10)


def test_a_platform_preset_ignores_retry_after_and_says_so(ledger):
    decision = first_decision(ledger, StepError(status=429, retry_after=3600), presets.zoho())
    assert decision.due_at == minutes(5)
    assert decision.text.endswith("Retry-After was ignored: this policy keeps to its own waits.")
