"""Run in a process of their own, on the project's real database."""

import os
import signal

from django.contrib.auth.models import Permission, User
from django.db import connection, transaction
from django.test import Client, override_settings
from orders.models import Order

from rerun_ledger.django import get_ledger

from . import flows
from .transactions import ALL, ids

ledger = get_ledger()


def transactions():
    for check in ALL:
        check()


def manual_transactions():
    transaction.set_autocommit(False)
    for id, end in (("m-lost", transaction.rollback), ("m-1", transaction.commit)):
        ledger.start("count", id=id)
        end()
    transaction.set_autocommit(True)
    assert ids("m-") == ["m-1"]


def a_large_batch():
    with override_settings(DEBUG=True), transaction.atomic():  # Django then formats each statement for its log.
        started = ledger.start_many("typed", range(3000))
    assert ledger.get(started[-1]).input == 2999
    ledger.cancel_many(flow="typed")


def code_from_import_time():
    id = ledger.start("by-hand", 7)
    ledger.drain()
    assert ledger.get(id).outputs == {"echo": 7} and "echo" in flows.hooked


def first_use_inside_a_transaction():
    with transaction.atomic():
        Order.objects.create(title="first")
        ledger.start("newcomer", id="first")
    assert ledger.get("first").flow == "newcomer"


def forks():
    ledger.start("count", id="f-before")  # Its async step starts the thread of `sync_to_async`.
    ledger.drain()
    ledger.start("typed", 1, id="f-parent")
    connection.close()
    if not (child := os.fork()):
        signal.alarm(120)
        with transaction.atomic():
            ledger.start("count", id="f-child")
        ledger.drain()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert [ledger.get(id).status for id in ids("f-")] == ["succeeded"] * 3


def read_then_write_beside_a_worker():
    ledger.start_many("typed", range(2000))
    with ledger.worker(concurrency=1):
        for n in range(50):
            with transaction.atomic():
                Order.objects.count()
                ledger.start("typed", n, id=f"b-{n}")
    assert len([ledger.get(f"b-{n}") for n in range(50)]) == 50


def add_operator():
    User.objects.create_user("olga", password="pw").user_permissions.set(Permission.objects.filter(codename="operate"))


def a_turn_of_celerys():
    id = ledger.start("by-hand", 7)
    assert flows.engine.task() == 1 and ledger.get(id).outputs == {"echo": 7}


def health():
    print(Client(SERVER_NAME="localhost").get("/ledger/health").status_code)


def count_steps():
    print(len(ledger.flow("count").definition.steps))


def login_page():
    print(Client(SERVER_NAME="localhost").get("/ledger/")["Location"])
