"""The export: a header line, then one JSON object for each row of the log. It is read as data, never as code."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import IO, Any, NamedTuple

import orjson
import sqlalchemy as sa

from ...domain.errors import DamagedLog, InvalidArgument
from ...scheduler.writing.changes import Head
from ..sql import schema
from ..sql.log.payload_text import payload_from_text, payload_to_text
from .chain import head_text, parse_head
from .log import Log, OnProgress

FORMAT = "rerun-ledger-export"
MAX_LINE_CHARACTERS = 64 * 1024 * 1024
"""Room for the largest payload, however much of it JSON has to escape."""

File = str | os.PathLike[str] | IO[bytes]

_MAX_HEADER_CHARACTERS = 4096
_MAX_TEXT_CHARACTERS = 300
_FIELDS = ("position", "stream", "version", "name", "state", "hash")
_WAY_OUT = "Export it again with `rerun-ledger export`."


class BadExport(InvalidArgument):
    """A file that is not a whole, well-formed export. Nothing of it was imported."""


class Header(NamedTuple):
    ledger_id: str
    head: Head
    payloads: bool


def export_lines(log: Log, payloads: bool, progress: OnProgress) -> Iterator[bytes]:
    """The hashed bytes travel as JSON text inside a string, so that no tool's reformatting can change them."""
    dumps, line_end = orjson.dumps, orjson.OPT_APPEND_NEWLINE
    with log.snapshot():
        # The stored format of the ledger, since its events need a release that knows that format.
        version = log.read(sa.select(log.tables.meta.c.oldest_reader))[0][0]
        about = {"ledger_id": log.database.ledger_id, "head": head_text(log.head), "payloads": payloads}
        yield dumps({"format": FORMAT, "version": version, **about}, option=line_end)
        for position, stream, version, name, state, hash, payload in log.rows("Exporting", progress, payloads):
            try:
                fields = {
                    "position": position,
                    "stream": stream,
                    "version": version,
                    "name": name,
                    "state": state.decode(),
                    "hash": hash.hex(),
                }
                match payload is not None and payload_to_text(payload):
                    case (encrypted,):
                        fields["encrypted"] = encrypted
                    case (salt, json):
                        fields["salt"], fields["payload"] = salt, json
                line = dumps(fields, option=line_end)
            except (AttributeError, UnicodeDecodeError, TypeError) as error:
                raise DamagedLog(f"The event at position {position} is damaged. Run `rerun-ledger verify`.") from error
            yield line


@contextmanager
def open_export(file: File) -> Iterator["ExportReader"]:
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else "The export"
    try:
        opened = open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file)  # noqa: SIM115
    except OSError as error:
        raise BadExport(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    with opened as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        try:
            yield ExportReader(text, name)
        finally:
            text.detach()


class ExportReader:
    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self.name, self._number = text, name, 0
        self.header = self._read_header()

    def rows(self) -> Iterator[Sequence[Any]]:
        """With the columns of the events table. The last is the header's head, or this raises."""
        position, count, head = 0, 0, self.header.head
        while line := self._line(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise self._malformed(f"is longer than {MAX_LINE_CHARACTERS:,} characters")
            row = self._row(line)
            position, count = max(position, row[0]), count + 1
            yield row
        if position < head.position:
            raise BadExport(
                f"{self.name} is cut off: it holds {count:,} of {head.position:,} events. Copy it or export it again."
            )

    def _read_header(self) -> Header:
        try:
            fields = orjson.loads(self._line(_MAX_HEADER_CHARACTERS))
        except orjson.JSONDecodeError:
            fields = None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise BadExport(
                f"{self.name} is not a ledger's export: it does not begin with an export's header. "
                "Make one with `rerun-ledger export`."
            )
        if type(version := fields.get("version")) is not int or version < 1:
            raise self._malformed("is a header without a sound version")
        if version > schema.FORMAT:
            raise BadExport(
                f"{self.name} is in format {version}, and this release knows format {schema.FORMAT}. "
                "Upgrade rerun-ledger."
            )
        ledger_id, payloads = fields.get("ledger_id"), fields.get("payloads")
        if not (isinstance(ledger_id, str) and re.fullmatch("[0-9a-f]{32}", ledger_id) and isinstance(payloads, bool)):
            raise self._malformed("is a header without a sound ledger_id and payloads")
        try:
            return Header(ledger_id, parse_head(fields.get("head")), payloads)
        except InvalidArgument:
            raise self._malformed("is a header without a sound head") from None

    def _line(self, limit: int) -> str:
        """The next that is not blank."""
        while True:
            self._number += 1
            try:
                line = self._text.readline(limit)
            except UnicodeDecodeError:
                raise BadExport(
                    f"{self.name} is not UTF-8 text, as an export is. If it was compressed or saved in another "
                    "encoding, undo that; if it was cut off, copy it again."
                ) from None
            except (OSError, EOFError) as error:
                raise BadExport(f"{self.name} could not be read to its end: {error}. Copy it again.") from None
            if not line.isspace():
                return line

    def _row(self, line: str) -> Sequence[Any]:
        try:
            fields = orjson.loads(line)
        except orjson.JSONDecodeError:
            raise self._malformed("is not JSON" if line.endswith("\n") else "is cut off") from None
        try:
            position, stream, version, name = fields["position"], fields["stream"], fields["version"], fields["name"]
            state, hash, payload = fields["state"].encode(), bytes.fromhex(fields["hash"]), None
            if len(fields) == len(_FIELDS) + 1:
                payload = payload_from_text(fields["encrypted"])
            elif len(fields) > len(_FIELDS):
                payload = payload_from_text(fields["salt"], fields["payload"])
            sound = (
                type(position) is type(version) is int
                and 0 < position < 2**62
                and 0 < version < 2**62
                and (stream + name).isprintable()
                and len(stream) + len(name) <= _MAX_TEXT_CHARACTERS
                and len(fields) <= len(_FIELDS) + 2
            )
        except (LookupError, TypeError, AttributeError, ValueError):
            sound = False
        if not sound:
            raise self._malformed(
                f"is not an event, which has {', '.join(_FIELDS)}, and perhaps salt and payload, or encrypted"
            )
        return position, stream, version, name, state, hash, payload

    def _malformed(self, what: str) -> BadExport:
        return BadExport(f"{self.name} cannot be read: line {self._number:,} {what}. {_WAY_OUT}")
