"""One execution before its flow's policy: what follows a failure, and whether a pending rerun still stands."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from ..enums import AttemptKind, Ending, Reason, Restart, Status
from ..events import (
    Decision,
    RerunNotScheduled,
    RerunScheduled,
    SlotDropped,
    shared,
)
from ..execution.failure import Failure
from ..execution.own_ids import handler_id
from ..execution.parts import Pending
from ..execution.refusals import REFUSED_WHILE, manual_refusal
from ..execution.state import ExecutionState
from ..flow.state import FlowState
from .answers import undo_facts
from .budget import Budget, Timing, is_too_late, next_retry, step_deadline

_scheduled, _not_scheduled = shared(RerunScheduled), shared(RerunNotScheduled)


def _unmet(timing: Timing) -> dict[str, Any]:
    """The facts of a rerun that is not granted, and so is never due."""
    return timing | {"due_at": None, "slot_at": timing["due_at"]}


class Case:
    def __init__(
        self, execution: ExecutionState, flow: FlowState, logic: int, handler: FlowState | None = None
    ) -> None:
        self.execution, self.flow, self.policy, self.handler = execution, flow, flow.policy, handler
        self.facts: dict[str, Any] = {"logic": logic, "flow_version": flow.current.number}
        if failure := execution.failure:
            self.facts.update(step=failure.step, error=failure.error, status=failure.status)
            if failure.ending is not Ending.ERROR:
                self.facts["ending"] = failure.ending
            if not failure.retryable:
                self.facts["retryable"] = False

    @property
    def failure(self) -> Failure:
        assert self.execution.failure is not None
        return self.execution.failure

    def after_failure(self, draw: float) -> Decision:
        failure, policy = self.failure, self.policy
        if failure.ending is Ending.LOOP_GUARD:
            ran_under = self.flow.versions[self.execution.attempts[-1].flow_version].definition
            return self.decline(Reason.LOOP_GUARD, limit=ran_under.policy.max_visits)
        if failure.ending is Ending.PASSED_OVER and policy.passed_over == "partial":
            return self.decline(Reason.STEP_RULE, Status.PARTIAL)
        if declined := self._flow_objects():
            return declined
        if failure.ending is Ending.LOST and policy.recovery.as_error is None:
            return self._recovery_objects() or self._recover()
        if failure.ending is Ending.ERROR and (by_rule := self._apply_step_rule()):
            return by_rule
        budget = Budget(policy, self.execution, failure)
        if declined := self._policy_objects(budget):
            return declined
        if (missed := budget.missed_slot()) and not self.flow.was_paused_since(budget.first_failure_at or missed):
            facts = budget.facts(budget.used + 1)
            return SlotDropped(reason=Reason.SLOT_MISSED, slot_at=missed, **self.facts, **facts)
        timing = budget.next_rerun(draw)
        if is_too_late(timing):
            return self._give_up(Reason.DEADLINE_PASSED, **_unmet(timing))
        return self.grant(
            Reason.RETRYABLE_ERROR, AttemptKind.AUTO, policy.restart, renewed=budget.renewed or None, **timing
        )

    def review(self, pending: Pending, now: datetime) -> Decision | None:
        """A pending rerun keeps its due time unless it would no longer be granted, or its deadline has passed."""
        if declined := self._flow_objects():
            return declined
        if pending.grant and pending.grant.rule:
            return self.call_off_if_late(pending, now)
        if self.failure.ending is Ending.PASSED_OVER and self.policy.passed_over == "partial":
            return self.decline(Reason.STEP_RULE, Status.PARTIAL)
        if self.failure.ending is Ending.LOST and self.policy.recovery.as_error is None:
            return self._recovery_objects() or self.call_off_if_late(pending, now)
        budget = Budget(self.policy, self.execution, self.failure)
        if declined := self._policy_objects(budget):
            return declined
        if pending.kind is AttemptKind.AUTO and (dropped := self._drop_slot_if_off(budget, pending.due_at, now)):
            return dropped
        return self.call_off_if_late(pending, now)

    def call_off_if_late(self, rerun: Pending, now: datetime) -> Decision | None:
        policy, failure, rule = self.policy, self.failure, rerun.grant and rerun.grant.rule
        decline: Callable[..., Decision]
        if rule or (failure.ending is Ending.LOST and policy.recovery.as_error is None):
            deadline, decline = step_deadline(policy, self.execution.spent, failure), self.decline
        else:
            deadline, decline = Budget(policy, self.execution, failure).deadline, self._give_up
        if deadline is None or max(now, rerun.due_at) <= deadline:
            return None
        return decline(Reason.DEADLINE_PASSED, rule=rule, slot_at=rerun.due_at, deadline=deadline)

    def _drop_slot_if_off(self, budget: Budget, slot_at: datetime, now: datetime) -> Decision | None:
        off = not self.flow.switched_on or self.flow.was_off_at(slot_at)
        if self.policy.when_switched_off != "drop" or slot_at > now or not off:
            return None
        facts = budget.facts(budget.used + 1)
        if budget.used + 1 >= budget.limit:
            return self.decline(Reason.FLOW_SWITCHED_OFF, **facts)
        due_at = budget.slot_after(slot_at)
        return SlotDropped(reason=Reason.FLOW_SWITCHED_OFF, slot_at=slot_at, due_at=due_at, **self.facts, **facts)

    def _flow_objects(self) -> Decision | None:
        if self.flow.deleted:
            return self.decline(Reason.FLOW_DELETED)
        for edit in self.policy.call_off_on:
            if self.flow.last_edit.get(edit, 0) > self.execution.attempts[-1].flow_version:
                return self.decline(Reason.FLOW_CHANGED, edit=edit)
        return None

    def _policy_objects(self, budget: Budget) -> Decision | None:
        policy, failure = self.policy, self.failure
        error = self.facts["error"] = failure.error or policy.recovery.as_error
        if policy.reruns == 0:
            return self._give_up(Reason.AUTO_DISABLED)
        if error is None or not failure.retryable or not policy.reruns_error(error, failure.status):
            return self._give_up(Reason.NOT_RETRYABLE)
        if budget.exhausted:
            switches_off = (
                policy.switch_off_when_exhausted
                and self.execution.undecided
                and self.flow.switched_on
                and not self.execution.switched_flow_off
            )
            facts = budget.facts(budget.used)
            return self._give_up(Reason.BUDGET_EXHAUSTED, switches_off=switches_off or None, **facts)
        return self._give_up(Reason.NO_CHECKPOINT) if self.execution.progress.lacks_checkpoint(policy.restart) else None

    def _recovery_objects(self) -> Decision | None:
        recovery, used = self.policy.recovery, self.execution.spent.recoveries
        if used >= recovery.limit:
            return self.decline(Reason.RECOVERIES_EXHAUSTED, number=used, limit=recovery.limit)
        if self.execution.progress.lacks_checkpoint(recovery.restart, for_recovery=True):
            return self.decline(Reason.NO_CHECKPOINT)
        return None

    def _recover(self) -> Decision:
        recovery, spent = self.policy.recovery, self.execution.spent
        timing: Timing = {"due_at": self.failure.at, "deadline": step_deadline(self.policy, spent, self.failure)}
        if is_too_late(timing):
            return self.decline(Reason.DEADLINE_PASSED, **_unmet(timing))
        timing.update(number=spent.recoveries + 1, limit=recovery.limit)
        return self.grant(Reason.WORKER_LOST, AttemptKind.RECOVERY, recovery.restart, **timing)

    def _apply_step_rule(self) -> Decision | None:
        failure = self.failure
        step = self.flow.versions[self.execution.attempts[-1].flow_version].definition.step(failure.step)
        match = failure.error and step.rule_for(failure.error, failure.status)
        if not match:
            return None
        number, rule = match
        if not failure.retryable:  # The rule then says to stop, so no error handler takes over.
            return self.decline(Reason.NOT_RETRYABLE, rule=number)
        used = self.execution.spent.on_rule(failure, number)
        if used >= rule.retries:
            return self.decline(Reason.STEP_RULE, rule=number, number=used, limit=rule.retries)
        timing = next_retry(
            match, self.policy, self.execution.spent, failure, heeds_retry_after=self.facts["logic"] >= 2
        )
        timing.update(
            rule=number, number=used + 1, limit=rule.retries, item=failure.item if failure.own_budget else None
        )
        if is_too_late(timing):
            return self.decline(Reason.DEADLINE_PASSED, **_unmet(timing))
        return self.grant(Reason.STEP_RULE, AttemptKind.AUTO, Restart.FAILED_STEP, **timing)

    def _give_up(self, reason: Reason, **facts: Any) -> Decision:
        """The policy has no rerun for this failure, so its error handler, if it has one, takes over."""
        name, handler, execution = self.policy.on_error_flow, self.handler, self.execution
        # Whoever calls a pending rerun off by an edit knows of it. A deadline passes with nobody looking.
        if name is None or execution.is_undoing or not (execution.undecided or reason is Reason.DEADLINE_PASSED):
            return self.decline(reason, **facts)
        if name == execution.flow or name in (execution.origin.handler_chain or ()):
            problem = "circular"
        elif handler is None:
            problem = "missing"
        elif not handler.version:
            problem = "unreadable"
        elif handler.deleted or not handler.switched_on:
            problem = "deleted" if handler.deleted else "switched_off"
        else:
            taker = handler_id(execution.id)
            return self.decline(reason, Status.HANDED_OVER, handler=name, handler_execution=taker, **facts)
        return self.decline(reason, handler=name, handler_problem=problem, **facts)

    def grant(self, reason: Reason, kind: AttemptKind, restart: Restart, **facts: Any) -> Decision:
        if self.execution.progress.undone is not None:
            restart, facts["undoing"] = Restart.FAILED_STEP, True
        elif restart is Restart.CHECKPOINT:
            checkpoint = self.execution.progress.last_checkpoint(for_recovery=kind is AttemptKind.RECOVERY)
            facts["after"] = checkpoint and checkpoint[1]
        make = RerunScheduled if self.policy.jitter else _scheduled  # Without jitter, one commit's are mostly equal.
        return make(reason=reason, kind=kind, restart=restart, **self.facts, **facts)

    def decline(self, reason: Reason, outcome: Status = Status.FAILED, **facts: Any) -> Decision:
        pending = (reason is Reason.DEADLINE_PASSED and self.execution.begun) or self.execution.pending
        called_off = pending.kind if pending else None
        if outcome not in REFUSED_WHILE and (refusal := manual_refusal(self.execution, self.flow)):
            facts["manual_refusal"] = refusal[0]
        if (failure := self.execution.failure) and failure.out_of_reach and not self.execution.is_undoing:
            facts["out_of_reach"] = failure.step
        if self.flow.current.definition.undo_steps:
            facts |= undo_facts(self.execution, self.flow, outcome)
        return _not_scheduled(reason=reason, outcome=outcome, called_off=called_off, **self.facts, **facts)
