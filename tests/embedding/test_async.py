import asyncio
import inspect
import threading
from contextlib import aclosing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from rerun_ledger import (
    AsyncEngine,
    AsyncLedger,
    Engine,
    Flow,
    Ledger,
    NotAllowed,
    StepError,
    UnknownExecution,
    WaitTimeout,
    presets,
)
from rerun_ledger.adapters.asynchronous import bridge
from support.flows import Script

pytestmark = pytest.mark.anyio


@pytest.fixture
async def ledger(url, clock):
    async with AsyncLedger(url, clock) as ledger:
        await ledger.register(Script(steps=["charge"]).flow)
        yield ledger


def public_methods(kind):
    return {name: method for name, method in inspect.getmembers(kind, callable) if not name.startswith("_")}


def parameters(method):
    return [(each.name, each.kind, each.default) for each in inspect.signature(method).parameters.values()]


@pytest.mark.parametrize(("blocking", "awaitable"), [(Ledger, AsyncLedger), (Engine, AsyncEngine)])
def test_every_public_method_has_an_async_form_with_the_same_parameters(blocking, awaitable):
    ours, theirs = public_methods(awaitable), public_methods(blocking)
    assert ours.keys() == theirs.keys()
    differing = {name for name in theirs if parameters(ours[name]) != parameters(theirs[name])}
    assert differing <= {"step_type", "drain"}  # No decorator; and cancelling takes the place of `stop`.


def test_it_takes_every_option_of_a_ledger():
    options = inspect.get_annotations(AsyncLedger.__init__)["options"].__args__[0].__annotations__
    assert set(options) == {name for name, kind, _ in parameters(Ledger) if kind is inspect.Parameter.KEYWORD_ONLY}


async def test_a_flow_is_started_run_and_read(ledger):
    async with ledger.worker():
        execution = await ledger.wait(await ledger.start("orders", 1), 60)
    assert execution.outputs == {"charge": {"by": "charge"}}
    assert [each.id for each in await ledger.list(status="succeeded")] == [execution.id]
    assert await ledger.workers() == []


@pytest.mark.parametrize(
    ("url", "driver"),
    [("sqlite", "sqlite+aiosqlite"), ("postgres", "postgresql+psycopg"), ("postgres", "postgresql+asyncpg")],
    indirect=["url"],
)
async def test_a_start_joins_an_async_transaction_and_nothing_blocks_the_loop(url, host_url, driver):
    host, threads = create_async_engine(host_url.set(drivername=driver)), set()

    def note_thread(connection, *_):
        if not connection.dialect.is_async:
            threads.add(threading.current_thread())

    sa.event.listen(sa.Engine, "before_cursor_execute", note_thread)
    try:
        async with AsyncLedger(host, schema=sa.make_url(url).query.get("schema")) as ledger:
            await ledger.register(Script().flow)
            async with AsyncSession(host) as session:
                await ledger.start("orders", id="undone", within=session)
                await session.rollback()
                await ledger.start("orders", {"quantity": 2}, id="order-1", within=session)
                await session.commit()
            async with host.begin() as connection:
                await ledger.start_many("orders", [{"quantity": 2}, 2], ["order-1", "order-2"], within=connection)
            await ledger.drain()
            assert [each.id for each in await ledger.list(status="succeeded")] == ["order-2", "order-1"]
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note_thread)
        await host.dispose()
    assert threads and threading.current_thread() not in threads


async def test_many_waits_leave_room_for_other_calls_and_all_end(url, clock, ledger):
    ids = await ledger.start_many("orders", range(bridge.THREADS * 6))
    waits = asyncio.gather(*(ledger.wait(id) for id in ids))
    await asyncio.sleep(0)
    async with asyncio.timeout(60), AsyncLedger(url, clock) as elsewhere:
        await elsewhere.register(Script(steps=["charge"]).flow)
        await elsewhere.drain()
        assert {each.status for each in await waits} == {"succeeded"}


async def test_a_wait_ends_with_a_timeout_an_unknown_id_a_persons_act_or_the_ledger(ledger):
    await ledger.start_many("orders", [1, 2], ["order-1", "order-2"])
    with pytest.raises(WaitTimeout, match=r"after 0\.01 s"):
        await ledger.wait("order-1", 0.01)
    with pytest.raises(UnknownExecution):
        await ledger.wait("order-3")
    first, second = (asyncio.create_task(ledger.wait(id, 60)) for id in ("order-1", "order-2"))
    await ledger.cancel("order-1")
    assert (await first).status == "cancelled"
    await ledger.close()
    with pytest.raises(NotAllowed, match="closed"):
        await second


@pytest.mark.parametrize("how", ["drain", "worker"])
async def test_cancelling_the_work_hands_its_attempts_back(ledger, how):
    flow, began = Flow("slow"), threading.Event()
    flow.step(name="sleep")(lambda ctx: began.set() or ctx.sleep(60))
    await ledger.register(flow)
    await ledger.start("slow", id="slow-1")

    async def work():
        async with ledger.worker(grace=0):
            await asyncio.Event().wait()

    task = asyncio.create_task(ledger.drain() if how == "drain" else work())
    assert await asyncio.to_thread(began.wait, 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert ((await ledger.get("slow-1")).status, await ledger.why("slow-1")) == ("queued", [])


async def test_an_async_step_may_use_it_but_not_drain_it(ledger):
    flow = Flow("parent")

    @flow.step
    async def delegate(ctx):
        with pytest.raises(NotAllowed, match="inside a step"):
            await ledger.drain()
        return (await ledger.wait(await ledger.start("orders"), 60)).status

    await ledger.register(flow)
    await ledger.start("parent", id="parent-1")
    await ledger.drain()
    assert (await ledger.get("parent-1")).outputs == {"delegate": "succeeded"}


async def test_an_engine_can_be_awaited(ledger):
    await ledger.start("orders", id="order-1")
    engine = ledger.engine("go", flows=iter(["orders"]))
    [job] = await engine.claim()
    assert (await engine.heartbeat([job.token]), await engine.report(job.token, 7)) == ([], None)
    assert (await ledger.get("order-1")).outputs == {"charge": 7}


async def test_the_log_is_followed_and_alerts_reach_this_loop(ledger):
    await ledger.register(Script(presets.adeptia(), name="bad").fail("fetch", StepError("no")).flow)
    heard = []

    async def hear(alert):
        heard.append((asyncio.get_running_loop(), (await ledger.get(alert.execution_id)).status))

    async with aclosing(ledger.follow(events=["StepFailed"])) as entries, ledger.on_alert(hear):
        coming = asyncio.ensure_future(anext(entries))
        await ledger.start("bad", id="bad-1")
        await ledger.drain()
        assert (await coming).execution_id == "bad-1"
    assert heard == [(asyncio.get_running_loop(), "failed")]
    async with aclosing(ledger.alerts(after=0)) as alerts:
        assert (await anext(alerts)).reason == "auto_disabled"


async def test_an_export_is_streamed_and_opened(ledger, tmp_path):
    await ledger.start_many("orders", range(150), [f"order-{number}" for number in range(150)])
    path = tmp_path / "export.jsonl"
    path.write_bytes(b"".join([line async for line in ledger.export_lines()]))
    assert (await AsyncLedger.verify_export(path, await ledger.head())).ok
    async with await AsyncLedger.open_export(path) as copy:
        assert (await copy.get("order-149")).input == 149
