from datetime import timedelta

from rerun_ledger import Ledger, ManualClock, presets
from support.flows import START, Script
from support.processes import exit_code

OLD, NEW = ("fetch", "charge"), ("fetch", "charge", "notify")


def deploy(url, clock, steps, policy=None):
    ledger = Ledger(url, clock=clock)
    ledger.register(Script(policy, steps).flow)
    return ledger


def current(ledger):
    flow = ledger.flow("orders")
    return flow.version, tuple(step.name for step in flow.definition.steps)


def test_old_code_beside_new_causes_no_flapping(url, clock):
    with deploy(url, clock, OLD) as old, deploy(url, clock, NEW) as new:
        for _ in range(3):
            with deploy(url, clock, OLD) as restarted:
                restarted.drain()
            clock.advance("1h")
            old.drain()
            new.drain()
        assert current(new) == (2, NEW)


def test_a_rollback_needs_no_extra_step(url, clock):
    deploy(url, clock, OLD).close()
    with deploy(url, clock, NEW):
        rolled_back = deploy(url, clock, OLD)
        assert current(rolled_back) == (2, NEW)
    with rolled_back:
        rolled_back.start("orders", id="order-1")
        rolled_back.drain()
        assert current(rolled_back) == (3, OLD)
        assert rolled_back.get("order-1").status == "succeeded"


def test_new_code_that_crashed_holds_its_definition_only_until_its_lease_ends(url, clock):
    deploy(url, clock, OLD).close()
    assert exit_code(deploy, url, clock, NEW) == 0  # It never closes its ledger.
    with deploy(url, ManualClock(START), OLD) as early:
        assert current(early) == (2, NEW)
    with deploy(url, ManualClock(START + timedelta(minutes=1)), OLD) as late:
        assert current(late) == (3, OLD)


def test_a_restart_undoes_neither_an_operators_policy_nor_a_switch_off(url, clock):
    with deploy(url, clock, OLD, presets.zoho()) as ledger:
        ledger.set_policy("orders", presets.pabbly(2), by="ops")
        ledger.switch_off("orders", by="ops")
    for steps in (OLD, NEW, OLD):
        with deploy(url, clock, steps, presets.zoho()) as ledger:
            ledger.drain()
            assert ledger.flow("orders").policy == presets.pabbly(2)
            assert not ledger.flow("orders").switched_on


def test_an_operators_policy_stands_until_the_codes_own_changes(url, clock):
    with deploy(url, clock, OLD, presets.zoho()) as ledger:
        ledger.set_policy("orders", presets.pabbly(2), by="ops")
    with deploy(url, clock, OLD, presets.make()) as ledger:
        assert ledger.flow("orders").policy == presets.make()


def test_a_deletion_stands_across_a_restart(url, clock):
    with deploy(url, clock, OLD) as ledger:
        ledger.delete_flow("orders", by="ops")
    with deploy(url, clock, NEW) as ledger:
        assert ledger.flow("orders").deleted


def test_an_old_worker_leaves_work_that_needs_new_code_to_the_new(url, clock):
    with deploy(url, clock, OLD) as old, deploy(url, clock, NEW) as new:
        old.start("orders", id="order-1")
        old.drain()
        assert old.get("order-1").status == "queued"
        new.drain()
        assert list(old.get("order-1").outputs) == list(NEW)
