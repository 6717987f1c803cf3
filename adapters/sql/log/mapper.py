"""The one codec between events and rows: names from a closed table, upcasting, and payloads outside the hash."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson
from eventsourcing.persistence import Mapper, Notification, StoredEvent, Transcoder
from pydantic_core import to_jsonable_python

from ....domain.chain import SALT_BYTES, payload_digest
from ....domain.errors import DamagedLog, UnknownKey
from ....domain.events import EVENTS, Decision, Event, Recorded, new_recorded
from ....domain.values.payloads import SEALED
from .keyring import ID_START, NONCE_BYTES, PREFIX, Keyring, decrypted, event_context, key_of

_REPEATED = {name for name, kind in EVENTS.items() if not issubclass(kind, Decision)}
_MOST_BYTES_SHARED = 500
_OWN_ENDING = re.compile(rb',"payload":"([\w:]+)"(?:,"commit":\d+)?}')
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class LogRow(Notification):
    """A row of the log. `id` is its position, and `payload` is the column as it is stored."""

    # Every event passes through one, and filling in a frozen dataclass takes several times as long.
    __slots__ = ("hash", "id", "originator_id", "originator_version", "payload", "state", "topic")
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__
    id: int
    originator_id: str
    originator_version: int
    topic: str
    state: bytes

    def __init__(
        self, id: int, stream: str, version: int, name: str, state: bytes, payload: bytes | None, hash: bytes = b""
    ) -> None:
        self.id, self.originator_id, self.originator_version = id, stream, version
        self.topic, self.state = name, state
        self.payload, self.hash = payload, hash


def as_log_row(row: Sequence[Any]) -> LogRow:
    """From the columns of the events table."""
    return LogRow(row[0], row[1], row[2], row[3], row[4], row[6], row[5])


class OrjsonTranscoder(Transcoder):
    def encode(self, obj: Any) -> bytes:
        return orjson.dumps(obj, default=to_jsonable_python, option=orjson.OPT_UTC_Z)

    def decode(self, data: bytes) -> Any:
        return orjson.loads(data)


class LedgerMapper(Mapper[str]):
    """A cipher covers payloads alone, with their salt, and their digests are of the plain text.

    So no key enters a hash, and without the key a digest is of no use for testing guesses.
    """

    cipher: Keyring | None

    def __init__(self, cipher: Keyring | None = None, strict: bool = False) -> None:
        """A payload whose key is missing reads as `SEALED`, or if `strict` raises `UnknownKey`."""
        super().__init__(OrjsonTranscoder(), cipher=cipher)
        self._strict = strict

    def to_stored_events(self, records: Sequence[Recorded], key: str | None = None) -> list[LogRow]:
        """Those of one commit. The last says how many they are, since the log shows that in no other way."""
        rows = self._rows_of(records, key)
        if rows:
            rows[-1].state = b'%b,"commit":%d}' % (rows[-1].state[:-1], len(rows))
        return rows

    def to_stored_event(self, domain_event: Any) -> LogRow:
        return self._rows_of([domain_event], None)[0]

    def _rows_of(self, records: Sequence[Recorded], key: str | None) -> list[LogRow]:
        """Most events of one commit are equal, and each call for random bytes lets go of the GIL."""
        encoded: dict[tuple[int, datetime, str], tuple[str, bytes]] = {}
        size, cipher = SALT_BYTES * len(records), self.cipher if key else None
        rows, salts, nonces, end = [], os.urandom(size), os.urandom(size) if cipher else b"", 0
        for stream, version, position, at, by, event, payload in records:
            same = id(event), at, by
            name, state = encoded.get(same) or encoded.setdefault(same, self._encode(event, at, by))
            if payload is not None:
                end += SALT_BYTES
                payload = salts[end - SALT_BYTES : end] + payload
                digest = payload_digest(payload)
                state = b"".join((state[:-1], b',"payload":"', digest.encode(), b'"}'))
                if cipher:
                    context = event_context(stream, version, digest)
                    payload = cipher.encrypt(payload, context, key, nonces[end - NONCE_BYTES : end])
            rows.append(LogRow(position, stream, version, name, state, payload))
        return rows

    def _encode(self, event: Event, at: datetime, by: str) -> tuple[str, bytes]:
        """Only the event's own None is left out. A policy keeps its nulls, so that no default can replace one."""
        fields = {name: value for name, value in event.__dict__.items() if value is not None}
        return type(event).__name__, self.transcoder.encode({"v": event.schema_version, "at": at, "by": by, **fields})

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        row: LogRow = stored_event  # type: ignore[assignment]
        return self.from_columns(row.id, row.originator_id, row.originator_version, row.topic, row.state, row.payload)

    def from_columns(
        self, position: int, stream: str, version: int, name: str, state: bytes, payload: bytes | None, *_others: object
    ) -> Recorded:
        try:
            kind = EVENTS[name]
            if len(state) > _MOST_BYTES_SHARED:
                at, by, event, digest = _decoded(kind, state)
            elif payload and (own := _OWN_ENDING.fullmatch(state, start := state.rfind(b',"payload":'))):
                at, by, event, _ = _decoded_once(kind, state[:start] + b"}")
                digest = own[1].decode()
            else:
                at, by, event, digest = _decoded_once(kind, state)
        except _MALFORMED as error:
            raise _unreadable(position, name) from error
        if payload:
            if payload[:ID_START] == PREFIX:
                payload = self._decrypted(position, payload, event_context(stream, version, digest))
            elif self.cipher and payload_digest(payload) != digest:  # Or a plain one could stand in for a ciphertext.
                raise _altered(position)
            else:
                payload = payload[SALT_BYTES:]
        return new_recorded((stream, version, position, at, by, event, payload))

    def field_of(self, position: int, name: str, state: bytes, field: str) -> Any:
        """One that the event must have, as JSON. It is upcast but not validated, for passes over the whole log."""
        try:
            fields = self.transcoder.decode(state)
            for envelope in ("at", "by", "payload", "commit"):
                fields.pop(envelope, None)
            _upcast(EVENTS[name], fields.pop("v"), fields)
            return fields[field]
        except _MALFORMED as error:
            raise _unreadable(position, name) from error

    def digest_in(self, state: bytes) -> object:
        """Of the payload that the event was recorded with; None without one, or if the state is malformed."""
        try:
            return self.transcoder.decode(state).get("payload")
        except _MALFORMED:
            return None

    def _decrypted(self, position: int, payload: bytes, context: bytes) -> bytes:
        try:
            salted = decrypted(self.cipher, payload, context)
        except ValueError:
            raise _altered(position) from None
        if salted is None and self._strict:
            raise UnknownKey(
                f"The payload at position {position} has the key {key_of(payload)}, which this process lacks."
            )
        return SEALED if salted is None else salted[SALT_BYTES:]


def _decoded(kind: type[Event], state: bytes) -> tuple[datetime, str, Event, object]:
    """With the digest of its payload."""
    fields = orjson.loads(state)
    at, by = datetime.fromisoformat(fields.pop("at")), fields.pop("by")
    if at.tzinfo is None or type(by) is not str:
        raise ValueError("its time or its actor is malformed")
    digest, _ = fields.pop("payload", None), fields.pop("commit", None)
    if (version := fields.pop("v")) != kind.schema_version:
        _upcast(kind, version, fields)
    if kind.__name__ in _REPEATED and len(state) <= _MOST_BYTES_SHARED:
        return at, by, _shared_event(kind, orjson.dumps(fields, to_jsonable_python)), digest
    return at, by, kind.__pydantic_validator__.validate_python(fields), digest


_decoded_once = lru_cache(maxsize=512)(_decoded)  # Many events of one commit differ in their payloads alone.


def _upcast(kind: type[Event], version: int, fields: dict[str, Any]) -> None:
    """By eventsourcing's convention: the class's static `upcast_v1_v2` changes the fields in place, and so on."""
    if not 1 <= version <= kind.schema_version:
        raise ValueError("its schema version is unknown")
    for older in range(version, kind.schema_version):
        getattr(kind, f"upcast_v{older}_v{older + 1}")(fields)


@lru_cache(maxsize=1024)
def _shared_event(kind: type[Event], fields: bytes) -> Event:
    """Executions of one flow record the very same events, which need validating only once."""
    return kind.model_validate(orjson.loads(fields))


def _unreadable(position: int, name: str) -> DamagedLog:
    return DamagedLog(
        f"The event at position {position} ({name!r:.60}) cannot be read. It is damaged, or comes from "
        "a newer release: upgrade rerun-ledger, or run `rerun-ledger verify`."
    )


def _altered(position: int) -> DamagedLog:
    return DamagedLog(
        f"The payload at position {position} was altered, or is another event's. Restore it from a backup."
    )
