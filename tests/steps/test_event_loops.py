"""Async steps, on the ledger's event loop and on the host's."""

import asyncio
import sys
import threading
import time

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from rerun_ledger import AsyncLedger, Flow, presets
from rerun_ledger.scheduler.worker import event_loops
from support.flows import reasons
from support.processes import Gate


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


@pytest.fixture(params=["own loop", "host's loop"])
def drain(request, ledger):
    return ledger.drain if request.param == "own loop" else lambda: asyncio.run(AsyncLedger(ledger).drain())


def register(ledger, step, name="orders", **options):
    flow = Flow(name, policy=presets.fixed(0, "0s"))
    flow.step(name="call", **options)(step)
    ledger.register(flow)


async def tool():
    sys.exit(2)


async def in_gather():
    await asyncio.gather(tool())


async def in_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(in_gather())


async def in_task():
    await asyncio.create_task(tool())


async def await_cancelled_helper():
    helper = asyncio.create_task(asyncio.Event().wait())
    helper.cancel()
    await helper


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.Event().wait()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (tool, "SystemExit"),
        (in_gather, "SystemExit"),
        (in_task, "SystemExit"),
        (in_group, "SystemExit"),
        (await_cancelled_helper, "CancelledError"),
        (cancel_itself, "CancelledError"),
    ],
)
def test_a_step_that_exits_or_is_cancelled_fails_alone(ledger, drain, mistake, error):
    over = asyncio.Event()

    async def call(ctx):
        if ctx.input == "bystander":
            return await over.wait()
        try:
            return await mistake()
        finally:
            over.set()

    register(ledger, call)
    ledger.start_many("orders", ["bystander", "culprit"], ["bystander", "culprit"])
    drain()
    assert (ledger.get("bystander").status, ledger.get("culprit").status) == ("succeeded", "failed")
    failure = ledger.get("culprit").failure
    assert error in (failure.traceback if mistake is in_group else failure.type)


def test_a_step_cannot_stop_the_ledgers_own_loop(ledger):
    async def call(ctx):
        asyncio.get_running_loop().call_soon(sys.exit)
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0.001)

    register(ledger, call)
    ledger.start("orders", id="order-1")
    ledger.drain()
    assert ledger.get("order-1").status == "succeeded"


def test_the_hosts_own_tasks_and_task_factory_are_left_as_they_were(ledger):
    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def call(ctx):
        await asyncio.create_task(asyncio.sleep(0))

    async def main():
        loop, host = asyncio.get_running_loop(), AsyncLedger(ledger)
        loop.set_task_factory(factory)
        async with host.worker():
            await host.wait(await host.start("orders"), 60)
            await asyncio.create_task(own := asyncio.sleep(0))
            assert made[-1] is own
        assert loop.get_task_factory() is factory
        async with host.worker():
            await host.wait(await host.start("orders"), 60)
            await in_task()

    register(ledger, call)
    with pytest.raises(SystemExit):
        asyncio.run(main())


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_step_uses_the_async_engine_of_the_service_that_runs_the_worker(ledger, postgres, wrapped):
    database = create_async_engine(sa.make_url(postgres.url).set(drivername="postgresql+asyncpg"), pool_size=1)

    async def query(ctx=None):
        async with database.connect() as connection:
            return await connection.scalar(sa.text("select pg_backend_pid()"))

    async def service():
        host, before = AsyncLedger(ledger), await query()
        async with host.worker():
            execution = await host.wait(await host.start("orders"), 60)
            assert execution.outputs == {"call": before} and await query() == before
        await database.dispose()
        assert [task for task in asyncio.all_tasks() if not task.cancelling()] == [asyncio.current_task()]

    register(ledger, (lambda ctx: query()) if wrapped else query)
    asyncio.run(service())


@pytest.mark.parametrize("how", ["leaving", "cancelling", "ending the loop"])
def test_a_step_on_the_hosts_loop_is_unwound_and_handed_back_with_nothing_spent(ledger, how):
    began, unwound = asyncio.Event(), []

    async def call(ctx):
        if not began.is_set():
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                unwound.append(True)

    async def work(until):
        async with AsyncLedger(ledger).worker(grace=0):
            await until.wait()

    async def main():
        task = asyncio.create_task(work(began if how == "leaving" else asyncio.Event()))
        await began.wait()
        if how == "cancelling":
            task.cancel()
        if how != "ending the loop":
            await asyncio.wait([task])
            assert unwound

    register(ledger, call)
    ledger.start("orders", id="order-1")
    asyncio.run(main())
    assert (ledger.get("order-1").status, reasons(ledger), unwound) == ("queued", [], [True])
    ledger.drain()
    assert [attempt.kind for attempt in ledger.get("order-1").attempts] == ["initial"]
    assert ledger.get("order-1").status == "succeeded"


def test_a_step_on_the_hosts_loop_finishes_within_the_grace_period(ledger):
    began, leaving = asyncio.Event(), asyncio.Event()

    async def call(ctx):
        began.set()
        await leaving.wait()

    async def main():
        async with AsyncLedger(ledger).worker():
            await began.wait()
            leaving.set()

    register(ledger, call)
    ledger.start("orders", id="order-1")
    asyncio.run(main())
    assert ledger.get("order-1").status == "succeeded"


def test_steps_that_block_the_loop_each_get_their_whole_timeout(ledger, clock, drain, monkeypatch):
    monkeypatch.setattr(event_loops, "_BRISK_SECONDS", 3600)  # So that many begin at once.

    async def call(ctx):
        clock.advance("1m")  # As if it blocked for that long.

    register(ledger, call, timeout="2m")
    ledger.start_many("orders", range(256))
    drain()
    assert [(each.status, each.executions) for each in ledger.counts()] == [("succeeded", 256)]


def test_steps_that_block_the_loop_do_not_all_begin_before_one_can_finish(ledger, monkeypatch):
    monkeypatch.setattr(event_loops, "_BRISK_SECONDS", 0.001)
    under_way, most = set(), []

    async def call(ctx):
        under_way.add(ctx.input)
        most.append(len(under_way))
        time.sleep(0.002)
        await asyncio.sleep(0)
        under_way.remove(ctx.input)

    register(ledger, call)
    ledger.start_many("orders", range(50))
    ledger.drain()
    assert len(most) == 50 and max(most) <= 3


def test_a_step_that_was_given_up_on_before_it_began_never_begins(ledger):
    gate, began = Gate(), []

    async def call(ctx):
        began.append(ctx.input)
        gate.hold()

    register(ledger, call)
    ledger.start_many("orders", range(5))
    with ledger.worker(grace=0):
        gate.wait_until_reached()
    gate.open()
    ledger.drain()
    assert sorted(began) == [0, 0, 1, 2, 3, 4]


def test_other_async_steps_go_on_when_one_blocks_the_loop_past_its_timeout(ledger, clock, monkeypatch):
    monkeypatch.setattr(event_loops, "BLOCKED_SECONDS", 0.05)
    began, release = threading.Event(), threading.Event()

    async def block(ctx):
        began.set()
        release.wait(120)

    async def other(ctx):
        return "done"

    register(ledger, block, timeout="1m")
    register(ledger, other, name="other")
    ledger.start("orders", id="order-1")
    with ledger.worker():
        assert began.wait(60)
        id = ledger.start("other")
        clock.advance("1m")
        assert ledger.wait(id, 60).outputs == {"call": "done"}
        assert "release.wait(120)" in ledger.wait("order-1", 60).failure.traceback
        release.set()
