"""Where an execution stands and what happens to it next, in words."""

from datetime import UTC, tzinfo

from ...domain.enums import Reason, Status
from ...domain.times import plural, spoken_moment
from .records import Execution


def status_words(status: Status) -> str:
    return "Failed: rerunning automatically" if status is Status.SCHEDULED else status.replace("_", " ").capitalize()


def what_next(execution: Execution, zone: tzinfo = UTC) -> str:
    """The decision that explains its status, where one does. `zone` should be the one it was read in."""
    status, attempts = execution.status, execution.attempts
    if status is Status.RESOLVED:
        return "A person closed it. Nothing more happens to it."
    if execution.held_by is Reason.SET_ASIDE:
        return "It was set aside while it could not be read. A worker that can read it takes it back within a minute."
    if execution.decision:
        return execution.decision.text
    if execution.waiting_until:
        return f"It is in a delay step until {spoken_moment(execution.waiting_until, execution.changed_at, zone)}."
    if status is Status.RUNNING:
        return f"Attempt {attempts[-1].number} is under way on {attempts[-1].worker}."
    if status is Status.SUCCEEDED:
        after = f" after {plural(len(attempts) - 1, 'rerun')}" if len(attempts) > 1 else ""
        return f"It succeeded{after}, and never runs again."
    return "It runs as soon as a worker that has the flow's code picks it up."
