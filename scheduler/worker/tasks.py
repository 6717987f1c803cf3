"""One call of a step's code, from its arguments to its outcome."""

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime, timedelta
from itertools import islice
from types import FrameType
from typing import Any, Protocol

from ...domain.execution.children import checked_inputs
from ...domain.execution.outcomes import MAX_LOOP_ITEMS, Filtered, Listed, Outcome, Succeeded
from ...domain.execution.results import END
from ...domain.execution.walk import Action, Move
from ...domain.flow.steps import MAX_CHILDREN
from ...domain.values.payloads import encode
from ..failures.classify import failure_of
from ..failures.step_logs import StepLog
from ..steps.code import Finish, Goto, StepCode
from ..steps.context import Context, Run
from .exit_guard import SubtaskExit
from .hooks import Hooks

current_task: ContextVar["Task | None"] = ContextVar("rerun_ledger.task", default=None)


def calling_task() -> "Task | None":
    """The step that the caller is part of. What a step leaves running behind it is part of none."""
    task = current_task.get()
    return None if task is None or task.returned else task


class Owner(Protocol):
    """What a task asks of its runner, from the step's own thread or loop."""

    hooks: Hooks

    def times(self) -> tuple[float, float]: ...
    def waiting(self, task: "Task", flow: str) -> AbstractContextManager[None]: ...
    def run_on_loop(self, task: "Task") -> None: ...
    def left_loop(self, task: "Task") -> None: ...


class Task:
    """Ends with an `outcome`, or without one if it was interrupted or never began."""

    outcome: Outcome | None = None
    timed_out: Outcome | None = None
    interruption: BaseException | None = None
    abandoned = False  # Nobody waits for it any more.
    returned = False  # Set by its own thread or loop.
    finished = False  # Set by the scheduler, once it has seen that.
    deadline: tuple[float, float] | None = None  # From its beginning: by real time, and by the ledger's clock.
    queued_at = thread_seconds = 0.0
    thread: int | None = None
    future: "asyncio.Task[None] | None" = None
    loop_closed = False  # Its event loop was stopped under it.
    # For a sync function that returns something to await:
    awaitable: Awaitable[Any] | None = None
    awaited: threading.Event | None = None
    _result: tuple[Any, BaseException | None] | None = None

    def __init__(self, run: Run, move: Move, code: StepCode, owner: Owner) -> None:
        self.run, self.move, self.code, self.owner = run, move, code, owner
        self.context: Context[Any] = Context(run, move, code)
        self.log = StepLog()
        self._taken = threading.Lock()

    def is_on_this_loop(self) -> bool:
        """Whether blocking the calling thread would block the step's event loop."""
        try:
            return self.future is not None and self.future.get_loop() is asyncio.get_running_loop()
        except RuntimeError:
            return False

    def is_overdue(self, real: float, by_clock: float) -> bool:
        """An async step's end is reported only after the loop has run others, which may block it."""
        if not self.deadline or (real < self.deadline[0] and by_clock < self.deadline[1]):
            return False
        return not (self.future and self.future.done() and self.awaited is None)

    def withdraw(self) -> bool:
        """Makes sure that it never begins. False if it is too late for that."""
        return self._taken.acquire(False)

    def call(self) -> None:
        """On a thread, in a context of its own."""
        if not self._begin():
            return
        self.thread, hooks = threading.get_ident(), self.owner.hooks
        try:
            if connections := hooks.connections():
                with connections.around_sync_step():
                    self._call_sync(hooks)
            else:
                self._call_sync(hooks)
        except BaseException as error:
            self._raised(error)

    async def call_async(self) -> None:
        """As an asyncio task, in a context of its own."""
        if self.awaitable is not None:
            try:
                self._result = await self.awaitable, None
            except BaseException as error:
                self._result = None, error
        elif self._begin():
            hooks = self.owner.hooks
            try:
                if connections := hooks.connections():
                    async with connections.around_async_step():
                        await self._call_async(hooks)
                else:
                    await self._call_async(hooks)
            except BaseException as error:
                self._raised(error)

    def stack(self) -> list[FrameType]:
        """Where the step stands, outermost frame first."""
        frames = []
        if self.future is not None:
            awaited: Any = self.future.get_coro()
            if not getattr(awaited, "cr_running", False):  # One that blocks its loop is on its thread's stack.
                while frame := getattr(awaited, "cr_frame", None):
                    frames.append(frame)
                    awaited = awaited.cr_await
                return frames
        innermost = sys._current_frames().get(self.thread or 0)
        return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []

    def _begin(self) -> bool:
        if not self._taken.acquire(False):
            return False
        if (timeout := self.move.step.timeout) is not None:
            real, by_clock = self.owner.times()
            self.deadline = real + timeout.total_seconds(), by_clock + timeout.total_seconds()
        current_task.set(self)
        self.log.capture()
        return True

    def _call_sync(self, hooks: Hooks) -> None:
        if not self._may_run():
            return
        if hooks.around_steps:
            with hooks.around(self.context):
                if awaitable := self._call():
                    self._await_from_thread(awaitable)
        elif awaitable := self._call():
            self._await_from_thread(awaitable)

    async def _call_async(self, hooks: Hooks) -> None:
        self.thread = threading.get_ident()
        if self._may_run():
            with hooks.around(self.context):
                if awaitable := self._call():
                    self._returned(await awaitable)

    def _may_run(self) -> bool:
        if self.run.term and self.run.term.is_over:
            return False  # The process was frozen past its lease, and another may have run this step since.
        self.outcome = None if self.run.input_checked else self.run.check_input()
        return self.outcome is None and not self.abandoned

    def _call(self) -> Awaitable[Any] | None:
        """Returns what is left to await."""
        move, code, context = self.move, self.code, self.context
        if code.when and move.step.filtered and move.item is None and not _passes(code.when(context)):
            self.outcome = Filtered()
        elif code.for_each and move.action is Action.LIST_ITEMS:
            self.outcome = self._listed(code.for_each(context))
        elif not self.abandoned:  # A hook or the filter may have used up its time.
            value = code.function(context)
            if type(value) is not dict and value is not None and inspect.isawaitable(value):
                return value
            self._returned(value)
        return None

    def _listed(self, items: Any) -> Listed:
        most = MAX_CHILDREN if self.move.step.calls else MAX_LOOP_ITEMS
        if isinstance(items, str | bytes | Mapping):
            raise TypeError(f"for_each returned a {type(items).__name__}. Return a list of the items.")
        if len(items := list(islice(items, most + 1))) > most:
            raise ValueError(f"for_each gave more than {most:,} items. Split the work among executions.")
        if not self.move.step.calls:
            return Listed(self.code.encode_items(items), len(items))
        encode_input, inputs = self._encoder(), (self.code.function(self.context._for_item(item)) for item in items)
        return Listed(b"[]", len(items), checked_inputs(map(encode_input, inputs)))

    def _encoder(self) -> Callable[[Any], bytes]:
        """For what the function of a call or of a delay gives."""
        if flow := self.move.step.calls:
            encode_input = self.run.registry.input_encoder(flow)
            return lambda value: encode_input(value, "The child's input")
        return _encode_delay

    def _await_from_thread(self, awaitable: Awaitable[Any]) -> None:
        """For a plain wrapper around an async function. The thread stays, so that its hooks see how the step ends."""
        self.awaitable, self.awaited = awaitable, threading.Event()
        self.owner.run_on_loop(self)
        if self._result is None and inspect.iscoroutine(awaitable):
            awaitable.close()
        value, error = self._result or (None, asyncio.CancelledError())
        if error is not None:
            raise error
        self._returned(value)

    def _returned(self, value: Any) -> None:
        goto = None
        if type(value) is Goto:
            flow, definition = self.run.assignment.flow, self.run.assignment.version.definition
            goto, value = self.run.registry.name_under(flow, definition, str(value.step) or "(no name)"), value.output
        elif type(value) is Finish:
            goto, value = END, value.output
        if self.move.step.background:
            if not self.abandoned:
                self.run.in_memory[self.move.step.name] = value
            self.outcome = Succeeded(None, goto)
            return
        self.outcome = Succeeded((self._encoder() if self.move.step.computed else self.code.encode_output)(value), goto)

    def _raised(self, error: BaseException) -> None:
        self.outcome = None
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            self.interruption = error
        if isinstance(error, SubtaskExit):
            error = error.exit
        if not (self.abandoned or isinstance(error, KeyboardInterrupt)):
            self.outcome = failure_of(error, self.owner.hooks.classifiers, self.log.lines())


def _passes(verdict: object) -> bool:
    if inspect.iscoroutine(verdict):  # It would count as true, and the step would never be filtered out.
        verdict.close()
        raise TypeError("when= returned a coroutine. Await in a step before this one, and filter on its output.")
    return bool(verdict)


def _encode_delay(value: Any) -> bytes:
    plain = (
        value.total_seconds()
        if isinstance(value, timedelta)
        else value.isoformat()
        if isinstance(value, datetime)
        else value
    )
    return encode(plain, "The delay")
