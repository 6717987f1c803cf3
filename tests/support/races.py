"""Puts another process's work at an exact point of a ledger's commit."""

from contextlib import contextmanager
from unittest.mock import patch


def has(event):
    return lambda changes: any(type(each.event).__name__ == event for each in changes.records)


@contextmanager
def overtaken(ledger, rival, when=lambda changes: changes.records, times=1):
    """Calls `rival` after the ledger has decided such a commit and before it sends it. Yields what `rival` returned."""
    commit, results = ledger._core.store.commit, []

    def commit_second(changes):
        if len(results) < times and when(changes):
            results.append(rival())
        return commit(changes)

    with patch.object(ledger._core.store, "commit", commit_second):
        yield results
    assert results, "no such commit was made"
