"""Keeps a `sys.exit` in a step's sub-task from stopping the event loop, out of which asyncio would raise it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class SubtaskExit(BaseException):
    """Stands in for the `SystemExit` of a task that a step created."""

    def __init__(self, exit: SystemExit) -> None:
        super().__init__(*exit.args)
        self.exit = exit


class ExitGuard:
    """A task factory. The host's own tasks go unchanged to the factory that the loop had."""

    def __init__(self, previous: Any, in_step: Callable[[], object]) -> None:
        self.previous, self._in_step = previous, in_step

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> "asyncio.Task[Any]":
        guards = self._in_step() and asyncio.iscoroutine(coroutine)
        run = _guarded(coroutine) if guards else coroutine
        task = self.previous(loop, run, **options) if self.previous else asyncio.Task(run, loop=loop, **options)
        if guards:
            task.add_done_callback(lambda _: coroutine.close())  # It may be cancelled before it begins.
        return task


async def _guarded(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as exit:
        raise SubtaskExit(exit) from exit
