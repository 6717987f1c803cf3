"""The SQL of the scheduler's reads, written once for both databases.

The dialect fills in what stands in braces: the tables; `{in_keys}`, which is membership of the list `:keys`; and
`{each_key}`, which is that list as a table named `given`, with the column `value`.
Every result column has a name of its own, since PostgreSQL returns the rows as JSON objects.
"""

from dataclasses import dataclass

from ....domain.enums import Status
from ....projections.tables.due import NOT_HELD, DueRow
from ....scheduler.ports import SLEEPING
from ....scheduler.writing.changes import Holding, LaneRow, WorkerRow

RESERVATION_MICROS = 1_000_000
"""How long other workers pass over a reserved row. Lower lets them decide on rows that a slow worker is about to
claim, and conflict with it; higher delays the rows of one that froze in between."""

NUMBERS = frozenset({"now", "real_now", "most", "owner", "position", "since", "with_running"})
"""The parameters that are not text."""


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    sql: str
    writes: bool = False  # Only what a crash may lose, so it is not synced.


_DUE, _LANE = ", ".join(DueRow._fields), ", ".join(LaneRow._fields)
_RUNNING = f"FROM {{executions}} WHERE status = '{Status.RUNNING}'"
_UNRESERVED = f"(reserved_at IS NULL OR reserved_by = :owner OR abs(:real_now - reserved_at) > {RESERVATION_MICROS})"


def _first_rows(columns: str, *ranges: str, lock: str = "") -> str:
    """The first rows of the lane `:lane`, from one range of its index after another."""
    parts = (
        f"SELECT * FROM (SELECT {columns} FROM {{due}} WHERE lane = :lane AND {each} "
        f"ORDER BY hold, due_at, position LIMIT :most {lock}) AS part"
        for each in ranges
    )
    return f"{' UNION ALL '.join(parts)} LIMIT :most"


BACKLOG = Query(
    "backlog",
    "SELECT coalesce((SELECT max(position) FROM {events}), 0) AS position, "
    "(SELECT wake_at FROM {lanes} WHERE NOT key {in_keys} ORDER BY wake_at LIMIT 1) AS wake_at, "
    "(SELECT (SELECT due_at FROM {due} WHERE lane = own.key ORDER BY hold, due_at, position LIMIT 1) "
    "FROM {lanes} AS own WHERE NOT key {in_keys} ORDER BY wake_at LIMIT 1) AS due_at, "
    "(SELECT min(at) FROM {inbox}) AS inbox_at, "
    f"EXISTS (SELECT 1 FROM {{memos}} WHERE name = '{SLEEPING}') AS will_wake, "
    f"CASE WHEN :with_running = 1 THEN EXISTS (SELECT 1 {_RUNNING}) ELSE false END AS has_running",
)
DUE_LANES = Query(
    "due_lanes",
    f"SELECT {_LANE} FROM {{lanes}} WHERE wake_at <= :now AND NOT key {{in_keys}} ORDER BY wake_at, turn LIMIT :most",
)
DUE_LANE_OF_EACH_FLOW = Query(
    "due_lane_of_each_flow",
    # It steps from flow to flow in the index, so it costs the same however many lanes each has.
    "WITH RECURSIVE flows (name, place) AS (SELECT (SELECT min(flow) FROM {lanes} WHERE flow > :after), 1 UNION ALL "
    "SELECT (SELECT min(flow) FROM {lanes} WHERE flow > flows.name), place + 1 FROM flows "
    "WHERE name IS NOT NULL AND place < :most) "
    "SELECT name, (SELECT key FROM {lanes} WHERE flow = flows.name AND wake_at <= :now AND NOT key {in_keys} "
    "ORDER BY flow, wake_at LIMIT 1) AS key FROM flows ORDER BY place",
)
LANES = Query("lanes", f"SELECT {_LANE} FROM {{lanes}} WHERE key {{in_keys}}")
LANES_OF = Query("lanes_of", "SELECT key FROM {lanes} WHERE flow = :flow")
FIRST_ROWS = Query(
    "first_rows",
    f"SELECT {', '.join(f'own.{name}' for name in DueRow._fields)} FROM {{each_key}} CROSS JOIN {{due}} AS own "
    "WHERE own.position {in_open}SELECT position FROM {due} WHERE lane = given.value "
    "ORDER BY hold, due_at, position LIMIT :most{in_close}",
)
NOT_HELD_BY = Query("not_held_by", _first_rows(_DUE, "hold < :reason", "hold > :reason"))
RESERVE = Query(
    "reserve",
    "UPDATE {due} SET reserved_at = :real_now, reserved_by = :owner WHERE position {in_open}"
    + _first_rows(
        "position",
        *(f"hold {side} '{NOT_HELD}' AND due_at <= :now AND {_UNRESERVED}" for side in "<="),
        lock="{skip_locked}",
    )
    + f"{{in_close}} RETURNING {_DUE}",
    writes=True,
)
RUNNING = Query("running", f"SELECT id, flow, limit_key, kind, worker {_RUNNING} AND NOT worker {{in_keys}}")
RUNNING_AT_HEAD = Query(
    "running_at_head",
    "SELECT head.*, running.* FROM (SELECT position, {hash_in_hex} AS hash FROM {events} "
    f"ORDER BY position DESC LIMIT 1) AS head LEFT JOIN ({RUNNING.sql}) AS running ON true",
)
OLDEST = Query(
    "oldest",
    # As a list of one, the flow stays part of the order, which only the index by flow and status then has.
    "SELECT position, id FROM {executions} WHERE flow {in_keys} AND status = :status AND position > :position "
    "ORDER BY flow, status, position LIMIT :most",
)
LONGEST_AT_REST = Query(
    "longest_at_rest",
    "SELECT rested_at, id FROM {executions} WHERE flow = :flow AND rested_at > :since ORDER BY rested_at LIMIT :most",
)
COUNT_AT_REST = Query(
    "count_at_rest", "SELECT count(*) AS executions FROM {executions} WHERE flow = :flow AND rested_at <= :now"
)
_ID_AT = "(SELECT id FROM {executions} WHERE position = found.position) AS id"
BATCH = Query(
    "batch",
    f"SELECT counted.*, {_ID_AT} FROM (SELECT count(*) AS active, EXISTS (SELECT 1 FROM {{labels}} "
    "WHERE label = :unsuccessful) AS has_unsuccessful FROM {labels} WHERE label = :active) AS counted "
    "LEFT JOIN (SELECT position FROM {labels} WHERE label = :next ORDER BY label, position LIMIT :most) AS found "
    "ON true ORDER BY found.position",
)
TAGGED = Query("tagged", f"SELECT {_ID_AT} FROM {{labels}} AS found WHERE label = :tag")
FIRST_TAGGED = Query(
    "first_tagged",
    f"SELECT label, position, {_ID_AT} FROM {{labels}} AS found WHERE label = :tag AND position > :position "
    "ORDER BY label, position LIMIT :most",
)
_FIRST_TAKEN = (
    "FROM {rate_places} WHERE key = newest.value AND number > newest.last - :most AND until > :now "
    "ORDER BY key, number LIMIT 1"
)
RATES = Query(
    "rates",
    f"SELECT value, last, (SELECT number {_FIRST_TAKEN}) AS number, (SELECT until {_FIRST_TAKEN}) AS until "
    "FROM (SELECT value, (SELECT coalesce(max(number), 0) FROM {rate_places} WHERE key = given.value) AS last "
    "FROM {each_key} {once}) AS newest",
)
BREAKER = Query("breaker", "SELECT failures, next_at FROM {gauges} WHERE flow = :flow")
WORKERS = Query("workers", f"SELECT {', '.join(WorkerRow._fields)} FROM {{workers}}")
HOLDINGS = Query("holdings", f"SELECT {', '.join(Holding._fields)} FROM {{holdings}} WHERE flow {{in_keys}}")

QUERIES = (
    *(BACKLOG, DUE_LANES, RESERVE, DUE_LANE_OF_EACH_FLOW, LANES, LANES_OF, FIRST_ROWS, NOT_HELD_BY),
    *(RUNNING, RUNNING_AT_HEAD, OLDEST, LONGEST_AT_REST, COUNT_AT_REST, BATCH, TAGGED, FIRST_TAGGED),
    *(RATES, BREAKER, WORKERS, HOLDINGS),
)
