import shutil

import pytest
from hypothesis import settings

from rerun_ledger import Ledger, ManualClock
from support.flows import START
from support.programs import require
from support.servers import RABBITMQ_SERVER, Postgres, RabbitMQ, Redis, postgres_programs

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    require(postgres_programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    require(shutil.which("redis-server"), "Redis")
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq():
    require(RABBITMQ_SERVER.exists(), "RabbitMQ")
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_ledger_url()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """The URL of a ledger that does not exist yet, on each database."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return ManualClock(START)


@pytest.fixture
def ledger(url, clock):
    with Ledger(url, clock=clock) as ledger:
        yield ledger
