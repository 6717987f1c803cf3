"""Tells the host when a person is needed. Alerts are read from the log, so no writer ever waits for one."""

import asyncio
import inspect
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Literal, Self

import sqlalchemy as sa

from ...domain import events as e
from ...domain.enums import ErrorKind, Reason, Status
from ...domain.errors import DamagedLog, InvalidArgument, NotAllowed, StoreUnavailable
from ...domain.execution.state import ExecutionState
from ...projections.views.timeline import Entry
from ...scheduler.failures.tracebacks import log_error
from ..sql.log.mapper import LogRow, as_log_row
from ..sql.store import SqlStore
from .follower import Follower

log = logging.getLogger("rerun_ledger")

Kind = Literal[
    "failed", "partial", "held", "switched_off", "set_aside", "signal_unused", "effect_uncertain", "retention"
]

_ALERTING_EVENTS = tuple(
    each.__name__
    for each in (
        e.RerunNotScheduled,
        e.RerunHeld,
        e.FlowSwitchedOff,
        e.ExecutionSetAside,
        e.SignalsUnused,
        e.RetentionDeferred,
        e.ChildrenJoined,
    )
)
DEFAULT_TRIES = 8
STOP_GRACE_SECONDS = 5.0

_HOLDS_FOR_A_PERSON = (Reason.STEP_REPLACED, Reason.CODE_MISSING, Reason.KEY_MISSING)
_OUTCOMES: dict[Status, Kind] = {Status.FAILED: "failed", Status.PARTIAL: "partial"}
_POLL_SECONDS = 0.25
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 60.0


@dataclass(frozen=True)
class Alert:
    """A person is needed: for an execution that is stuck or leaves something open, or for a whole flow.

    It has no users' data.
    """

    position: int  # Unique, and rising.
    kind: Kind
    at: datetime
    by: str
    flow: str
    execution_id: str | None  # For a switch-off: the one whose spent budget caused it.
    labels: dict[str, str]
    reason: Reason | None
    text: str
    # The cause, where a failure was one:
    step: str | None = None
    error: ErrorKind | None = None
    status: int | None = None


def alerts_after(store: Callable[[], SqlStore], after: int | None) -> Follower[Alert]:
    return Follower(store, after, _ALERTING_EVENTS, lambda each: _alert_of(store(), each))


def _alert_of(store: SqlStore, recorded: e.Recorded) -> Alert | None:
    event = recorded.event
    if isinstance(event, e.RerunNotScheduled) and event.outcome not in _OUTCOMES and not event.uncertain:
        return None
    if isinstance(event, e.ChildrenJoined) and not event.uncertain:
        return None
    if isinstance(event, e.RerunHeld) and event.reason not in _HOLDS_FOR_A_PERSON:
        return None
    entry = Entry.of(recorded)
    if isinstance(event, e.FlowSwitchedOff | e.RetentionDeferred):
        assert entry.flow is not None
        of_flow = entry.at, entry.by, entry.flow, vars(event).get("execution"), dict[str, str](), None, entry.text
        return Alert(entry.position, "switched_off" if isinstance(event, e.FlowSwitchedOff) else "retention", *of_flow)
    try:
        started = ExecutionState.fold(None, _start_and_labels(store, recorded))
    except DamagedLog as error:
        started = store.histories.stand_in(recorded.originator_id, error)
    assert started is not None
    about = entry.at, entry.by, started.flow, started.id, dict(started.labels or {})
    if isinstance(event, e.Decision):
        kind: Kind = "held"
        if isinstance(event, e.RerunNotScheduled):
            kind = (
                "effect_uncertain"
                if event.uncertain and event.outcome is not Status.FAILED
                else _OUTCOMES[event.outcome]
            )
        return Alert(entry.position, kind, *about, event.reason, entry.text, event.step, event.error, event.status)
    if isinstance(event, e.ChildrenJoined):
        return Alert(entry.position, "effect_uncertain", *about, None, entry.text)
    if isinstance(event, e.SignalsUnused):
        return Alert(entry.position, "signal_unused", *about, None, entry.text)
    return Alert(entry.position, "set_aside", *about, Reason.SET_ASIDE, entry.text)


def _start_and_labels(store: SqlStore, until: e.Recorded) -> list[e.Recorded]:
    """Without the rest of its history, which may be long."""
    c, mapper = store.database.tables.events.c, store.application.mapper
    query = sa.select(c.position, c.stream, c.version, c.name, c.state, sa.null()).order_by(c.version)
    own = c.stream == until.originator_id, c.version <= until.originator_version
    rows = store.database.rows(query.where(*own, (c.version == 1) | (c.name == e.LabelSet.__name__)))
    if not rows:  # It is archived.
        archived = store.archive.rows_of(until.originator_id)[: until.originator_version]
        return [mapper.to_domain_event(as_log_row(row)) for row in archived]
    return [mapper.to_domain_event(LogRow(*row)) for row in rows]


class Subscription:
    """Calls a function with each alert, in order, on a thread of its own."""

    def __init__(self, alerts: Follower[Alert], callback: Callable[[Alert], object], tries: int | None) -> None:
        if not callable(callback):
            raise InvalidArgument(f"The callback must be a function of one argument, the alert; got {callback!r}.")
        if tries is not None and not (isinstance(tries, int) and tries >= 1):
            raise InvalidArgument(f"tries must be at least 1, or None for no limit; got {tries!r}.")
        self.position = alerts.position
        """Every alert up to here has been dealt with. Pass it as `after` to carry on in another process."""
        self._alerts, self._callback, self._tries, self._pid = alerts, callback, tries, os.getpid()
        self._stopping, self._abandoned = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="rerun-ledger-alerts", daemon=True)
        self._thread.start()

    def stop(self, grace: float = STOP_GRACE_SECONDS) -> None:
        """Delivers the alerts that are already in the log, for at most `grace` seconds."""
        if self._pid == os.getpid() and not self._abandoned.is_set():
            self._stopping.set()
            if threading.current_thread() is not self._thread:
                self._thread.join(grace)
            self._abandoned.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self) -> None:
        unreachable = False
        with asyncio.Runner() as self._runner:
            while not self._abandoned.is_set():
                is_last = self._stopping.is_set()
                try:
                    self._catch_up()
                    unreachable = False
                except StoreUnavailable as error:
                    if not unreachable:
                        log.warning("Alerts wait until the ledger can be read again. %s", error)
                    unreachable = True
                except NotAllowed:  # The ledger was closed.
                    return
                except Exception as error:
                    log_error(error, "Alerts have stopped at position %d.", self.position)
                    return
                if is_last:
                    return
                self._stopping.wait(_POLL_SECONDS)

    def _catch_up(self) -> None:
        while alerts := self._alerts.poll():
            for alert in alerts:
                if not self._deliver(alert):
                    return
                self.position = alert.position
        self.position = self._alerts.position

    def _deliver(self, alert: Alert) -> bool:
        """False if it was stopped first."""
        pause = _FIRST_PAUSE_SECONDS
        for number in count(1):
            if self._abandoned.is_set():
                return False
            try:
                if inspect.iscoroutine(result := self._callback(alert)):
                    self._runner.run(result)
                break
            except BaseException as error:  # Even SystemExit: on this thread it would only end the alerts, in silence.
                if number == self._tries:
                    log_error(error, "Gave up on the alert at position %d after %d tries.", alert.position, number)
                    break
                log_error(error, "The alert at position %d will be tried again.", alert.position, level=logging.WARNING)
            self._abandoned.wait(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        return True
