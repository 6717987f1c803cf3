"""Statistics, what-if, the past due list and a flow's history, each against a history worked out by hand."""

from datetime import timedelta

import pytest

from rerun_ledger import InvalidArgument, Policy, StepError, UnknownFlow, presets
from rerun_ledger.projections.reports.stats import FailureGroup, Rescue, TimeToRecovery, Unattended
from rerun_ledger.projections.reports.what_if import Shift
from support.flows import START, Script, launch, run_next_rerun
from support.history import BUSY


def minutes(count):
    return START + timedelta(minutes=count)


@pytest.fixture
def shop(ledger, clock):
    """Under Zoho's slots: one clean, one rescued by rerun 1, one by rerun 2, and one not rerun."""
    script = Script(presets.zoho())
    launch(ledger, script, id="clean")
    launch(ledger, script.fail("charge", StepError("bad gateway", status=502)), id="stuck")
    launch(ledger, script.fail("charge", BUSY), id="twice")
    clock.set(minutes(1))
    launch(ledger, script, id="once")
    run_next_rerun(ledger, clock, "twice")
    script.heal()
    run_next_rerun(ledger, clock, "once")
    run_next_rerun(ledger, clock, "twice")
    return ledger


def test_stats_group_failures_and_say_what_each_rerun_rescued(shop):
    stats = shop.stats()
    assert (stats.executions, stats.attempts, stats.by_status) == (4, 7, {"succeeded": 3, "failed": 1})
    assert stats.failures == [
        FailureGroup("orders", "charge", "http", 503, failures=3, executions=2),
        FailureGroup("orders", "charge", "http", 502, failures=1, executions=1),
    ]
    assert stats.rescues == [Rescue(1, 2, 1, 0, 1 / 2, 1 / 3), Rescue(2, 1, 1, 0, 1, 1 / 3)]
    assert stats.time_to_recovery == TimeToRecovery(2, median=300, p95=600, longest=600)
    assert stats.needs_a_person == [Unattended("orders", "failed", "not_retryable", "charge", 1, START, "stuck")]


def test_usage_is_counted_once_when_an_execution_succeeds(shop):
    assert shop.stats().usage == 3
    shop.rerun("stuck")
    shop.drain()
    launch(shop, Script(name="other"), id="other-1")
    stats = shop.stats()
    assert (stats.usage, stats.usage_by_flow, stats.needs_a_person) == (5, {"orders": 4, "other": 1}, [])
    assert stats.rescues[0].manual == 1
    assert shop.stats("other").executions == 1


def test_a_purge_changes_no_statistic(shop):
    before = shop.stats()
    shop.purge_many(everything=True)
    assert shop.stats() == before


def test_a_misspelt_flow_is_an_error_and_not_an_empty_answer(shop):
    for ask in (shop.stats, shop.flow_history, lambda name: shop.what_if(name, Policy())):
        with pytest.raises(UnknownFlow, match="Did you mean 'orders'"):
            ask("ordres")


def test_under_its_own_policy_nothing_would_have_differed(busy_ledger):
    for flow in busy_ledger.flows():
        found = busy_ledger.what_if(flow.name, flow.policy)
        assert found.examined and found.differences == []


def test_what_if_gives_the_first_decision_that_differs_and_nothing_after_it(shop):
    head = shop.head()
    found = shop.what_if("orders", presets.zoho().replace(reruns=1, only=None))
    assert (found.examined, found.differing) == (3, 2)
    twice, stuck = found.differences
    assert (twice.execution_id, twice.at, twice.would) == ("twice", minutes(5), "no rerun (budget_exhausted)")
    assert (stuck.was, stuck.would) == ("no rerun (not_retryable)", "rerun (retryable_error)")
    assert (stuck.would_due_at, stuck.was_text) == (minutes(5), shop.why("stuck")[0].text)
    assert shop.head() == head


def test_what_if_says_how_a_rerun_would_have_differed(shop):
    found = shop.what_if("orders", presets.fixed(3, "1m"), limit=2)
    assert [each.execution_id for each in found.differences] == ["once", "twice"]
    assert found.shifts == [
        Shift("rerun (retryable_error)", "rerun (retryable_error), sooner, from the failed step", 2)
    ]
    with pytest.raises(InvalidArgument):
        shop.what_if("orders", Policy(), limit=0)


@pytest.mark.parametrize(
    ("real", "other", "shift"),
    [
        (["config"], [], ("no rerun (flow_changed)", "rerun stays pending")),
        ([], ["config"], ("rerun started", "no rerun (flow_changed)")),
    ],
)
def test_what_if_sees_a_rerun_that_an_edit_would_or_would_not_have_called_off(ledger, clock, real, other, shift):
    launch(ledger, Script(Policy(call_off_on=real)).fail("charge", BUSY))
    ledger.register(Script(Policy(call_off_on=real), config={"edited": True}).flow)
    clock.set(minutes(1))
    ledger.drain()
    assert ledger.what_if("orders", Policy(call_off_on=other)).shifts == [Shift(*shift, 1)]


def test_the_due_list_as_of_a_time(shop):
    def due(at, **options):
        return [(each.id, each.rerun, each.next_rerun_at) for each in shop.due(at=at, **options)]

    assert due(minutes(-1)) == due(minutes(10)) == due(None) == []
    assert due(minutes(2)) == [("twice", 1, minutes(5)), ("once", 1, minutes(6))]
    assert due(minutes(5)) == [("once", 1, minutes(6)), ("twice", 2, minutes(10))]
    assert due(minutes(5), limit=1) == due(minutes(5), until=minutes(6)) == [("once", 1, minutes(6))]
    assert due(minutes(5), flow="other") == []


def test_the_due_list_as_of_a_position_is_what_it_was_then(ledger, clock):
    script, seen = Script(presets.zoho()).fail("charge", BUSY), {}
    for number in range(4):
        launch(ledger, script, id=f"order-{number}")
        seen[int(ledger.head().partition(":")[0])] = ledger.due()
        clock.advance(timedelta(minutes=4))
    assert {position: ledger.due(at=position) for position in seen} == seen


def test_a_flows_history_shows_what_each_edit_changed(ledger):
    policy = Policy(reruns=3)
    ledger.register(Script(policy, config={"currency": "EUR", "limit": 1, "gone": 5}).flow)
    ledger.register(Script(policy, config={"currency": "USD", "limit": True}, trigger="webhook").flow)
    ledger.set_policy("orders", Policy(reruns=5, manual={"limit": 2}), by="ops")
    ledger.switch_off("orders", by="ops")
    options = {"fetch": {"timeout": 30}}
    config = {"currency": "USD", "limit": True}
    ledger.register(Script(policy, ["charge", "fetch", "ship"], options=options, config=config, trigger="webhook").flow)
    history = ledger.flow_history("orders")
    assert [(each.event, each.flow_version) for each in history] == [
        *[("FlowCreated", 1), ("FlowEdited", 2), ("FlowEdited", 3), ("FlowSwitchedOff", 3), ("FlowEdited", 4)]
    ]
    assert [[change.text for change in each.changes] for each in history] == [
        [],
        [
            'trigger: "manual" → "webhook"',
            'config.currency: "EUR" → "USD"',
            "config.limit: 1 → true",
            "config.gone: removed (5)",
        ],
        ["policy.reruns: 3 → 5", "policy.manual.limit: null → 2"],
        [],
        [
            'steps: ["fetch","charge","notify"] → ["charge","fetch","ship"]',
            'steps.fetch.timeout: null → "30s"',
            "steps.notify: removed",
            "steps.ship: added",
        ],
    ]
    ledger.purge_flow("orders")
    assert "EUR" not in repr(ledger.flow_history("orders"))
    assert "erased" in ledger.flow_history("orders")[1].changes[-1].text
