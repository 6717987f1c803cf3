"""What a unit of work needs of the store to load aggregates."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..domain.aggregate import Aggregate
from ..domain.execution import ExecutionState
from ..domain.progress import Visit
from .changes import Head


class Loaded(NamedTuple):
    states: dict[str, Aggregate | None]  # None for a stream that does not exist.
    unreadable: dict[str, Exception]  # Such an execution has a stand-in among the states, if it is listed.
    anchors: list[Head]  # The newest event that was read, if any was.


class AggregateReader(Protocol):
    def load(self, kind: type[Aggregate], streams: Sequence[str], bounded: bool) -> Loaded:
        """If `bounded`, it leaves out streams past a limit of events and bytes, though never all of them."""

    def read_outputs(self, execution: ExecutionState, visit: Visit) -> None:
        """Of the items of an unfinished loop that `load` did not read."""

    def set_aside(self, flow: str, after: int, limit: int) -> list[tuple[int, str]]:
        """Positions and ids of the flow's unfinished executions that are set aside, in order."""


class HasHistories(Protocol):
    @property
    def histories(self) -> AggregateReader: ...
