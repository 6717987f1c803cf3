import pytest

from rerun_ledger import Ledger


@pytest.fixture
def ledgers(sqlite_url, clock):
    """One with the flows' code, and one without."""
    with Ledger(sqlite_url, clock=clock) as ledger, Ledger(sqlite_url, clock=clock) as other:
        yield ledger, other
