"""An execution that cannot be read is set aside, so that all else runs, and is taken back once it can be read.

While it is set aside nothing that is recorded or listed of it depends on its earlier events. So the log and the
projections verify when those events are restored.
"""

from ..events import ExecutionSetAside
from ..work import Work
from .state import ExecutionState


def set_aside(work: Work, execution: ExecutionState) -> None:
    if not execution.set_aside:
        work.record(execution, ExecutionSetAside())


def set_aside_if_unreadable(work: Work, execution: ExecutionState) -> bool:
    """Says whether it is set aside now."""
    if execution.unreadable:
        set_aside(work, execution)
    return execution.set_aside
