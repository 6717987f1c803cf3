"""`Engine`'s methods, to await."""

from collections.abc import Callable

from ..engine import Engine
from .bridge import Wrapper, awaited


class AsyncEngine(Wrapper[Engine]):
    """An `Engine`, to await."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine

    def _blocking(self) -> Engine:
        return self._engine()

    claim = awaited(Engine.claim)
    report = awaited(Engine.report)
    parallel_jobs = awaited(Engine.parallel_jobs)
    heartbeat = awaited(Engine.heartbeat)
    hand_back = awaited(Engine.hand_back)
