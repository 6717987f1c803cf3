from datetime import timedelta
from itertools import product

import pytest

from rerun_ledger import Flow, InvalidArgument, StepError
from support.flows import START

HOUR = timedelta(hours=1)


def answer(ctx):
    if ctx.input:
        raise StepError(status=ctx.input)


@pytest.fixture
def everything(ledger, clock):
    """Each flow, tenant and answer, in each of three hours; newest first."""
    for name in ("orders", "refunds"):
        flow = Flow(name)
        flow.step(answer)
        ledger.register(flow)
    for _ in range(3):
        for name, tenant in product(("orders", "refunds"), "ab"):
            ledger.start_many(name, [None, 404, 503], labels={"tenant": tenant, "plan": name[0] + tenant})
        ledger.drain()
        clock.advance(HOUR)
    return ledger.list()


def pages(ledger, **options):
    found = []
    while page := ledger.list(limit=5, after=found[-1].position if found else None, **options):
        assert len(page) <= 5
        found += page
    return found


FILTERS = [
    ({}, lambda it: True),
    ({"flow": "orders"}, lambda it: it.flow == "orders"),
    ({"status": "failed"}, lambda it: it.status == "failed"),
    ({"status": ["scheduled", "succeeded"]}, lambda it: it.status != "failed"),
    ({"labels": {"tenant": "a"}}, lambda it: it.labels["tenant"] == "a"),
    ({"labels": {"tenant": "a", "plan": "oa"}}, lambda it: it.labels["plan"] == "oa"),
    ({"error": 503}, lambda it: it.error_status == 503),
    ({"error": "http", "step": "answer"}, lambda it: it.status != "succeeded"),
    ({"since": START + HOUR, "until": START + 2 * HOUR}, lambda it: it.started_at == START + HOUR),
    (
        {"flow": "refunds", "labels": {"tenant": "b"}, "status": ["failed", "scheduled"], "since": START + HOUR},
        lambda it: it.labels["plan"] == "rb" and it.status != "succeeded" and it.started_at > START,
    ),
]


def test_the_pages_of_any_filter_hold_each_match_once_in_order(ledger, everything):
    assert len(everything) == 36
    for filter, matches in FILTERS:
        expected = [each for each in everything if matches(each)]
        assert expected and pages(ledger, **filter) == expected, filter
        assert pages(ledger, oldest_first=True, **filter) == expected[::-1], filter


def test_new_executions_do_not_shift_the_next_page(ledger, everything):
    first = ledger.list(limit=10)
    ledger.start("orders")
    assert first + ledger.list(after=first[-1].position) == everything


@pytest.mark.parametrize("options", [{"limit": 0}, {"after": "7"}, {"status": "faild"}, {"flwo": "orders"}])
def test_a_bad_page_or_filter_is_refused(ledger, options):
    with pytest.raises(InvalidArgument):
        ledger.list(**options)
