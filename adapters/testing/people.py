"""Plays the programs and people that use a ledger, and checks that each request is met or refused as it should be."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from ...domain import events as e
from ...domain.enums import LIVE, Status
from ...domain.errors import NotAllowed
from ...domain.execution import repairs, requests, waiting
from ...domain.execution import starts as start_rules
from ...domain.execution.owed_decisions import record_decisions
from ...domain.execution.repairs import Asking, Repair
from ...domain.execution.shares import update_shares
from ...domain.flow import requests as flow_requests
from ...domain.flow.definition import Definition
from ...domain.flow.state import FlowState
from ...domain.policy.model import Policy
from . import stand_ins
from .deploys import Deploys, EditKind
from .oracle import require
from .oracle.renames import new_names
from .oracle.waits import may_take_signal
from .world import World

_PERSON = "ops"
_NOT_AS_ASKED = "What was granted is not what was asked for."
_AS_IT_STANDS = Repair()


class People:
    def __init__(self, world: World) -> None:
        self._world, self._name, self._started = world, world.scenario.name, 0
        self.deploys = Deploys()
        self.flow = self.create(self._name, world.scenario.definition)
        if any(step.calls for step in world.scenario.definition.steps):
            self.create(stand_ins.CHILD_FLOW, stand_ins.CHILD)

    def create(self, name: str, definition: Definition) -> FlowState:
        with self._world.commit(_PERSON):
            flow_requests.save(self._world, name, definition, stand_ins.settings(0), 0)
        return self._world.flow(name)

    # Executions

    def start(self, tenant: str = "a", own_labels: dict[str, str] | None = None) -> str | None:
        """Starts one, and delivers the request a second time."""
        id, inputs, (label, _, rate_label) = (
            self._next_id(),
            self._world.scenario.inputs,
            self.flow.policy.labels_counted_by,
        )
        labels = {name: tenant for name in (stand_ins.LABEL, label, rate_label) if name} | (own_labels or {})
        input = inputs[self._started % len(inputs)]
        deleted = self._world.oracle.flows[self._name].deleted

        def command() -> None:
            start_rules.start(self._world, self.flow, [(id, input)], labels)

        for already in (False, True):
            self._request("A start", command, allowed=not deleted, records=None if already else e.ExecutionStarted)
        self._started += not deleted
        return None if deleted else id

    def rerun(self, id: str, repair: Repair = _AS_IT_STANDS, pace: timedelta | None = None) -> None:
        world, execution = self._world, self._world.executions[id]
        before = execution.input
        answer = self._ask(
            "A manual rerun", e.ManualRerunRequested, lambda it: repairs.rerun(world, execution, repair, it), pace
        )
        is_granted = isinstance(answer, e.RerunScheduled)
        wanted = (is_granted and repair.input) or before
        require(execution.input == wanted, f"After the answer, {id} has another input than it should.")
        if isinstance(answer, e.RerunScheduled):
            asked = repair.from_step, set(repair.outputs), repair.new_keys
            require(asked == (answer.from_step, set(answer.given or ()), bool(answer.new_keys)), _NOT_AS_ASKED)

    def replay(self, id: str, repair: Repair, pace: timedelta | None) -> str | None:
        world, execution, new_id = self._world, self._world.executions[id], self._next_id()
        answer = self._ask(
            "A replay", e.ReplayRequested, lambda it: repairs.replay(world, execution, repair, it, new_id), pace
        )
        if not isinstance(answer, e.ReplayGranted):
            return None
        self._started += 1
        given = answer.from_step, world.executions[new_id].input
        require(given == (repair.from_step, repair.input or execution.input), _NOT_AS_ASKED)
        return new_id

    def undo(self, id: str) -> None:
        self._ask("Undoing", e.UndoRequested, lambda it: repairs.undo(self._world, self._world.executions[id], it))

    def signal(self, id: str, name: str) -> None:
        """Sends it by either name of a renamed step, and then again with the same key."""
        world, model = self._world, self._world.oracle.models[id]
        step = next((old for old, new in new_names(model).items() if new == name), name)
        sent, allowed = waiting.Sent(name, b"{}", key=str(len(world.log))), may_take_signal(model, step)
        for already in (False, True):
            self._request(
                f"A signal to {id}",
                lambda: waiting.send(world, world.executions[id], sent),
                allowed,
                records=None if already else e.SignalReceived,
            )
        require(not allowed or model.signals[-1][0] == step, f'The signal "{name}" did not reach its step, "{step}".')

    def cancel(self, id: str) -> None:
        world, model = self._world, self._world.oracle.models[id]
        already = model.status in (Status.CANCELLED, Status.UNDONE) or model.closing is not None
        self._request(
            f"Cancelling {id}",
            lambda: requests.cancel(world, world.executions[id]),
            allowed=already or model.status in LIVE,
            records=None if already or model.undoing else e.CancelRequested,
        )

    def resolve(self, id: str) -> None:
        world, status = self._world, self._world.oracle.models[id].status
        self._request(
            f"Resolving {id}",
            lambda: requests.resolve(world, world.executions[id]),
            allowed=status in (Status.FAILED, Status.PARTIAL, Status.SCHEDULED, Status.RESOLVED),
            records=None if status is Status.RESOLVED else e.ExecutionResolved,
        )

    def purge(self, id: str) -> None:
        world = self._world
        holders = [id]
        for each in world.executions.values():  # Oldest first, so each comes after the one that it has its input from.
            holders += [each.id] if (each.origin.handles or each.origin.parent) in holders else []
        models = [world.oracle.models[each] for each in holders]
        is_kept = any(model.is_kept(world.now) and world.executions[model.id].has_payloads for model in models)
        allowed = not (is_kept or any(model.mid_attempt for model in models))
        self._request(
            f"Purging {id}",
            lambda: requests.purge(world, world.executions[id]),
            allowed=allowed,
            records=None if all(model.purged for model in models) else e.ExecutionPurged,
        )
        kept = [each for each in holders if allowed and world.executions[each].input is not None]
        require(not kept, f"{id} was purged, and a copy of its input remains.")

    def _next_id(self) -> str:
        return f"{self._name[:20]}-{self._started + 1}"

    def _ask(
        self,
        what: str,
        request: type[e.Request],
        command: Callable[[Asking], e.Decision],
        pace: timedelta | None = None,
    ) -> e.Decision:
        """Asks, and asks again as a caller does that lost the reply."""
        asking = Asking(None, str(len(self._world.log)), self._world.now + pace if pace else None)
        answers: list[e.Decision] = []
        for records in (request, None):
            self._request(what, lambda: answers.append(command(asking)), allowed=True, records=records)
        require(answers[0] == answers[1], f"{what} was asked for twice, and got two answers.")
        return answers[0]

    def _request(self, what: str, command: Callable[[], object], allowed: bool, records: type[e.Event] | None) -> None:
        refused = True
        with self._world.commit(_PERSON) as recorded, suppress(NotAllowed):
            command()
            refused = False
        require(refused != allowed, f"{what} should have been {'accepted' if allowed else 'refused'}.")
        if allowed and records:
            require(any(type(each.event) is records for each in recorded), f"{what} is not on record.")
        else:
            require(not recorded, f"{what} was refused or already met, and changed something all the same.")

    # Flows

    def edit(self, kind: EditKind, place: int, reviewed: bool) -> None:
        world, current = self._world, self.flow.current
        settings = stand_ins.settings(current.number) if kind == "config" else current.settings
        definition = self.deploys.edited(self.flow, kind, place)
        if definition is None or settings is None:
            return
        if not self._may_change(kind in ("trigger", "add") or definition == current.definition):
            return
        self._change(self.flow, lambda: flow_requests.save(world, self._name, definition, settings, current.number))
        self._review(self.flow, reviewed)

    def set_policy(self, policy: Policy, reviewed: bool) -> None:
        world = self._world
        if not self._may_change(world.scenario.changes_to is not None or policy == world.scenario.policy):
            return
        self._change(self.flow, lambda: flow_requests.set_policy(world, self.flow, policy))
        self._review(self.flow, reviewed)

    def switch(self, flow: FlowState, on: bool) -> None:
        self._change(flow, lambda: flow_requests.switch(self._world, flow, on))
        model = self._world.oracle.flows[flow.id]
        require(model.deleted or on == (model.off_since is None), "The switch did not move.")

    def pause_flow(self, flow: FlowState, paused: bool) -> None:
        self._change(flow, lambda: flow_requests.pause_flow(self._world, flow, paused))
        model = self._world.oracle.flows[flow.id]
        require(model.deleted or model.paused == paused, "The flow's pause did not move.")

    def delete(self, flow: FlowState, reviewed: bool) -> None:
        self._change(flow, lambda: flow_requests.delete(self._world, flow))
        require(self._world.oracle.flows[flow.id].deleted, "The flow was not deleted.")
        self._review(flow, reviewed)

    def pause(self, paused: bool) -> None:
        with self._world.commit(_PERSON):
            flow_requests.pause(self._world, paused)
        require(self._world.oracle.paused == paused, "The pause did not move.")

    def _may_change(self, invariants_still_apply: bool) -> bool:
        if not (invariants_still_apply or self._world.scenario.stays_as_written):
            self._world.as_written = False
        return invariants_still_apply or not self._world.as_written

    def _change(self, flow: FlowState, command: Callable[[], object]) -> None:
        deleted = self._world.oracle.flows[flow.id].deleted
        with self._world.commit(_PERSON) as recorded, suppress(*([NotAllowed] if deleted else [])):
            command()
        require(not (deleted and recorded), "A deleted flow was changed.")

    def _review(self, flow: FlowState, reviewed: bool) -> None:
        """The scheduler's pass over what is pending. Left out, as by a crash, the claim must catch it all."""
        world = self._world
        own = [each for each in world.executions.values() if each.flow == flow.id]
        for execution in own if reviewed or flow.policy.concurrency.orders_by_label else ():
            with world.commit(_PERSON):  # Where each label has a line, workers claim nothing before this is done.
                update_shares(world, execution, flow)
        for execution in own if reviewed else ():
            with world.commit(_PERSON):
                record_decisions(world, execution, flow)
            world.oracle.check_settled(world.oracle.models[execution.id], world.now)
