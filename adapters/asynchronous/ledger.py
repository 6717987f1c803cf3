"""`Ledger`'s methods, to await. Only those that wait, or that meet the host's event loop, have code here."""

import asyncio
import builtins
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from datetime import timedelta
from functools import cache, partial, wraps
from itertools import count
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeAlias, TypedDict, TypeVar, Unpack

import sqlalchemy as sa

from ...domain.enums import LIVE
from ...domain.errors import WaitTimeout
from ...domain.moments import When
from ...domain.names import DEFAULT_STARTER
from ...domain.policy.model import Policy
from ...domain.times import seconds_or_duration
from ...projections.views.records import Execution
from ...projections.views.timeline import Entry
from ...scheduler.clock import Clock
from ...scheduler.steps.flows import Flow
from ...scheduler.worker.event_loops import StepLoop
from ...scheduler.worker.hooks import AroundStep, checked_hook
from ...scheduler.worker.loop import INTERRUPT_GRACE_SECONDS
from ...scheduler.worker.pools import DEFAULT_THREADS
from ...scheduler.worker.tasks import calling_task
from ..following import Alert, Follower, Subscription
from ..following.alerts import DEFAULT_TRIES
from ..following.follower import POLL_SECONDS
from ..ledger import Ledger, call_in_transaction, core_of
from ..ledger.archiving import Archiving, Location
from ..ledger.starting import IfExists
from ..ledger.working import DEFAULT_CONCURRENCY, DEFAULT_GRACE_SECONDS, AroundStepFunction, run_drain, run_worker
from ..sql.log.keyring import Keys
from .bridge import Wrapper, awaited, awaited_function, entered, in_thread, iterated, own_thread
from .engine import AsyncEngine
from .waits import Waits

if TYPE_CHECKING:
    from sqlalchemy.ext import asyncio as sa_async
    from sqlalchemy.orm import Session

P = ParamSpec("P")
T = TypeVar("T")
Within: TypeAlias = "sa_async.AsyncSession | sa_async.AsyncConnection | Session | sa.Connection | None"


class Options(TypedDict, total=False):
    schema: str | None
    create: bool
    lease: float | timedelta | str
    max_batch_bytes: int
    keys: Keys | None


def _opening(open: Callable[P, Ledger]) -> Callable[P, Coroutine[Any, Any, "AsyncLedger"]]:
    return awaited_function(wraps(open)(lambda *args, **kwargs: AsyncLedger(open(*args, **kwargs))))


class AsyncLedger(Wrapper[Ledger]):
    """A `Ledger` that never blocks the event loop. A write whose caller is cancelled may still land."""

    def __init__(
        self,
        source: "Ledger | str | sa.URL | sa.Engine | sa_async.AsyncEngine",
        clock: Clock | None = None,
        default_policy: Policy | None = None,
        read_only: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Wraps an open `Ledger`, or takes its arguments and opens one at the first call or `async with`."""
        self._ledger = source if isinstance(source, Ledger) else None
        where: Any = getattr(source, "sync_engine", source)
        self._open = partial(Ledger, where, clock, default_policy, read_only, **options)
        self._opening = threading.Lock()
        self._around_steps: builtins.list[AroundStep] = []  # Given before it was open.
        self._waits = Waits(self._blocking)

    @property
    def sync(self) -> Ledger:
        """The `Ledger` behind it, for the console, telemetry and Celery. It blocks if that is not open yet."""
        return self._blocking()

    async def __aenter__(self) -> Self:
        await in_thread(self._blocking)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _blocking(self) -> Ledger:
        if self._ledger is None:
            with self._opening:
                self._ledger = self._ledger or self._open()
        if self._around_steps:
            with self._opening:
                while self._around_steps:
                    self._ledger.around_step(self._around_steps.pop(0))
        return self._ledger

    close = awaited(Ledger.close)
    now = awaited(Ledger.now)

    # Flows
    register = awaited(Ledger.register)
    save_flow = awaited(Ledger.save_flow)
    add_classifier = awaited(Ledger.add_classifier)
    set_policy = awaited(Ledger.set_policy)
    set_default_policy = awaited(Ledger.set_default_policy)
    confirm_retention = awaited(Ledger.confirm_retention)
    switch_off = awaited(Ledger.switch_off)
    switch_on = awaited(Ledger.switch_on)
    pause_flow = awaited(Ledger.pause_flow)
    resume_flow = awaited(Ledger.resume_flow)
    delete_flow = awaited(Ledger.delete_flow)
    pause = awaited(Ledger.pause)
    resume = awaited(Ledger.resume)

    # Acting on executions
    plan = awaited(Ledger.plan)
    rerun = awaited(Ledger.rerun)
    replay = awaited(Ledger.replay)
    replay_many = awaited(Ledger.replay_many)
    undo = awaited(Ledger.undo)
    undo_many = awaited(Ledger.undo_many)
    set_label = awaited(Ledger.set_label)
    cancel = awaited(Ledger.cancel)
    resolve = awaited(Ledger.resolve)
    preserve = awaited(Ledger.preserve)
    release = awaited(Ledger.release)
    preserve_many = awaited(Ledger.preserve_many)
    release_many = awaited(Ledger.release_many)
    purge = awaited(Ledger.purge)
    rerun_many = awaited(Ledger.rerun_many)
    cancel_many = awaited(Ledger.cancel_many)
    resolve_many = awaited(Ledger.resolve_many)

    # Reading
    get = awaited(Ledger.get)
    why = awaited(Ledger.why)
    timeline = awaited(Ledger.timeline)
    outlook = awaited(Ledger.outlook)
    list = awaited(Ledger.list)
    due = awaited(Ledger.due)
    counts = awaited(Ledger.counts)
    count_by_status = awaited(Ledger.count_by_status)
    activity = awaited(Ledger.activity)
    work_due_since = awaited(Ledger.work_due_since)
    flow = awaited(Ledger.flow)
    flows = awaited(Ledger.flows)
    flow_names = awaited(Ledger.flow_names)
    is_paused = awaited(Ledger.is_paused)
    pauses = awaited(Ledger.pauses)
    exported_at = awaited(Ledger.exported_at)
    workers = awaited(Ledger.workers)

    # Auditing
    head = awaited(Ledger.head)
    verify = awaited(Ledger.verify)
    rebuild = awaited(Ledger.rebuild)
    archive = awaited(Ledger.archive)
    encrypt = awaited(Ledger.encrypt)
    actions = awaited(Ledger.actions)
    stats = awaited(Ledger.stats)
    what_if = awaited(Ledger.what_if)
    flow_history = awaited(Ledger.flow_history)
    purge_many = awaited(Ledger.purge_many)
    purge_flow = awaited(Ledger.purge_flow)
    export = awaited(Ledger.export)
    export_lines = iterated(Ledger.export_lines)
    export_csv_lines = iterated(Ledger.export_csv_lines)
    verify_export = staticmethod(awaited_function(Ledger.verify_export))
    open_export = staticmethod(_opening(Ledger.open_export))
    import_export = staticmethod(_opening(Ledger.import_export))

    async def step_type(self, name: str, function: Callable[[Any], object]) -> None:
        """Registers a step type. A decorator could not be awaited, so it takes the function."""
        await in_thread(lambda: self.sync.step_type(name)(function))

    async def start(
        self,
        flow_name: str | Flow[T],
        input: T | None = None,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        by: str = DEFAULT_STARTER,
        within: Within = None,
        at: When | None = None,
        if_exists: IfExists = "refuse",
        debounce: tuple[str, timedelta | str | float] | None = None,
    ) -> str:
        """As `Ledger.start`; `within` may also be an `AsyncSession` or an `AsyncConnection`."""
        options: dict[str, Any] = {"by": by, "at": at, "if_exists": if_exists, "debounce": debounce}
        return await self._within(
            within, lambda host: self.sync.start(flow_name, input, id, labels, within=host, **options)
        )

    async def signal(
        self,
        id: str,
        name: str,
        payload: Any = None,
        key: str | None = None,
        within: Within = None,
        *,
        by: str | None = None,
        note: str | None = None,
    ) -> bool:
        return await self._within(within, lambda host: self.sync.signal(id, name, payload, key, host, by=by, note=note))

    async def start_many(
        self,
        flow_name: str | Flow[T],
        inputs: Iterable[T],
        ids: Iterable[str] | None = None,
        labels: Mapping[str, str] | Iterable[Mapping[str, str] | None] | None = None,
        *,
        by: str = DEFAULT_STARTER,
        within: Within = None,
        at: When | None = None,
        if_exists: IfExists = "refuse",
    ) -> builtins.list[str]:
        return await self._within(
            within,
            lambda host: self.sync.start_many(
                flow_name, inputs, ids, labels, by=by, within=host, at=at, if_exists=if_exists
            ),
        )

    def around_step(self, function: AroundStepFunction) -> AroundStepFunction:
        """As `Ledger.around_step`. It is not awaited, so that it can be a decorator."""
        if self._ledger is None:
            self._around_steps.append(checked_hook(function))
        else:
            self._ledger.around_step(function)
        return function

    async def drain(self, concurrency: int = DEFAULT_CONCURRENCY, *, threads: int = DEFAULT_THREADS) -> None:
        """As `Ledger.drain`, with async steps on this event loop. Cancelling it stops the work, as Ctrl-C would."""
        stop = threading.Event()
        async with StepLoop.of_caller(INTERRUPT_GRACE_SECONDS) as loop, own_thread(finish=stop.wait) as thread:
            try:
                await in_thread(lambda: run_drain(core_of(self.sync), concurrency, threads, stop, loop), thread)
            finally:
                stop.set()

    @asynccontextmanager
    async def worker(
        self,
        concurrency: int = DEFAULT_CONCURRENCY,
        grace: float | timedelta | str = DEFAULT_GRACE_SECONDS,
        *,
        threads: int = DEFAULT_THREADS,
        archive_to: Location | None = None,
        archive_after: timedelta | str | None = None,
    ) -> AsyncIterator[None]:
        """As `Ledger.worker`, with async steps on this event loop."""
        seconds, archiving = seconds_or_duration(grace).total_seconds(), Archiving.of(archive_to, archive_after)
        async with (
            StepLoop.of_caller(seconds) as loop,
            entered(lambda: run_worker(core_of(self.sync), concurrency, threads, seconds, loop, archiving)),
        ):
            yield

    async def wait(self, id: str, timeout: float | None = None) -> Execution:
        """As `Ledger.wait`. Any number may wait at once."""
        give_up_at = None if timeout is None else asyncio.get_running_loop().time() + timeout
        task = calling_task()
        with self._waits.watching(id) as moved, ExitStack() as stack:
            for looks in count():
                moved.clear()
                execution = await self.get(id)
                if execution.status not in LIVE:
                    break
                if task and not looks:
                    stack.enter_context(task.owner.waiting(task, execution.flow))
                try:
                    async with asyncio.timeout_at(give_up_at):
                        await moved.wait()
                except TimeoutError:
                    raise WaitTimeout(f"{id!r} is still live after {timeout} s. `why` says what it awaits.") from None
        return execution

    def engine(
        self,
        name: str,
        *,
        step_types: Iterable[str] = (),
        flows: Iterable[str] = (),
        lease: float | timedelta | str | None = None,
    ) -> AsyncEngine:
        return AsyncEngine(cache(lambda: self.sync.engine(name, step_types=step_types, flows=flows, lease=lease)))

    def follow(self, after: int | None = 0, *, events: Iterable[str] | None = None) -> AsyncIterator[Entry]:
        """As `Ledger.follow`, for `async for`. With `after=None` it begins when first iterated."""
        return _followed(lambda: self.sync.follow(after, events=events))

    def alerts(self, after: int | None = None) -> AsyncIterator[Alert]:
        """As `Ledger.alerts`, for `async for`. Without `after` it begins when first iterated."""
        return _followed(lambda: self.sync.alerts(after))

    @asynccontextmanager
    async def on_alert(
        self, callback: Callable[[Alert], object], after: int | None = None, *, tries: int | None = DEFAULT_TRIES
    ) -> AsyncIterator[Subscription]:
        """As `Ledger.on_alert`, for the length of an `async with`. An async callback runs on this event loop."""
        loop = asyncio.get_running_loop()

        def call(alert: Alert) -> None:
            if inspect.iscoroutine(result := callback(alert)):
                asyncio.run_coroutine_threadsafe(result, loop).result()

        async with entered(lambda: self.sync.on_alert(call, after, tries=tries)) as subscription:
            yield subscription

    async def _within(self, within: Any, start: Callable[[Any], T]) -> T:
        if (
            within is None
            and self._ledger
            and (joined := await call_in_transaction(self._ledger, partial(start, None)))
        ):
            return joined[0]
        if not hasattr(within, "run_sync"):
            return await in_thread(partial(start, within))
        if self._ledger is None:
            await in_thread(self._blocking)
        # Such a start uses the host's connection alone, whose statements SQLAlchemy awaits.
        result: T = await within.run_sync(start)
        return result


async def _followed(make: Callable[[], Follower[T]]) -> AsyncIterator[T]:
    follower = await in_thread(make)
    while True:
        items = await in_thread(follower.poll)
        for item in items:
            yield item
        if not items:
            await asyncio.sleep(POLL_SECONDS)
