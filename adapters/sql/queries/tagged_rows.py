"""Reading every execution that has a tag, and no other: the tag's index leads, whatever the statistics say."""

from collections.abc import Sequence

import sqlalchemy as sa

from .index_scan import Read, has_tag


def tagged_rows(read: Read, tags: Sequence[str]) -> sa.Subquery:
    """The list's rows that have all of the tags. The first should be the rarest."""
    labels, executions = read.database.tables.labels, read.database.tables.executions
    is_its_row = executions.c.position == labels.c.position
    if read.on_postgres:
        rows: sa.FromClause = executions.select().where(is_its_row).limit(1).lateral()
        joined = labels.join(rows, sa.true())
    else:
        rows, joined = executions, labels.outerjoin(executions, is_its_row)
    others = (has_tag(labels, tag, labels.c.position) for tag in tags[1:])
    query = sa.select(rows).select_from(joined).where(labels.c.label == tags[0], *others)
    return query.offset(0).subquery()  # With an offset, neither database merges it into the query around it.
