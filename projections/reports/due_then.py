"""The due list as it stood at a past moment."""

import heapq
from collections.abc import Callable, Iterable

from ...domain.events import Recorded
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ..tables.listing import ListingRow, listing_row
from ..views.rerun_count import rerun_count


def due_then(
    histories: Iterable[list[Recorded]], flow_then: Callable[[str], FlowState | None], until: int | None, limit: int
) -> list[ListingRow]:
    """Of histories cut at that moment, the first pending reruns; `until` is in microseconds."""

    def row_of(state: ExecutionState) -> ListingRow:
        row, flow = listing_row(state), flow_then(state.flow)
        count = rerun_count(state, flow) if flow else None
        return row._replace(rerun=count.number, reruns=count.limit) if count else row

    states = (ExecutionState.fold(None, history) for history in histories)
    rows = (row_of(state) for state in states if state and state.pending)
    due = (row for row in rows if row.next_rerun_at is not None and (until is None or row.next_rerun_at <= until))
    return heapq.nsmallest(limit, due, key=lambda row: (row.next_rerun_at, row.position))
