"""Running the work that is due."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta
from itertools import count
from typing import TypeVar

from ...domain.enums import LIVE
from ...domain.errors import NotAllowed, WaitTimeout
from ...domain.execution.state import ExecutionState
from ...domain.numbers import checked_whole_number
from ...domain.times import seconds_or_duration
from ...projections.views.records import Execution
from ...scheduler.worker.event_loops import StepLoop
from ...scheduler.worker.hooks import AroundStep, checked_hook
from ...scheduler.worker.loop import INTERRUPT_GRACE_SECONDS, Worker
from ...scheduler.worker.pools import DEFAULT_THREADS
from ...scheduler.worker.tasks import calling_task
from .archiving import Archiving, Location, archive_maintenance, maintain_archive
from .core import Core
from .embedding import sending_alerts
from .reading import get

DEFAULT_CONCURRENCY = 256
"""Attempts at once in one process. Higher overlaps more async steps, and puts more quick ones in each commit."""

DEFAULT_GRACE_SECONDS = 20.0
"""Below the 30 seconds that orchestrators commonly allow between SIGTERM and SIGKILL."""

_WAIT_POLL_SECONDS = 0.1
_WAIT_POLLS_PER_SECOND = 200  # For all the waits of a process together.

AroundStepFunction = TypeVar("AroundStepFunction", bound=AroundStep)


def drain(
    core: Core,
    concurrency: int = DEFAULT_CONCURRENCY,
    *,
    threads: int = DEFAULT_THREADS,
    stop: threading.Event | None = None,
) -> None:
    """Works until nothing is running or due. It never sleeps until a future due time.

    It waits for other workers' attempts, and recovers them if their leases run out. Setting `stop`
    ends it early, as Ctrl-C would; it is also set when the drain ends.
    """
    run_drain(core, concurrency, threads, stop or threading.Event())


def worker(
    core: Core,
    concurrency: int = DEFAULT_CONCURRENCY,
    grace: float | timedelta | str = DEFAULT_GRACE_SECONDS,
    *,
    threads: int = DEFAULT_THREADS,
    archive_to: Location | None = None,
    archive_after: timedelta | str | None = None,
) -> AbstractContextManager[Worker]:
    """Works in the background for the length of a `with` block.

    concurrency: the most attempts at once, not counting those inside `wait`.
    grace: how long steps under way get to finish on exit. Their attempts are handed back with nothing spent.
    threads: the most sync steps at work at once, not counting those given up on or inside `wait`.
    archive_to, archive_after: it also does as `archive` does, every ten minutes.

    It sends alerts to the URLs in `RERUN_LEDGER_ALERT_TO`.
    """
    archiving = Archiving.of(archive_to, archive_after)
    return run_worker(core, concurrency, threads, seconds_or_duration(grace).total_seconds(), None, archiving)


def around_step(core: Core, function: AroundStepFunction) -> AroundStepFunction:
    """Enters the context manager that `function(ctx)` returns around each step, on the step's thread or task.

    It sees the step's exception, and cannot suppress it. The first that is added is outermost.
    """
    core.hooks.around_steps.append(checked_hook(function))
    return function


def wait(core: Core, id: str, timeout: float | None = None) -> Execution:
    """Blocks until nothing more happens to it without a person; `TimeoutError` after `timeout` seconds.

    A step that waits gives its place to other work meanwhile.
    """
    give_up_at = time.monotonic() + (math.inf if timeout is None else timeout)
    moved, pause, task = threading.Event(), 0.01, calling_task()
    with _watching(core, id, moved), ExitStack() as stack:
        for looks in count():
            is_own_commit = moved.is_set()
            moved.clear()
            execution = get(core, id)
            if execution.status not in LIVE:
                if not is_own_commit:  # Another process's shows before it is synced.
                    core.store.application.recorder.durable_head()
                    if get(core, id) != execution:
                        continue
                break
            if (left := give_up_at - time.monotonic()) <= 0 or (task and task.abandoned):
                after = f"after {timeout} s" if left <= 0 else "and the step that waits for it was given up on"
                raise WaitTimeout(f"{id!r} is still {execution.status} {after}. `why` says what it awaits.")
            if task and not looks:
                if task.is_on_this_loop():
                    raise NotAllowed("wait() would block the event loop. Use `await AsyncLedger(ledger).wait(id)`.")
                stack.enter_context(task.owner.waiting(task, execution.flow))
            runtime = core.own_runtime
            # An early look is for another process's commit, and one that meets this process's own has to sync again.
            pause = _WAIT_POLL_SECONDS if runtime and id in runtime.runner.runs else min(pause * 2, _WAIT_POLL_SECONDS)
            waits = runtime.watchers if runtime else 0
            moved.wait(min(max(pause, waits / _WAIT_POLLS_PER_SECOND), left))
    return execution


def run_drain(core: Core, concurrency: int, threads: int, stop: threading.Event, loop: StepLoop | None = None) -> None:
    limits = _prepared(core, concurrency, threads)
    core.runtime.loop.drain(Worker(*limits, INTERRUPT_GRACE_SECONDS, drains=True, event_loop=loop, over=stop))
    maintain_archive(core)


def run_worker(
    core: Core, concurrency: int, threads: int, grace: float, loop: StepLoop | None, archiving: Archiving | None
) -> AbstractContextManager[Worker]:
    limits = _prepared(core, concurrency, threads)
    working = core.runtime.loop.working(Worker(*limits, grace, drains=False, event_loop=loop))
    return _with_upkeep(sending_alerts(core), working, archive_maintenance(core, archiving))


@contextmanager
def _with_upkeep(
    alerts: AbstractContextManager[None], working: AbstractContextManager[Worker], archive: AbstractContextManager[None]
) -> Iterator[Worker]:
    with alerts, working as worker, archive:  # The last steps may still cause alerts.
        yield worker


def _watching(core: Core, id: str, moved: threading.Event) -> AbstractContextManager[None]:
    """Another process's commits are found by polling; this one's set `moved` at once."""
    runtime = core.own_runtime
    return runtime.watching(f"{ExecutionState.prefix}{id}", moved) if runtime else nullcontext()


def _prepared(core: Core, concurrency: int, threads: int) -> tuple[int, int]:
    """Returns the limits that hold."""
    checked_whole_number(concurrency, "concurrency", 1)
    checked_whole_number(threads, "threads", 1)
    core.framework.prepare_to_work()
    core.registry.check_unchanged()
    return core.framework.most_at_once(concurrency), core.framework.most_at_once(threads)
