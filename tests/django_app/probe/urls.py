from bookshop.urls import urlpatterns as shops
from django.urls import path
from orders.models import Order

from rerun_ledger.django import get_ledger


def crash(request):
    get_ledger().start("count", id="crashed")
    Order.objects.create(title="crashed")
    raise RuntimeError


urlpatterns = [path("crash", crash), *shops]
