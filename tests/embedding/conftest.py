import pytest
import sqlalchemy as sa


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def host_url(url):
    """The ledger's database, as the host would name it."""
    parsed = sa.make_url(url).difference_update_query(["schema"])
    return parsed.set(drivername="postgresql+psycopg") if parsed.drivername == "postgresql" else parsed


@pytest.fixture
def host(host_url, ledger):
    engine = sa.create_engine(host_url)
    yield engine
    engine.dispose()
