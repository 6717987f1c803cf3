from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from rerun_ledger.django import get_ledger

from .flows import fulfil
from .models import Order

ledger = get_ledger()


def place_order(request):
    if request.method != "POST":
        return render(request, "orders.html", {"orders": Order.objects.order_by("-pk")[:20]})
    # With ATOMIC_REQUESTS, the row and the execution commit together.
    order = Order.objects.create(title=request.POST.get("title", "")[:200])
    ledger.start(fulfil, {"order": order.pk}, id=f"order-{order.pk}", by=request.user.get_username())
    return redirect("/")


@require_POST
def pay(request, number):
    order = get_object_or_404(Order, pk=number)
    ledger.signal(f"order-{order.pk}", "paid", key="payment", by=request.user.get_username())
    return redirect("/")
