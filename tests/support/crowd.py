"""Synthetic rows put straight into the list's tables, laid out so that a careless query has to scan."""

from collections import Counter
from datetime import timedelta

from rerun_ledger.domain.times import to_micros
from rerun_ledger.projections.tables.listing import ListingRow
from support.flows import START

FIRST_POSITION = 1_000_000
LONG_AGO = START - timedelta(days=400)


def crowd_row(index):
    """The rare things are among the oldest 600, at the far end of a walk from the newest."""
    old, started_at = index < 600, to_micros(LONG_AGO + timedelta(seconds=index // 5))
    row = dict.fromkeys(ListingRow._fields) | {"position": FIRST_POSITION + index, "id": f"crowd-{index}"}
    row |= {"flow": "retired" if old and index % 7 == 0 else f"flow-{index % 3}", "status": "succeeded"}
    row |= {"started_at": started_at, "changed_at": started_at, "attempts": 1}
    if old and index % 5 == 0:
        row |= {"status": "partial", "step": "legacy", "error": "data"}
    elif index % 10 == 1:
        row |= {"status": "failed", "step": "charge", "error": "http", "error_status": 404 if old else 503}
    elif index % 10 == 2:
        row |= {"status": "scheduled", "step": "fetch", "error": "timeout", "next_rerun_at": to_micros(START) + index}
    return ListingRow(**row)


def crowd_labels(index):
    return {"region": "eu", "tenant": "gone" if index < 600 else f"tenant-{index % 7}", "order": str(index)}


def add_crowd(ledger, size):
    database = ledger._core.store.database
    tables, tallies = database.tables, Counter()
    with database.exclusive() as connection:
        for first in range(0, size, 10_000):
            indexes = range(first, min(first + 10_000, size))
            rows = list(map(crowd_row, indexes))
            tallies.update((r.flow, r.status, r.step or "", r.error or "", r.error_status or 0) for r in rows)
            labels = [(f"{k}={v}", FIRST_POSITION + index) for index in indexes for k, v in crowd_labels(index).items()]
            database.insert(connection, tables.executions, rows)
            database.insert(connection, tables.labels, labels)
        database.insert(connection, tables.tallies, [(*key, count) for key, count in tallies.items()])
