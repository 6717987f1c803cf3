"""The geometry of the two pictures: activity over time, and one execution's time axis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count, pairwise

from ....domain.enums import AttemptKind, Ending, Status
from ....domain.execution.parts import Attempt
from ....projections.views.outlook import Outlook
from ....projections.views.records import Execution
from ...ledger.monitoring import Hour
from .rendering import brief

_MOST_MARKS = 12
_WIDEST = 8  # The stylesheet has a class for each width up to this.
_ENDINGS = {None: "succeeded", Ending.CANCELLED: "stopped", Ending.UNDONE: "undone"}
_KINDS = {
    AttemptKind.INITIAL: "First run",
    AttemptKind.AUTO: "Rerun",
    AttemptKind.MANUAL: "Manual",
    AttemptKind.RECOVERY: "Recovery",
    AttemptKind.UNDO: "Undo",
}


@dataclass(frozen=True)
class Chart:
    bars: list[Hour]
    top: int  # The value at the top of the scale; even, so that the middle line is a whole number.
    failed: int
    recovered: int


def activity_chart(hours: Sequence[Hour], hours_per_bar: int) -> Chart:
    groups = [hours[first : first + hours_per_bar] for first in range(0, len(hours), hours_per_bar)]
    bars = [
        Hour(group[0].start, sum(hour.failed for hour in group), sum(hour.recovered for hour in group))
        for group in groups
    ]
    highest = max(max(bar.failed, bar.recovered) for bar in bars)
    top = next(top for power in count() for step in (2, 4, 6, 8, 10) if (top := step * 10**power) >= highest)
    return Chart(bars, top, sum(bar.failed for bar in bars), sum(bar.recovered for bar in bars))


@dataclass
class Mark:
    """A point on the time axis, and the wait from it to the next."""

    title: str
    state: str  # failed, succeeded, stopped, undone, running, next, slot or more.
    at: datetime | None = None
    until: datetime | None = None
    wait: str = ""
    width: int = 1
    now_at: int | None = None  # How far along the wait the present moment lies, in per cent.


def time_axis(execution: Execution, outlook: Outlook, now: datetime) -> list[Mark]:
    """Waits run from seconds to days, so widths grow with their logarithm."""
    ahead = list(_marks_ahead(execution, outlook, max(_MOST_MARKS - len(execution.attempts), 4)))
    past = list(_attempt_marks(execution.attempts))
    if past and outlook.attempt == "lost":
        past[-1].state = "stopped"
    if (hidden := len(past) + len(ahead) - _MOST_MARKS) > 1:
        past[1 : hidden + 1] = [Mark(f"{hidden:,} more", "more")]
    marks = past + ahead
    for mark, following in pairwise(marks):
        if mark.at and following.at:
            begins = mark.until or mark.at
            seconds = max((following.at - begins).total_seconds(), 0)
            mark.wait, mark.width = brief(seconds) if seconds >= 1 else "", min(int(math.log(seconds + 5, 4)), _WIDEST)
            if following.state == "next":
                mark.now_at = (
                    max(0, min(round(100 * (now - begins).total_seconds() / seconds), 100)) if seconds else 100
                )
    return marks


def _attempt_marks(attempts: Sequence[Attempt]) -> Iterator[Mark]:
    for attempt in attempts:
        state = "running" if attempt.ended_at is None else _ENDINGS.get(attempt.ending, "failed")
        yield Mark(_KINDS[attempt.kind], state, attempt.started_at, attempt.ended_at)


def _marks_ahead(execution: Execution, outlook: Outlook, room: int) -> Iterator[Mark]:
    if execution.waiting_until:
        yield Mark("Times out" if execution.waiting_for else "Delay ends", "next", execution.waiting_until)
    if execution.status is Status.QUEUED:
        yield Mark("Queued", "next", execution.starts_at or execution.changed_at)
    shown = outlook.slots if outlook.slots_left <= room else outlook.slots[: room - 1]
    for slot in shown:
        yield Mark(f"Slot {slot.number}", "next" if slot is shown[0] else "slot", slot.at)
    if outlook.slots_left > len(shown):
        yield Mark(f"{outlook.slots_left - len(shown):,} more", "more")
