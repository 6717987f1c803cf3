"""Where steps run: sync ones on threads, async ones on one event loop. Both start on first use.

`ThreadPoolExecutor` wakes a thread for every task and is joined at exit. Here a thread is woken only
when the one before is busy, so quick steps share a thread while slow ones each get their own, and a
step that hangs cannot keep the process alive.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from .tasks import Task, inside_step

IDLE_SECONDS = 30.0


class EventLoop:
    def __init__(self, finished: Callable[[Task], None]) -> None:
        self._finished = finished
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def start(self, tasks: Sequence[Task], begun: Awaitable[Any] | None = None) -> None:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="rerun-ledger-async", daemon=True).start()
            self._loop.call_soon_threadsafe(self._create, tasks, begun)

    def cancel(self, task: Task) -> None:
        with self._starting:
            if self._loop:
                self._loop.call_soon_threadsafe(lambda: task.future and task.future.cancel())

    def close(self) -> None:
        with self._starting:
            if self._loop:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._loop = None

    def _create(self, tasks: Sequence[Task], begun: Awaitable[Any] | None) -> None:
        for task in tasks:
            task.future = asyncio.create_task(task.call_async(begun))
            task.future.add_done_callback(lambda _, task=task: self._finished(task))  # type: ignore[misc]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    inside_step.active = True
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()


class Threads:
    def __init__(self, finished: Callable[[Task], None], event_loop: EventLoop) -> None:
        self._finished, self._event_loop = finished, event_loop
        self._queue: deque[Task] = deque()
        self._idle: list[threading.Lock] = []  # Each idle thread waits on a lock of its own.
        self._guard = threading.Lock()
        self._one_is_coming = False
        self._closed = False

    def start(self, tasks: Sequence[Task]) -> None:
        self._queue.extend(tasks)
        self._call_a_thread()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _call_a_thread(self) -> None:
        with self._guard:
            if self._one_is_coming:
                return
            self._one_is_coming = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            threading.Thread(target=self._serve, name="rerun-ledger-step", daemon=True).start()
        except RuntimeError:
            self._one_is_coming = False  # At the system's limit; the threads there are will get to it.

    def _serve(self) -> None:
        inside_step.active = True
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._one_is_coming = False
            self._work_off_queue()
            with self._guard:
                if self._closed:
                    return
                self._idle.append(bell)
            if not bell.acquire(timeout=IDLE_SECONDS):
                with self._guard:
                    if bell in self._idle:
                        self._idle.remove(bell)
                        return
                bell.acquire()

    def _work_off_queue(self) -> None:
        while True:
            try:
                task = self._queue.popleft()
            except IndexError:
                return
            if self._queue and not self._one_is_coming:
                self._call_a_thread()
            if begun := task.call():
                self._event_loop.start([task], begun)
            else:
                self._finished(task)
