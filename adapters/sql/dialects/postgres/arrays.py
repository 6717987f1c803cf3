"""A commit's events as arrays in PostgreSQL's binary format, which the server reads several times faster than JSON.

psycopg's own list adapter would cost more in Python than that saves.
"""

from collections.abc import Sequence
from struct import Struct

from ...log.mapper import LogRow

_BYTEA, _BIGINT, _TEXT = 17, 20, 25
_header = Struct("!5i").pack  # Dimensions, whether there may be nulls, the elements' type, length, first index.
_length, _bigint = Struct("!i").pack, Struct("!iq").pack
_NULL = _length(-1)


def event_columns(events: Sequence[LogRow]) -> list[bytes]:
    """Streams, versions, names, states and payloads."""
    versions = b"".join([_bigint(8, each.originator_version) for each in events])
    return [
        _array(_TEXT, [each.originator_id.encode() for each in events]),
        _header(1, 0, _BIGINT, len(events), 1) + versions,
        _array(_TEXT, [each.topic.encode() for each in events]),
        _array(_BYTEA, [each.state for each in events]),
        _array(_BYTEA, [each.payload for each in events]),
    ]


def _array(element_type: int, values: Sequence[bytes | None]) -> bytes:
    elements = [_NULL if value is None else _length(len(value)) + value for value in values]
    return b"".join([_header(1, 1, element_type, len(values), 1), *elements])
