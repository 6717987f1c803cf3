import pytest

from rerun_ledger import Ledger


@pytest.fixture
def sqlite_ledger(sqlite_url, clock):
    """For what is settled before any database is involved."""
    with Ledger(sqlite_url, clock=clock) as ledger:
        yield ledger


@pytest.fixture(autouse=True)
def verified_afterwards(request):
    """Whatever a test did, its log must be whole and every decision must come out the same again."""
    ledgers = [request.getfixturevalue(name) for name in ("ledger", "sqlite_ledger") if name in request.fixturenames]
    yield
    for ledger in ledgers:
        report = ledger.verify()
        assert report.ok, report.problems
