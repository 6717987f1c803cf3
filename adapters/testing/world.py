"""A ledger in memory, in which every event goes past the oracle and every commit past the invariants."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import cycle

from ...domain.aggregate import Aggregate
from ...domain.enums import LIVE, Edit, Reason
from ...domain.events import Decision, Event, FlowEdited, Recorded, RerunScheduled
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState, LedgerState
from ...domain.policy.rate import RatePlaces
from ...domain.work import BreakerState, Work
from .invariant_checker import InvariantChecker
from .oracle import require
from .oracle.log_checker import LogChecker
from .scenario import Place, Scenario

START = datetime(2027, 1, 4, 13, 0, tzinfo=UTC)

_MOST_EVENTS_IN_A_COMMIT = 10_000


class World(Work):
    def __init__(self, scenario: Scenario, keeps_histories: bool = False) -> None:
        self.scenario, self.now, self.by = scenario, START, ""
        self.log: list[Recorded] = []
        self.oracle = LogChecker()
        self.executions: dict[str, ExecutionState] = {}
        self.states: Counter[str] = Counter()  # How often an execution came into each.
        self.reasons: Counter[str] = Counter()
        self.highest_rerun = 0
        self.as_written = True  # The flow and policy are still ones that the user's invariants speak of.
        self.woken_batches: dict[str, str] = {}  # Those of which a child has come to rest, with their parents.
        self.draws: Iterator[float] = cycle((0.5, 1.0, 0.0, 0.125, 0.875))
        self.invariants = InvariantChecker(scenario) if scenario.checks or keeps_histories else None
        self.reached: set[Place] = set()  # By an enumerated error.
        self.was_cut_short = False  # An enumerated run left a budget unspent.
        self._flows: dict[str, FlowState] = {}
        self._ledger = LedgerState("")
        self._breaker_states: dict[str, BreakerState] = {}
        self._rate_places = RatePlaces()
        self._recorded: list[Recorded] = []
        self._touched: dict[str, ExecutionState] = {}

    def record(self, aggregate: Aggregate, event: Event, payload: bytes | None = None) -> None:
        position = len(self.log) + 1
        recorded = Recorded(aggregate.stream, aggregate.version + 1, position, self.now, self.by, event, payload)
        self.log.append(recorded)
        self._recorded.append(recorded)
        require(len(self._recorded) < _MOST_EVENTS_IN_A_COMMIT, "One commit records events without end.")
        self.oracle.see(recorded)
        status = getattr(aggregate, "status", None)
        if self.invariants and self.as_written and isinstance(aggregate, ExecutionState):
            self.invariants.see(aggregate, recorded)
        aggregate.apply(recorded)
        if isinstance(aggregate, FlowState):
            self._flows[aggregate.id] = aggregate
            if self.invariants and isinstance(event, FlowEdited) and Edit.STRUCTURE in event.edits:
                self.invariants.is_altered = True
        elif isinstance(aggregate, ExecutionState):
            self.executions[aggregate.id] = self._touched[aggregate.id] = aggregate
            self._observe(aggregate, recorded, moved=aggregate.status is not status)

    def _observe(self, execution: ExecutionState, recorded: Recorded, moved: bool) -> None:
        event, scenario = recorded.event, self.scenario
        if moved:
            self.states[execution.status.value] += 1
            if execution.origin.batch and execution.status not in LIVE:
                self.woken_batches[execution.origin.batch] = execution.origin.parent or ""
        if isinstance(event, Decision):
            self.reasons[event.reason.value] += 1
        if execution.flow != scenario.name:
            return
        is_rerun = isinstance(event, RerunScheduled) and event.reason is Reason.RETRYABLE_ERROR
        if is_rerun and self._flows[scenario.name].policy == scenario.policy:
            self.highest_rerun = max(self.highest_rerun, getattr(event, "number", 0))

    def find_execution(self, id: str) -> ExecutionState | None:
        return self.executions.get(id)

    def find_flow(self, name: str) -> FlowState | None:
        return self._flows.get(name)

    def flow_names(self) -> Iterable[str]:
        return self._flows

    def ledger(self) -> LedgerState:
        return self._ledger

    def breaker_state(self, flow: str) -> BreakerState:
        return self._breaker_states.setdefault(flow, BreakerState())

    def rate_free_at(self, key: str, limit: int) -> datetime | None:
        return self._rate_places.next_free_at(key, limit)

    def take_rate_place(self, key: str, until: datetime) -> int:
        return self._rate_places.take(key, until)

    def draw(self) -> float:
        return next(self.draws)

    def new_token(self) -> str:
        return f"c{len(self.log)}"

    @contextmanager
    def commit(self, by: str) -> Iterator[list[Recorded]]:
        """Yields the list that the commit's events go into."""
        self.by, self._recorded, self._touched = by, [], {}
        yield self._recorded
        self.oracle.check_commit()
        for execution in self._touched.values():
            self._check_state(execution)
        if self.invariants and self.as_written:
            for execution in self._touched.values():
                self.invariants.see_commit(execution, self.now)
            self.invariants.check(self._touched.values())

    def show_all(self) -> None:
        """To the invariants, which in a long run see only some of the commits."""
        if self.invariants and self.as_written:
            self.invariants.check(self.executions.values(), is_last=True)

    def _check_state(self, execution: ExecutionState) -> None:
        model, pending = self.oracle.models[execution.id], execution.pending
        if model.undecided or model.asked or model.closing or model.owes_undo:
            self.oracle.check_settled(model, self.now)
        require(execution.status is model.status, f"{model.id} is {execution.status}, and should be {model.status}.")
        agrees = (pending and (pending.kind, pending.due_at)) == (model.upcoming and model.upcoming[:2])
        require(agrees, f"What is pending for {model.id} is not what was decided.")
