import pytest
import sqlalchemy as sa

from support.oracle import checked_by_oracle


@pytest.fixture
def ledger(ledger):
    """Whatever a test has done, the log must verify afterwards."""
    yield ledger
    assert ledger.verify().problems == []


@pytest.fixture
def oracle_checks_the_log(ledger):
    """The kit's oracle must agree with it too."""
    yield
    checked_by_oracle(ledger)


@pytest.fixture
def host(ledger, url):
    """The Engine of a program that shares the ledger's database."""
    address = sa.make_url(url).difference_update_query(["schema"])
    engine = sa.create_engine(address.set(drivername=address.drivername.replace("postgresql", "postgresql+psycopg")))
    yield engine
    engine.dispose()
