"""Statements that go to psycopg without SQLAlchemy."""

from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import generators, pq

from .deadline import deadline_of


def driver_of(connection: sa.Connection) -> psycopg.Connection[Any]:
    return connection.connection.dbapi_connection  # type: ignore[return-value]


def call(driver: psycopg.Connection[Any], statement: str, parameters: list[bytes]) -> bytes:
    """Straight to libpq, since a cursor would double what a start costs. All but two parameters are binary."""
    formats = [pq.Format.TEXT] * 2 + [pq.Format.BINARY] * (len(parameters) - 2)
    deadline_of(driver).sending = sum(map(len, parameters))
    driver.pgconn.send_query_params(statement.encode(), parameters, param_formats=formats)
    results = driver.wait(generators.execute(driver.pgconn))
    for result in results:  # The sync's failure comes as a second result.
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
    return results[0].get_value(0, 0) or b""


def in_one_message(connection: sa.Connection, statement: str, parameter: str) -> None:
    """The server's timer for idle transactions stops at the first of the messages that bound parameters take."""
    driver = driver_of(connection)
    deadline_of(driver).sending = len(parameter)
    psycopg.ClientCursor(driver).execute(statement, [parameter])
