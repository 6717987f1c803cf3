"""One call of a step's code, from its arguments to its outcome."""

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType
from typing import Any

from ..domain.outcomes import Filtered, Listed, Outcome, Succeeded
from ..domain.walk import Action, Move
from .classify import Classifier, failure_of
from .context import Context, Run
from .flows import Goto, StepCode
from .step_logs import StepLog

Instrument = Callable[[Context[Any]], AbstractContextManager[object]]
"""Wraps each call of a step, on the thread or task that makes it."""

MAX_LOOP_ITEMS = 1_000_000

inside_step = threading.local()


@dataclass
class Hooks:
    classifiers: list[Classifier] = field(default_factory=list)
    instruments: list[Instrument] = field(default_factory=list)


class Task:
    """Ends with an `outcome`, or without one if it was interrupted or never began."""

    outcome: Outcome | None = None
    timed_out: Outcome | None = None
    interruption: BaseException | None = None
    finished = False
    abandoned = False
    deadline: tuple[float, float] | None = None  # By real time, and by the ledger's clock.
    future: "asyncio.Task[None] | None" = None
    thread: int | None = None

    def __init__(self, run: Run, move: Move, code: StepCode, hooks: Hooks) -> None:
        self.run, self.move, self.code, self._hooks = run, move, code, hooks
        self.context: Context[Any] = Context(run, move, code)
        self.log = StepLog()

    def stack(self) -> list[FrameType]:
        """Where the step stands, outermost frame first."""
        if self.future is None:
            innermost = sys._current_frames().get(self.thread or 0)
            return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []
        frames = []
        awaited: Any = self.future.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            frames.append(frame)
            awaited = awaited.cr_await
        return frames

    def call(self) -> Awaitable[Any] | None:
        """Runs sync code. A wrapper around an async function leaves something to await, which is returned."""
        self.thread = threading.get_ident()
        self.log.capture()
        try:
            if self._hooks.instruments:
                with self._instrumented(self._hooks.instruments):
                    return self._call()
            return self._call()
        except BaseException as error:
            self._raised(error)
            return None

    async def call_async(self, begun: Awaitable[Any] | None = None) -> None:
        self.log.capture()
        try:
            with self._instrumented(self._hooks.instruments):
                if awaitable := begun or self._call():
                    self._returned(await awaitable)
        except BaseException as error:
            self._raised(error)

    def _instrumented(self, instruments: Sequence[Instrument]) -> ExitStack:
        with ExitStack() as stack:
            for instrument in instruments:
                stack.enter_context(instrument(self.context))
            return stack.pop_all()

    def _call(self) -> Awaitable[Any] | None:
        move, code, context = self.move, self.code, self.context
        if self.run.term and self.run.term.is_over:
            return None  # The process was frozen past its lease, and another may have run this step since.
        if completed := self.run.check_input():
            self.outcome = completed
        elif move.step.filtered and move.item is None and code.when and not _passes(code.when(context)):
            self.outcome = Filtered()
        elif move.action is Action.LIST_ITEMS and code.for_each:
            items = code.for_each(context)
            if isinstance(items, str | bytes | Mapping):
                raise TypeError(f"for_each returned a {type(items).__name__}. Return a list of the items.")
            items = list(islice(items, MAX_LOOP_ITEMS + 1))
            if len(items) > MAX_LOOP_ITEMS:
                raise ValueError(f"for_each gave more than {MAX_LOOP_ITEMS:,} items. Split the work among executions.")
            self.outcome = Listed(code.encode_items(items), len(items))
        else:
            value = code.function(context)
            if type(value) is not dict and value is not None and inspect.isawaitable(value):
                return value
            self._returned(value)
        return None

    def _returned(self, value: Any) -> None:
        goto = None
        if type(value) is Goto:
            goto, value = str(value.step), value.output
        if self.move.step.background:
            if not self.abandoned:
                self.run.in_memory[self.move.step.name] = value
            self.outcome = Succeeded(None, goto)
            return
        self.outcome = Succeeded(self.code.encode_output(value), goto)

    def _raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            self.interruption = error
        else:
            self.outcome = failure_of(error, self._hooks.classifiers, self.log.lines())


def _passes(verdict: object) -> bool:
    if inspect.iscoroutine(verdict):  # It would count as true, and the step would never be filtered out.
        verdict.close()
        raise TypeError("when= returned a coroutine. Await in a step before this one, and filter on its output.")
    return bool(verdict)
