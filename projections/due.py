"""The due-reruns projection: one row for each execution that a worker should pick up, now or later.

Rows are grouped in lanes. All rows of a lane need the same code and are held by the same things,
so the scheduler judges a lane once, and takes lanes in turn.
"""

from functools import lru_cache
from typing import NamedTuple

from ..domain.execution import ExecutionState
from ..domain.times import to_micros
from ..domain.vocabulary import AttemptKind

NOT_HELD = "unheld"
"""Sorts after every reason for a hold, so rows that were held come first in their lane."""

_SEPARATOR = "\x1f"  # Names are printable, so none contains it.
_APART = "apart"
_OF_RERUN = "r"
_KINDS = {kind.value: kind for kind in AttemptKind}


class Lane(NamedTuple):
    flow: str
    track: str  # An attempt's kind; the flow version of an attempt to resume; or a chore's name.
    detail: str = ""  # The step to resume at, or a mark on work that has lost two workers in a row.
    share: str = ""

    @property
    def key(self) -> str:
        return _SEPARATOR.join(self)

    @property
    def kind(self) -> AttemptKind | None:
        return _KINDS.get(self.track)

    @property
    def resumes_rerun(self) -> bool:
        return self.kind is None and self.track.endswith(_OF_RERUN)

    @property
    def version(self) -> int:
        """Of the attempt to resume."""
        return int(self.track.removesuffix(_OF_RERUN))

    @property
    def runs_apart(self) -> bool:
        return self.kind is not None and self.detail == _APART


@lru_cache(maxsize=4096)
def lane_with(key: str) -> Lane:
    return Lane(*key.split(_SEPARATOR))


class DueRow(NamedTuple):
    position: int
    id: str
    lane: str
    hold: str
    due_at: int


def due_row(execution: ExecutionState) -> DueRow | None:
    pending = execution.pending
    if pending is None:
        return None
    hold = pending.hold or NOT_HELD
    return DueRow(execution.position, execution.id, lane_of(execution), hold, to_micros(pending.due_at))


def lane_of(execution: ExecutionState) -> str:
    """The key of the lane of one that has something pending."""
    pending = execution.pending
    assert pending is not None
    if pending.kind is None:
        attempt = execution.attempts[-1]
        track = f"{attempt.flow_version}{'' if attempt.kind is AttemptKind.INITIAL else _OF_RERUN}"
        detail = pending.step or ""
    else:
        track, detail = pending.kind, _APART if execution.losses_in_a_row > 1 else ""
    return _SEPARATOR.join((execution.flow, track, detail, execution.origin.share or ""))
