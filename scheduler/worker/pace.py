"""Under a steady stream of work, leaves it to as few workers as can keep up.

A commit costs nearly the same for one execution as for fifty. Sixteen workers that each took what had just come in
would make eight times the commits of two. So workers are ranked, and each leaves due work to those before it for a
moment longer than they do. Work waits more than the least only when they are full, or lack its code.
"""

import time

LEAST_SECONDS, SECONDS_PER_RANK, MOST_SECONDS = 0.02, 0.05, 0.15
_BUSY_EVENTS_PER_SECOND = 1500
_SHORTEST_SAMPLE_SECONDS = 0.05


class Pace:
    deference = 0.0
    """How long work must have been due before this worker takes it."""

    def __init__(self) -> None:
        self._position, self._seen_at = 0, 0.0

    def note(self, position: int, rank: int) -> None:
        """`position` is the log's."""
        now = time.monotonic()
        if (seconds := now - self._seen_at) >= _SHORTEST_SAMPLE_SECONDS:
            is_busy = self._seen_at and position - self._position > _BUSY_EVENTS_PER_SECOND * seconds
            self.deference = min(LEAST_SECONDS + rank * SECONDS_PER_RANK, MOST_SECONDS) if is_busy else 0.0
            self._position, self._seen_at = position, now
