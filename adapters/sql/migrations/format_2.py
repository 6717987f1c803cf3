"""Format 2: commits are checked against what they read, and workers reserve the rows that they decide on."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter

import sqlalchemy as sa
from alembic.operations import Operations

from ....domain.enums import LIVE
from ....domain.errors import DamagedLog
from ....domain.events import StepFailed
from ....domain.execution.state import ExecutionState
from ....projections.tables.listing import activity_only_in_format_1
from ....projections.tables.tags import OWN, tags_of
from ....scheduler.writing.changes import NEVER
from ..dialects.database import Database, packed
from ..log.mapper import LedgerMapper, LogRow

_PAGE = 200
_Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_RENAMED = (
    ("rerun_executions", "line", "limit_key"),
    ("rerun_lanes", "line", "limit_key"),
    ("rerun_lanes", "look_at", "wake_at"),
    ("rerun_workers", "beats", "heartbeats"),
    ("rerun_memos", "value", "content"),
)


def upgrade(operations: Operations, database: Database) -> None:
    """Its time grows with the labels and the executions that did not succeed at once, not with the events."""
    schema = database.schema
    # A projection that is missing is for `rebuild` to make.
    present = set(sa.inspect(operations.get_bind()).get_table_names(schema))
    for table, old, new in _RENAMED:
        if table in present:
            operations.alter_column(table, old, new_column_name=new, schema=schema)
    if "rerun_due" in present:
        for column in ("reserved_at", "reserved_by"):
            operations.add_column("rerun_due", sa.Column(column, _Number), schema=schema)
        due = sa.table("rerun_due", hold := sa.column("hold", sa.Text), schema=schema)
        operations.execute(due.update().where(hold == "unheld").values(hold="~"))
    if "rerun_lanes" in present:
        _index_lanes(operations, schema)
    if "rerun_labels" in present:
        operations.create_index(
            "rerun_labels_by_position", "rerun_labels", [sa.column("position") + sa.literal_column("0")], schema=schema
        )
        if "rerun_executions" in present:
            _add_tags(operations.get_bind(), database)
    if {"rerun_executions", "rerun_activity"} <= present:
        _recount_recoveries(operations.get_bind(), database)
    operations.create_table(
        "rerun_guards",
        sa.Column("key", _Number, primary_key=True, autoincrement=False),
        sa.Column("position", _Number, nullable=False),
        schema=schema,
    )
    operations.create_table(
        "rerun_rate_places",
        sa.Column("key", _Text, primary_key=True),
        sa.Column("number", _Number, primary_key=True, autoincrement=False),
        sa.Column("until", _Number, nullable=False),
        schema=schema,
        sqlite_with_rowid=False,
    )
    operations.create_index("rerun_rate_places_by_until", "rerun_rate_places", ["until"], schema=schema)
    time_bounds = operations.create_table(
        "rerun_time_bounds",
        sa.Column("stretch", _Number, primary_key=True, autoincrement=False),
        sa.Column("latest", _Number, nullable=False),
        schema=schema,
    )
    operations.execute(time_bounds.insert().values(stretch=0, latest=NEVER))  # Unknown until a rebuild.
    tables = database.tables
    for added in (tables.archived, tables.archive_files, tables.archive_flows, tables.archive_loose_files):
        added.create(operations.get_bind())


def _index_lanes(operations: Operations, schema: str | None) -> None:
    for name in ("look_at_turn", "flow", "line"):
        operations.drop_index(f"rerun_lanes_by_{name}", "rerun_lanes", schema=schema, if_exists=True)
    for columns in (["wake_at", "turn"], ["flow", "wake_at"]):
        operations.create_index(f"rerun_lanes_by_{'_'.join(columns)}", "rerun_lanes", columns, schema=schema)
    held = sa.text("limit_key <> ''")
    operations.create_index(
        "rerun_lanes_by_limit_key",
        "rerun_lanes",
        ["limit_key"],
        schema=schema,
        sqlite_where=held,
        postgresql_where=held,
    )


def _add_tags(connection: sa.Connection, database: Database) -> None:
    """For `reason`, `error_type` and the order of each label."""
    listing = database.tables.executions.c
    has_tags = listing.reason.is_not(None) | (listing.labels.is_not(None) & listing.status.in_(LIVE))
    for page in _executions(connection, database, has_tags):
        tags = [(tag, it.position) for it in page for tag in tags_of(it) if tag.startswith(OWN)]
        database.insert(connection, database.tables.labels, tags)


def _recount_recoveries(connection: sa.Connection, database: Database) -> None:
    listing, events, activity = database.tables.executions.c, database.tables.events.c, database.tables.activity
    cancel = sa.exists().where(events.stream == ExecutionState.prefix + listing.id, events.name == "CancelRequested")
    for page in _executions(connection, database, (listing.status == "succeeded") & (listing.attempts > 1) & cancel):
        for hour, outcome in chain.from_iterable(map(activity_only_in_format_1, page)):
            row = activity.update().filter_by(hour=hour, outcome=outcome)
            connection.execute(row.values(attempts=activity.c.attempts - 1))


def _executions(
    connection: sa.Connection, database: Database, condition: sa.ColumnElement[bool]
) -> Iterator[list[ExecutionState]]:
    """In pages, with no payloads but those of failures. One that cannot be read is left for `rebuild`."""
    listing, events, mapper, after = database.tables.executions.c, database.tables.events.c, LedgerMapper(), 0
    wanted = sa.select(listing.position, listing.id).where(condition).order_by(listing.position)
    payload = sa.case((events.name == StepFailed.__name__, events.payload))
    histories = (
        sa.select(events.position, events.stream, events.version, events.name, events.state, payload)
        .where(database.among(events.stream, "streams"))
        .order_by(events.stream, events.version)
    )
    while page := connection.execute(wanted.where(listing.position > after).limit(_PAGE)).all():
        rows = connection.execute(histories, {"streams": packed([ExecutionState.prefix + id for _, id in page])})
        states, after = [], page[-1][0]
        for _, own in groupby(rows, itemgetter(1)):
            with suppress(DamagedLog):
                if it := ExecutionState.fold(None, (mapper.to_domain_event(LogRow(*row)) for row in own)):
                    states.append(it)
        yield states
