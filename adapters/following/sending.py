"""Sends the ledger's alerts to each target, from one process at a time, and gathered into few messages.

Each target has a position, a lease and threads of its own, so one that is down holds up no other.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from ...domain.errors import LedgerError
from ...domain.times import plural
from ...scheduler.failures.tracebacks import log_error
from ...scheduler.writing.changes import StaleRead
from ..sql.store import SqlStore
from .alerts import STOP_GRACE_SECONDS, Alert, alerts_after
from .cursor import Cursor
from .digest import Digest
from .follower import Follower
from .targets import NotDelivered, Target

log = logging.getLogger("rerun_ledger")

GATHER_SECONDS = 2.0
"""An alert waits this long for others to join it."""

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 60.0, 900.0
"""Between two messages. It doubles while alerts keep coming."""

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 60.0
_POLL_SECONDS = 0.5


@contextmanager
def sending(store: SqlStore, targets: Sequence[Target], lease: timedelta) -> Iterator[None]:
    """On leaving, what is unsent gets one more try, whatever the pause. What is left then goes to the next sender."""
    keys = [target.key(store.ledger_id) for target in targets]
    senders = [_Sender(store, each, Cursor(store, key, keys, lease)) for each, key in zip(targets, keys, strict=True)]
    try:
        for sender in senders:
            sender.start(lease)
        yield
    finally:
        give_up_at = time.monotonic() + STOP_GRACE_SECONDS
        for sender in senders:
            sender.stopping.set()
        for sender in senders:
            sender.finish(give_up_at)


class _Batch:
    """The alerts past the cursor, as one term has read them."""

    def __init__(self, term: object, alerts: Follower[Alert]) -> None:
        self.term, self.alerts, self.digest = term, alerts, Digest()
        self.try_at, self.failures = 0.0, 0

    def read_on(self, until: int) -> None:
        """It stops near that position, so that a stream of alerts cannot put the message off."""
        while self.alerts.position < until and (alerts := self.alerts.poll()):
            if not self.digest:
                self.try_at = time.monotonic() + GATHER_SECONDS
            for alert in alerts:
                self.digest.add(alert)


class _Sender:
    def __init__(self, store: SqlStore, target: Target, cursor: Cursor) -> None:
        self._store, self._target, self._cursor = store, target, cursor
        self.stopping, self._over = threading.Event(), threading.Event()
        self._batch: _Batch | None = None
        self._trouble = ""
        self._threads: list[threading.Thread] = []

    def start(self, lease: timedelta) -> None:
        self._cursor.hold()  # A new target's position is on record before the worker can cause an alert.
        for work in (self._run, lambda: self._keep_lease(lease.total_seconds() / 3)):
            self._threads.append(threading.Thread(target=work, name="rerun-ledger-alerts", daemon=True))
            self._threads[-1].start()

    def finish(self, give_up_at: float) -> None:
        for thread in self._threads:
            thread.join(max(give_up_at - time.monotonic(), 0))
        self._over.set()

    def _keep_lease(self, interval: float) -> None:
        """Apart from the sending, since a service may take longer to answer than a lease lasts."""
        while not self._over.wait(interval):
            self._guarded(self._cursor.hold)

    def _run(self) -> None:
        while not self.stopping.wait(_POLL_SECONDS):
            if term := self._cursor.term:
                self._guarded(lambda: self._send_if_due(term))
        self._guarded(self._send_the_rest)
        self._over.set()
        self._threads[1].join()
        with suppress(LedgerError, StaleRead):  # The lease then runs out by itself.
            self._cursor.release()

    def _send_the_rest(self) -> None:
        if term := self._cursor.hold():
            self._send_if_due(term, is_last=True)

    def _guarded(self, act: Callable[[], object]) -> None:
        try:
            act()
            self._trouble = ""
        except Exception as error:
            if self._trouble != (trouble := type(error).__name__) and not self._over.is_set():
                if isinstance(error, LedgerError):
                    log.warning("Alerts wait until the ledger can be used again. %s", error)
                else:
                    log_error(error, "Alerts for %s wait, and will be tried again.", self._target.name)
            self._trouble = trouble

    def _send_if_due(self, term: object, is_last: bool = False) -> None:
        cursor, batch, head = self._cursor, self._batch, self._store.head().position
        if head < (batch.alerts.position if batch else 0) or head < cursor.state.position:
            # A failover has taken events back, and new ones will get their positions.
            cursor.note(term, position=min(head, cursor.state.position))
            batch = None
        if batch is None or batch.term is not term:
            batch = self._batch = _Batch(term, alerts_after(lambda: self._store, cursor.state.position))
        batch.read_on(head)
        state = cursor.state
        if not batch.digest:
            cursor.note(term, position=batch.alerts.position)
            return
        # `abs`, since the clock may have been set back.
        is_due = time.monotonic() >= batch.try_at and abs(cursor.now() - state.sent_at) >= state.pause
        if (is_due or is_last) and cursor.hold() is term and self._is_delivered(batch):
            now = cursor.now()
            goes_on = now - state.sent_at < 2 * state.pause
            pause = min(2 * state.pause, LONGEST_PAUSE_SECONDS) if goes_on else FIRST_PAUSE_SECONDS
            cursor.note(term, position=batch.alerts.position, sent_at=now, pause=pause)
            batch.digest, batch.failures = Digest(), 0
            cursor.hold()

    def _is_delivered(self, batch: _Batch) -> bool:
        alerts, name = plural(len(batch.digest), "alert"), self._target.name
        try:
            self._target.send(batch.digest, self._store.database.where)
        except NotDelivered as error:
            retry = min(_FIRST_RETRY_SECONDS * 2 ** min(batch.failures, 16), _LONGEST_RETRY_SECONDS)
            batch.try_at, batch.failures = time.monotonic() + retry, batch.failures + 1
            log.warning("Could not send %s to %s, and will try again. %s", alerts, name, error)
            return False
        log.info("Sent %s to %s.", alerts, name)
        return True
