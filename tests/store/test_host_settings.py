"""The ledger's own connections have the settings of the host's Engine, against a server with TLS and passwords."""

import shutil
import ssl
import subprocess
import threading
import uuid
from pathlib import Path

import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import create_async_engine

from rerun_ledger import Flow, InvalidArgument, Ledger, StoreUnavailable
from support.flows import Script, launch
from support.programs import require
from support.servers import Postgres, eventually

DRIVERS = ["psycopg", "psycopg2", "psycopg_async", "asyncpg"]
PASSWORD = "it's a secret"


def certificate(folder, name):
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, *files], cwd=folder, check=True, capture_output=True)
    shutil.chown(Path(folder, f"{name}.key"), Path(folder).stat().st_uid)
    return f"{folder}/{name}.crt"


@pytest.fixture(scope="module")
def server(postgres):
    require(shutil.which("openssl"), "OpenSSL")
    with Postgres() as server:
        server.authority, server.stranger = certificate(server.folder, "server"), certificate(server.folder, "other")
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        Path(server.folder, "pg_hba.conf").write_text(rules)
        server.settings["ssl"] = "on"
        server.restart()
        yield server


@pytest.fixture
def name(server):
    """Of a login, and of a schema that belongs to its group."""
    name = f"app_{uuid.uuid4().hex[:8]}"
    server.ask(f"CREATE ROLE {name}_group; CREATE SCHEMA {name} AUTHORIZATION {name}_group")
    server.ask(f"CREATE ROLE {name} LOGIN PASSWORD $${PASSWORD}$$ IN ROLE {name}_group")
    return name


def engine_for(server, name, driver, **options):
    url = f"postgresql+{driver}://{name}@127.0.0.1:{server.port}/postgres"
    return create_async_engine(url, **options).sync_engine if "async" in driver else sa.create_engine(url, **options)


def session_of(ledger):
    with ledger._core.store.database.connect() as connection:
        encrypted = connection.connection.dbapi_connection.pgconn.ssl_in_use
        return encrypted, *connection.exec_driver_sql("SELECT current_user, current_schema()").one()


def verifying(driver, authority, name, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "disable")  # What a connection without the host's settings would get.
    if driver == "asyncpg":
        monkeypatch.setenv("PGSSLROOTCERT", authority)
        settings = {"search_path": name, "role": f"{name}_group"}
        return {"password": PASSWORD, "ssl": "verify-full", "server_settings": settings}
    options = f"-c search_path={name} -c role={name}_group"
    return {"password": PASSWORD, "sslmode": "verify-full", "sslrootcert": authority, "options": options}


@pytest.mark.parametrize("driver", DRIVERS)
def test_connect_args_hold(server, name, driver, monkeypatch):
    engine = engine_for(server, name, driver, connect_args=verifying(driver, server.authority, name, monkeypatch))
    with Ledger(engine) as ledger:
        assert ledger.get(launch(ledger, Script())).status == "succeeded"
        assert session_of(ledger) == (True, f"{name}_group", name)
    assert server.ask(f"SELECT count(*) FROM {name}.rerun_executions") == 1


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_server_that_the_host_would_not_trust_is_refused(server, name, driver, monkeypatch):
    engine = engine_for(server, name, driver, connect_args=verifying(driver, server.stranger, name, monkeypatch))
    with pytest.raises(StoreUnavailable, match="certificate verify failed"):
        Ledger(engine)


@pytest.mark.parametrize("driver", DRIVERS)
def test_listeners_run_for_each_new_connection(server, name, driver):
    engine, tokens = engine_for(server, name, driver), [PASSWORD]
    sa.event.listen(engine, "do_connect", lambda dialect, record, args, named: named.update(password=PASSWORD))

    @sa.event.listens_for(engine, "connect")
    def set_up(connection, _):
        connection.cursor().execute(f"SET search_path = {name}")
        connection.cursor().execute(f"SET ROLE {name}_group")

    with Ledger(engine) as ledger:
        ledger.register(Script().flow)
        sa.event.listen(engine, "do_connect", lambda dialect, record, args, named: named.update(password=tokens[-1]))
        tokens.append("the next token")
        server.ask(f"ALTER ROLE {name} PASSWORD 'the next token'")
        server.ask(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '{name}'")
        assert ledger.get(ledger.start("orders")).status == "queued"
        assert session_of(ledger)[1:] == (f"{name}_group", name)


@pytest.mark.parametrize("module", [psycopg, psycopg2])
def test_a_creator_holds(server, name, module, monkeypatch):
    given = verifying(module.__name__, server.authority, name, monkeypatch)
    given |= {"host": "127.0.0.1", "port": server.port, "user": name, "dbname": "postgres"}
    with Ledger(
        sa.create_engine(f"postgresql+{module.__name__}://", creator=lambda: module.connect(**given))
    ) as ledger:
        assert ledger.get(launch(ledger, Script())).status == "succeeded"
        assert session_of(ledger) == (True, f"{name}_group", name)


def test_asyncpg_may_take_its_password_from_a_coroutine(server, name):
    async def password():
        return PASSWORD

    with Ledger(engine_for(server, name, "asyncpg", connect_args={"password": password}), schema=name) as ledger:
        assert session_of(ledger)[1] == name


def test_what_cannot_be_copied_from_asyncpg_is_refused_with_the_way_out(server, name):
    context = ssl.create_default_context(cafile=server.authority)
    for options in (
        {"connect_args": {"password": PASSWORD, "ssl": context}},
        {"async_creator": lambda: asyncpg.connect(server.url)},
    ):
        with pytest.raises(InvalidArgument, match=r"asyncpg with .* a URL such as .*sslmode=verify-full"):
            Ledger(engine_for(server, name, "asyncpg", **options), schema=name)


def test_a_creator_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr("rerun_ledger.adapters.sql.dialects.postgres.connections.CONNECT_SECONDS", 0.05)
    released = threading.Event()
    with pytest.raises(StoreUnavailable, match="made no connection"):
        Ledger(sa.create_engine("postgresql+psycopg://", creator=lambda: released.wait() / 0))
    released.set()


def test_the_hosts_way_of_reading_rows_does_not_reach_the_ledger(server, name):
    engine = engine_for(server, "postgres", "psycopg")
    sa.event.listen(engine, "connect", lambda connection, _: setattr(connection, "row_factory", dict_row))
    with Ledger(engine, schema=name) as ledger:
        assert ledger.get(launch(ledger, Script())).status == "succeeded"


def test_heartbeats_go_on_while_steps_hold_every_connection_of_the_host(server, name):
    engine, flow, released = engine_for(server, "postgres", "psycopg"), Flow("orders"), threading.Event()

    @flow.step
    def query(ctx):
        with engine.connect():
            released.wait()

    with Ledger(engine, schema=name, lease="2s") as ledger:
        ledger.register(flow)
        ids = ledger.start_many("orders", range(20))
        with ledger.worker():
            try:
                eventually(lambda: engine.pool.checkedout() == 15)
                before = ledger._core.store.workers()
                eventually(lambda: ledger._core.store.workers() != before)
            finally:
                released.set()
            assert {len(ledger.wait(id, timeout=60).attempts) for id in ids} == {1}
    engine.dispose()


def test_a_schema_translate_map_places_the_ledger(server, name):
    engine = engine_for(server, "postgres", "psycopg").execution_options(schema_translate_map={None: name})
    with Ledger(engine) as ledger:
        ledger.register(Script().flow)
        with engine.begin() as connection:
            ledger.start("orders", within=connection)
        ledger.drain()
    assert server.ask(f"SELECT count(*) FROM {name}.rerun_executions") == 1
    engine.dispose()


def test_a_schema_translate_map_that_would_split_the_ledger_is_refused(server, sqlite_url):
    engine = engine_for(server, "postgres", "psycopg").execution_options(schema_translate_map={"public": "tenant"})
    for each in (engine, sa.create_engine(sqlite_url).execution_options(schema_translate_map={None: "tenant"})):
        with pytest.raises(InvalidArgument, match="schema_translate_map"):
            Ledger(each)
