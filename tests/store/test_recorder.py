"""Our recorder under eventsourcing's own test cases."""

from uuid import uuid4

import pytest
from eventsourcing.persistence import StoredEvent
from eventsourcing.tests import persistence

from rerun_ledger.adapters.sql.log.recorder import Recorder
from rerun_ledger.adapters.sql.opening import open_database


class WithoutPositions(Recorder):
    """The aggregate test cases expect a recorder that keeps its positions to itself."""

    def insert_events(self, stored_events, **kwargs):
        super().insert_events(stored_events)

    def select_events(self, *args, **kwargs):
        rows = super().select_events(*args, **kwargs)
        return [StoredEvent(row.originator_id, row.originator_version, row.topic, row.state) for row in rows]


class OnDatabase:
    recorder_class = Recorder

    def new_originator_id(self):
        return str(uuid4())

    def create_recorder(self):
        database = open_database(self.url, schema=None, read_only=False, create=True)
        self.addCleanup(database.close)
        return self.recorder_class(database)


class OnSqlite(OnDatabase):
    @pytest.fixture(autouse=True)
    def _url(self, sqlite_url):
        self.url = sqlite_url


class OnPostgres(OnDatabase):
    @pytest.fixture(autouse=True)
    def _url(self, postgres_url):
        self.url = postgres_url


class TestApplicationRecorderOnSqlite(OnSqlite, persistence.ApplicationRecorderTestCase):
    test_subscribe = persistence.ApplicationRecorderTestCase.optional_test_insert_subscribe


class TestApplicationRecorderOnPostgres(OnPostgres, persistence.ApplicationRecorderTestCase):
    test_subscribe = persistence.ApplicationRecorderTestCase.optional_test_insert_subscribe


class TestAggregateRecorderOnSqlite(OnSqlite, persistence.AggregateRecorderTestCase):
    recorder_class = WithoutPositions


class TestAggregateRecorderOnPostgres(OnPostgres, persistence.AggregateRecorderTestCase):
    recorder_class = WithoutPositions
