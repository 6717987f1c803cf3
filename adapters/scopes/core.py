"""The parts of a ledger, limited to a scope: its histories, its lists, its log and its commands."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from ...domain.aggregate import Aggregate
from ...domain.errors import DamagedLog
from ...domain.events import Recorded
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.names import MAX_NAME_LENGTH
from ...domain.scope import Scope
from ...scheduler.runtime import Runtime
from ...scheduler.writing.unit_of_work import UnitOfWork
from ...scheduler.writing.writer import Command
from ..audit.log import Log
from ..ledger.core import Core
from ..sql.dialects.database import Database
from .visibility import Visibility

T = TypeVar("T")


class ScopedCore(Core):
    """For one request. It has the state of `whole`, and opens nothing."""

    scope: Scope

    def __init__(self, whole: Core, scope: Scope) -> None:
        self._whole, self.scope = whole, scope
        self._visibility, self._flows_met = Visibility(scope, self._find), set[str]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    @property
    def runtime(self) -> Runtime:
        return self._whole.runtime

    def limited(self, command: Command[T]) -> Command[T]:
        def run(work: UnitOfWork) -> T:
            work.scope = self.scope
            try:
                return command(work)
            finally:
                work.scope = None  # Other users' commands share the unit of work.

        return run

    def log(self) -> Log:
        return _ScopedLog(self.store.database, self.scope)

    def history(self, kind: type[Aggregate], id: str) -> list[Recorded]:
        if kind is ExecutionState:
            return self._execution_history(id)
        if kind is FlowState:
            return self._visibility.of_flow(id, super().history(kind, id)) if self.shows_flow(id) else []
        return self._visibility.shared(super().history(kind, id))

    def flow_names(self) -> list[str]:
        return self._flow_names

    def shows_flow(self, name: str) -> bool:
        """Also that of an archived execution which this request has read."""
        return name in self._flows_met or self.lists_flow(name)

    def lists_flow(self, name: str) -> bool:
        """A scope of labels alone has the flows that it has executions of. The others may be one tenant's own."""
        if self.scope.flows is not None:
            return self.scope.has_flow(name)
        is_name = name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH
        return is_name and bool(self.finder.page({"flow": name}, 1, None, oldest_first=False))

    @cached_property
    def _flow_names(self) -> list[str]:
        if self.scope.flows is not None:
            return list(filter(self.scope.has_flow, super().flow_names()))
        self._flows_met.update(names := {count.flow for count in self.finder.counts(None)})
        return sorted(names)

    def _execution_history(self, id: str) -> list[Recorded]:
        try:
            history = self._visibility.of_execution(super().history(ExecutionState, id))
        except DamagedLog:
            if (stand_in := self._find(id)) and self.scope.has(stand_in):
                raise
            return []
        self._flows_met.update(vars(each.event)["flow"] for each in history[:1])
        return history

    def _find(self, id: str) -> ExecutionState | None:
        return self._whole.rehearse(lambda work: work.find_execution(id))


class _ScopedLog(Log):
    """It looks executions up in its own snapshot, so that a download needs no second connection."""

    def __init__(self, database: Database, scope: Scope) -> None:
        super().__init__(database)
        self._visibility = Visibility(
            scope, lambda id: ExecutionState.fold(None, self.history(ExecutionState.prefix + id))
        )

    def executions(self, *arguments: Any, **options: Any) -> Iterator[list[Recorded]]:
        return filter(None, map(self._visibility.of_execution, super().executions(*arguments, **options)))

    def visible(self, records: Iterable[Recorded]) -> Iterable[Recorded]:
        return self._visibility.own(records)
