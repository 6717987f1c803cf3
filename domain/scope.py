"""The part of a ledger that one user sees and changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .execution.state import ExecutionState


@dataclass(frozen=True)
class Scope:
    """The executions of any of these flows that have all of these labels. None sets no limit."""

    flows: frozenset[str] | None = None
    labels: Mapping[str, str] | None = field(default=None, hash=False)

    def has_flow(self, name: str) -> bool:
        return self.flows is None or name in self.flows

    def has(self, execution: ExecutionState) -> bool:
        return self.has_flow(execution.flow) and (self.labels or {}).items() <= (execution.labels or {}).items()

    def owns_flow(self, name: str) -> bool:
        """Whether all of its executions are in the scope, so that what is done to the flow touches no others."""
        return not self.labels and self.has_flow(name)
