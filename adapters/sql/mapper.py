"""Events to rows and back: fixed names from a closed table, orjson, and payloads sealed outside the hash."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson
from eventsourcing.persistence import Mapper, Notification, StoredEvent, Transcoder
from pydantic_core import to_jsonable_python

from ...domain.chain import SALT_BYTES, payload_digest
from ...domain.errors import DamagedLog
from ...domain.events import EVENTS, Decision, Event, Recorded
from .database import NewEvent


@dataclass(frozen=True)
class LogRow(Notification):
    """A whole row of the log. `id` is its position, and `payload` is the salt followed by the data."""

    hash: bytes = b""
    payload: bytes | None = None


class OrjsonTranscoder(Transcoder):
    def encode(self, obj: Any) -> bytes:
        return orjson.dumps(obj, default=to_jsonable_python, option=orjson.OPT_UTC_Z)

    def decode(self, data: bytes) -> Any:
        return orjson.loads(data)


_REPEATED = {name for name, kind in EVENTS.items() if not issubclass(kind, Decision)}
_MOST_BYTES_SHARED = 500


@lru_cache(maxsize=1024)
def _shared_event(name: str, fields: bytes) -> Event:
    """Executions of one flow record the very same events, which need validating only once."""
    return EVENTS[name].model_validate(orjson.loads(fields))


class LedgerMapper(Mapper[str]):
    def __init__(self) -> None:
        super().__init__(OrjsonTranscoder())

    def to_stored_event(self, domain_event: Any) -> LogRow:
        [(stream, version, name, state, payload)] = self.seal([domain_event])
        return LogRow(stream, version, name, state, domain_event.position, payload=payload)

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        row = stored_event
        assert isinstance(row, LogRow)
        return self.unseal(row.id, str(row.originator_id), row.originator_version, row.topic, row.state, row.payload)

    def seal(self, records: Sequence[Recorded]) -> list[NewEvent]:
        salts, used, sealed = os.urandom(SALT_BYTES * len(records)), 0, []
        states: dict[tuple[int, datetime, str], bytes] = {}  # Most of a batch's events are shared.
        for stream, version, _, at, by, event, payload in records:
            state = states.get(key := (id(event), at, by))
            if state is None:
                fields = {name: value for name, value in event.__dict__.items() if value is not None}
                state = states[key] = self.transcoder.encode({"v": event.schema_version, "at": at, "by": by, **fields})
            if payload is not None:
                payload = salts[used : (used := used + SALT_BYTES)] + payload
                state = b'%b,"payload":"%b"}' % (state[:-1], payload_digest(payload).encode())
            sealed.append(NewEvent(stream, version, type(event).__name__, state, payload))
        return sealed

    def unseal(
        self, position: int, stream: str, version: int, name: str, state: bytes, payload: bytes | None
    ) -> Recorded:
        try:
            fields, kind = self.transcoder.decode(state), EVENTS[name]
            if fields.pop("v") != kind.schema_version:
                raise ValueError("its schema version is unknown")
            at, by = datetime.fromisoformat(fields.pop("at")), fields.pop("by")
            if at.tzinfo is None or type(by) is not str:
                raise ValueError("its time or its actor is malformed")
            fields.pop("payload", None)
            if name in _REPEATED and len(state) < _MOST_BYTES_SHARED:
                event = _shared_event(name, orjson.dumps(fields))
            else:
                event = kind.__pydantic_validator__.validate_python(fields)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedLog(
                f"The event at position {position} ({name[:60]!r}) cannot be read. It is damaged, or comes from "
                "a newer release: upgrade rerun-ledger, or run `rerun-ledger verify`."
            ) from error
        return Recorded(stream, version, position, at, by, event, payload and payload[SALT_BYTES:])
