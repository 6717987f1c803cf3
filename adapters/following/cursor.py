"""How far one target has been sent alerts, and which process sends them. Both are a memo in the database."""

import secrets
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

import orjson
import sqlalchemy as sa

from ...scheduler.writing.changes import Changes, StaleRead
from ..sql.store import SqlStore

_PREFIX = "\x1falerts "  # No user's name has that character.

REPLACED_WITHIN = timedelta(days=7)
"""A new URL takes up the unsent alerts of one that was in use this lately, as when a password is changed."""


@dataclass(frozen=True)
class State:
    """Times are seconds since the epoch, by the database's clock."""

    position: int  # Every alert up to here has been sent.
    sender: str = ""
    lease_until: float = 0.0
    sent_at: float = 0.0
    pause: float = 0.0  # The least time from that message to the next.


class Cursor:
    def __init__(self, store: SqlStore, key: str, all_keys: Collection[str], lease: timedelta) -> None:
        """`all_keys` are those of this process's targets."""
        self._store, self._name, self._lease = store, _PREFIX + key, lease.total_seconds()
        self._own_names = {_PREFIX + each for each in all_keys}
        self._id, self._changing = secrets.token_hex(8), threading.Lock()
        self.state = State(0)  # It may be ahead of the database, until the next `hold`.
        self.term: object | None = None
        """None while another process is the sender; a new object each time that this one becomes it."""

    def now(self) -> float:
        return self._store.database.now().timestamp()

    def hold(self) -> object | None:
        """Takes or renews the lease if it can, saves the state, and returns the term."""
        with self._changing:
            while True:
                try:
                    return self._try_to_hold()
                except StaleRead:
                    continue

    def note(self, term: object, **changes: float) -> None:
        with self._changing:
            if term is self.term:
                self.state = replace(self.state, **changes)  # type: ignore[arg-type]

    def release(self) -> None:
        """Another process can take over at once."""
        with self._changing:
            content, stored = self._read().get(self._name, ("", None))
            self.term = None
            if stored and stored.sender == self._id:
                self._write(content, replace(self.state, sender="", lease_until=self.now()))

    def _try_to_hold(self) -> object | None:
        memos, now = self._read(), self.now()
        content, stored = memos.get(self._name, ("", None))
        if not (stored and stored.sender == self._id and self.term):
            self.term = None
            if stored and stored.sender not in ("", self._id) and stored.lease_until > now:
                return None
        if stored is None:
            since = now - REPLACED_WITHIN.total_seconds()
            others = [state for name, (_, state) in memos.items() if name not in self._own_names]
            positions = [state.position for state in others if state.lease_until > since]
            stored = State(min(positions, default=self._store.application.recorder.durable_head().position))
        state = replace(self.state if self.term else stored, sender=self._id, lease_until=now + self._lease)
        self._write(content, state)
        self.state, self.term = state, self.term or object()
        return self.term

    def _read(self) -> dict[str, tuple[str, State]]:
        """Every target's, with the content that a write must still find there."""
        database = self._store.database
        c = database.tables.memos.c
        rows = database.rows(sa.select(c.name, c.content).where(c.name > _PREFIX, c.name < _PREFIX + "~"))
        return {name: (content, State(**orjson.loads(content))) for name, content in rows}

    def _write(self, expected: str, state: State) -> None:
        memo = self._name, state.position, orjson.dumps(state).decode()
        self._store.database.commit((), Changes(memos_read=[(self._name, expected)], memos=[memo]))
