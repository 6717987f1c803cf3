"""The steps of one process that do no work, yet have not returned: those given up on, and those inside `wait`."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...domain.policy.admission import Running
from ..steps.context import Run
from .tasks import Task

log = logging.getLogger("rerun_ledger")

MAX_HUNG_STEPS = 32
"""With this many of a flow's steps hung, the process claims no more of that flow. Each keeps a thread."""

HUNG_SECONDS = 0.25
"""A step that returns this soon after it was given up on causes no hold on record, and no line in the log."""


class Hung(NamedTuple):
    """The steps that were given up on and still run, as a claim must see them."""

    attempts: Sequence[Running] = ()
    flows: Collection[str] = ()  # Those at `MAX_HUNG_STEPS`.
    is_lasting: bool = False


class BlockedSteps:
    """Steps add and remove themselves from their own threads, so each reader works on a copy."""

    def __init__(self) -> None:
        self.abandoned: dict[Task, float] = {}  # Since when.
        self.waiting: dict[object, tuple[Task, str]] = {}  # With the flow that each waits for.
        self.changes = 0  # Goes up when a flow that was passed over because of them may be claimed again.
        self._logged: set[tuple[str, bool]] = set()

    def abandon(self, task: Task) -> None:
        self.abandoned[task] = time.monotonic()
        if task.returned:
            self.forget(task)

    def forget(self, task: Task) -> None:
        self.abandoned.pop(task, None)
        self.changes += 1

    @contextmanager
    def wait(self, task: Task, flow: str) -> Iterator[None]:
        self.waiting[key := object()] = task, flow
        self.changes += 1
        try:
            yield
        finally:
            del self.waiting[key]
            self.changes += 1

    def execution_ids(self) -> set[str]:
        """These must not start here again while a step of theirs still runs."""
        return {task.run.assignment.execution_id for task in list(self.abandoned)}

    def waiting_runs(self) -> set[Run]:
        return {task.run for task, _ in list(self.waiting.values()) if not task.abandoned}

    def crowded_flows(self, limit: int) -> set[str]:
        """Flows with `limit` waiting attempts. One that a step waits for is never among them."""
        if len(self.waiting) < limit:
            return set()
        counts = Counter(run.assignment.flow for run in self.waiting_runs())
        awaited = {flow for _, flow in list(self.waiting.values())}
        return {flow for flow, count in counts.items() if count >= limit} - awaited

    def hung(self) -> Hung:
        if not (abandoned := self.abandoned.copy()):
            return Hung()
        attempts = {task.run.assignment.execution_id: task.run.assignment.as_running() for task in abandoned}
        counts = Counter(task.run.assignment.flow for task in abandoned)
        flows = {flow for flow, count in counts.items() if count >= MAX_HUNG_STEPS}
        return Hung(list(attempts.values()), flows, min(abandoned.values()) < time.monotonic() - HUNG_SECONDS)

    def log_hung(self) -> None:
        """Once when a flow has its first hung step, and once when it is held for them."""
        if not (self.abandoned or self._logged):
            return
        before = time.monotonic() - HUNG_SECONDS
        counts = Counter(task.run.assignment.flow for task, since in self.abandoned.copy().items() if since < before)
        present = {(flow, count >= MAX_HUNG_STEPS) for flow, count in counts.items()}
        for flow, is_held in present - self._logged:
            if is_held:
                text = "Flow %r is held on this worker (steps_hung): %d of its steps were given up on and still run."
            else:
                text = "Flow %r has steps that were given up on and still run (%d). They count against its limits."
            log.warning(f"{text} Give the calls in them timeouts of their own.", flow, counts[flow])
        self._logged = present | {(flow, False) for flow in counts}
