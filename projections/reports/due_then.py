"""The due list as it stood at a past moment."""

import heapq
from collections.abc import Iterable

from ...domain.events import Recorded
from ...domain.execution.state import ExecutionState
from ..tables.listing import ListingRow, listing_row


def due_then(histories: Iterable[list[Recorded]], until: int | None, limit: int) -> list[ListingRow]:
    """Of histories cut at that moment, the first pending reruns; `until` is in microseconds."""
    states = (ExecutionState.fold(None, history) for history in histories)
    rows = (listing_row(state) for state in states if state and state.pending)
    due = (row for row in rows if row.next_rerun_at is not None and (until is None or row.next_rerun_at <= until))
    return heapq.nsmallest(limit, due, key=lambda row: (row.next_rerun_at, row.position))
