"""The threads on which sync steps run. They start on first use.

`ThreadPoolExecutor` wakes a thread for every task and is joined at exit. Here a thread is woken only
when the one before is busy, so quick steps share a thread while slow ones each get their own, and a
step that hangs cannot keep the process alive.
"""

import contextvars
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .tasks import Task

IDLE_SECONDS = 30.0
_GATHER_SECONDS = 0.01

DEFAULT_THREADS = 32
"""Sync steps at work at once in one process. Each may hold a database connection, of which PostgreSQL allows 100."""


class Threads:
    """At most `limit` steps hold a slot. One that waits, or was given up on, keeps its thread but not its slot."""

    def __init__(self, finished: Callable[[Task], None]) -> None:
        self.limit = DEFAULT_THREADS
        self.variables = contextvars.Context()  # Each step gets a copy.
        self._finished = finished
        self._queue: deque[Task] = deque()
        self._taken = 0
        self._slots: dict[Task, float] = {}  # Since when each has held its slot. Whoever pops an entry has that slot.
        self._lent: Counter[Task] = Counter()  # How many waits each has under way.
        self._resuming: dict[Task, threading.Event] = {}  # They get a slot before any that is queued.
        self._idle: list[threading.Lock] = []  # Each idle thread waits on a lock of its own.
        self._guard = threading.Lock()
        self._all_begun = threading.Event()
        self._one_is_coming = False
        self._closed = False

    def start(self, tasks: Sequence[Task]) -> None:
        now = time.monotonic()
        for task in tasks:
            task.queued_at = now
        with self._guard:
            self._queue.extend(tasks)
            self._all_begun.clear()
            self._fill_slots()

    def let_queue_empty(self) -> None:
        """Waits a moment while quick steps are being worked off, so that their outcomes share one commit."""
        if self._queue and not self.is_full():
            self._all_begun.wait(_GATHER_SECONDS)

    def resize(self, limit: int) -> None:
        with self._guard:
            self.limit = limit
            self._fill_slots()

    def is_full(self) -> bool:
        return self._taken >= self.limit

    def at_work(self) -> dict[Task, float]:
        return self._slots.copy()

    def withdraw(self, unwanted: Callable[[Task], bool]) -> list[Task]:
        """Takes tasks out of the queue, for good."""
        withdrawn = [task for task in list(self._queue) if unwanted(task) and task.withdraw()]
        for task in withdrawn:
            with suppress(ValueError):
                self._queue.remove(task)
        return withdrawn

    def release(self, task: Task) -> None:
        """Frees the task's slot for good."""
        with self._guard:
            if resumed := self._resuming.pop(task, None):
                resumed.set()
            self._taken -= self._vacate(task, time.monotonic())
            self._fill_slots()

    @contextmanager
    def released(self, task: Task) -> Iterator[None]:
        """Lends the task's slot to others. Leaving the last of its blocks waits for a free one."""
        with self._guard:
            had_slot = self._vacate(task, time.monotonic())
            self._taken -= had_slot
            if lends := had_slot or task in self._lent:
                self._lent[task] += 1
            self._fill_slots()
        try:
            yield
        finally:
            if lends:
                self._take_back(task)

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _take_back(self, task: Task) -> None:
        with self._guard:
            self._lent[task] -= 1
            if self._lent[task]:
                return
            del self._lent[task]
            if task.abandoned or task.returned:
                return
            resumed = self._resuming[task] = threading.Event()
            self._fill_slots()
        resumed.wait()

    def _vacate(self, task: Task, now: float) -> bool:
        if (since := self._slots.pop(task, None)) is not None:
            task.thread_seconds += now - since
        return since is not None

    def _fill_slots(self) -> None:
        """Under the guard."""
        self._resume()
        if self._one_is_coming or not self._queue or self._taken >= self.limit:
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
        while self._resuming and self._taken < self.limit:
            task = next(iter(self._resuming))
            self._resuming.pop(task).set()
            if not task.returned:  # The one that waited may be a thread that the step left behind.
                self._taken += 1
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
        """Says whether the thread is to wait for its bell."""
        task = self._enter(bell, was_called=True)
        while task:
            if self._queue and not self._one_is_coming and self._taken < self.limit:
                with self._guard:
                    self._fill_slots()
            self.variables.copy().run(task.call)
            task.returned, done, now = True, task, time.monotonic()
            has_slot = self._vacate(done, now)
            task = self._pass_slot_on(now) if has_slot else None
            if task is None:
                task = self._enter(bell, frees_slot=has_slot)
            self._finished(done)
        return not self._closed

    def _pass_slot_on(self, now: float) -> Task | None:
        """Without the guard, for which threads that run quick steps would queue up."""
        if self._resuming or self._taken > self.limit:
            return None
        try:
            task = self._queue.popleft()
        except IndexError:
            self._all_begun.set()
            return None
        self._slots[task] = now
        return task

    def _enter(self, bell: threading.Lock, was_called: bool = False, frees_slot: bool = False) -> Task | None:
        """Takes a slot and a task, or lists the thread as idle."""
        with self._guard:
            self._one_is_coming &= not was_called
            self._taken -= frees_slot
            self._resume()
            if self._taken < self.limit and (task := self._pass_slot_on(time.monotonic())):
                self._taken += 1
                if self.is_full():  # The rest have to wait.
                    self._all_begun.set()
                return task
            self._idle.append(bell)
            return None
