"""The threads on which sync steps run. They start on first use.

`ThreadPoolExecutor` wakes a thread for every task and is joined at exit. Here a thread is woken only
when the one before is busy, so quick steps share a thread while slow ones each get their own, and a
step that hangs cannot keep the process alive.
"""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .tasks import Task

IDLE_SECONDS = 30.0

DEFAULT_THREADS = 32
"""Sync steps at work at once in one process. Each may hold a database connection, of which PostgreSQL allows 100."""


class Threads:
    """At most `limit` steps hold a slot. One that waits, or was given up on, keeps its thread but not its slot."""

    def __init__(self, finished: Callable[[Task], None]) -> None:
        self.limit = DEFAULT_THREADS
        self.variables = contextvars.Context()  # Each step gets a copy.
        self._finished = finished
        self._queue: deque[Task] = deque()
        self._slots: dict[Task, float] = {}  # Since when each has held its slot.
        self._resuming: dict[Task, threading.Event] = {}  # They get a slot before any that is queued.
        self._idle: list[threading.Lock] = []  # Each idle thread waits on a lock of its own.
        self._guard = threading.Lock()
        self._one_is_coming = False
        self._closed = False

    def start(self, tasks: Sequence[Task]) -> None:
        now = time.monotonic()
        for task in tasks:
            task.queued_at = now
        with self._guard:
            self._queue.extend(tasks)
            self._fill_slots()

    def resize(self, limit: int) -> None:
        with self._guard:
            self.limit = limit
            self._fill_slots()

    def at_work(self) -> dict[Task, float]:
        return self._slots.copy()

    def withdraw(self, unwanted: Callable[[Task], bool]) -> list[Task]:
        """Takes tasks that find no free slot out of the queue, for good."""
        with self._guard:
            if len(self._slots) < self.limit:
                return []
            if withdrawn := [task for task in self._queue if unwanted(task) and task.withdraw()]:
                self._queue = deque(task for task in self._queue if task.is_pending)
            return withdrawn

    def release(self, task: Task) -> bool:
        """Frees the task's slot, and says whether it had one."""
        with self._guard:
            if resumed := self._resuming.pop(task, None):
                resumed.set()
            had_slot = self._vacate(task, time.monotonic())
            self._fill_slots()
            return had_slot

    @contextmanager
    def released(self, task: Task) -> Iterator[None]:
        """Lends the task's slot to others. Leaving the block waits for a free one."""
        had_slot = self.release(task)
        try:
            yield
        finally:
            resumed = threading.Event()
            with self._guard:
                if had_slot and not (task.abandoned or task.returned):
                    self._resuming[task] = resumed
                    self._fill_slots()
                else:
                    resumed.set()
            resumed.wait()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _vacate(self, task: Task, now: float) -> bool:
        if (since := self._slots.pop(task, None)) is not None:
            task.thread_seconds += now - since
        return since is not None

    def _fill_slots(self) -> None:
        """Under the guard."""
        self._resume()
        if self._one_is_coming or not self._queue or len(self._slots) >= self.limit:
            return
        self._one_is_coming = True
        if self._idle:
            self._idle.pop().release()
            return
        try:
            threading.Thread(target=self._serve, name="rerun-ledger-step", daemon=True).start()
        except RuntimeError:
            self._one_is_coming = False  # At the system's limit; the threads there are will get to it.

    def _resume(self) -> None:
        while self._resuming and len(self._slots) < self.limit:
            task = next(iter(self._resuming))
            self._resuming.pop(task).set()
            if not task.returned:  # The one that waited may be a thread that the step left behind.
                self._slots[task] = time.monotonic()

    def _serve(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while self._work_off_queue(bell):
            if not bell.acquire(timeout=IDLE_SECONDS):
                with self._guard:
                    if bell in self._idle:
                        self._idle.remove(bell)
                        return
                bell.acquire()

    def _work_off_queue(self, bell: threading.Lock) -> bool:
        """Says whether the thread is now listed as idle."""
        done: Task | None = None
        while True:
            task, now = None, time.monotonic()
            with self._guard:
                if done is None:
                    self._one_is_coming = False
                else:
                    self._vacate(done, now)
                    if self._resuming:
                        self._resume()
                if self._queue and len(self._slots) < self.limit:
                    task = self._queue.popleft()
                    self._slots[task] = now
                    if not self._one_is_coming:
                        self._fill_slots()
                elif stays := not self._closed:
                    self._idle.append(bell)
            if done is not None:
                self._finished(done)
            if task is None:
                return stays
            self.variables.copy().run(task.call)
            task.returned, done = True, task
