"""Turns blocking methods, iterators and context managers into async ones with the same types."""

import asyncio
import contextvars
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from functools import cache, wraps
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

THREADS = 32
"""Blocking calls at once. Writes that wait together share a commit, so lower means more commits."""

_ITEMS_PER_HOP = 100


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Not the loop's own, which the host needs for its DNS look-ups and files. A forked child makes another."""
    return ThreadPoolExecutor(THREADS, "rerun-ledger-call")


async def in_thread(call: Callable[[], T], pool: ThreadPoolExecutor | None = None) -> T:
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(pool or _pool(os.getpid()), context.run, call)


@asynccontextmanager
async def own_thread(finish: Callable[[], object]) -> AsyncIterator[ThreadPoolExecutor]:
    """For what may block for long. `finish` runs there last, even if the caller is cancelled."""
    thread = ThreadPoolExecutor(1, "rerun-ledger-call")
    try:
        yield thread
    finally:
        finished = asyncio.wrap_future(thread.submit(finish))
        thread.shutdown(wait=False)
        await asyncio.shield(finished)


@asynccontextmanager
async def entered(make: Callable[[], AbstractContextManager[T]]) -> AsyncIterator[T]:
    stack = ExitStack()
    async with own_thread(finish=stack.close) as thread:
        yield await in_thread(lambda: stack.enter_context(make()), thread)


class Wrapper(ABC, Generic[S]):
    @abstractmethod
    def _blocking(self) -> S:
        """The object behind it. Getting it may block too."""


def awaited(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[Wrapper[Any], P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda: method(self._blocking(), *args, **kwargs))

    return call


def awaited_function(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda: function(*args, **kwargs))

    return call


def iterated(
    method: Callable[Concatenate[S, P], Iterator[T]],
) -> Callable[Concatenate[Wrapper[Any], P], AsyncIterator[T]]:
    @wraps(method)
    async def call(self: Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items: Iterator[T] = iter(())
        async with own_thread(finish=lambda: getattr(items, "close", tuple)()) as thread:
            items = await in_thread(lambda: method(self._blocking(), *args, **kwargs), thread)
            while some := await in_thread(lambda: list(islice(items, _ITEMS_PER_HOP)), thread):
                for item in some:
                    yield item

    return call
