"""Connections that have the settings of the host's Engine, and take nothing from its pool.

The Engine makes each one, so its `connect_args`, `creator` and listeners all run, and a token is always fresh. One of
another driver is replaced by a psycopg connection with the same parameters, session settings and role.
"""

import asyncio
import inspect
import ssl
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from .....domain.errors import InvalidArgument

Parameters = dict[str, Any]
Settings = list[tuple[str, str]]

_DRIVERS = ("psycopg", "psycopg2", "asyncpg")
_ASYNCPG_TO_LIBPQ = {"database": "dbname"} | {
    name: name
    for name in ("host", "port", "user", "password", "passfile", "service", "target_session_attrs", "krbsrvname")
}
_ASYNCPG_ONLY = {
    *("loop", "timeout", "command_timeout", "connection_class", "record_class", "statement_cache_size"),
    *("max_cached_statement_lifetime", "max_cacheable_statement_size"),
    *("prepared_statement_cache_size", "prepared_statement_name_func"),
}
_SESSION_SETTINGS = """
SELECT name, setting FROM (
    SELECT 1, name, setting FROM pg_settings
    WHERE source IN ('client', 'session') AND context IN ('user', 'superuser') AND left(name, 12) <> 'transaction_'
    UNION ALL SELECT 2, 'session_authorization', session_user::text
    UNION ALL SELECT 3, 'role', current_setting('role')
) AS settings (place, name, setting) ORDER BY place"""

_arguments: ContextVar[list[Any]] = ContextVar("arguments")


class Host:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine, self._driver = engine, engine.dialect.driver
        if self._driver not in _DRIVERS:
            raise _refusal(f"the driver {self._driver}")
        # Unlike libpq, asyncpg does not tell how a connection was made.
        if self._driver == "asyncpg" and not sa.event.contains(engine, "do_connect", _note_arguments):
            sa.event.listen(engine, "do_connect", _note_arguments)

    def connect(self, open_own: Callable[[Parameters], psycopg.Connection[Any]]) -> psycopg.Connection[Any]:
        """Call it on a thread that has no event loop."""
        if self._engine.dialect.is_async:
            parameters, settings = asyncio.run(sa.util.greenlet_spawn(self._describe))
        elif self._driver == "psycopg2":
            parameters, settings = self._describe()
        else:
            adopted: Any = self._detached().dbapi_connection
            adopted.commit()  # What the listeners have set.
            return adopted  # type: ignore[no-any-return]
        connection = open_own(parameters)
        try:
            for setting in settings:
                connection.execute("SELECT set_config(%s, %s, false)", setting)
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def _detached(self) -> sa.PoolProxiedConnection:
        connection = self._engine.pool.recreate().connect()
        connection.detach()
        return connection

    def _describe(self) -> tuple[Parameters, Settings]:
        _arguments.set(arguments := list[Any]())
        with closing(self._detached()) as connection:
            cursor = connection.cursor()
            cursor.execute(_SESSION_SETTINGS)
            settings = [(name, value) for name, value in cursor.fetchall()]
            driver: Any = self._engine.dialect.get_driver_connection(connection.dbapi_connection)  # type: ignore[arg-type]
            if self._driver == "psycopg2":
                return {**conninfo_to_dict(driver.dsn), "password": driver.info.password}, settings
            if self._driver == "psycopg":
                return {each.keyword.decode(): each.val.decode() for each in driver.pgconn.info if each.val}, settings
        if not arguments:
            raise _refusal("asyncpg with a creator of its own")
        positional, named = arguments
        custom = [(name, value) for name, value in (named.get("server_settings") or {}).items() if "." in name]
        return _from_asyncpg(*positional, **named), custom + settings  # pg_settings leaves the custom ones out.


def _note_arguments(dialect: Any, record: Any, positional: list[Any], named: Parameters) -> Any:
    """Runs the listeners that were added later itself, since one of them might connect in some other way."""
    if (arguments := _arguments.get(None)) is None:
        return None  # One of the host's own connections.
    listeners = list(dialect.dispatch.do_connect)
    for listener in listeners[listeners.index(_note_arguments) + 1 :]:
        if (connection := listener(dialect, record, positional, named)) is not None:
            return connection
    arguments += positional, named
    return dialect.connect(*positional, **named)


def _from_asyncpg(dsn: str | None = None, **given: Any) -> Parameters:
    parameters: Parameters = dict(conninfo_to_dict(dsn or ""))
    for name, value in given.items():
        if (
            value is None
            or name in _ASYNCPG_ONLY
            or name == "server_settings"
            or (name, value) == ("direct_tls", False)
        ):
            continue
        if name == "password" and callable(value):
            value = value()
            value = sa.util.await_only(value) if inspect.isawaitable(value) else value
        if name in _ASYNCPG_TO_LIBPQ:
            parameters[_ASYNCPG_TO_LIBPQ[name]] = ",".join(map(str, value)) if type(value) in (list, tuple) else value
        elif name == "ssl" and (value is False or isinstance(value, str)):
            parameters["sslmode"] = (value or "disable").replace("_", "-")
        elif name == "ssl" and value is True and (authorities := ssl.get_default_verify_paths().cafile):
            parameters |= {"sslmode": "verify-full", "sslrootcert": authorities}
        else:
            raise _refusal(f"asyncpg with {name}=<{type(value).__name__}>")
    return parameters


def _refusal(what: str) -> InvalidArgument:
    return InvalidArgument(
        f"The ledger connects with psycopg, and cannot copy the settings of an Engine that uses {what}. Give it a "
        "psycopg Engine, or a URL such as postgresql://user@host/database?sslmode=verify-full&sslrootcert=ca.pem. "
        "within= still takes your own sessions."
    )
