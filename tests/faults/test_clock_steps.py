from datetime import UTC, datetime, timedelta

import pytest

from rerun_ledger import Flow, Ledger, Schedule
from support.flows import Script, reasons
from support.processes import Gate

DAY = timedelta(days=1)


class MachineClock:
    """Runs by itself, and steps without telling anyone."""

    def __init__(self):
        self._offset = datetime(2027, 1, 4, 13, 10, tzinfo=UTC) - datetime.now(UTC)

    def now(self):
        return datetime.now(UTC) + self._offset

    def step(self, span):
        self._offset += span


@pytest.fixture
def clock():
    return MachineClock()


@pytest.mark.parametrize("span", [timedelta(seconds=35), DAY])
def test_a_step_forward_of_the_clock_loses_no_live_attempt(ledger, url, clock, span):
    ledger.register(Script().flow)
    ledger.start("orders", id="order-1")
    engine = ledger.engine("go", flows=["orders"])
    [job] = engine.claim()
    with Ledger(url, clock=clock) as other:
        rival = other.engine("go", flows=["orders"])
        assert rival.claim() == []
        clock.step(span)
        assert rival.claim() == []
    assert engine.report(job.token).step == "charge"
    assert reasons(ledger) == []


def test_a_step_forward_of_the_clock_does_not_run_a_workers_step_twice(ledger, url, clock):
    flow, gate, calls = Flow("orders"), Gate(), []
    flow.step(name="charge")(lambda ctx: calls.append(ctx.attempt) or gate.hold())
    ledger.register(flow)
    ledger.start("orders", id="order-1")
    with ledger.worker(), Ledger(url, clock=clock) as other:
        gate.wait_until_reached()
        rival = other.engine("go", flows=["orders"])
        assert rival.claim() == []
        clock.step(timedelta(seconds=35))
        assert rival.claim() == []
        gate.open()
        assert ledger.wait("order-1").status == "succeeded"
    assert calls == [1]


@pytest.mark.parametrize("worker", ["the same", "a new one"])
def test_a_schedule_goes_on_after_the_clock_was_a_day_ahead(ledger, url, clock, worker):
    flow = Script(schedule=Schedule(cron="0 * * * *")).flow
    ledger.register(flow)
    ledger.drain()
    clock.step(DAY)
    ledger.drain()
    clock.step(timedelta(hours=1) - DAY)
    with Ledger(url, clock=clock) as new:
        chosen = ledger if worker == "the same" else new
        chosen.register(flow)
        chosen.drain()
    ticks = [each.id for each in ledger.list(oldest_first=True)]
    assert ticks == ["orders@2027-01-05T13:00:00Z", "orders@2027-01-04T14:00:00Z"]
