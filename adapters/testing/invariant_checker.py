"""Shows the histories of one run to the invariants, after each commit."""

from collections.abc import Iterable

from ...domain.enums import LIVE
from ...domain.execution.state import ExecutionState
from .history import History, Run
from .history_builder import HistoryBuilder
from .scenario import Scenario

SHORT = 100
"""So many calls are shown after every commit. Past that, an invariant that reads them all would be too slow."""


class InvariantChecker(HistoryBuilder):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.name, scenario.step_names)
        self._across_repairs = scenario.across_repairs
        self.is_altered = False  # By a repair or an added step, after which the run as a whole is not checked.
        self._of_one = [check for check in scenario.checks if not check.invariant.of_run]
        self._of_all = [check for check in scenario.checks if check.invariant.of_run]
        self._shown_with: dict[str | None, int] = {}  # So many calls: of each execution, and of the run.

    def check(self, touched: Iterable[ExecutionState], is_last: bool = False) -> None:
        histories = [self.run.histories[each.id] for each in touched if each.id in self.run.histories]
        for history in histories:
            if history.repairs and not self._across_repairs:
                self.is_altered = True
            elif self._is_due(history.id, history) or is_last or history.status not in LIVE:
                for check in self._of_one:
                    check(history)
        if histories and not self.is_altered and (self._is_due(None, self.run) or is_last):
            for check in self._of_all:
                check(self.run)

    def _is_due(self, key: str | None, seen: History | Run) -> bool:
        if SHORT < len(seen.calls) < self._shown_with.get(key, 0) * 1.1:
            return False
        self._shown_with[key] = len(seen.calls)
        return True
