"""How much of a thread an attempt of each flow needs, so that a worker claims only what it can start soon.

A flow whose slowest sync step takes `SOON_SECONDS` or more needs a whole thread for each claim. One whose
steps take a thousandth of that gets a thousand claims to a thread, which is what lets them share commits.
"""

SOON_SECONDS = 0.1
"""About the longest that a claimed step waits for a thread. Lower leaves threads idle during commits."""

_SMOOTHING = 8


class ThreadShares:
    def __init__(self) -> None:
        self._shares: dict[str, float] = {}

    def of(self, flow: str) -> float:
        """A flow counts as slow until it has shown otherwise."""
        return self._shares.get(flow, 1.0)

    def learn(self, flow: str, slowest_step_seconds: float) -> None:
        share = self.of(flow)
        self._shares[flow] = share + (share_for(slowest_step_seconds) - share) / _SMOOTHING


def share_for(seconds: float) -> float:
    return min(seconds / SOON_SECONDS, 1.0)
