"""A user's tests for pytest-django."""

import pytest
from orders.models import Order

from probe.transactions import ALL
from rerun_ledger import Flow
from rerun_ledger.django import get_ledger

ledger = get_ledger()
imported = Flow("imported")
imported.step(lambda ctx: 1, name="one")
ledger.register(imported)

with pytest.raises(Exception, match="Database access not allowed"):
    ledger.list()


@pytest.mark.parametrize("turn", [1, 2])
@pytest.mark.parametrize("fixture", ["db", "transactional_db"])
def test_with_a_database(request, fixture, turn):
    request.getfixturevalue(fixture)
    assert ledger.list() == [] and not Order.objects.exists()
    for check in ALL:
        check()


@pytest.mark.parametrize("turn", [1, 2])
def test_without_one(turn):
    assert ledger.list() == []
    id = ledger.start("imported")
    ledger.drain()
    assert ledger.get(id).outputs == {"one": 1}


def test_that_has_the_databases_set_up(db):
    assert ledger.list() == []
