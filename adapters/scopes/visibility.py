"""Which events a scope shows, and with what left out. Sentences are made from events, so they follow."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from ...domain import events as e
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.scope import Scope

HIDDEN = "(outside your scope)"
"""In place of an execution's id, or a flow's name."""

_SOMEONE = "someone else"

ID_FIELDS = frozenset(
    {"along_with", "behind", "execution", "handler_execution", "handles", "parent", "replaced_by", "replay", "replays"}
)
"""The fields by which an event names another execution."""

SHARED_EVENTS = (
    *(e.FlowDefined, e.FlowSwitchedOff, e.FlowSwitchedOn, e.FlowPaused, e.FlowResumed, e.FlowDeleted),
    *(e.BreakerOpened, e.BreakerClosed, e.WorkersPaused, e.WorkersResumed),
)
"""Of the ledger, and of a flow that others share: those that explain what happens to an execution."""

_REMEMBERED = 10_000


class Visibility:
    """For one request, since it remembers who is in the scope."""

    def __init__(self, scope: Scope, find: Callable[[str], ExecutionState | None]) -> None:
        self._scope = scope

        @lru_cache(_REMEMBERED)
        def has(id: str) -> bool:
            return (execution := find(id)) is not None and scope.has(execution)

        self._has = has

    def of_execution(self, history: list[e.Recorded]) -> list[e.Recorded]:
        """All of it or none, by the labels that it has now."""
        execution = ExecutionState.fold(None, history)
        return list(map(self._redacted, history)) if execution and self._scope.has(execution) else []

    def of_flow(self, name: str, history: list[e.Recorded]) -> list[e.Recorded]:
        return history if self._scope.owns_flow(name) else self.shared(history)

    def shared(self, history: list[e.Recorded]) -> list[e.Recorded]:
        return [_anonymous(self._redacted(each)) for each in history if isinstance(each.event, SHARED_EVENTS)]

    def own(self, records: Iterable[e.Recorded]) -> Iterator[e.Recorded]:
        """Those of its executions, and of the flows that it shares with nobody."""
        for each in records:
            id, flow = ExecutionState.id_in(each.originator_id), FlowState.id_in(each.originator_id)
            if (id and self._has(id)) or (flow and self._scope.owns_flow(flow)):
                yield self._redacted(each)

    def _redacted(self, recorded: e.Recorded) -> e.Recorded:
        event, facts = recorded.event, vars(recorded.event)
        hidden: dict[str, Any] = {
            name: HIDDEN for name in ID_FIELDS & facts.keys() if facts[name] and not self._has(facts[name])
        }
        if "behind" in hidden:
            hidden["behind_status"] = None
        if chain := facts.get("handler_chain"):
            hidden["handler_chain"] = tuple(flow if self._scope.has_flow(flow) else HIDDEN for flow in chain)
        if isinstance(event, e.ActRefused) and event.cause.startswith(("Its child ", "Its error handler ")):
            hidden["cause"] = "A child or an error handler of it could not be purged."
        return recorded._replace(event=event.model_copy(update=hidden)) if hidden else recorded


def _anonymous(recorded: e.Recorded) -> e.Recorded:
    """Without its actor, note, config and scheduled input, any of which may be another tenant's."""
    if not isinstance(event := recorded.event, e.FlowDefined):
        return recorded._replace(by=_SOMEONE, payload=None)
    if schedule := event.definition.schedule:
        definition = event.definition.model_copy(update={"schedule": schedule.model_copy(update={"input": None})})
        event = event.model_copy(update={"definition": definition})
    return recorded._replace(event=event, by=_SOMEONE, payload=b"{}")
