"""Silent and slow networks, standbys, poolers and unusual servers."""

import io
import os
import signal
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
import sqlalchemy as sa

from rerun_ledger import InvalidArgument, Ledger, StoreUnavailable
from rerun_ledger.adapters.sql.dialects.postgres import connections as postgres_connections
from rerun_ledger.adapters.sql.dialects.postgres import database as adapter
from rerun_ledger.adapters.sql.dialects.postgres import deadline as postgres_deadline
from rerun_ledger.domain.errors import ConnectionLost
from support.flows import Script, launch
from support.pgbouncer import pgbouncer
from support.proxy import Proxy
from support.servers import Postgres, eventually

IN_SYNC_WAIT = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def short_deadlines(monkeypatch):
    monkeypatch.setattr(postgres_deadline, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(postgres_deadline, "_LAST_CHANCE_SECONDS", 0.3)


@pytest.fixture(params=["direct", "pgbouncer"])
def proxy(request, postgres):
    with ExitStack() as stack:
        port = stack.enter_context(pgbouncer(postgres.port)) if request.param == "pgbouncer" else postgres.port
        yield stack.enter_context(Proxy(port))


@pytest.fixture
def remote(proxy, postgres_url, short_deadlines):
    with Ledger(proxy.url(postgres_url)) as ledger:
        ledger.register(Script().flow)
        yield ledger


@pytest.fixture(scope="module")
def pair(postgres):
    with Postgres(client_min_messages="error") as primary, primary.standby(synchronous=True) as standby:
        yield primary, standby


@pytest.fixture
def unconfirmed(pair):
    """A ledger whose commits wait for a standby that receives nothing."""
    primary, standby = pair
    with Ledger(primary.new_ledger_url()) as ledger:
        ledger.register(Script().flow)
        standby.hold_back()
        yield ledger
        standby.resume()


def new_database(postgres, options="", **settings):
    name = f"db_{uuid.uuid4().hex[:8]}"
    postgres.ask(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    for setting, value in settings.items():
        postgres.ask(f"ALTER DATABASE {name} SET {setting} = '{value}'")
    return postgres.url.removesuffix("postgres") + name


def start_from_several(urls, each=25):
    def work(url):
        with Ledger(url) as ledger:
            ledger.register(Script().flow)
            with ledger.worker():
                return [ledger.wait(id, timeout=60).status for id in [ledger.start("orders") for _ in range(each)]]

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(work, urls)) == [["succeeded"] * each] * len(urls)
    with Ledger(urls[0]) as ledger:
        assert ledger.verify().ok


@pytest.mark.parametrize(
    "call",
    [lambda ledger: ledger.start("orders"), lambda ledger: ledger.list(), lambda ledger: ledger.verify().ok],
    ids=["commit", "read", "snapshot"],
)
def test_silent_connections_are_replaced(remote, proxy, call):
    remote.start("orders")
    with ExitStack() as several:
        for _ in range(4):
            several.enter_context(remote._core.store.database.connect())
    proxy.silence()
    assert call(remote)


def test_a_silent_listener_is_replaced(postgres, postgres_url, short_deadlines, monkeypatch):
    monkeypatch.setattr(adapter, "_PING_SECONDS", 0.1)
    with Proxy(postgres.port) as proxy, Ledger(proxy.url(postgres_url)) as ledger:
        database = ledger._core.store.database
        listener = f"SELECT max(backend_start) FROM pg_stat_activity WHERE query = 'LISTEN {database._channel}'"
        with database.listening(lambda: None):
            first = eventually(lambda: postgres.ask(listener))
            proxy.silence()
            eventually(lambda: postgres.ask(listener) not in (first, None))


def test_an_address_that_never_answers_is_given_up_on(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr(postgres_connections, "CONNECT_SECONDS", 2)
    with Proxy(postgres.port) as proxy:
        proxy.silent = True
        with pytest.raises(StoreUnavailable, match="timeout"):
            Ledger(proxy.url(postgres_url))


def test_a_statement_that_the_server_is_working_on_is_not_cut_off(remote):
    assert remote._core.store.database.rows(sa.text("SELECT 7 FROM pg_sleep(1.5)")) == [(7,)]


def test_a_large_start_on_a_slow_link_is_sent_once_and_holds_up_nobody(remote, proxy, postgres_url):
    def carried():
        return sum(link.bytes for link in proxy.links)

    proxy.bits_per_second, inputs = 10_000_000, [os.urandom(100_000).hex() for _ in range(15)]
    with Ledger(postgres_url) as other, ThreadPoolExecutor() as threads:
        slow = threads.submit(remote.start_many, "orders", inputs)
        eventually(lambda: carried() > 300_000)
        quick = other.start("orders")
        assert len(slow.result()) == 15
        assert other.list()[-1].id == quick
    assert carried() < 4_000_000


def test_a_process_frozen_under_the_lock_loses_it(postgres_url, monkeypatch):
    monkeypatch.setattr(adapter, "FROZEN_SECONDS", 0.3)
    with Ledger(postgres_url) as frozen, Ledger(postgres_url) as other:
        other.register(Script().flow)
        with pytest.raises(ConnectionLost), frozen._core.store.database.exclusive():
            other.start("orders", id="meanwhile")
        assert frozen.get("meanwhile").status == "queued"


def test_a_process_that_starts_and_reads_keeps_one_connection(postgres, postgres_url):
    with Proxy(postgres.port) as proxy, Ledger(proxy.url(postgres_url)) as ledger:
        ledger.register(Script().flow)
        for _ in range(20):
            ledger.get(ledger.start("orders"))
        assert len(proxy.links) == 1


def test_long_reads_leave_connections_for_commits(postgres_url, monkeypatch):
    monkeypatch.setattr(adapter, "POOL_WAIT_SECONDS", 0)
    with Ledger(postgres_url) as ledger, ExitStack() as reads:
        ledger.register(Script().flow)
        with pytest.raises(StoreUnavailable, match="long reads"):
            for _ in range(postgres_connections.MOST_CONNECTIONS):
                reads.enter_context(ledger._core.store.database.snapshot())
        assert ledger.get(ledger.start("orders")).status == "queued"


def test_a_start_finds_the_primary_once_the_address_leads_there_again(pair):
    primary, standby = pair
    with Proxy(primary.port) as proxy, Ledger(proxy.url(primary.new_ledger_url())) as ledger:
        ledger.register(Script().flow)
        proxy.target, links = standby.port, len(proxy.links)
        proxy.cut()
        with ThreadPoolExecutor() as threads:
            started = threads.submit(ledger.start, "orders")
            eventually(lambda: len(proxy.links) > links + 2)
            proxy.target = primary.port
            assert ledger.get(started.result()).status == "queued"


def test_connections_to_a_server_that_turned_read_only_do_not_linger(postgres):
    url = new_database(postgres)
    with Ledger(url) as ledger:
        ledger.register(Script().flow)
        with ledger._core.store.database.connect() as one, ledger._core.store.database.connect() as another:
            for connection in (one, another):
                connection.exec_driver_sql("SET default_transaction_read_only = on")
        assert ledger.get(ledger.start("orders")).status == "queued"


def test_of_several_hosts_the_primary_is_chosen(pair):
    hosts = "&".join(f"host=127.0.0.1:{server.port}" for server in reversed(pair))
    with Ledger(f"postgresql://postgres@/postgres?{hosts}&schema=several") as ledger:
        assert ledger.get(launch(ledger, Script())).status == "succeeded"


def test_a_standby_serves_a_read_only_ledger_and_no_other(pair):
    primary, standby = pair
    with Ledger(url := primary.new_ledger_url()) as ledger:
        id = launch(ledger, Script())
    standby.catch_up()
    url = url.replace(f":{primary.port}", f":{standby.port}")
    with Ledger(url, read_only=True) as reader:
        assert reader.get(id).status == "succeeded"
        assert reader.verify().ok
    with pytest.raises(StoreUnavailable, match=r"standby.*read_only=True"):
        Ledger(url)


def test_a_cancelled_wait_for_the_standby_is_not_acknowledged(unconfirmed, pair):
    primary, standby = pair
    with ThreadPoolExecutor() as threads:
        started = threads.submit(unconfirmed.start, "orders")
        cancelled = eventually(lambda: primary.ask(f"SELECT pid {IN_SYNC_WAIT}"))
        primary.ask(f"SELECT pg_cancel_backend({cancelled})")
        eventually(lambda: started.done() or primary.ask(f"SELECT pid {IN_SYNC_WAIT} AND pid <> {cancelled}"))
        assert not started.done()
        standby.resume()
        assert [each.id for each in unconfirmed.list()] == [started.result()]


def test_ctrl_c_in_the_wait_for_the_standby_leaves_the_start_unacknowledged(unconfirmed, pair, request):
    primary, standby = pair
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    def interrupt():
        eventually(lambda: primary.ask(f"SELECT pid {IN_SYNC_WAIT}"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor() as threads:
        threads.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            unconfirmed.start("orders", id="order-1")
        eventually(lambda: not primary.ask(f"SELECT pid {IN_SYNC_WAIT}"))
        again = threads.submit(unconfirmed.start, "orders", id="order-1")
        eventually(lambda: again.done() or primary.ask(f"SELECT pid {IN_SYNC_WAIT}"))
        assert not again.done()
        standby.resume()
        assert again.result() == "order-1"
    assert unconfirmed.verify().ok


def test_a_standby_that_never_confirms_is_named(unconfirmed, pair, short_deadlines, monkeypatch):
    monkeypatch.setattr(postgres_deadline, "STANDBY_SECONDS", 0.1)
    with pytest.raises(ConnectionLost, match="no synchronous standby confirmed"):
        unconfirmed._core.store.database.wait_until_durable()
    eventually(lambda: not pair[0].ask(f"SELECT pid {IN_SYNC_WAIT}"))


def test_a_schema_by_name_and_by_search_path_is_one_ledger_with_one_lock(postgres, postgres_url):
    Ledger(postgres_url).close()
    schema = sa.make_url(postgres_url).query["schema"]
    start_from_several([postgres_url, f"{postgres.url}?options=-csearch_path%3Dpublic,{schema}"] * 2)


def test_pgbouncer_in_transaction_mode_works_and_its_other_clients_inherit_nothing(postgres, postgres_url):
    postgres.ask("ALTER ROLE postgres SET statement_timeout = '1min'")
    try:
        with pgbouncer(postgres.port) as port:
            start_from_several([postgres_url.replace(f":{postgres.port}", f":{port}")] * 3)
            with psycopg.connect(postgres.url, port=port, autocommit=True, prepare_threshold=None) as other:
                left = "SELECT current_setting('statement_timeout'), (SELECT count(*) FROM pg_listening_channels())"
                assert {other.execute(left).fetchone() for _ in range(8)} == {("1min", 0)}
    finally:
        postgres.ask("ALTER ROLE postgres RESET statement_timeout")


@pytest.mark.parametrize("level", ["serializable", "repeatable read"])
def test_a_stricter_default_isolation_level_works(postgres, postgres_url, proxy, level):
    postgres.ask(f"ALTER ROLE postgres SET default_transaction_isolation = '{level}'")
    try:
        start_from_several([proxy.url(postgres_url)] * 3)
    finally:
        postgres.ask("ALTER ROLE postgres RESET default_transaction_isolation")


def test_the_hosts_timeouts_do_not_cut_the_ledger_off(postgres):
    timeouts = dict.fromkeys(["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"], "100ms")
    with Ledger(new_database(postgres, **timeouts)) as ledger:
        ledger.register(Script().flow)
        assert len(ledger.start_many("orders", range(10_000))) == 10_000
        assert ledger._core.store.database.rows(sa.text("SELECT 7 FROM pg_sleep(0.2)")) == [(7,)]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("ENCODING 'SQL_ASCII'", {}),
        ("", {"client_encoding": "LATIN1"}),
        ("", {"DateStyle": "German", "TimeZone": "Asia/Kathmandu", "bytea_output": "escape"}),
        ("", {"standard_conforming_strings": "off", "extra_float_digits": "-15"}),
    ],
)
def test_text_and_hashes_are_right_whatever_the_database_prefers(postgres, options, settings):
    id, labels = "größe-注文-🙂\\'", {"kunde": "Müller 株式会社"}
    with Ledger(new_database(postgres, options, **settings)) as ledger:
        ledger.register(Script().flow)
        ledger.start("orders", {"ä": id}, id=id, labels=labels)
        ledger.drain()
        assert [(each.id, each.status) for each in ledger.list(labels=labels)] == [(id, "succeeded")]
        assert ledger.verify().ok
        ledger.export(export := io.BytesIO())
    export.seek(0)
    with Ledger.import_export(export, new_database(postgres, options, **settings)) as copy:
        assert copy.get(id).input == {"ä": id}
        assert copy.verify().ok


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(InvalidArgument, match=r"encoding LATIN1.*UTF8"):
        Ledger(new_database(postgres, "ENCODING 'LATIN1'"))


def test_an_old_sqlite_is_refused(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreUnavailable, match=r"SQLite 3\.34.*3\.35 or later"):
        Ledger(sqlite_url)
