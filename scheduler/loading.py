"""What a unit of work needs of the store to load executions."""

from typing import Protocol

from ..domain.errors import DamagedLog
from ..domain.execution import ExecutionState


class ExecutionReader(Protocol):
    def stand_in(self, stream: str, error: DamagedLog) -> ExecutionState | None:
        """For an execution that cannot be read. None if it is not listed either."""

    def set_aside(self, flow: str, after: int, limit: int) -> list[tuple[int, str]]:
        """Positions and ids of the flow's unfinished executions that are set aside, in order."""


class HasHistories(Protocol):
    @property
    def histories(self) -> ExecutionReader: ...
