from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rerun_ledger import Policy, Status, presets
from rerun_ledger.adapters.testing.enumeration import cases
from rerun_ledger.adapters.testing.verifying import _play, _scenario
from rerun_ledger.testing import flows, policies, verify_policy

# Each with the highest rerun that it allows, and reasons particular to it.
PRESETS = {
    "default": (
        presets.default(),
        12,
        {"not_retryable", "worker_lost", "recoveries_exhausted", "deadline_passed", "step_replaced", "children_mended"},
    ),
    "zoho": (
        presets.zoho(),
        8,
        {"slot_missed", "auto_window_open", "flow_changed", "trigger_changed", "deadline_passed"},
    ),
    "pabbly": (presets.pabbly(5), 5, {"manual_limit"}),
    "make": (presets.make(), 8, {"parallel_limit"}),
    "flowize": (presets.flowize(2, 5, on_error_flow="cleanup", single_thread=True), 2, {"parallel_limit"}),
    "adeptia": (presets.adeptia(), 0, {"auto_disabled", "no_checkpoint"}),
}
UNDER_ANY_POLICY = {
    *("manual", "step_rule", "loop_guard", "cancelled", "resolved", "paused", "flow_switched_off", "flow_deleted"),
    "flow_paused",
    *(
        "data_purged",
        "already_succeeded",
        "still_running",
        "delay_pending",
        "closed",
        "replay",
        "step_not_reached",
        "undo",
        "nothing_to_undo",
    ),
}
VARIANTS = {
    "fixed": presets.fixed(3, "10m"),
    "fixed with no wait": presets.fixed(2, "0s"),
    "fixed with no end": presets.fixed(1_000_000_000, "3650d"),
    "pabbly switched off": presets.pabbly(0),
    "make storing": presets.make(store_incomplete=True),
    "make sequential": presets.make(sequential=True),
    "make storing and sequential": presets.make(store_incomplete=True, sequential=True),
    "flowize with no retries": presets.flowize(0, 3, on_error_flow="cleanup"),
    "a flow that is its own handler": Policy(on_error_flow="orders"),
    "a deadline and a handler": Policy(reruns=9, give_up_after="5m", count_per="step", on_error_flow="cleanup"),
    "slots for each item": presets.zoho().replace(count_per="item", restart="failed_step"),
    "a breaker": presets.default().replace(breaker={"failures": 2, "release_per_second": 1}),
}


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_passes_in_runs_that_go_to_the_end_of_its_budget(name):
    policy, highest_rerun, reasons = PRESETS[name]

    report = verify_policy(policy)

    assert report.ok, str(report)
    assert report.highest_rerun == highest_rerun
    assert set(report.reasons) >= reasons | UNDER_ANY_POLICY
    unreachable = {"pabbly": {"partial", "handed_over"}, "flowize": set()}.get(name, {"handed_over"})
    assert set(report.states) == set(Status) - unreachable


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_of_a_preset_passes(name):
    report = verify_policy(VARIANTS[name], runs=15, exhaustive=False)

    assert report.ok, str(report)


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(flows(), st.lists(policies(checkpoints=True), min_size=1, max_size=2), st.booleans(), st.integers(0, 99))
def test_generated_policies_pass_on_generated_flows_and_across_changes(flow, others, own_steps, seed):
    report = verify_policy(
        flow.policy, flow if own_steps else None, seed=seed, runs=5, changes_to=others, shrink=False, exhaustive=False
    )

    assert report.ok, str(report)


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(flows())
def test_generated_flows_pass_a_sample_of_their_enumerated_runs(flow):
    scenario = replace(_scenario(flow.policy, flow, [lambda history: True], None, None, False), depth=6, crowd=3)

    for case in list(cases(scenario))[::23]:
        assert _play(case)[1] is None, case
