"""Starting executions. A start that repeats an earlier one records nothing."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from .. import events as e
from ..errors import BatchTooLarge, Conflict, NotAllowed
from ..flow.state import FlowState
from ..values.payloads import same_json, unsealed
from ..work import Work
from .owed_decisions import record_decisions, started_event
from .state import ExecutionState

Labels = dict[str, str] | None


class StartOptions(NamedTuple):
    at: datetime | None = None
    ignores_other_input: bool = False
    debounce: tuple[str, timedelta] | None = None  # A digest of the flow and the key, and the quiet time.


AS_USUAL = StartOptions()


def start(
    work: Work,
    flow: FlowState,
    inputs: Sequence[tuple[str, bytes]],
    labels: Labels = None,
    options: StartOptions = AS_USUAL,
    labels_by_id: dict[str, Labels] | None = None,
) -> None:
    """Starts one execution for each id and input: all, or none."""
    check_startable(flow, sum(len(input) for _, input in inputs))
    event = started_event(flow, labels)
    for id, input in fresh_starts(flow.id, inputs, work.started_as, options.ignores_other_input).items():
        own = started_event(flow, labels_by_id[id]) if labels_by_id else event
        record_start(work, ExecutionState(id), own, input, options)


def record_start(
    work: Work, execution: ExecutionState, event: e.ExecutionStarted, input: bytes, options: StartOptions
) -> None:
    """With a debounce key, it takes the place of an earlier start whose quiet time is not over."""
    if options is AS_USUAL:
        return work.record(execution, event, input)
    key, quiet = options.debounce or (None, timedelta(0))
    for earlier in filter(work.reaches, work.debounced(key)) if key else ():
        if not earlier.attempts and earlier.pending and earlier.pending.due_at > work.now:
            work.record(earlier, e.CancelRequested(replaced_by=execution.id))
            record_decisions(work, earlier, work.flow(earlier.flow))
    due_at = max(options.at or work.now, work.now + quiet)
    facts = {"due_at": due_at if due_at > work.now else None, "debounce": key}
    return work.record(execution, event.model_copy(update=facts), input)


def fresh_starts(
    flow: str,
    inputs: Sequence[tuple[str, bytes]],
    started_as: Callable[[str], tuple[str, bytes | None] | None],
    ignores_other_input: bool = False,
) -> dict[str, bytes]:
    """Those that are not repeats. `started_as` gives the flow and input that an id already has."""
    fresh: dict[str, bytes] = {}
    for id, input in inputs:
        if earlier := started_as(id):
            # A purged input cannot be compared; a redelivery is far likelier than a reused id.
            is_same = ignores_other_input or earlier[1] is None or same_json(unsealed(earlier[1]), input)
            if earlier[0] != flow or not is_same:
                other = f"flow {earlier[0]!r}" if earlier[0] != flow else "another input"
                raise Conflict(f"The id {id!r} was already started with {other}. Use a new id.")
        elif not same_json(fresh.setdefault(id, input), input) and not ignores_other_input:
            raise Conflict(f"The id {id!r} is given twice, with different inputs. Nothing was started.")
    return fresh


def check_startable(flow: FlowState, size: int) -> None:
    if flow.deleted:
        raise NotAllowed(f"Flow {flow.id!r} was deleted and starts nothing. Register it under a new name.")
    check_batch_size(size, flow.policy.max_batch_bytes, f"flow {flow.id!r}")


def check_batch_size(size: int, limit: int | None, whose: str) -> None:
    if limit is not None and size > limit:
        raise BatchTooLarge(
            f"The batch is {size} bytes and {whose} permits {limit}. Nothing was started; send smaller batches.",
            size,
            limit,
        )
