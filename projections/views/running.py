"""The steps that a worker has under way, and since when. No event marks a step's beginning, so the walk says it."""

from dataclasses import dataclass
from datetime import datetime

from ...domain import events as e
from ...domain.execution.attempts import walk_of
from ...domain.execution.results import Visit
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState


@dataclass(frozen=True)
class RunningStep:
    name: str
    since: datetime  # Of a loop, when this worker took it up.


def running_steps(history: list[e.Recorded], execution: ExecutionState, flow: FlowState) -> tuple[RunningStep, ...]:
    """The step that the attempt stands at, then those in the background. `execution` is the fold of `history`."""
    if not execution.claim:
        return ()
    state, began = ExecutionState(execution.id), dict[Visit, datetime]()
    for recorded in history:
        state.apply(recorded)
        if state.claim == execution.claim:
            began = {visit: began.get(visit, recorded.at) for visit in _under_way(state, flow)}
    return tuple(RunningStep(name, since) for (name, _), since in began.items())


def _under_way(execution: ExecutionState, flow: FlowState) -> list[Visit]:
    walk, progress = walk_of(execution, flow), execution.progress
    move = walk.next_move(execution)
    behind = [each for each in walk.background.items() if each not in progress.joined and each not in progress.left_out]
    return [(move.step.name, move.visit), *behind] if move else behind
