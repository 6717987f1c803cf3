"""The Pabbly Connect preset."""

import pytest

from rerun_ledger import ErrorRule, Ledger, presets
from support.flows import START, Script, launch
from support.scenes import (
    Stage,
    busy,
    delayed,
    kinds,
    minutes,
    pass_time,
    refusal,
    rerun_now,
    rerun_times,
    said,
    standing,
)


def failing(attempts):
    return Stage(presets.pabbly(attempts)).fail("charge", KeyError("any error qualifies"))


@pytest.mark.parametrize("attempts", [-1, 6, 2.5, "3", True, None])
def test_attempts_are_from_0_to_5(attempts):
    with pytest.raises(ValueError, match="attempts must be"):
        presets.pabbly(attempts)


def test_a_flows_own_attempts_stand_over_the_ledgers_default(url, clock):
    with Ledger(url, clock=clock, default_policy=presets.pabbly(2)) as ledger:
        launch(ledger, Script(name="plain").fail("charge", KeyError()), "by-default")
        launch(ledger, failing(0))
        assert said(ledger, "by-default").startswith("Rerun 1 of 2")
        assert standing(ledger) == ("failed", "auto_disabled")


def test_gaps_grow_by_rerun_number(ledger, clock):
    launch(ledger, failing(5))
    times = [f"{minutes(each):%H:%M}" for each in rerun_times(ledger, clock)]
    assert times == ["13:10", "14:10", "17:10", "23:10", "08:10"]
    assert "due at 08:10 UTC on 2027-01-05, 9 hours after the failure" in ledger.why("order-1")[4].text
    assert standing(ledger) == ("failed", "budget_exhausted")


class TestManualRerunsSpendTheAutomaticBudget:
    def test_the_schedule_goes_on_from_the_next_gap(self, ledger, clock):
        launch(ledger, failing(3))
        clock.advance("5m")
        rerun_now(ledger)
        assert said(ledger).endswith("The count includes 1 manual rerun.")
        assert [f"{minutes(each):%H:%M}" for each in rerun_times(ledger, clock)] == ["14:05", "17:05"]

    def test_three_quick_ones_leave_none(self, ledger):
        launch(ledger, failing(3))
        for _ in range(3):
            rerun_now(ledger)
        assert standing(ledger) == ("failed", "budget_exhausted")
        assert "budget of 3 reruns is spent, counting 3 manual reruns" in said(ledger)


@pytest.mark.parametrize("attempts", [0, 5])
def test_at_most_five_manual_reruns_however_many_automatic_ones_ran(ledger, clock, attempts):
    launch(ledger, failing(attempts))
    rerun_times(ledger, clock)
    for number in range(1, 6):
        assert rerun_now(ledger).startswith(f"Manual rerun {number} of 5")
    assert "It cannot be rerun by hand" in said(ledger)
    assert refusal(ledger) == "manual_limit"
    assert len(kinds(ledger)) == 1 + attempts + 5


def test_a_policy_option_gives_five_in_all(ledger, clock):
    launch(ledger, Script(presets.pabbly(3).replace(manual={"total_limit": 5})).fail("charge", busy()))
    rerun_times(ledger, clock)
    rerun_now(ledger)
    rerun_now(ledger)
    assert refusal(ledger) == "manual_limit"
    assert "limit of 5 reruns, manual and automatic together" in said(ledger)


def test_switching_reruns_on_leaves_earlier_failures_until_a_manual_rerun_and_off_calls_them_off(ledger, clock):
    launch(ledger, failing(0))
    ledger.set_policy("orders", presets.pabbly(3))
    pass_time(ledger, clock, "1h")
    assert standing(ledger) == ("failed", "auto_disabled")
    rerun_now(ledger)
    assert ledger.get("order-1").next_rerun_at == minutes(120)
    ledger.set_policy("orders", presets.pabbly(0))
    assert standing(ledger) == ("failed", "auto_disabled")


def test_a_rerun_runs_the_failed_and_the_skipped_steps_only(ledger, clock):
    options = {"charge": {"on_error": [ErrorRule(then="continue")]}, "receipt": {"needs": ["charge"]}}
    script = Script(presets.pabbly(3), ["fetch", "charge", "receipt", "notify"], options=options)
    launch(ledger, script.fail("charge", busy(), times=1))
    assert script.calls == ["fetch", "charge", "notify"]
    assert 'the attempt reached its end, but step "charge" answered 503' in said(ledger)
    assert rerun_times(ledger, clock) == [10]
    assert script.calls[3:] == ["charge", "receipt"]
    assert ledger.get("order-1").status == "succeeded"


def test_with_a_delay_pending_no_rerun_is_granted_or_scheduled(ledger, clock):
    stage = delayed(presets.pabbly(3), options={"fetch": {"on_error": [ErrorRule(then="continue")]}})
    launch(ledger, stage.fail("fetch", busy(), times=1))
    assert (standing(ledger), ledger.due()) == (("waiting", None), [])
    assert refusal(ledger) == "delay_pending"
    pass_time(ledger, clock, "30m")
    assert rerun_times(ledger, clock) == [40]
    assert ledger.get("order-1").status == "succeeded"
    assert stage.calls == ["fetch", "charge", "fetch"]


def test_every_reruns_time_and_kind_is_listed(ledger, clock):
    launch(ledger, failing(2))
    clock.advance("5m")
    rerun_now(ledger)
    rerun_times(ledger, clock)
    assert [(each.kind, each.started_at) for each in ledger.get("order-1").attempts] == [
        ("initial", START),
        ("manual", minutes(5)),
        ("auto", minutes(65)),
    ]
