"""A unit of work that keeps nothing, so that a dry run goes through the very code of a real one."""

from collections.abc import Iterable

from ...domain.aggregate import Aggregate
from ...domain.events import Event, Recorded
from ...domain.execution import ExecutionState
from ...domain.flow import FlowState, LedgerState
from ...domain.work import Gauge, Work
from ..sql.store import SqlStore


class Rehearsal(Work):
    """It knows the executions that it is given, as they are now, and takes no lock."""

    def __init__(self, store: SqlStore, ids: list[str]) -> None:
        self.now, self.by, self._store = store.now(), "", store
        self._flows: dict[str, FlowState | None] = {}
        self._executions = store.states(ExecutionState, ids)

    def record(self, aggregate: Aggregate, event: Event, payload: bytes | None = None) -> None:
        aggregate.apply(Recorded(aggregate.stream, aggregate.version + 1, 0, self.now, self.by, event, payload))

    def find_execution(self, id: str) -> ExecutionState | None:
        return self._executions.get(id)

    def find_flow(self, name: str) -> FlowState | None:
        if name not in self._flows:
            self._flows[name] = self._store.application.state(FlowState, name)
        return self._flows[name]

    def flow_names(self) -> Iterable[str]:
        return self._store.flow_names()

    def ledger(self) -> LedgerState:
        return self._store.application.state(LedgerState, "") or LedgerState("")

    def gauge(self, flow: str) -> Gauge:
        return Gauge()

    def draw(self) -> float:
        return 0
