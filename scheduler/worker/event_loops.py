"""Where async steps run: on the host's event loop, or on one that the ledger starts at first use."""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from .exit_guard import ExitGuard
from .tasks import Task, current_task

BLOCKED_SECONDS = 2.0
"""A loop counts as blocked when one task has kept it from a cancellation for this long."""

UNWIND_SECONDS = 1.0
"""How long cancelled steps get for their `finally` blocks before the host has its loop back."""

_BRISK_SECONDS = 0.02


class StepLoop:
    """An event loop, and the steps on it. Its public methods are for any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queue: deque[tuple[Task, contextvars.Context]] = deque()
        self._running: dict[asyncio.Task[None], Task] = {}
        self._is_beginning = self._is_closed = False
        self._guard: ExitGuard | None = None
        self._canary: asyncio.Task[object] | None = None
        self._unanswered: tuple[float, object] | None = None  # Since when a cancellation waits, and behind which task.

    @classmethod
    def on_new_thread(cls) -> "StepLoop":
        steps = cls(asyncio.new_event_loop())
        threading.Thread(target=steps._serve, name="rerun-ledger-async", daemon=True).start()
        return steps

    @classmethod
    @asynccontextmanager
    async def of_caller(cls, grace: float) -> AsyncIterator["StepLoop"]:
        """Lends the running loop. Steps that are left on it at the end get `grace`, and are then cancelled."""
        steps = cls(asyncio.get_running_loop())
        # `asyncio.run` ends by cancelling every task. This one tells that from a step's own mistake.
        canary = steps._canary = asyncio.create_task(asyncio.Event().wait(), name="rerun-ledger-canary")
        try:
            yield steps
        finally:
            steps._is_closed = True
            try:
                # Another worker of the same ledger may still be waiting for these.
                if wanted := [future for future, task in steps._running.items() if not task.abandoned]:
                    await asyncio.wait(wanted, timeout=grace)
            finally:
                canary.cancel()
                for future, task in steps._running.items():
                    if not task.abandoned:
                        future.cancel()
                if (guard := steps._guard) is not None and steps._loop.get_task_factory() is steps._guard:
                    steps._loop.set_task_factory(guard.previous)
            await asyncio.wait([canary, *steps._running], timeout=UNWIND_SECONDS)

    def start(self, tasks: Sequence[Task], variables: contextvars.Context) -> None:
        """Each task gets a copy of `variables`."""
        self._queue.extend([(task, variables) for task in tasks])
        try:
            self._loop.call_soon_threadsafe(self._wake)
        except RuntimeError:
            self._drop_queue()

    def cancel(self, task: Task) -> None:
        def cancel() -> None:
            self._unanswered = None
            if task.future:
                task.future.cancel()

        self._unanswered = self._unanswered or (time.monotonic(), asyncio.current_task(self._loop))
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(cancel)

    def is_blocked(self) -> bool:
        if (unanswered := self._unanswered) is None or time.monotonic() < unanswered[0] + BLOCKED_SECONDS:
            return False
        if (blocker := asyncio.current_task(self._loop)) is not unanswered[1]:
            self._unanswered = time.monotonic(), blocker  # Slow, but moving.
            return False
        return blocker is not None

    def has_steps(self) -> bool:
        """A host that closed its loop without ending the steps on it has none left."""
        if self._loop.is_closed():
            self._is_closed = True
            self._drop_queue()
            for future in list(self._running):
                self._done(future)
        return not self._is_closed or bool(self._queue or self._running)

    def stop(self) -> None:
        """Ends the thread of `on_new_thread`."""
        self._is_closed = True
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while not self._is_closed:
                with suppress(SystemExit, KeyboardInterrupt):  # From a step's callback, or a task made by hand.
                    self._loop.run_forever()

    def _wake(self) -> None:
        if not self._is_beginning:
            self._begin(1)

    def _begin(self, count: int) -> None:
        """Begins more at a time while the loop keeps up, so that steps which block don't use up each other's time."""
        loop, now = self._loop, time.monotonic()
        if self._is_closed:
            self._drop_queue()
        elif self._guard is None or not isinstance(loop.get_task_factory(), ExitGuard):
            self._guard = ExitGuard(loop.get_task_factory(), current_task.get)
            loop.set_task_factory(self._guard)
        for _ in range(min(count, len(self._queue))):
            task, variables = self._queue.popleft()
            if task.abandoned:
                task.owner.left_loop(task)
                continue
            task.future = variables.copy().run(loop.create_task, task.call_async())
            self._running[task.future] = task
            task.future.add_done_callback(self._done)
        self._is_beginning = bool(self._queue)
        if self._is_beginning:
            loop.call_soon(lambda: self._begin(count * 2 if time.monotonic() < now + _BRISK_SECONDS else 1))

    def _done(self, future: "asyncio.Task[None]") -> None:
        task = self._running.pop(future)
        task.loop_closed = self._is_closed or bool(self._canary and self._canary.cancelling())
        task.owner.left_loop(task)

    def _drop_queue(self) -> None:
        with suppress(IndexError):
            while True:
                task, _ = self._queue.popleft()
                task.loop_closed = True
                task.owner.left_loop(task)


class EventLoops:
    """Chooses the loop for each async step."""

    def __init__(self) -> None:
        self.hosts: StepLoop | None = None
        self._own: list[StepLoop] = []  # More than one only after a step has blocked the first.
        self._used: set[StepLoop] = set()
        self._places: dict[Task, StepLoop] = {}
        self._choosing = threading.Lock()

    def start(self, tasks: Sequence[Task], variables: contextvars.Context) -> None:
        with self._choosing:
            loop = self.hosts or next((each for each in self._own if not each.is_blocked()), None)
            if loop is None:
                self._own.append(loop := StepLoop.on_new_thread())
            self._used.add(loop)
        self._places.update(dict.fromkeys(tasks, loop))
        loop.start(tasks, variables)

    def cancel(self, task: Task) -> None:
        if loop := self._places.get(task):
            loop.cancel(task)

    def forget(self, task: Task) -> None:
        self._places.pop(task, None)

    def stranded(self) -> list[Task]:
        """Steps that are on a blocked loop of the ledger's own. Those on a closed loop are ended here."""
        for loop in list(self._used):
            if not loop.has_steps():
                self._used.discard(loop)
        blocked = [loop for loop in self._own if loop.is_blocked()]
        return [task for task, loop in self._places.copy().items() if loop in blocked] if blocked else []

    def close(self) -> None:
        with self._choosing:
            while self._own:
                self._own.pop().stop()
