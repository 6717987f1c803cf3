"""Each step has a context of its own, and the host's hooks around it."""

import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from rerun_ledger import AsyncLedger, Context, Flow, InvalidArgument, Ledger, presets

STYLES = ["sync", "async", "wrapped"]
tenant = contextvars.ContextVar("tenant", default="nobody")


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def flow_of(style, body, **options):
    async def asynchronous(ctx):
        await asyncio.sleep(0)
        return body(ctx)

    flow = Flow("orders", policy=presets.adeptia())
    function = {"sync": body, "async": asynchronous, "wrapped": lambda ctx: asynchronous(ctx)}[style]
    flow.step(name="charge", **options)(function)
    return flow


def run(ledger, flow, input=None):
    ledger.register(flow)
    id = ledger.start(flow.name, input)
    ledger.drain()
    return ledger.get(id)


@pytest.mark.parametrize("style", STYLES)
def test_each_call_starts_from_the_context_in_which_the_work_was_entered(ledger, style):
    seen = []

    def look(ctx):
        seen.append(tenant.get())
        tenant.set(ctx.execution_id)
        return [1, 2]

    def drain_as(name):
        tenant.set(name)
        ledger.start_many("orders", range(3))
        ledger.drain(threads=1)
        assert tenant.get() == name

    ledger.register(flow_of(style, look, for_each=look))
    for name in ("first", "second"):
        contextvars.copy_context().run(drain_as, name)
    assert seen == ["first"] * 9 + ["second"] * 9


def test_what_is_set_after_a_worker_was_entered_does_not_reach_its_steps(ledger):
    ledger.register(flow_of("sync", lambda ctx: tenant.get()))

    def work():
        worker = ledger.worker()
        tenant.set("on entering")
        with worker:
            tenant.set("later")
            return ledger.wait(ledger.start("orders"), 60).outputs

    assert contextvars.copy_context().run(work) == {"charge": "on entering"}


@pytest.mark.parametrize("style", STYLES)
def test_a_hook_is_entered_once_for_each_call_in_the_steps_own_context(ledger, style):
    notes = []

    @ledger.around_step
    @contextmanager
    def as_tenant(ctx):
        token, thread = tenant.set(f"tenant {ctx.item}"), threading.current_thread()
        notes.append("enter")
        yield
        tenant.reset(token)
        notes.append(threading.current_thread() is thread)

    execution = run(ledger, flow_of(style, lambda ctx: tenant.get(), for_each=lambda ctx: [1, 2]))
    assert execution.outputs == {"charge": ["tenant 1", "tenant 2"]}
    assert notes == ["enter", True] * 3


def test_a_hook_runs_on_the_steps_own_thread_or_task(ledger):
    places = []

    def note(ctx):
        with suppress(RuntimeError):
            return places.append(asyncio.current_task())
        return places.append(threading.current_thread())

    ledger.around_step(lambda ctx: nullcontext(note(ctx)))
    for style in ("sync", "async"):
        run(ledger, flow_of(style, note))
    assert places[0] is places[1] is not places[2] is places[3]


@pytest.mark.parametrize("style", STYLES)
def test_every_hook_sees_the_exception_and_none_can_suppress_it(ledger, style):
    seen = []

    def swallow(name):
        @contextmanager
        def hook(ctx):
            try:
                yield
            except KeyError as error:
                seen.append((name, error.args))

        return hook

    ledger.around_step(swallow("outer"))
    ledger.around_step(swallow("inner"))
    execution = run(ledger, flow_of(style, lambda ctx: ctx.input["card"]), {})
    assert (execution.status, execution.failure.type) == ("failed", "KeyError")
    assert seen == [("inner", ("card",)), ("outer", ("card",))]


@pytest.mark.parametrize(("when", "calls"), [("entering", 0), ("leaving", 1)])
def test_a_hook_that_raises_fails_the_step(ledger, when, calls):
    called = []

    @ledger.around_step
    @contextmanager
    def transaction(ctx):
        if when == "leaving":
            yield
        raise ConnectionError

    execution = run(ledger, flow_of("sync", called.append))
    assert (execution.failure.kind, execution.outputs, len(called)) == ("connection", {}, calls)


def test_a_hook_that_returns_no_context_manager_is_named(ledger):
    ledger.around_step(lambda ctx: None)
    failure = run(ledger, flow_of("sync", lambda ctx: 1)).failure
    assert failure.kind == "config" and "around_step function <lambda>" in failure.message


def generator(ctx):
    yield


@asynccontextmanager
async def asynchronous(ctx):
    yield


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (generator, "@contextmanager"),
        (asynchronous, "plain function"),
        (lambda: 1, "one argument"),
        (7, "one argument"),
    ],
)
def test_what_cannot_be_a_hook_is_refused(ledger, hook, message):
    with pytest.raises(InvalidArgument, match=message):
        ledger.around_step(hook)


def test_an_async_ledger_takes_hooks_before_and_after_it_is_open(url):
    ledger, entered = AsyncLedger(url), []
    ledger.around_step(lambda ctx: nullcontext(entered.append("before")))

    async def main():
        async with ledger:
            ledger.around_step(lambda ctx: nullcontext(entered.append("after")))
            await ledger.register(flow_of("async", lambda ctx: 1))
            await ledger.start("orders")
            await ledger.drain()

    asyncio.run(main())
    assert entered == ["before", "after"]


def test_a_completed_input_is_recorded_before_any_step_or_hook_runs(url):
    class Order(BaseModel):
        key: UUID = Field(default_factory=uuid4)

    flow, calls, together = Flow("orders"), [], threading.Barrier(2, timeout=60)

    def step(ctx: Context[Order]):
        together.wait()
        calls.append(str(ctx.input.key))

    flow.step(name="beside", background=True)(step)
    flow.step(name="main")(step)
    with Ledger(url) as ledger, Ledger(url) as without_code:
        entered = []
        ledger.around_step(lambda ctx: nullcontext(entered.append(ctx.step)))
        ledger.register(flow)
        id = without_code.start("orders", {})
        ledger.drain()
        assert calls == [ledger.get(id).input["key"]] * 2
    assert sorted(entered) == ["beside", "main"]
