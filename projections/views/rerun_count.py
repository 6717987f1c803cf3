"""Which rerun is pending, and of how many. Its grant says what held then; the policy may have been edited since."""

from typing import NamedTuple

from ...domain.enums import AttemptKind, Status
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.policy.budget import Budget


class RerunCount(NamedTuple):
    number: int
    limit: int


def rerun_count(execution: ExecutionState, flow: FlowState) -> RerunCount | None:
    """None unless a rerun is pending that the policy or a step's rule counts."""
    grant, failure = execution.pending and execution.pending.grant, execution.failure
    if execution.status is not Status.SCHEDULED or not (grant and grant.number and grant.limit and failure):
        return None
    if grant.rule:
        return RerunCount(grant.number, grant.limit)
    if grant.kind is AttemptKind.RECOVERY:
        return RerunCount(grant.number, flow.policy.recovery.limit)
    budget = Budget(flow.policy, execution, failure)
    return RerunCount(budget.used + 1, budget.limit)


def has_changed_count(flow: FlowState) -> bool:
    """Whether any two of its policies differ in what `rerun_count` reads."""
    policies = (version.definition.policy for version in flow.versions.values())
    return len({(it.reruns, it.count_per, it.manual, it.recovery.limit) for it in policies}) > 1
