"""The database server's time, kept from the replies that it sends anyway, so that asking costs no round trip."""

import math
import time

_TRUSTED_SECONDS = 600.0  # Two clocks that drift by 50 ppm part by 30 ms in this time.
_SUSPENDED_SECONDS = 0.1


class ServerClock:
    def __init__(self) -> None:
        self._offset = -math.inf  # From this machine's monotonic clock.
        self._heard_at, self._wall_offset = -math.inf, 0.0

    def note(self, server_time: float, sent_at: float) -> None:
        """The server read its clock between `sent_at` and now. What was known stands while it fits that."""
        self._heard_at = now = time.monotonic()
        self._wall_offset = time.time() - now
        least, most = server_time - now, server_time - sent_at
        self._offset = self._offset if least <= self._offset <= most else least

    def read(self) -> float | None:
        """None when it must be asked. The monotonic clock stands still while a machine is suspended."""
        now = time.monotonic()
        was_suspended = abs(time.time() - now - self._wall_offset) > _SUSPENDED_SECONDS
        return None if was_suspended or now - self._heard_at > _TRUSTED_SECONDS else now + self._offset
