from django.contrib.auth.models import User
from django.test import TestCase

from rerun_ledger.django import get_ledger

from .models import Order


class Orders(TestCase):
    def test_an_order_ships_once_it_is_paid(self):
        self.client.force_login(User.objects.create_user("ann"))
        self.client.post("/", {"title": "Emma"})
        get_ledger().drain()
        order = Order.objects.get(status="reserved")

        self.client.post(f"/orders/{order.pk}/pay")
        get_ledger().drain()
        order.refresh_from_db()
        self.assertEqual(order.status, "shipped")
