"""Format 2: commits are checked against what they read, and workers reserve the rows that they decide on."""

import sqlalchemy as sa
from alembic.operations import Operations

_Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_RENAMED = (
    ("rerun_executions", "line", "limit_key"),
    ("rerun_lanes", "line", "limit_key"),
    ("rerun_lanes", "look_at", "wake_at"),
    ("rerun_workers", "beats", "heartbeats"),
    ("rerun_memos", "value", "content"),
)


def upgrade(operations: Operations, schema: str | None) -> None:
    """It rewrites only the rows of pending work, so it takes the same time however long the history is."""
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
    operations.create_table(
        "rerun_guards",
        sa.Column("key", _Number, primary_key=True, autoincrement=False),
        sa.Column("position", _Number, nullable=False),
        schema=schema,
    )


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
