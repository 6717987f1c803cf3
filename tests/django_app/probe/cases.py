"""A user's tests. Each expects a ledger that no other has left anything in."""

import io
import json

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from orders.models import Order

from rerun_ledger import AsyncLedger, Flow, ManualClock, web
from rerun_ledger.django import get_ledger

from . import flows
from .transactions import ALL, ids

ledger = get_ledger()
imported = Flow("imported")
imported.step(lambda ctx: 1, name="one")
ledger.register(imported)


class Isolation:
    def test_nothing_is_left_over(self):
        assert ledger.list() == [] and "own" not in ledger.flow_names()
        own = Flow("own")
        own.step(lambda ctx: 1, name="one")
        ledger.register(own)
        ledger.start_many("imported", [1], ["same"])
        ledger.start(own)
        ledger.drain()
        assert len(ledger.list(status="succeeded")) == 2

    test_nor_the_second_time = test_nothing_is_left_over


class WithDatabase(Isolation):
    def test_transactions(self):
        for check in ALL:
            check()

    def test_steps_see_the_tests_rows(self):
        Order.objects.create(title="Emma")
        started = ledger.start_many("count", range(20))
        ledger.drain()
        assert [ledger.get(id).outputs for id in started] == [{"sync": 1, "awaited": 1}] * 20
        assert "awaited" in flows.hooked

    def test_many_steps_write(self):
        started = ledger.start_many("parent", range(30))
        ledger.drain()
        assert {ledger.get(id).status for id in started} == {"succeeded"} and len(ledger.list(status="succeeded")) == 60

    def test_children_and_a_step_that_waits(self):
        flow = Flow("fan")
        flow.call("children", "count", for_each=lambda ctx: range(5), parallel=3)
        flow.step(lambda ctx: ledger.wait(ledger.start("typed", 4), 60).outputs, name="waits")
        ledger.register(flow)
        id = ledger.start(flow)
        ledger.drain()
        assert ledger.get(id).outputs == {"children": [{"sync": 0, "awaited": 0}] * 5, "waits": {"double": 8}}

    async def test_an_async_test(self):
        await Order.objects.acreate(title="Emma")
        id = await (awaitable := AsyncLedger(ledger)).start("count")
        await awaitable.drain()
        assert (await awaitable.get(id)).outputs == {"sync": 1, "awaited": 1}

    def test_a_step_whose_statement_fails_spoils_nothing(self):
        order = Order.objects.create(title="Emma")
        started = ledger.start_many("clash", [order.pk, order.pk + 1])
        ledger.drain()
        assert [ledger.get(id).status for id in started] == ["failed", "succeeded"] and Order.objects.count() == 2

    def test_a_manual_clock(self):
        with override_settings(RERUN_LEDGER={"CLOCK": (clock := ManualClock())}):
            id = ledger.start("flaky")
            ledger.drain()
            clock.advance("1h")
            ledger.drain()
        assert [len(ledger.get(id).attempts), ledger.get(id).status] == [2, "succeeded"]

    def test_commands(self):
        call_command("rerun_ledger", "start", "count", "--id", "typed-in", stdout=io.StringIO())
        call_command("rerun_ledger", "worker", "--drain", "--quiet")
        call_command("rerun_ledger", "show", "typed-in", "--json", stdout=(printed := io.StringIO()))
        assert json.loads(printed.getvalue())["status"] == ledger.get("typed-in").status == "succeeded"
        with pytest.raises(CommandError):
            call_command("rerun_ledger", "show", "nothing", stderr=io.StringIO())


class Simple(Isolation, SimpleTestCase):
    pass


class Committing(WithDatabase, TransactionTestCase):
    pass


class RollingBack(WithDatabase, TestCase):
    def test_the_ledger_adds_no_query_and_no_callback(self):
        with self.captureOnCommitCallbacks() as callbacks, transaction.atomic(), self.assertNumQueries(0):
            ledger.start("count", id="a")
        assert callbacks == [] and ids("") == ["a"]


class WithTestData(TestCase):
    @classmethod
    def setUpTestData(cls):
        with transaction.atomic():
            ledger.start("count", id="shared")

    def test_each_test_begins_with_it(self):
        assert ids("") == ["shared"] and ledger.get("shared").status == "queued"
        ledger.start("count", id="own")
        ledger.drain()

    test_and_so_does_the_next = test_each_test_begins_with_it


def by_token(request):
    return web.User("robot", "operator") if request.headers.get("Authorization") == "Bearer t" else None


def by_customer(request):
    return web.User(request.user.username, "auditor", labels={"customer": request.user.username})


class Console(TestCase):
    def sign_in(self, *permissions, **options):
        user = User.objects.create_user(f"user-{User.objects.count()}", **options)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        self.client.force_login(user)

    def statuses(self):
        """Of a read, an operator's act and an admin's."""
        posts = ("executions/a/cancel", "executions/a/purge")
        ledger.start("count", id="a", if_exists="ignore")
        acts = [self.client.post(f"/ledger/api/{each}", {}, "application/json") for each in posts]
        return [each.status_code for each in (self.client.get("/ledger/api/executions"), *acts)]

    def test_a_stranger_is_sent_to_the_login(self):
        assert self.client.get("/ledger/flows?x=1")["Location"] == "/login/?next=/ledger/flows%3Fx%3D1"
        assert self.statuses() == [401] * 3
        assert self.client.get("/ledger/health").json() == {"ok": True}

    def test_each_permission_gives_its_role_and_staff_have_none(self):
        self.sign_in(is_staff=True)
        assert self.statuses() == [403] * 3 and self.client.get("/ledger/").status_code == 403
        for permission, expected in (("audit", [200, 403, 403]), ("operate", [200, 200, 403])):
            self.sign_in(permission)
            assert self.statuses() == expected
        self.sign_in("administer")
        assert self.statuses() == [200] * 3
        assert {each.by for each in ledger.actions() if each.execution_id} >= {"user-2", "user-3"}

    def test_a_superuser_is_an_admin_until_made_inactive(self):
        self.sign_in(is_superuser=True)
        assert self.statuses() == [200] * 3
        User.objects.update(is_active=False)
        assert self.statuses() == [401] * 3

    def test_another_site_cannot_act(self):
        self.sign_in("administer")
        ledger.start("count", id="a")
        headers = {"Origin": "https://elsewhere.test"}
        assert (
            self.client.post("/ledger/api/executions/a/cancel", {}, "application/json", headers=headers).status_code
            == 403
        )
        assert ledger.get("a").status == "queued"

    @override_settings(RERUN_LEDGER={"CONSOLE_USER": f"{__name__}.by_token"})
    def test_a_hook_replaces_the_permissions(self):
        self.client.defaults["HTTP_AUTHORIZATION"] = "Bearer t"
        assert self.statuses() == [200, 200, 403]
        self.client.defaults.clear()
        self.sign_in(is_superuser=True)
        assert self.statuses() == [403] * 3

    @override_settings(RERUN_LEDGER={"CONSOLE_USER": by_customer})
    def test_a_hook_can_scope_a_user(self):
        self.sign_in()
        ledger.start_many("count", [1, 2], ["own", "other"], [{"customer": "user-0"}, {"customer": "bob"}])
        assert [self.client.get(f"/ledger/executions/{id}").status_code for id in ("own", "other")] == [200, 404]
