"""A failure that its step marked as not retryable."""

import pytest

from rerun_ledger import presets
from support.in_memory import Run

POLICIES = [presets.default(), presets.fixed(3, "1m"), presets.zoho(), presets.pabbly(5), presets.make()]


def ruled(name="charge", **rule):
    return {"name": name, "on_error": [{"retries": 3, **rule}]}


@pytest.mark.parametrize("step", ["charge", ruled()], ids=["plain", "with a rule"])
@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy.name)
def test_no_policy_or_rule_reruns_it(policy, step):
    run = Run(policy, step).fail(503, retryable=False)
    assert run.standing == ("failed", "not_retryable")
    assert "the step said that this failure must not be rerun" in run.said


def test_a_person_can_rerun_it_and_the_next_failure_is_judged_by_itself():
    run = Run(presets.default()).fail(retryable=False).rerun_by_hand().fail()
    assert run.standing == ("scheduled", "retryable_error")


@pytest.mark.parametrize(("step", "status"), [("charge", "handed_over"), (ruled(), "failed")])
def test_the_error_handler_takes_it_unless_a_rule_says_to_stop(step, status):
    run = Run(presets.flowize(3, 5, on_error_flow="cleanup"), step)
    run.define("cleanup", presets.default())
    assert run.fail(retryable=False).standing == (status, "not_retryable")


@pytest.mark.parametrize(
    ("policy", "standing"),
    [(presets.default(), ("partial", "step_rule")), (presets.pabbly(5), ("failed", "not_retryable"))],
)
def test_a_rule_that_continues_does_so_without_its_retries(policy, standing):
    run = Run(policy, ruled(then="continue"), "notify").fail(retryable=False)
    assert run.move.step.name == "notify"
    assert run.succeed().standing == standing


@pytest.mark.parametrize("restart", ["failed_step", "first_step"])
@pytest.mark.parametrize("end", [Run.fail, Run.lose])
def test_once_passed_over_it_runs_again_only_by_hand(restart, end):
    policy = presets.default().replace(restart=restart, recovery={"restart": restart})
    run = Run(policy, ruled(then="continue"), "notify").fail(retryable=False)
    end(run).begin()
    assert run.move.step.name == "notify"
    assert run.succeed().standing == ("partial", "step_rule")
    assert run.rerun_by_hand().move.step.name == "charge"


def test_another_step_that_was_passed_over_still_gets_its_rerun():
    run = Run(presets.pabbly(5), ruled(then="continue"), ruled("notify", retries=0, then="continue"))
    run.fail(retryable=False).fail().begin()
    assert run.move.step.name == "notify"
    assert run.succeed().standing == ("failed", "not_retryable")


@pytest.mark.parametrize("retryable", [True, False])
def test_it_does_not_open_the_breaker(retryable):
    run = Run(presets.default().replace(breaker={"failures": 1})).fail(retryable=retryable)
    assert run.orders.breaker_open is retryable
