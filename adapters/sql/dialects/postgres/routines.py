"""The stored routines that make a commit, or one of the scheduler's reads, a single round trip on PostgreSQL.

They are made from the statements that SQLite runs one by one. Their names end in a digest of their text, so
releases that differ in them can run side by side.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from hashlib import sha256
from itertools import groupby

from .....domain.chain import GENESIS
from .....scheduler.ports import SLEEPING
from ...log.commit_statements import CHECKS, WRITES, Position, Statement
from ...queries.scheduler_queries import NUMBERS, QUERIES, Query

LOCK_CLASS = 0x52524C47
"""Keeps the ledger's advisory locks apart from the host's."""

LOCK_WAIT_SECONDS = 4
"""For one try. The server then answers, so that a long wait for the lock is not taken for a silent connection."""

# A queue's tables swing between empty and huge, so their statistics mislead the planner.
_BY_INDEX = (
    "SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan"
)

_OF_A_START = {"anchors", "versions", "new_ids", "listing_added", "tallies", "due", "lanes_woken"}

_WORDS = {"least": "least", "greatest": "greatest", "skip_locked": "FOR UPDATE SKIP LOCKED", "head": "_head"}
_WORDS |= {"in_open": "= ANY(ARRAY(", "in_close": "))", "hash_in_hex": "encode(hash, 'hex')", "once": "OFFSET 0"}

# The head must be read after the wait for the lock, which a stricter level's one snapshot would predate.
_BEGIN_UNSYNCED = """
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    _ := set_config('synchronous_commit', 'off', true);"""

_APPLY = """
CREATE OR REPLACE FUNCTION {schema}.rerun_apply_{digest}(
    _ledger text, _changes jsonb, {events_given},
    OUT _head bigint, OUT _hash bytea, OUT _stale text[]
) LANGUAGE plpgsql {by_index} SET lock_timeout = '{lock_wait}s' AS $body$
DECLARE
    _ text; _row jsonb; _base bigint; _hashes bytea[]; _woke boolean := false;
BEGIN
    _ := pg_advisory_xact_lock({lock_class}, {lock_id});
{checks}
    IF _stale[1] IS NOT NULL THEN RETURN; END IF;
    SELECT position, hash INTO _head, _hash FROM {events} ORDER BY position DESC LIMIT 1;
    _head := coalesce(_head, 0); _hash := coalesce(_hash, decode('{genesis}', 'hex')); _base := _head;
    IF cardinality(_streams) > 0 THEN
        FOR _n IN 1 .. cardinality(_streams) LOOP
            _hash := sha256(_hash || convert_to(concat_ws(
                ':', _ledger, _base + _n, _versions[_n], octet_length(_streams[_n]), octet_length(_names[_n]),
                _streams[_n] || _names[_n]
            ), 'UTF8') || _states[_n]);
            _hashes[_n] := _hash;
        END LOOP;
        _head := _base + cardinality(_streams);
        INSERT INTO {events} SELECT generate_series(_base + 1, _head), unnest(_streams), unnest(_versions),
            unnest(_names), unnest(_states), unnest(_hashes), unnest(_payloads);
    END IF;
{writes}
    IF _woke THEN
        DELETE FROM {memos} WHERE name = '{sleeping}';
        IF FOUND THEN _ := pg_notify('{channel}', _changes ->> 'sender'); END IF;
    END IF;
END $body$"""

_COMMIT = """
CREATE OR REPLACE PROCEDURE {schema}.rerun_commit_{digest}(
    _ledger text, _changes jsonb, {events_given}, INOUT _reply text
) LANGUAGE plpgsql AS $body$
DECLARE
    _ text; _applied record;
BEGIN{begin_unsynced}
    _applied := {schema}.rerun_apply_{digest}(_ledger, _changes, _streams, _versions, _names, _states, _payloads);
    COMMIT;
    -- The lock is free. The call's own commit now waits for the disk, and for any synchronous standby, to reach
    -- a later point of the write-ahead log. PostgreSQL waits only for a transaction that has written to it.
    IF _applied._stale[1] IS NULL THEN
        IF current_setting('synchronous_commit') = 'off' THEN _ := set_config('synchronous_commit', 'on', true); END IF;
        _ := set_config('client_min_messages', 'warning', true); -- A cancelled wait for a standby only warns.
        _ := pg_logical_emit_message(true, 'rerun_ledger', '');
    END IF;
    _reply := json_build_array(
        extract(epoch FROM clock_timestamp()), _applied._head, encode(_applied._hash, 'hex'), _applied._stale
    );
END $body$"""

_FIND = """
CREATE OR REPLACE FUNCTION {schema}.rerun_find_{digest}(_name text, _call jsonb) RETURNS json
LANGUAGE plpgsql {by_index} AS $body$
DECLARE
    _found json;
BEGIN
    CASE _name
{queries}
    END CASE;
    RETURN _found;
END $body$"""

_QUERY = """
CREATE OR REPLACE PROCEDURE {schema}.rerun_query_{digest}(_name text, _calls jsonb, INOUT _reply text)
LANGUAGE plpgsql AS $body$
DECLARE
    _ text; _found json[]; _writes boolean := _name IN ({writing});
BEGIN
    IF _writes THEN{begin_unsynced}
    END IF;
    FOR _place IN 0 .. jsonb_array_length(_calls) - 1 LOOP
        _found[_place + 1] := {schema}.rerun_find_{digest}(_name, _calls -> _place);
    END LOOP;
    -- Before the reply is sent, so that no row stays locked while a slow client reads it.
    IF _writes THEN COMMIT; END IF;
    _reply := json_build_array(extract(epoch FROM clock_timestamp()), _found);
END $body$"""


class Routines:
    def __init__(self, schema: str, tables: Mapping[str, str], lock_id: int, channel: str) -> None:
        """`schema` and the names of the `tables` are quoted."""
        self._words = {**tables, **_WORDS}
        self._settings = {"schema": schema, "lock_id": lock_id, "channel": channel}
        self.digest = sha256("".join(self._definitions("")).encode()).hexdigest()[:8]
        self.apply, self.commit, self.query = (
            f"{schema}.rerun_{name}_{self.digest}" for name in ("apply", "commit", "query")
        )

    @property
    def definitions(self) -> list[str]:
        """In the order in which to create them."""
        return self._definitions(self.digest)

    def _definitions(self, digest: str) -> list[str]:
        return [each.format(digest=digest, **self._parts) for each in (_APPLY, _FIND, _QUERY, _COMMIT)]

    @cached_property
    def _parts(self) -> dict[str, object]:
        return {
            **self._words,
            **self._settings,
            "events_given": "_streams text[], _versions bigint[], _names text[], _states bytea[], _payloads bytea[]",
            "by_index": _BY_INDEX,
            "begin_unsynced": _BEGIN_UNSYNCED,
            "lock_class": LOCK_CLASS,
            "lock_wait": LOCK_WAIT_SECONDS,
            "genesis": GENESIS.hex(),
            "sleeping": SLEEPING,
            "checks": self._if_given(CHECKS, "_stale := _stale || ARRAY({});"),
            "writes": self._if_given(WRITES, "{};"),
            "queries": "\n".join(map(self._case, QUERIES)),
            "writing": ", ".join(f"'{query.name}'" for query in QUERIES if query.writes),
        }

    def _if_given(self, statements: Iterable[Statement], form: str) -> str:
        """Each transaction compiles the conditions that it reaches, so those that a start never needs share one."""
        lines = []
        for is_of_start, run in groupby(statements, lambda statement: statement.name in _OF_A_START):
            named = {name: list(same) for name, same in groupby(run, lambda statement: statement.name)}
            inner = []
            for is_of_archive, part in groupby(named, lambda name: name.startswith("archive_")):
                names = list(part)
                branches = [line for name in names for line in self._branches(name, named[name], form)]
                inner += _if_any(names, branches) if is_of_archive else branches
            lines += inner if is_of_start else _if_any(named, inner)
        return "\n".join(lines)

    def _branches(self, name: str, statements: list[Statement], form: str) -> Iterator[str]:
        """A single row needs no scan, which would be a third of its statement's time."""
        rows = f"_changes -> '{name}'"
        sources = {
            f"IF {rows} -> 1 IS NOT NULL THEN": ("fields", f"FROM jsonb_array_elements({rows}) AS fields"),
            f"ELSIF _changes ? '{name}' THEN _row := {rows} -> 0;": ("_row", ""),
        }
        for condition, source in sources.items():
            yield condition
            for statement in statements:
                yield form.format(self._with_given(statement, *source))
                yield from ["_woke := _woke OR FOUND;"] * statement.adds_work
        yield "END IF;"

    def _with_given(self, statement: Statement, row: str, source: str) -> str:
        is_flat = len(statement.given) == 1
        columns = ", ".join(
            f'{_typed(row, "" if is_flat else place, kind)} AS "{name}"'
            for place, (name, kind) in enumerate(statement.given.items())
        )
        in_keys = "= ANY(ARRAY(SELECT key FROM given))" if source else "= (SELECT key FROM given)"
        return f"WITH given AS (SELECT {columns} {source}) {statement.sql.format(in_keys=in_keys, **self._words)}"

    def _case(self, query: Query) -> str:
        keys = "jsonb_array_elements_text(_call -> 'keys')"
        sql = query.sql.format(in_keys=f"= ANY(ARRAY(SELECT {keys}))", each_key=f"{keys} AS given", **self._words)
        sql = re.sub(r"(?<=[ (]):(\w+)", lambda name: _typed("_call", repr(name[1]), _kind_of(name[1])), sql)
        return f"    WHEN '{query.name}' THEN WITH rows AS ({sql}) SELECT json_agg(rows) INTO _found FROM rows;"


def _if_any(names: Iterable[str], lines: list[str]) -> list[str]:
    return [f"IF _changes ?| '{{{','.join(names)}}}' THEN", *lines, "END IF;"]


def _kind_of(parameter: str) -> type:
    return int if parameter in NUMBERS else str


def _typed(json: str, field: int | str, kind: object) -> str:
    """A field of a JSON value, or without one the value itself."""
    text = f"({json} #>> '{{}}')" if field == "" else f"({json} ->> {field})"
    number = f"{text}::bigint"
    position = f"CASE WHEN {number} < 0 THEN _base - {number} ELSE {number} END"
    forms: dict[object, str] = {
        str: text,
        int: number,
        bool: f"{text}::boolean",
        bytes: f"decode({text}, 'hex')",
        Position: position,
    }
    return forms[kind]
