"""Defining flows, and acting on them."""

from collections.abc import Callable
from functools import partial

from ...domain import flow_requests
from ...domain.errors import InvalidArgument
from ...domain.flow import FlowState
from ...domain.names import checked_name
from ...domain.policy import Policy
from ...scheduler.batch import Batch
from ...scheduler.chores import review_piece
from ...scheduler.classify import Classifier
from ...scheduler.flows import Flow, StepCode, StepFunction, checked_policy
from .core import Core


class Flows(Core):
    def register(self, flow: Flow) -> None:
        """Binds the flow's code in this process. A definition that is new is recorded as an edit.

        The flow takes no more steps after this. If its config or options are changed, register it again.
        """
        definition = _checked_flow(flow).definition(self.default_policy)
        for step in definition.steps:
            if step.name in flow.code:
                flow.code[step.name].check_annotations(step.background)
        node = self._node
        node.presence.register(flow.name, definition, flow.settings(), dict(flow.code), node.presence.id)
        self._codebook.watch(flow)
        self._finish_review(flow.name, node.presence.id)
        node.look_afresh()

    def step_type(self, name: str) -> Callable[[StepFunction], StepFunction]:
        """Registers a function as a step type, for flows that are saved as data to `use`."""

        def register(function: StepFunction) -> StepFunction:
            code = StepCode(function)
            code.check_annotations()
            self._node.presence.register_step_type(checked_name(name, "A step type's name"), code)
            self._node.look_afresh()
            return function

        return register

    def save_flow(self, flow: Flow, expected_version: int, by: str | None = None) -> int:
        """Stores a flow made of step types and delays, and returns its version. Workers need no restart.

        `expected_version` is the version that was edited, or 0 for a new flow; any other is a `Conflict`.
        """
        if _checked_flow(flow).code:
            raise InvalidArgument(f"Flow {flow.name!r} has functions, which cannot be saved. Register it instead.")
        definition, settings = flow.definition(self.default_policy), flow.settings()
        version = self._write(
            lambda batch: flow_requests.save(batch, flow.name, definition, settings, expected_version), by
        )
        self._finish_review(flow.name, by)
        return version

    def add_classifier(self, classifier: Classifier) -> None:
        """Adds a function from an exception to a `StepError`, or None. It is asked before the built-in rules."""
        self._hooks.classifiers.append(classifier)

    def set_policy(
        self, flow_name: str, policy: Policy, by: str | None = None, *, expected_version: int | None = None
    ) -> None:
        """It stands until the code's own policy changes. Pending reruns that it would not grant are called off."""
        checked_policy(policy)

        def command(batch: Batch, flow: FlowState) -> None:
            flow_requests.check_version(flow.id, flow.current.number, expected_version)
            flow_requests.set_policy(batch, flow, policy)

        self._act_on_flow(flow_name, command, by)

    def switch_off(self, flow_name: str, by: str | None = None) -> None:
        """New executions stay queued, and automatic reruns are held or dropped, as the policy says."""
        self._act_on_flow(flow_name, partial(flow_requests.switch, on=False), by)

    def switch_on(self, flow_name: str, by: str | None = None) -> None:
        self._act_on_flow(flow_name, partial(flow_requests.switch, on=True), by)

    def delete_flow(self, flow_name: str, by: str | None = None) -> None:
        """Calls its pending reruns and queued executions off, for good. Its history stays."""
        self._act_on_flow(flow_name, flow_requests.delete, by)

    def pause(self, by: str | None = None) -> None:
        """No worker claims anything until `resume`. Attempts under way go on."""
        self._write(lambda batch: flow_requests.pause(batch, True), by)

    def resume(self, by: str | None = None) -> None:
        self._write(lambda batch: flow_requests.pause(batch, False), by)

    def _act_on_flow(self, name: str, command: Callable[[Batch, FlowState], None], by: str | None) -> None:
        checked_name(name, "A flow's name")
        self._write(lambda batch: command(batch, batch.flow(name)), by)
        self._finish_review(name, by)

    def _finish_review(self, name: str, by: str | None) -> None:
        while self._write(lambda batch: review_piece(batch, name), by):
            pass


def _checked_flow(flow: object) -> Flow:
    if not isinstance(flow, Flow):
        raise InvalidArgument(f"Expected a Flow, got {flow!r}.")
    return flow
