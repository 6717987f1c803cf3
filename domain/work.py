"""A unit of work: what the domain's commands need of the world, and where their events go."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from .aggregate import Aggregate
from .errors import Conflict, UnknownExecution, UnknownFlow, nearest
from .events import Event
from .execution.loops import Loop
from .execution.state import ExecutionState
from .flow.state import FlowState, LedgerState
from .scope import Scope

HOW_TO_REGISTER = " Register it first, with `ledger.register(flow)` or by starting its worker."


@dataclass
class BreakerState:
    """A breaker's working memory. Losing it only delays an opening or hastens a probe."""

    failures: int = 0
    next_at: datetime | None = None  # Of the next probe while open; of the next release after that.


class Work(ABC):
    """Commands check before they record, so one that raises has changed nothing."""

    now: datetime
    by: str
    scope: Scope | None = None  # Of the user whose command is running.

    @abstractmethod
    def record(self, aggregate: Aggregate, event: Event, payload: bytes | None = None) -> None:
        """Applies the event to the aggregate and adds it to the log."""

    @abstractmethod
    def find_execution(self, id: str) -> ExecutionState | None: ...

    @abstractmethod
    def find_flow(self, name: str) -> FlowState | None: ...

    @abstractmethod
    def flow_names(self) -> Iterable[str]: ...

    @abstractmethod
    def ledger(self) -> LedgerState: ...

    @abstractmethod
    def breaker_state(self, flow: str) -> BreakerState:
        """Changes to it are kept with the work."""

    @abstractmethod
    def draw(self) -> float:
        """A random number from 0 to 1."""

    def rate_free_at(self, key: str, limit: int) -> datetime | None:
        """When the rate's next place is free; None if that is known to be now."""
        raise NotImplementedError

    def take_rate_place(self, key: str, until: datetime) -> int:
        """Returns its number. It follows a `rate_free_at` that found it free."""
        raise NotImplementedError

    def count_at_rest(self, flow: str, rested_by: datetime) -> int:
        """Of the executions that still have payloads."""
        return 0

    def new_token(self) -> str:
        """Makes ids that nobody else has."""
        raise NotImplementedError

    def related(self, ids: Sequence[str]) -> list[ExecutionState]:
        """Others than the one that a command is about."""
        return [self.execution(id) for id in ids]

    def debounced(self, key: str) -> list[ExecutionState]:
        """Those that were started with this key and may not have begun."""
        raise NotImplementedError

    def execution(self, id: str) -> ExecutionState:
        if execution := self.find_execution(id):
            return execution
        raise unknown_execution(id)

    def reaches(self, execution: ExecutionState) -> bool:
        return self.scope is None or self.scope.has(execution)

    def find_in_scope(self, id: str) -> ExecutionState | None:
        """For an id that a user gives. To them, one outside their scope does not exist."""
        execution = self.find_execution(id) if id.isprintable() else None
        return execution if execution and self.reaches(execution) else None

    def is_taken(self, id: str) -> bool:
        """For an id that the ledger means to give to an execution of its own."""
        return self.find_execution(id) is not None

    def read_outputs(self, execution: ExecutionState, loop: Loop, visit: int) -> None:
        """Fills in the outputs of a loop's items that were not read with the execution. Raises `DamagedLog`."""
        assert not loop.has_unread_items, "only a unit of work that leaves items unread has to read them"

    def started_as(self, id: str) -> tuple[str, bytes | None] | None:
        """The flow and input that an id already has."""
        existing = self.find_execution(id)
        if existing and not self.reaches(existing):  # Whatever its flow and input, which a guess must not confirm.
            raise Conflict(f"The id {id!r} is taken. Use a new id.")
        return (existing.flow, existing.given_input) if existing else None

    def flow(self, name: str) -> FlowState:
        if flow := self.find_flow(name):
            return flow
        raise unknown_flow(name, self.flow_names())


def unknown_execution(id: str) -> UnknownExecution:
    return UnknownExecution(f"No execution has the id {id!r}. Look for it in the list of executions.")


def unknown_flow(name: str, known: Iterable[str]) -> UnknownFlow:
    return UnknownFlow(f"No flow is named {name!r}.{nearest(name, known) or HOW_TO_REGISTER}")
