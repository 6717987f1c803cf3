"""The command that starts executions."""

from dataclasses import dataclass

from ...domain.execution import requests
from ...domain.execution.state import ExecutionState
from ..maintenance.inbox import InboxFirst, require_in_log
from ..writing.changes import INBOX
from ..writing.unit_of_work import UnitOfWork


@dataclass(slots=True)
class StartExecutions:
    """With its flow in the cache it reads nothing: the commit's checks find an id that is taken."""

    flow: str
    inputs: list[tuple[str, bytes]]
    labels: dict[str, str] | None
    ids_are_generated: bool
    follows_inbox: bool = False  # What hosts had committed when it was asked for is in the log.

    def __call__(self, work: UnitOfWork) -> None:
        flow, ids = work.flow(self.flow), [id for id, _ in self.inputs]
        if flow.policy.concurrency.sequential and not self.follows_inbox and work.store.in_inbox():
            raise InboxFirst
        if INBOX in work.conflicts:
            require_in_log(work, ids)
        work.assume_new(ids)
        recorded = len(work.records)
        requests.start(work, flow, self.inputs, self.labels)
        if not self.ids_are_generated:
            work.tables.new_ids += [
                each.originator_id.removeprefix(ExecutionState.prefix) for each in work.records[recorded:]
            ]
