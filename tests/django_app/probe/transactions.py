"""What must hold on the real ledger, in a `TestCase` and in a `TransactionTestCase` alike."""

from contextlib import contextmanager

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client
from orders.models import Order

from rerun_ledger import AsyncLedger, Conflict, InvalidArgument, NotAllowed, UnknownFlow
from rerun_ledger.django import get_ledger

ledger = get_ledger()


@contextmanager
def rolled_back():
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        yield
        raise ZeroDivisionError


def ids(prefix):
    return [each.id for each in reversed(ledger.list()) if each.id.startswith(prefix)]


def starts_follow_the_transaction_and_its_savepoints():
    with rolled_back():
        Order.objects.create(title="lost")
        ledger.start("count", id="s-lost")
        with transaction.atomic():
            ledger.start_many("count", [1, 2], ["s-lost-1", "s-lost-2"])
    with transaction.atomic():
        Order.objects.create(title="100%s")
        ledger.start("count", "100%s ?", id="s-1")
        with rolled_back():
            ledger.start("count", "first", id="s-2")
            ledger.start("count", id="s-inner")
        ledger.start("count", "second", id="s-2")
        ledger.start_many("count", [3, 4], ["s-3", "s-4"])
        assert ids("s-") == []
    assert ids("s-") == ["s-1", "s-2", "s-3", "s-4"]
    assert [ledger.get(id).input for id in ("s-1", "s-2")] == ["100%s ?", "second"]


def a_refusal_leaves_the_transaction_usable():
    with transaction.atomic():
        ledger.start("count", 1, id="r-1")
        ledger.start("count", 1, id="r-1")
        with pytest.raises(Conflict):
            ledger.start("count", 2, id="r-1")
        with pytest.raises(UnknownFlow):
            ledger.start("cuont")
        with pytest.raises(InvalidArgument):
            ledger.start("typed", "five")
        Order.objects.create(title="kept")
    assert ids("r-") == ["r-1"] and Order.objects.filter(title="kept").exists()


def signals_follow_the_transaction():
    with transaction.atomic():
        for id in ("g-1", "g-2"):
            ledger.start("fulfil", {"order": Order.objects.create(title=id).pk}, id=id)
        assert ledger.signal("g-1", "paid", key="k") and not ledger.signal("g-1", "paid", key="k")
    with rolled_back():
        ledger.signal("g-2", "paid")
    ledger.drain()
    assert [ledger.get(id).status for id in ("g-1", "g-2")] == ["succeeded", "waiting"]
    assert Order.objects.get(title="g-1").status == "shipped"


def async_code_called_in_a_transaction_joins_it():
    @async_to_sync
    async def order(id):
        awaitable, row = AsyncLedger(ledger), await Order.objects.acreate(title=id)
        assert await awaitable.start("fulfil", {"order": row.pk}, id=id) == id
        assert await awaitable.start_many("count", [1], [f"{id}-too"]) == [f"{id}-too"]
        assert [await awaitable.signal(id, "paid", key="k") for _ in range(2)] == [True, False]

    with rolled_back():
        order("a-lost")
    with transaction.atomic():
        order("a-1")
    assert ids("a-") == ["a-1", "a-1-too"]


def a_request_that_fails_starts_nothing():
    client = Client(raise_request_exception=False, SERVER_NAME="localhost")
    client.force_login(User.objects.create_user("ann"))
    assert client.get("/crash").status_code == 500 and ids("crashed") == []
    assert client.post("/", {"title": "Emma"}).status_code == 302 and len(ids("order-")) == 1


def other_writes_are_refused_at_once_where_sqlite_would_wait():
    with transaction.atomic():
        ledger.start("count", id="w-1")
    with transaction.atomic():
        Order.objects.create(title="locks")
        assert ledger.get("w-1").status == "queued"
        if connection.vendor == "sqlite":
            with pytest.raises(NotAllowed, match="on_commit"):
                ledger.cancel("w-1")
        else:
            ledger.cancel("w-1")
    ledger.cancel("w-1")
    assert ledger.get("w-1").status == "cancelled"


def a_drain_runs_what_its_steps_start():
    id = ledger.start("parent")
    ledger.drain()
    orders = Order.objects.count()
    assert ledger.get(ledger.get(id).outputs["start_another"]).outputs == {"sync": orders, "awaited": orders}


ALL = [
    starts_follow_the_transaction_and_its_savepoints,
    a_refusal_leaves_the_transaction_usable,
    signals_follow_the_transaction,
    async_code_called_in_a_transaction_joins_it,
    a_request_that_fails_starts_nothing,
    other_writes_are_refused_at_once_where_sqlite_would_wait,
    a_drain_runs_what_its_steps_start,
]
