"""An executor that claims in quick succession reserves and loads its next few executions along with the present one.

Those claims are then one round trip each, not four. If its steps turn slow, the reservations run out.
"""

import time

MOST_AHEAD = 7
_QUICK_SECONDS = 0.15  # Between two claims.
_QUICK_CLAIMS_FIRST = 4
_KEPT_SECONDS = 0.7  # Less than a reservation lasts.


class LookAhead:
    def __init__(self) -> None:
        self._ids: list[str] = []
        self._quick_claims = 0
        self._claimed_at = self._reserved_at = 0.0

    def size(self) -> int:
        if time.monotonic() - self._claimed_at > _QUICK_SECONDS:
            self._quick_claims = 0
        return min(max(self._quick_claims - _QUICK_CLAIMS_FIRST, 0), MOST_AHEAD)

    def next_ids(self, most: int) -> list[str]:
        return self._ids[:most] if time.monotonic() - self._reserved_at < _KEPT_SECONDS else []

    def note(self, tried: list[str], reserved: list[str], found_work: bool) -> None:
        self._claimed_at = time.monotonic()
        self._quick_claims = self._quick_claims + 1 if found_work else 0
        self._ids = reserved or [id for id in self._ids if id not in tried]
        if reserved:
            self._reserved_at = self._claimed_at
