"""The due-reruns projection: one row for each execution that a worker should pick up, now or later.

Rows are grouped in lanes. All rows of a lane need the same code and are held by the same things,
so the scheduler judges a lane once, and takes lanes in turn.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache, partial
from hashlib import sha256
from typing import NamedTuple

from ...domain.enums import OWN_HOLDS, AttemptKind
from ...domain.execution.parts import NEVER_DUE
from ...domain.execution.state import ExecutionState
from ...domain.policy.rate import short_share
from ...domain.times import to_micros

NOT_HELD = "~"
"""The last character of ASCII. It sorts after any reason for a hold, so rows once held come first in their lane."""

SET_ASIDE = "set_aside"
"""The track of the lane of executions that are set aside. Its rows never come due."""

_MOST_KEY_BYTES = 2600  # A row of a PostgreSQL index holds 2,704.
_SEPARATOR = "\x1f"  # Names are printable, so none contains it.
_DIGEST = "\x1e"
_APART = "apart"
_OF_RERUN = "r"
_KINDS = {kind.value: kind for kind in AttemptKind}


class Lane(NamedTuple):
    flow: str
    track: str  # An attempt's kind; the flow version of an attempt to resume; or a kind of maintenance.
    detail: str = ""  # The step to resume at, or a mark on work that has lost two workers in a row.
    share: str = ""
    rate_share: str = ""  # Shortened. An attempt that resumes has none, since no rate counts it.

    @property
    def key(self) -> str:
        return _SEPARATOR.join(self if self.rate_share else self[:-1])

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

    def step_among(self, names: Iterable[str]) -> str:
        """The one to resume at, whose name the key may have shortened."""
        if not self.detail.startswith(_DIGEST):
            return self.detail
        return next(name for name in names if _digest(name) == self.detail)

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


new_due_row = partial(tuple.__new__, DueRow)
"""From a tuple of all the fields, in half the time of the constructor."""


def due_at(execution: ExecutionState) -> datetime | None:
    """None where only another event can make it due, so that it has no row and costs workers nothing."""
    pending = execution.pending
    if (
        pending is None
        or pending.hold in OWN_HOLDS
        or (execution.wait and pending.due_at == NEVER_DUE and not execution.set_aside)
    ):
        return None
    return pending.due_at


def due_row(execution: ExecutionState) -> DueRow | None:
    pending = execution.pending
    if pending is None or due_at(execution) is None:
        return None
    hold = pending.hold or NOT_HELD
    return new_due_row((execution.position, execution.id, lane_of(execution), hold, to_micros(pending.due_at)))


def lane_of(execution: ExecutionState) -> str:
    """The key of the lane of one that has something pending."""
    pending = execution.pending
    assert pending is not None
    if pending.kind is None:
        if execution.set_aside:
            return Lane(execution.flow, SET_ASIDE).key
        attempt = execution.attempts[-1]
        track = f"{attempt.flow_version}{'' if attempt.kind is AttemptKind.INITIAL else _OF_RERUN}"
        detail = pending.step or ""
    else:
        track, detail = pending.kind, _APART if execution.losses_in_a_row > 1 else ""
    share = execution.share or ""
    key = _SEPARATOR.join((execution.flow, track, detail, share))
    if pending.kind is None:
        return Lane(execution.flow, track, _digest(detail), share).key if share and is_overlong(key) else key
    return f"{key}{_SEPARATOR}{short_share(execution.rate_share)}" if execution.rate_share else key


def is_overlong(key: str) -> bool:
    """Format 1 shortened no key."""
    return len(key.encode()) > _MOST_KEY_BYTES


def _digest(step: str) -> str:
    return _DIGEST + sha256(step.encode()).hexdigest()[:32]
