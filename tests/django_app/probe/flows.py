import asyncio
from contextlib import contextmanager

from django.db import transaction
from orders.models import Order

from rerun_ledger import Context, Flow, Policy, StepError
from rerun_ledger.django import get_ledger
from rerun_ledger.telemetry import instrument

ledger = get_ledger()
instrument(ledger)
hooked = []

count = Flow("count")
count.step(lambda ctx: Order.objects.count(), name="sync")


@count.step
async def awaited(ctx):
    await asyncio.sleep(0)
    return await Order.objects.acount()


parent = Flow("parent")


@parent.step
def start_another(ctx):
    with transaction.atomic(durable=True):
        Order.objects.create(title="child")
        return ledger.start(count)


clash = Flow("clash", Policy(reruns=0))
clash.step(lambda ctx: Order.objects.create(pk=ctx.input, title="again").pk, name="insert")

flaky = Flow("flaky")


@flaky.step
def call(ctx):
    if ctx.attempt == 1:
        raise StepError("busy", status=503)


typed = Flow("typed")


@typed.step
def double(ctx: Context[int]) -> int:
    return ctx.input * 2


@ledger.step_type("echo")
def echo(ctx):
    return ctx.input


@ledger.around_step
@contextmanager
def note(ctx):
    hooked.append(ctx.step)
    yield


def register_by_hand():
    flow = Flow("by-hand")
    flow.use("echo")
    ledger.register(flow)


register_by_hand()
