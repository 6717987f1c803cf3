"""What a scope offers of the `Ledger`. A method that is not listed here is refused, so a new one cannot leak."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from ...domain.errors import Conflict, InvalidArgument, OutsideScope
from ...domain.execution.state import ExecutionState
from ...domain.names import checked_labels
from ...domain.policy.contradictions import handler_problem
from ...domain.policy.model import Policy
from ...domain.policy.sections import Concurrency
from ...domain.scope import Scope
from ...domain.work import unknown_flow
from ...projections.reports.what_if import WhatIf
from ...projections.views.records import Execution
from ..ledger import Ledger, core_of
from .core import ScopedCore
from .visibility import HIDDEN

_OF_EXECUTIONS = frozenset(
    {
        *("now", "read_only", "max_batch_bytes", "exported_at", "is_paused", "pauses"),
        *("get", "why", "timeline", "outlook", "plan", "list", "counts", "count_by_status", "due"),
        *("flow", "flows", "flow_names", "flow_history", "what_if", "actions", "export_csv_lines"),
        *("start", "start_many", "signal", "set_label", "rerun", "replay", "undo", "cancel", "resolve"),
        *("preserve", "release", "purge", "rerun_many", "replay_many", "undo_many", "cancel_many", "resolve_many"),
        *("preserve_many", "release_many", "purge_many"),
    }
)
"""Each reaches executions and flows only through what `ScopedCore` limits, or is guarded below."""

_OF_OWN_FLOWS = frozenset({"set_policy", "switch_on", "switch_off", "pause_flow", "resume_flow", "confirm_retention"})
"""Each takes a flow's name first, and bears on all of its executions."""

WHOLE_LEDGER = "This concerns the whole ledger, and your access is to a part of it. Ask someone who has all of it."
_SHARED_FLOW = "Your access is to executions with certain labels, and this would change a flow that others share."


class ScopedLedger:
    """Stands in for a `Ledger` during one request."""

    def __init__(self, whole: Ledger, scope: Scope) -> None:
        self._scope, self._parts = scope, ScopedCore(core_of(whole), scope)
        self._ledger = copy(whole)
        self._ledger._core = self._parts

    def refusal(self, method: str) -> str | None:
        """Why that method of the `Ledger` is not offered; None if it is."""
        if method in _OF_OWN_FLOWS:
            return _SHARED_FLOW if self._scope.labels else None
        return None if method in _OF_EXECUTIONS else WHOLE_LEDGER

    def has_page_of(self, flow: str) -> bool:
        return self._parts.lists_flow(flow)

    def __getattr__(self, method: str) -> Any:
        self._require(method)
        found = getattr(self._ledger, method)
        if method not in _OF_OWN_FLOWS:
            return found
        return lambda name, *arguments, **options: found(self._ledger.flow(name).name, *arguments, **options)

    def get(self, *arguments: Any, **options: Any) -> Execution:
        it = self._ledger.get(*arguments, **options)
        links = {name: None for name in ("parent", "handles", "handed_over_to", "replays") if vars(it)[name] == HIDDEN}
        return replace(it, replayed_as=[id for id in it.replayed_as if id != HIDDEN], **links)  # type: ignore[arg-type]

    def start(self, flow: str, input: Any, id: str | None, labels: Mapping[str, str] | None, **options: Any) -> str:
        return self._ledger.start(self._startable(flow), input, id, self._within(labels), **options)

    def start_many(
        self, flow: str, inputs: Iterable[Any], ids: Iterable[str] | None, labels: Any, **options: Any
    ) -> Iterable[str]:
        own = [*map(self._within, labels)] if isinstance(labels, list) else self._within(labels)
        return self._ledger.start_many(self._startable(flow), inputs, ids, own, **options)

    def replay(self, *arguments: Any, **options: Any) -> str:
        """A repeated request gets its first answer, whose execution may have left the scope since."""
        new_id = self._ledger.replay(*arguments, **options)
        if not self._parts.history(ExecutionState, new_id):
            raise Conflict("That new_id or command_id has been used. Use another, or leave it out.")
        return new_id

    def set_label(self, id: str, name: str, value: str | None, *arguments: Any, **options: Any) -> bool:
        self._check_label(name, value)
        return self._ledger.set_label(id, name, value, *arguments, **options)

    def set_policy(self, flow: str, policy: Policy, *arguments: Any, **options: Any) -> None:
        """It may keep the error handler that it has, and its place in a concurrency group."""
        self._require("set_policy")
        present = self._ledger.flow(flow).policy
        if problem := self._handler_problem(policy, present):
            raise InvalidArgument(f"The policy was not set: {problem}")
        _check_group(policy.concurrency, present.concurrency)
        self._ledger.set_policy(flow, policy, *arguments, **options)

    def what_if(self, flow: str, policy: Policy, *arguments: Any, **options: Any) -> WhatIf:
        if self._handler_problem(policy, self._ledger.flow(flow).policy):
            policy = policy.model_copy(update={"on_error_flow": HIDDEN})  # As one that does not exist.
        found = self._ledger.what_if(flow, policy, *arguments, **options)
        return found if self._scope.owns_flow(flow) else replace(found, erased_at_once=0)

    def _require(self, method: str) -> None:
        if refusal := self.refusal(method):
            raise OutsideScope(refusal)

    def _startable(self, flow: str) -> str:
        """Even a flow that a scope of labels has no execution of, or a new tenant could start nothing."""
        if not (self._scope.has_flow(flow) and self._exists(flow)):
            raise unknown_flow(flow, self._ledger.flow_names())
        return flow

    def _exists(self, flow: str) -> bool:
        return flow.isprintable() and self._parts.rehearse(lambda work: work.find_flow(flow)) is not None

    def _within(self, labels: Mapping[str, str] | None) -> dict[str, str]:
        for name, value in (given := checked_labels(labels) or {}).items():
            self._check_label(name, value)
        return {**given, **(self._scope.labels or {})}

    def _check_label(self, name: str, value: str | None) -> None:
        if (own := (self._scope.labels or {}).get(name)) not in (None, value):
            raise OutsideScope(f"Your access is to executions with {name}={own}, so that label cannot differ.")

    def _handler_problem(self, policy: Policy, present: Policy) -> str | None:
        handler = policy.on_error_flow
        is_kept = handler is None or (handler == present.on_error_flow and self._exists(handler))
        return None if is_kept else handler_problem(policy, None, self._ledger.flow_names())


def _check_group(limits: Concurrency, present: Concurrency) -> None:
    """Each flow of a group counts the others' attempts, so one with a higher limit would take all their places."""
    if limits.group is None:
        return
    if limits.group != present.group:
        raise OutsideScope("concurrency.group is shared across the whole ledger, so you cannot join one.")
    for name in ("attempts", "reruns", "label"):
        if getattr(limits, name) != getattr(present, name):
            raise OutsideScope(f"concurrency.{name} bears on the other flows of its group, so you cannot change it.")
