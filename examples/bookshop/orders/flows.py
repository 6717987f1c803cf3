"""The ledger finds the flows in each app's module of this name."""

from rerun_ledger import Flow, StepError

from .models import Order

fulfil = Flow("fulfil")


@fulfil.step
def reserve(ctx):
    order = Order.objects.get(pk=ctx.input["order"])
    if order.title == "Necronomicon":
        raise StepError("out of print", retryable=False)
    order.status = "reserved"
    order.save()


fulfil.wait_for("paid", timeout="24h")


@fulfil.step
def ship(ctx):
    Order.objects.filter(pk=ctx.input["order"]).update(status="shipped")
