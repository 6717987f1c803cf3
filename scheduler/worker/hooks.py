"""What the host adds to every step: classifiers, and context managers around the call."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from ...domain.errors import InvalidArgument
from ..failures.classify import Classifier, StepError
from ..steps.context import Context

AroundStep = Callable[[Context[Any]], AbstractContextManager[object]]

_NOTHING = nullcontext()


class Connections(Protocol):
    """A framework's database connections, which it expects someone to look after between units of work."""

    def around_sync_step(self) -> AbstractContextManager[None]: ...
    def around_async_step(self) -> AbstractAsyncContextManager[None]: ...


@dataclass
class Hooks:
    connections: Callable[[], Connections | None]
    classifiers: list[Classifier] = field(default_factory=list)
    around_steps: list[AroundStep] = field(default_factory=list)

    def around(self, context: Context[Any]) -> AbstractContextManager[object]:
        """Enters each hook, the first outermost. All of them see an exception, and none can suppress it."""
        if not self.around_steps:
            return _NOTHING
        with ExitStack() as stack:
            for hook in self.around_steps:
                manager: object = hook(context)
                if not isinstance(manager, AbstractContextManager):
                    name, got = getattr(hook, "__name__", type(hook).__name__), type(manager).__name__
                    problem = f"The around_step function {name} returned a {got}. Return something for a plain `with`."
                    raise StepError(problem, kind="config")
                manager.__enter__()
                stack.push(partial(_exit, manager))
            return stack.pop_all()


def checked_hook(function: AroundStep) -> AroundStep:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except (TypeError, ValueError):
        raise InvalidArgument(f"around_step takes a function of one argument, ctx; got {function!r}.") from None
    if inspect.isgeneratorfunction(function):
        raise InvalidArgument("around_step was given a generator function. Put @contextmanager on it first.")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(inspect.unwrap(function)):
        raise InvalidArgument("around_step takes a plain function, since it also runs around sync steps.")
    return function


def _exit(manager: AbstractContextManager[object], *exception: Any) -> None:
    manager.__exit__(*exception)
