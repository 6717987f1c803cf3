"""A log written under version 1 of the decision logic, and under other defaults, verifies and carries on."""

import runpy
from datetime import timedelta
from pathlib import Path

import pytest

from rerun_ledger import Ledger, presets
from rerun_ledger.projections.verification import replay
from support.flows import START, Script
from support.scenes import pass_time, standing

FROZEN = Path(__file__).parent / "frozen"
WRITER = runpy.run_path(str(FROZEN / "write_logic_1.py"))


@pytest.fixture
def old(url, clock):
    """Each of its flows has one execution of the same name, with a rerun pending."""
    with Ledger.import_export(FROZEN / "logic-1.jsonl", url, clock=clock) as ledger:
        yield ledger
        assert ledger.verify().problems == []


def deploy(ledger):
    for flow in WRITER["flows"](WRITER["fail"]):
        ledger.register(flow)


def test_stored_policies_keep_their_meaning(old):
    bare, default = old.flow("bare").policy, old.flow("loop").policy
    assert (bare.never, bare.retry_after_cap) == (None, None)
    assert (default.count_per, default.give_up_after, default.retry_after_cap) == ("execution", None, timedelta(days=1))
    assert [decision.facts["number"] for decision in old.why("loop")] == [1, 2, 3]
    assert standing(old, "bare") == ("scheduled", "retryable_error")


def test_a_rules_pending_retry_keeps_its_time_and_the_next_waits_for_retry_after(old, clock):
    deploy(old)
    assert old.get("ruled").next_rerun_at == START + timedelta(seconds=5)
    pass_time(old, clock, "5s")
    assert old.get("ruled").next_rerun_at == START + timedelta(seconds=125)
    assert [decision.facts["logic"] for decision in old.why("ruled")] == [1, 1, 1, 2]


def test_a_flow_that_is_registered_again_takes_the_present_defaults(old, clock):
    deploy(old)
    assert old.flow("loop").policy == presets.default()
    pass_time(old, clock, "3m")
    assert old.why("loop")[-1].text.startswith("Rerun 1 of 12 for item 4")
    assert standing(old, "bare") == ("failed", "not_retryable")


def test_an_operators_policy_outlives_new_defaults_until_the_code_changes(old):
    deploy(old)
    assert old.flow("tuned").policy == presets.fixed(9, "1h") and old.flow("tuned").policy_set_by_operator
    old.register(Script(presets.default().replace(reruns=2), name="tuned").flow)
    assert old.flow("tuned").policy.reruns == 2


def test_the_deadline_then_covers_reruns_that_were_pending(old, clock):
    clock.advance("1d")
    deploy(old)
    old.drain()
    assert standing(old, "loop") == standing(old, "ruled") == ("failed", "deadline_passed")


def test_a_what_if_under_the_same_policy_finds_no_difference(old):
    result = old.what_if("ruled", old.flow("ruled").policy)
    assert (result.examined, result.differing) == (1, 0)


def test_each_claim_and_decision_is_checked_by_the_logic_that_made_it(old, clock, monkeypatch):
    deploy(old)
    before = old.timeline("ruled")[-1].at
    pass_time(old, clock, "5s")
    decide, checked = replay.decide, set()

    def watched(execution, flow, now, draw, handler, logic):
        checked.add((now > before, logic) if execution.id == "ruled" else None)
        return decide(execution, flow, now, draw, handler, logic)

    monkeypatch.setattr(replay, "decide", watched)
    assert old.verify().ok and checked == {None, (False, 1), (True, 2)}
