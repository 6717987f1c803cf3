"""The outage breaker: opens on a run of retryable failures, probes, and releases the backlog at a pace."""

from datetime import timedelta

from ..enums import Reason
from ..events import BreakerClosed, BreakerOpened
from ..execution.parts import Pending
from ..execution.state import ExecutionState
from ..flow.state import FlowState
from ..work import Work

_SECOND = timedelta(seconds=1)


def note_failure(work: Work, flow: FlowState, execution: ExecutionState) -> None:
    breaker, failure = flow.policy.breaker, execution.failure
    if not (breaker and failure and failure.error and failure.retryable):
        return
    if not flow.policy.reruns_error(failure.error, failure.status):
        return
    state = work.breaker_state(flow.id)
    state.failures += 1
    if not flow.breaker_open and state.failures >= breaker.failures:
        work.record(flow, BreakerOpened(failures=state.failures, execution=execution.id))
        state.next_at = work.now + breaker.probe_every


def note_success(work: Work, flow: FlowState, execution: ExecutionState) -> None:
    if flow.policy.breaker is None:
        return
    state = work.breaker_state(flow.id)
    state.failures = 0
    if flow.breaker_open:
        work.record(flow, BreakerClosed(execution=execution.id))
        state.next_at = work.now


def note_rerun(work: Work, flow: FlowState, pending: Pending) -> None:
    """An automatic rerun starts: as a probe, from the backlog, or with the outage behind it."""
    breaker = flow.policy.breaker
    if breaker is None:
        return
    state = work.breaker_state(flow.id)
    if flow.breaker_open:
        state.next_at = work.now + breaker.probe_every
    elif state.next_at and (pending.hold is Reason.BREAKER_OPEN or pending.due_at <= state.next_at):
        gap = _SECOND / breaker.release_per_second
        # Up to a second's worth may go together, so that a late scheduler keeps the pace.
        state.next_at = max(state.next_at, work.now - _SECOND + gap) + gap
