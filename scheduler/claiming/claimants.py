"""Who is claiming, what it gets, and the claim of one execution."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ...domain.execution import attempts
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.flow.steps import StepSpec
from ..maintenance.inbox import absorb_inbox
from ..worker.blocked_steps import Hung
from ..writing.guards import resumptions_guard
from ..writing.unit_of_work import UnitOfWork
from ..writing.writer import MAX_COMMIT_EVENTS, MAX_COMMIT_PAYLOAD_BYTES
from .assignments import Assignment

FEWEST_LANES_PER_LOOK, MOST_LANES_PER_LOOK = 32, 256


def lanes_for(claims: int) -> int:
    """How many lanes a look reads to find so many claims. Each lane costs time, whether or not it is served."""
    return min(max(2 * claims, FEWEST_LANES_PER_LOOK), MOST_LANES_PER_LOOK)


@dataclass
class Claimant:
    """Who is claiming, and what it cannot take."""

    room: int
    has_code: Callable[[str, list[StepSpec]], bool]
    skip_lanes: Collection[str] = ()  # Found earlier to need code that it lacks.
    skip_ids: Collection[str] = ()
    may_run_apart: bool = True
    skip_flows: Collection[str] = ()
    hung: Hung = field(default_factory=Hung)
    free_threads: float = math.inf
    thread_share: Callable[[str, list[StepSpec]], float] = lambda flow, steps: 0.0
    is_alone: bool = False  # No other worker is live, so it reserves nothing. One that comes causes conflicts.
    lanes_per_look: int = MOST_LANES_PER_LOOK
    look_ahead: int = 0  # How many more to reserve and load, for its next claims.
    new_actor: Callable[[], str] | None = None  # Where each claim has a lease, and so a name, of its own.


@dataclass
class Claims:
    assignments: list[Assignment] = field(default_factory=list)
    foreign_lanes: list[str] = field(default_factory=list)  # Due, but not for this claimant.
    deferred: bool = False  # Some of those are only waiting for its hung or waiting steps to return.
    threads_taken: float = 0.0
    reserved: list[str] = field(default_factory=list)  # The ids that it looked ahead to.
    skipped_ids: set[str] = field(default_factory=set)
    no_room: bool = False
    more: bool = False  # Another look now would find more to do.


def assign(work: UnitOfWork, claimant: Claimant, execution: ExecutionState, flow: FlowState) -> Assignment | None:
    """None if it was called off after all, or has no step to run yet."""
    if execution.wait and execution.wait.until and execution.wait.until <= work.now and not work.has_read_inbox:
        while (
            absorb_inbox(work)
            and work.payload_bytes < MAX_COMMIT_PAYLOAD_BYTES
            and len(work.records) < MAX_COMMIT_EVENTS
        ):
            pass  # A signal that a host has committed in time must not lose to the timeout.
    if claimant.new_actor:
        work.by = claimant.new_actor()
    work.used.append(execution.stream)
    if attempts.is_ready(work, execution, flow):
        if execution.mid_attempt and (flow.deleted or execution.attempts[-1].flow_version < flow.current.number):
            work.tables.move_guards(resumptions_guard(flow.id))
        return Assignment.of(execution, flow, attempts.claim(work, execution, flow))
    return None
