"""The batching writer: whoever finds it free commits for everyone who is waiting.

It has no thread of its own and never waits to fill a batch. Commands are decided with no lock held, from the cache
and from reads. The store then checks what they read as it writes; after a conflict they are decided again.
"""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from ...domain.errors import ConnectionLost, InvalidArgument, NotAllowed, RowRefused, StoreUnavailable
from ...domain.execution.state import ExecutionState
from ..ports import Store
from .cache import AggregateCache
from .changes import HISTORY, PRIORITY, Changes, Head, StaleRead
from .unit_of_work import UnitOfWork

T = TypeVar("T")
Command = Callable[[UnitOfWork], T]
"""It may run more than once, so it must change nothing but its unit of work."""

MAX_COMMIT_EVENTS, MAX_COMMIT_PAYLOAD_BYTES = 10_000, 16 * 1024 * 1024
"""Higher holds the lock longer; lower spends more syncs. One command may pass them."""

RECONNECT_SECONDS = 10.0
"""How long a caller waits for a database that has gone away before it gets an error."""

CONFLICT_SECONDS = 30.0
"""How long a command is decided again while others keep changing what it reads."""

PRIORITY_SECONDS = 1.0
"""How long a commit waits for a command that has asked for one of its executions. Lower starves a command that must
read a long history; higher holds a worker up for longer behind a process that froze or died just then."""

_LOSSES_BEFORE_PRIORITY = 2
_INVITATION_SECONDS = _PRIORITY_POLL_SECONDS = 0.005


class OnConflict(Enum):
    """What follows when an execution that a command used has been changed by another process."""

    REPEAT_ALL = auto()  # Every command of the commit.
    REPEAT = auto()  # This one, which touches that execution alone.
    LEAVE_OUT = auto()  # Nothing: it goes without that execution, which it finds in `UnitOfWork.withdrawn`.


class Submission(Generic[T]):
    __slots__ = ("by", "command", "done", "error", "on_conflict", "used", "value")
    value: T
    used: list[str]  # The streams that it used, the last time that it ran.

    def __init__(self, command: Command[T], by: str, on_conflict: OnConflict = OnConflict.REPEAT_ALL) -> None:
        self.command, self.by, self.on_conflict, self.done = command, by, on_conflict, False
        self.error: Exception | None = None

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self.value


class _Spoiled(Exception):
    """A command failed when it may have changed something, so the others must run again without it."""


class Writer:
    def __init__(self, store: Store, committed: Callable[[UnitOfWork], None]) -> None:
        self.store, self._committed = store, committed
        self._cache = AggregateCache()
        self._waiting: deque[Submission[Any]] = deque()
        self._turn = threading.Condition()
        self._committing = False

    def submit(self, command: Command[T], by: str, invite: Callable[[], bool] | None = None) -> T:
        """Returns once the command's events are durable.

        `invite` says whether it has woken a worker, which gets a moment to commit the command along with its claim.
        """
        submission = Submission(command, by)
        self.run([submission], invite)
        return submission.result()

    def run(self, submissions: Sequence[Submission[Any]], invite: Callable[[], bool] | None = None) -> None:
        """Gives each its value or its error. They run in order, but for one that a conflict repeats."""
        try:
            with self._turn:
                self._waiting.extend(submissions)
                if invite:
                    self._turn.wait_for(lambda: submissions[-1].done or not self._committing)
                    if not submissions[-1].done and invite():
                        self._turn.wait(_INVITATION_SECONDS)
            for submission in reversed(submissions):
                while not submission.done:
                    self._lead_unless_done(submission)
        except BaseException:
            with self._turn:  # Interrupted: nobody is waiting for these any more.
                abandoned = set(submissions)
                self._waiting = deque(submission for submission in self._waiting if submission not in abandoned)
            raise

    def _lead_unless_done(self, own: Submission[Any]) -> None:
        taken: list[Submission[Any]] = []
        try:
            with self._turn:
                while self._committing and not own.done:
                    self._turn.wait()
                if own.done:
                    return
                taken, self._committing = list(self._waiting), True
                self._waiting.clear()
            self._commit_some(taken)
        finally:
            if taken:
                with self._turn:
                    self._waiting.extendleft(submission for submission in reversed(taken) if not submission.done)
                    self._committing = False
                    self._turn.notify_all()

    def _commit_some(self, submissions: list[Submission[Any]]) -> None:
        """Ends with one commit, or with all of them failed."""
        patience, conflicts, tries = _Patience(), set[str](), 0
        losses, wanted, asked_for = 0, set[str](), set[str]()
        while submissions := [submission for submission in submissions if not submission.done]:
            work = None
            try:
                if wanted:  # A worker that runs quick steps commits more often than anyone else can read and commit.
                    self.store.commit(Changes(memos=[(PRIORITY + stream, 0, stream) for stream in wanted]))
                    wanted, asked_for = set(), asked_for | wanted
                self._cache.clear_if_full()
                work = UnitOfWork(self.store, self._cache, conflicts)
                ran = self._decide(work, submissions, patience)
                head = self._commit(work, ran, patience, asked_for)
            except (StaleRead, _Spoiled) as error:
                assert work is not None
                work.discard()
                if isinstance(error, StaleRead):
                    conflicts |= error.keys
                    self._cache.clear() if HISTORY in error.keys else self._cache.evict(error.keys)
                    if _are_executions(error.keys) and (losses := losses + 1) >= _LOSSES_BEFORE_PRIORITY:
                        read = work.checks().versions
                        wanted = {stream for stream, version in read if version and _are_executions([stream])}
                    if (tries := tries + 1) > 1:  # Fewer at once, so that one command's conflicts stop no other.
                        submissions = submissions[: -(-len(submissions) // 2)]
                    if not patience.after_conflict(tries):
                        _fail(
                            submissions,
                            StoreUnavailable(f"Others kept changing what this reads for {CONFLICT_SECONDS:g} s."),
                        )
            except BaseException as error:
                self._cache.clear()
                if not isinstance(error, Exception):
                    raise
                if isinstance(error, RowRefused) and len(submissions) > 1:
                    submissions = submissions[: len(submissions) // 2]  # Until the one with that row is alone.
                elif not (isinstance(error, ConnectionLost) and patience.after_disconnect()):
                    _fail(submissions, error)
            else:
                work.committed(head)
                for submission in ran:
                    submission.done = True
                return self._committed(work)
        return None

    def _decide(
        self, work: UnitOfWork, submissions: list[Submission[Any]], patience: "_Patience"
    ) -> list[Submission[Any]]:
        ran = []
        for submission in submissions:
            recorded, work.by = len(work.records), submission.by
            work.used = submission.used = []
            try:
                submission.value, submission.error = submission.command(work), None
            except StoreUnavailable:
                raise
            except Exception as error:
                submission.error = error
                if len(work.records) != recorded or not isinstance(error, (InvalidArgument, NotAllowed)):
                    checks = work.checks()  # It may only have met states of different ages.
                    checks.versions, checks.versions_with_priority = [], checks.versions
                    self._send(checks, patience)
                    submission.done = True
                    raise _Spoiled from error
            ran.append(submission)
            if work.payload_bytes > MAX_COMMIT_PAYLOAD_BYTES or len(work.records) > MAX_COMMIT_EVENTS:
                break
        work.used = []
        return ran

    def _commit(
        self, work: UnitOfWork, ran: list[Submission[Any]], patience: "_Patience", asked_for: set[str]
    ) -> Head | None:
        """Takes those that a conflict repeats out of `ran`, and sends the rest again as they were decided."""
        while True:
            try:
                changes = work.changes()
                if asked_for:
                    changes.take_priority(asked_for)
                return self._send(changes, patience)
            except StaleRead as conflict:
                stale = conflict.keys
                affected = [submission for submission in ran if not stale.isdisjoint(submission.used)]
                if (
                    not work.is_divisible
                    or not _are_executions(stale)
                    or any(submission.on_conflict is OnConflict.REPEAT_ALL for submission in affected)
                ):
                    raise
                work.withdraw(stale)
                repeated = {submission for submission in affected if submission.on_conflict is OnConflict.REPEAT}
                ran[:] = [submission for submission in ran if submission not in repeated]

    def _send(self, changes: Changes, patience: "_Patience") -> Head | None:
        """A commit whose reply was lost is sent again. If the first had landed, the second conflicts with it."""
        if changes.is_empty:
            return None
        in_doubt = False
        while True:
            try:
                try:
                    return self._commit_in_turn(changes)
                except StaleRead:
                    if in_doubt and (head := self.store.landed(changes)):
                        return head
                    raise
            except StoreUnavailable as error:
                is_lost = isinstance(error, ConnectionLost)
                in_doubt |= is_lost
                if is_lost and patience.after_disconnect():
                    continue
                if in_doubt and changes.records:
                    kind = ConnectionLost if is_lost else StoreUnavailable
                    raise kind(f"{error} The last commit may have landed: repeat it with the same ids.") from error
                raise

    def _commit_in_turn(self, changes: Changes) -> Head:
        """Waits a moment for a command that has priority, whose commit then makes this one stale."""
        waits_until = None
        while True:
            try:
                return self.store.commit(changes)
            except StaleRead as conflict:
                if changed := conflict.keys - {PRIORITY}:
                    raise StaleRead(changed) from None
                waits_until = waits_until or time.monotonic() + PRIORITY_SECONDS
                if time.monotonic() < waits_until:
                    time.sleep(_PRIORITY_POLL_SECONDS)
                else:
                    changes.take_priority({stream for stream, _ in changes.versions})


class _Patience:
    """Pauses before another try, and says whether there is time left for one."""

    _disconnected_at: float | None = None
    _conflicted_at: float | None = None
    _pause = 0.0

    def after_disconnect(self) -> bool:
        self._disconnected_at = self._disconnected_at or time.monotonic()
        if time.monotonic() - self._disconnected_at > RECONNECT_SECONDS:
            return False
        time.sleep(self._pause)
        self._pause = min(self._pause * 2 + 0.02, 0.5)
        return True

    def after_conflict(self, tries: int) -> bool:
        self._conflicted_at = self._conflicted_at or time.monotonic()
        if tries > 2:  # At random, so that rivals fall out of step.
            time.sleep(random.SystemRandom().uniform(0, min(0.001 * tries, 0.05)))
        return time.monotonic() - self._conflicted_at < CONFLICT_SECONDS


def _are_executions(keys: Iterable[str]) -> bool:
    return all(key.startswith(ExecutionState.prefix) for key in keys)


def _fail(submissions: list[Submission[Any]], error: Exception) -> None:
    for submission in submissions:
        if not submission.done:
            submission.error, submission.done = error, True
