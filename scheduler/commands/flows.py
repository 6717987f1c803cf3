"""Commands on a flow, and on the whole ledger."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain.errors import Conflict, InvalidArgument
from ...domain.execution.state import ExecutionState
from ...domain.flow import requests as flow_requests
from ...domain.flow import retention
from ...domain.flow.definition import Definition
from ...domain.flow.state import FlowState
from ...domain.policy.contradictions import examine, handler_problem
from ...domain.policy.model import Policy
from ...projections.tables.due import Lane, lane_with
from ..claiming.holds import running_now
from ..maintenance.lanes import MAINTENANCE, maintain
from ..writing.changes import NEVER
from ..writing.projector import REVIEW
from ..writing.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class SaveFlow:
    flow: str
    definition: Definition
    settings: bytes
    expected_version: int
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> int:
        with flow_requests.noting(work, self.flow, self.note):
            return flow_requests.save(work, self.flow, self.definition, self.settings, self.expected_version)


@dataclass(frozen=True)
class SetPolicy:
    flow: str
    policy: Policy
    expected_version: int | None
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> None:
        flow = work.flow(self.flow)
        flow_requests.check_version(flow.id, flow.current.number, self.expected_version)
        if (policy := self.policy.as_edit_of(flow.policy)) != flow.policy:
            _check_policy(work, policy, [flow])
        with flow_requests.noting(work, self.flow, self.note):
            flow_requests.set_policy(work, flow, policy)


@dataclass(frozen=True)
class SetDefaultPolicy:
    """Returns the names of the flows that follow it."""

    policy: Policy | None
    note: bytes | None
    expected: Policy | None
    in_code: Policy  # What is in force while none is on record.

    def __call__(self, work: UnitOfWork) -> list[str]:
        if self.expected and self.expected != (work.ledger().default_policy or self.in_code):
            raise Conflict("The default policy has changed since it was read. Read it again, then save.")
        if policy := self.policy and self.policy.as_edit_of(work.ledger().default_policy or self.policy):
            _check_policy(work, policy, _followers(work))
        flow_requests.set_default_policy(work, policy, self.note)
        return follow_default_policy(work)


def follow_default_policy(work: UnitOfWork) -> list[str]:
    followers = _followers(work)
    for flow in followers:
        flow_requests.follow_default(work, flow)
    return [flow.id for flow in followers]


def _followers(work: UnitOfWork) -> list[FlowState]:
    work.preload_flows(names := list(work.flow_names()))
    return [flow for name in names if (flow := work.readable_flow(name)) and flow.follows_default]


def _check_policy(work: UnitOfWork, policy: Policy, flows: list[FlowState]) -> None:
    """Unlike a deploy, which may register a handler after its flow, a person can wait until the handler exists."""
    examine(policy).refuse("The policy")
    for flow in flows:
        examine(policy, flow.current.definition.steps).refuse(f"On flow {flow.id!r}, the policy")
    if policy.on_error_flow and (problem := handler_problem(policy, None, list(work.flow_names()))):
        raise InvalidArgument(f"The policy was not set: {problem}")


@dataclass(frozen=True)
class ConfirmRetention:
    flow: str
    executions: int
    note: bytes | None

    def __call__(self, work: UnitOfWork) -> None:
        retention.confirm(work, work.flow(self.flow), self.executions, self.note)


@dataclass(frozen=True)
class SwitchFlow:
    flow: str
    on: bool
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> None:
        flow_requests.switch(work, work.flow(self.flow), self.on, self.note)


@dataclass(frozen=True)
class PauseFlow:
    flow: str
    paused: bool
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> None:
        flow_requests.pause_flow(work, work.flow(self.flow), self.paused, self.note)


@dataclass(frozen=True)
class DeleteFlow:
    flow: str
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> None:
        flow_requests.delete(work, work.flow(self.flow), self.note)


@dataclass(frozen=True)
class PauseWorkers:
    paused: bool
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> None:
        flow_requests.pause(work, self.paused, self.note)


@dataclass(frozen=True)
class ReviewPendingReruns:
    """One piece, for the caller of an edit, who waits until it has reached them all. Says whether more is left."""

    flow: str

    def __call__(self, work: UnitOfWork) -> bool:
        row = work.store.find_lane(Lane(self.flow, REVIEW).key)
        return row is not None and maintain(work, row)


@dataclass(frozen=True)
class PurgeFlowConfig:
    """Returns the last version whose config is erased."""

    flow: str
    note: bytes | None = None

    def __call__(self, work: UnitOfWork) -> int:
        flow = work.flow(self.flow)

        def unfinished(through: int) -> Iterator[ExecutionState]:
            return map(work.execution, _unfinished_attempts(work, flow, through))

        if before := flow_requests.purge_config(work, flow, unfinished, self.note):
            work.erase(flow, before)
        return flow.purged_through


def _unfinished_attempts(work: UnitOfWork, flow: FlowState, through: int) -> Iterator[str]:
    """Those that are running, and one from each lane that resumes attempts on a version up to `through`."""
    # An attempt that moves between the reads is running before or after, so it is seen at least once.
    yield from (each.id for each in running_now(work) if each.flow == flow.id)
    lanes = map(lane_with, work.store.lanes_of(flow.id))
    resuming = [lane for lane in lanes if lane.kind is None and lane.track not in MAINTENANCE]
    yield from (
        row.id for row in work.store.due_rows({each.key: 1 for each in resuming if each.version <= through}, NEVER)
    )
    yield from (each.id for each in running_now(work) if each.flow == flow.id)
