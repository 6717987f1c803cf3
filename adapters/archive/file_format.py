"""An archive file: gzip of JSON Lines, with a header and then one line for each execution."""

import gzip
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import orjson

from ..sql.log.payload_text import payload_from_text, payload_to_text

FORMAT, VERSION = "rerun-ledger-archive", 1

HASH_BYTES = 4
"""Kept of each event's hash. The rest follows from the event before; these show where a chain first goes wrong."""

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, EOFError, zlib.error, gzip.BadGzipFile)

_LEVEL = 4  # Level 6 saves a twentieth, and takes twice as long.
_BEFORE_STREAM, _AFTER_STREAM = b'{"stream":', b',"flow":'  # Inside a JSON string, the quotes would be escaped.

Row = Sequence[Any]
"""With the columns of the events table."""


class Archived(NamedTuple):
    """One execution."""

    stream: str
    flow: str
    rested_at: int | None  # As in the list of executions.
    tags: list[str]  # Its private ones as they were stored, since only a process with the keys could make them again.
    rows: list[Row]


def packed_file(ledger_id: str, executions: Iterable[Archived]) -> bytes:
    header = orjson.dumps({"format": FORMAT, "version": VERSION, "ledger_id": ledger_id})
    return gzip.compress(b"\n".join([header, *map(_line, executions), b""]), _LEVEL, mtime=0)


def lines_in(content: bytes) -> dict[str, bytes]:
    """By stream, and not parsed, since most reads want one of them. Raises one of `MALFORMED`."""
    header, *lines = gzip.decompress(content).splitlines()
    about = orjson.loads(header)
    if (about["format"], about["version"]) != (FORMAT, VERSION):
        raise ValueError("Its format is unknown.")
    return {orjson.loads(line[len(_BEFORE_STREAM) : line.index(_AFTER_STREAM)]): line for line in lines}


def parsed(line: bytes) -> Archived:
    """Raises one of `MALFORMED`."""
    fields = orjson.loads(line)
    stream = fields["stream"]
    rows: list[Row] = [
        (
            int(position),
            stream,
            version,
            name,
            state.encode(),
            bytes.fromhex(hash),
            payload_from_text(*rest) if rest else None,
        )
        for version, (position, name, state, hash, *rest) in enumerate(fields["events"], 1)
    ]
    if not rows:
        raise ValueError("It has no events.")
    return Archived(stream, fields["flow"], fields["rested_at"], fields["tags"], rows)


def _line(execution: Archived) -> bytes:
    stream, flow, rested_at, tags, rows = execution
    events = [
        (position, name, state.decode(), hash.hex(), *(() if payload is None else payload_to_text(payload)))
        for position, _, _, name, state, hash, payload in rows
    ]
    return orjson.dumps({"stream": stream, "flow": flow, "rested_at": rested_at, "tags": tags, "events": events})
