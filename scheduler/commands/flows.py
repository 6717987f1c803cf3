"""Commands on a flow, and on the whole ledger."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain.execution.state import ExecutionState
from ...domain.flow import requests as flow_requests
from ...domain.flow.definition import Definition
from ...domain.flow.state import FlowState
from ...domain.policy.model import Policy
from ...projections.tables.due import Lane, lane_with
from ..claiming.holds import running_now
from ..maintenance.lanes import CHORES, do_chore
from ..writing.changes import NEVER
from ..writing.projector import REVIEW
from ..writing.unit_of_work import Batch


@dataclass(frozen=True)
class SaveFlow:
    flow: str
    definition: Definition
    settings: bytes
    expected_version: int

    def __call__(self, batch: Batch) -> int:
        return flow_requests.save(batch, self.flow, self.definition, self.settings, self.expected_version)


@dataclass(frozen=True)
class SetPolicy:
    flow: str
    policy: Policy
    expected_version: int | None

    def __call__(self, batch: Batch) -> None:
        flow = batch.flow(self.flow)
        flow_requests.check_version(flow.id, flow.current.number, self.expected_version)
        flow_requests.set_policy(batch, flow, self.policy)


@dataclass(frozen=True)
class SwitchFlow:
    flow: str
    on: bool

    def __call__(self, batch: Batch) -> None:
        flow_requests.switch(batch, batch.flow(self.flow), self.on)


@dataclass(frozen=True)
class DeleteFlow:
    flow: str

    def __call__(self, batch: Batch) -> None:
        flow_requests.delete(batch, batch.flow(self.flow))


@dataclass(frozen=True)
class PauseWorkers:
    paused: bool

    def __call__(self, batch: Batch) -> None:
        flow_requests.pause(batch, self.paused)


@dataclass(frozen=True)
class ReviewPendingReruns:
    """One piece, for the caller of an edit, who waits until it has reached them all. Says whether more is left."""

    flow: str

    def __call__(self, batch: Batch) -> bool:
        row = batch.store.find_lane(Lane(self.flow, REVIEW).key)
        return row is not None and do_chore(batch, row)


@dataclass(frozen=True)
class PurgeFlowConfig:
    """Returns the last version whose config is erased."""

    flow: str

    def __call__(self, batch: Batch) -> int:
        flow = batch.flow(self.flow)

        def unfinished(through: int) -> Iterator[ExecutionState]:
            return map(batch.execution, _unfinished_attempts(batch, flow, through))

        if before := flow_requests.purge_config(batch, flow, unfinished):
            batch.erase(flow, before)
        return flow.purged_through


def _unfinished_attempts(batch: Batch, flow: FlowState, through: int) -> Iterator[str]:
    """Those that are running, and one from each lane that resumes attempts on a version up to `through`."""
    # An attempt that moves between the reads is running before or after, so it is seen at least once.
    yield from (each.id for each in running_now(batch) if each.flow == flow.id)
    lanes = map(lane_with, batch.store.lanes_of(flow.id))
    resuming = [lane for lane in lanes if lane.kind is None and lane.track not in CHORES]
    yield from (
        row.id for row in batch.store.due_rows({each.key: 1 for each in resuming if each.version <= through}, NEVER)
    )
    yield from (each.id for each in running_now(batch) if each.flow == flow.id)
