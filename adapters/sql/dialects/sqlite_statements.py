"""The SQL that both databases share, as SQLite takes it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from ..log.commit_statements import Statement
from ..queries.scheduler_queries import Query
from .database import Rows

_ROWS_PER_STATEMENT = 256
WORDS = {"least": "min", "greatest": "max", "skip_locked": "", "in_open": "IN (", "in_close": ")"}
WORDS |= {"hash_in_hex": "hex(hash)", "once": ""}


def in_pieces(rows: Rows) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Many rows a statement: `executemany` lets go of the GIL at every row, and a busy host takes it.

    The counts are few, so that their prepared statements stay in the connection's cache.
    """
    done = 0
    while left := len(rows) - done:
        count = left if left < 8 else min(1 << left.bit_length() - 1, _ROWS_PER_STATEMENT)
        yield count, tuple(chain.from_iterable(rows[done : done + count]))
        done += count


@lru_cache(maxsize=128)
def placeholders(columns: int, rows: int) -> str:
    return ",".join([f"({','.join('?' * columns)})"] * rows)


@lru_cache(maxsize=512)
def with_given(statement: Statement, count: int, words: tuple[tuple[str, str], ...]) -> str:
    head = "coalesce((SELECT max(position) FROM {events}), 0)".format_map(dict(words))
    sql = statement.sql.format(in_keys="IN (SELECT key FROM given)", head=head, **dict(words))
    columns = ", ".join(f'"{name}"' for name in statement.given)
    sql = sql.replace("INSERT INTO", "INSERT OR FAIL INTO")
    return f"WITH given ({columns}) AS (VALUES {placeholders(len(statement.given), count)}) {sql}"


@lru_cache(maxsize=64)
def query_sql(query: Query, words: tuple[tuple[str, str], ...]) -> str:
    each_key = "json_each(:keys) AS given"
    return query.sql.format(in_keys=f"IN (SELECT value FROM {each_key})", each_key=each_key, **dict(words))
