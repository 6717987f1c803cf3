"""The ledger's own connections to PostgreSQL: how they are opened, checked and pooled."""

import os
import secrets
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.rows import tuple_row
from sqlalchemy.pool import PoolProxiedConnection

from .....domain.errors import InvalidArgument, LedgerError
from .deadline import Deadline, deadline_of
from .host import Host, Parameters

CONNECT_SECONDS = 5
POOL_WAIT_SECONDS = 10
KEPT_CONNECTIONS, MOST_CONNECTIONS = 5, 15

NO_TIMEOUTS = (
    "SELECT set_config(name, '0', {local}) FROM unnest(ARRAY['statement_timeout', 'lock_timeout', "
    "'idle_in_transaction_session_timeout', 'transaction_timeout']) AS name WHERE current_setting(name, true) <> '0'"
)
"""The host's are meant for its own statements. The ledger's have a `Deadline`."""

_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_FACTS = """
BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL ROLE NONE;
SELECT pid, extract(epoch FROM backend_start)::text, pg_is_in_recovery(), current_setting('server_encoding')
FROM pg_stat_get_activity(pg_backend_pid())"""
_OWN_SESSION = f"""
{NO_TIMEOUTS.format(local="false")}; SET default_transaction_isolation = 'read committed';
SELECT set_config('client_min_messages', 'warning', false) WHERE current_setting('client_min_messages') = 'error'"""

Connection = psycopg.Connection[Any]


class Connections:
    """`engine` is on psycopg, in autocommit mode, with a pool that nothing else draws on."""

    def __init__(self, source: sa.URL | sa.Engine, where: str, read_only: bool) -> None:
        self.through_pooler, self._generation = False, 0
        self._kept: deque[PoolProxiedConnection] = deque()
        self._where, self._read_only = where, read_only
        self._host = Host(source) if isinstance(source, sa.Engine) else None
        url = sa.URL.create("postgresql") if isinstance(source, sa.Engine) else source
        self.engine = sa.create_engine(
            url.difference_update_query(["schema"]).set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            pool_size=KEPT_CONNECTIONS,
            max_overflow=MOST_CONNECTIONS - KEPT_CONNECTIONS,
            pool_timeout=POOL_WAIT_SECONDS,
            pool_use_lifo=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        sa.event.listen(self.engine, "do_connect", self._open_for_pool)
        sa.event.listen(self.engine, "checkout", self._check_generation)
        sa.event.listen(self.engine, "engine_disposed", lambda _: self.retire_all())
        sa.event.listen(self.engine, "do_execute", _note_size)

    def take(self) -> PoolProxiedConnection:
        """The one that was kept from the last call, since the pool's bookkeeping is a sixth of a start's Python."""
        try:
            kept = self._kept.pop()
        except IndexError:
            return self.engine.pool.connect()
        if kept.info.get("generation") == self._generation:
            return kept
        kept.close()
        return self.take()

    def keep(self, connection: PoolProxiedConnection) -> None:
        connection.close() if self._kept else self._kept.append(connection)

    def return_kept(self) -> None:
        """Before anything else draws on the pool, so that keeping one never opens another."""
        with suppress(IndexError):
            while self._kept:
                self._kept.pop().close()

    def retire_all(self) -> None:
        """After one has failed, since the others lead to the same place. Each is replaced when it is next wanted."""
        self._generation += 1

    def _check_generation(self, connection: Any, record: Any, proxy: Any) -> None:
        if record.info.setdefault("generation", self._generation) != self._generation:
            raise sa.exc.DisconnectionError

    def _open_for_pool(self, dialect: Any, record: Any, positional: Any, parameters: Parameters) -> Connection:
        connection = self._open(parameters)
        try:
            self._prepare(connection, Deadline(connection, lambda: self._open(parameters)))
        except BaseException:
            connection.close()
            raise
        return connection

    def _open(self, parameters: Parameters) -> Connection:
        connection = self._open_as(self._host) if self._host else self._open_with(parameters)
        connection.autocommit, connection.prepare_threshold = True, None  # A pooler may not keep prepared statements.
        connection.row_factory, connection.cursor_factory = tuple_row, psycopg.Cursor
        return connection

    def _open_with(self, parameters: Parameters) -> Connection:
        defaults: Parameters = dict(_KEEPALIVES)
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = CONNECT_SECONDS
        if "," in str(parameters.get("host")) and not self._read_only:
            defaults["target_session_attrs"] = "primary"
        return psycopg.connect(**{**defaults, **parameters, "client_encoding": "UTF8"})

    def _open_as(self, host: Host) -> Connection:
        """On a thread, since the host's code may have no timeout, or need an event loop."""
        opened, seconds = Future[Connection](), 2 * CONNECT_SECONDS

        def connect() -> None:
            try:
                opened.set_result(host.connect(self._open_with))
            except LedgerError as error:
                opened.set_exception(error)
            except Exception as error:
                opened.set_exception(psycopg.OperationalError(f"{type(error).__name__}: {error}"))

        threading.Thread(target=copy_context().run, args=[connect], name="rerun-ledger-connect", daemon=True).start()
        try:
            return opened.result(seconds)
        except TimeoutError:
            opened.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise psycopg.OperationalError(f"the Engine made no connection in {seconds} s") from None

    def _prepare(self, connection: Connection, deadline: Deadline) -> None:
        """A pooler keeps an encoding and an application name for each client. Other settings would reach others."""
        connection.execute(b"SET client_encoding = 'UTF8'")
        cursor = connection.execute(f"{_FACTS}; ROLLBACK")
        while not cursor.description:
            cursor.nextset()
        [(pid, started_at, is_standby, encoding)] = cursor.fetchall()
        if is_standby and not self._read_only:
            raise psycopg.OperationalError(
                "the server is a standby. Writing takes the primary; to read here, open with read_only=True"
            )
        if encoding not in ("UTF8", "SQL_ASCII") and not self._read_only:  # SQL_ASCII keeps the bytes that it is sent.
            raise InvalidArgument(
                f"{self._where} has the encoding {encoding}, which cannot hold all text. Use a database made with "
                "ENCODING 'UTF8'. A ledger that is already here can be moved by `rerun-ledger export` and `import`."
            )
        self.through_pooler = pid != connection.info.backend_pid
        if self.through_pooler:
            name = f"left(current_setting('application_name'), 40) || ' ledger-{(token := secrets.token_hex(6))}'"
            connection.execute(f"SELECT set_config('application_name', ltrim({name}), false)")
            deadline.backend = f"right(application_name, 12) = '{token}' AND state <> 'idle'"
        else:
            connection.execute(_OWN_SESSION)
            deadline.backend = f"pid = {pid} AND extract(epoch FROM backend_start)::text = '{started_at}'"


def _note_size(cursor: psycopg.Cursor[Any], statement: str, parameters: Any, context: Any) -> None:
    values = parameters.values() if isinstance(parameters, dict) else parameters
    deadline_of(cursor.connection).sending = sum(len(each) for each in values if isinstance(each, str | bytes))
