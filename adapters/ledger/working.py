"""Running the work that is due."""

import math
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

from ...domain.errors import InvalidArgument, WaitTimeout
from ...domain.execution import ExecutionState
from ...domain.times import seconds_or_duration
from ...domain.vocabulary import LIVE
from ...projections.views import Execution
from ...scheduler.loop import Shift
from .reading import Reading

DEFAULT_CONCURRENCY = 256
"""Attempts at once in one process. Higher overlaps more slow calls and batches more; each sync step that
is blocked holds a thread."""

DEFAULT_GRACE_SECONDS = 20.0
"""Below the 30 seconds that orchestrators commonly allow between SIGTERM and SIGKILL."""

_WAIT_POLL_SECONDS = 0.1


class Working(Reading):
    def drain(self, concurrency: int = DEFAULT_CONCURRENCY, *, stop: threading.Event | None = None) -> None:
        """Works until nothing is running or due. It never sleeps until a future due time.

        It waits for other workers' attempts, and recovers them if their leases run out. Setting `stop`
        ends it early, as Ctrl-C would; it is also set when the drain ends.
        """
        self._node.loop.drain(_checked_concurrency(concurrency), stop or threading.Event())

    def worker(
        self, concurrency: int = DEFAULT_CONCURRENCY, grace: float | timedelta | str = DEFAULT_GRACE_SECONDS
    ) -> AbstractContextManager[Shift]:
        """Works in the background for the length of a `with` block.

        On exit, steps under way get `grace` to finish, and their attempts are handed back with nothing spent.
        """
        seconds = seconds_or_duration(grace).total_seconds()
        return self._node.loop.shift(Shift(_checked_concurrency(concurrency), seconds, drains=False))

    def wait(self, id: str, timeout: float | None = None) -> Execution:
        """Blocks until nothing more happens to it without a person; `TimeoutError` after `timeout` seconds."""
        give_up_at = time.monotonic() + (math.inf if timeout is None else timeout)
        moved, pause = threading.Event(), 0.01
        with self._watching(id, moved):
            while True:
                moved.clear()
                execution = self.get(id)
                if execution.status not in LIVE:
                    return execution
                if (left := give_up_at - time.monotonic()) <= 0:
                    raise WaitTimeout(
                        f"{id!r} is still {execution.status} after {timeout} s. `why` says what it awaits."
                    )
                pause = min(pause * 2, _WAIT_POLL_SECONDS)
                moved.wait(min(pause, left))

    def _watching(self, id: str, moved: threading.Event) -> AbstractContextManager[None]:
        """Another process's commits are found by polling; this one's set `moved` at once."""
        node = self._own_node
        return node.watching(f"{ExecutionState.prefix}{id}", moved) if node else nullcontext()


def _checked_concurrency(concurrency: int) -> int:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InvalidArgument(f"concurrency must be a whole number of at least 1, got {concurrency!r}.")
    return concurrency
