"""What the scheduler needs of a database. Times are microseconds since 1970."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import NamedTuple, Protocol

from ..domain.admission import Running
from ..domain.events import Recorded
from ..projections.due import DueRow
from ..projections.listing import ListingRow, Tally


class Head(NamedTuple):
    position: int
    hash: bytes


class LaneRow(NamedTuple):
    """A hint of when a lane is worth a look. Too early costs a query; it is never too late."""

    key: str
    flow: str
    look_at: int
    turn: int = 0  # Among lanes due at the same time, the one served longest ago goes first.
    line: str = ""  # The concurrency limit that it last waited for.
    cursor: int = 0  # How far a chore has got.


class WorkerRow(NamedTuple):
    id: str
    place: str  # Host and process id, for people.
    working: bool  # False for a process that has registered flows but runs no worker.
    expires_at: int
    lease: int
    beats: int


class Holding(NamedTuple):
    """The code that a process has for one flow."""

    worker: str
    flow: str
    origin: int
    signatures: str  # A JSON array.


class InboxRow(NamedTuple):
    """A start written in the host's own transaction, and not yet in the log."""

    id: str
    flow: str
    input: bytes
    labels: str | None
    by: str
    at: int


class Log(Protocol):
    @property
    def head(self) -> Head: ...
    def hash_at(self, position: int) -> bytes | None: ...
    def streams_after(self, position: int, among: Collection[str] | None = None) -> Iterable[str]: ...
    def read(self, streams: Collection[str]) -> Iterable[Recorded]: ...
    def flow_names(self) -> list[str]: ...
    def append(self, records: Sequence[Recorded]) -> None: ...
    def erase(self, stream: str, before_version: int) -> None: ...


class Listing(Protocol):
    def save(self, rows: Sequence[ListingRow], labels: Sequence[tuple[str, int]]) -> None: ...
    def count(self, tallies: Mapping[Tally, int], activity: Mapping[tuple[int, str], int]) -> None: ...
    def running(self, but_on: Collection[str] = ()) -> list[Running]:
        """Those on the workers `but_on` are left out."""

    def anything_running(self) -> bool: ...
    def oldest(self, flow: str, statuses: Iterable[str], after: int, limit: int) -> list[tuple[int, str]]:
        """Positions and ids, in order."""

    def longest_at_rest(self, flow: str, limit: int) -> list[tuple[int, str]]:
        """Times and ids of those that still have payloads."""


class Lanes(Protocol):
    def save_due(self, rows: Sequence[DueRow], gone: Sequence[int]) -> None: ...
    def due(self, now: int, limit: int, skip_lanes: Collection[str]) -> list[LaneRow]: ...
    def find(self, key: str) -> LaneRow | None: ...
    def heads(self, keys: Sequence[str], limit: int) -> list[DueRow]:
        """The first rows of each lane, due or not."""

    def not_held_by(self, key: str, reason: str, limit: int) -> list[DueRow]: ...
    def set(self, rows: Sequence[LaneRow], gone: Sequence[str]) -> None: ...
    def wake(self, rows: Sequence[LaneRow]) -> None:
        """Creates the lanes, or brings their `look_at` forward."""

    def wake_flows(self, flows: Collection[str] | None, now: int) -> None: ...
    def wake_lines(self, lines: Collection[str], now: int) -> None: ...
    def gauge(self, flow: str) -> tuple[int, int | None] | None: ...
    def save_gauges(self, rows: Sequence[tuple[str, int, int | None]]) -> None: ...


class Roster(Protocol):
    def workers(self) -> list[WorkerRow]: ...
    def renew(self, row: WorkerRow) -> bool:
        """False if the worker had to be entered anew."""

    def hold(self, holdings: Sequence[Holding]) -> None: ...
    def holdings(self, flows: Collection[str]) -> list[Holding]: ...
    def remove(self, workers: Collection[str]) -> None: ...


class Transaction(Protocol):
    """Holds the ledger's one write lock."""

    @property
    def log(self) -> Log: ...
    @property
    def listing(self) -> Listing: ...
    @property
    def lanes(self) -> Lanes: ...
    @property
    def roster(self) -> Roster: ...
    @property
    def now(self) -> datetime: ...
    @property
    def up_since(self) -> datetime | None:
        """When the database server started, where it also keeps the time."""

    def take_inbox(self, limit: int) -> list[InboxRow]: ...
    def commit(self, wake_workers: bool) -> None: ...


class Store(Protocol):
    ledger_id: str
    poll_interval: float
    failures: tuple[type[Exception], ...]
    """What a statement raises. `transaction` turns these into `StoreUnavailable` as they leave it."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Rolls back unless committed."""

    def seconds_until_work(self, skip_lanes: Collection[str]) -> float:
        """Without taking the lock."""

    def listening(self, wake: Callable[[], None]) -> AbstractContextManager[None]:
        """Calls `wake` when another process may have added work, where the database can tell."""
