"""The batching writer: whoever finds it free commits for everyone who is waiting.

It has no thread of its own and never waits to fill a batch. Commands run under the ledger's write
lock, so what they read cannot move before they commit.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple

from ..domain.errors import ConnectionLost, InvalidArgument, NotAllowed
from .batch import Batch
from .memory import Memory
from .store import Head, Store

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_BATCH_PAYLOAD_BYTES = 16 * 1024 * 1024
"""Higher holds the lock longer; lower spends more syncs on large payloads. One command may pass it."""

RECONNECT_SECONDS = 10.0
"""How long a caller waits for a database that has gone away before it gets an error."""

_INVITATION_SECONDS = 0.005


class Job(Generic[T]):
    """A command may run more than once, so it must change nothing but its batch."""

    __slots__ = ("arguments", "by", "command", "done", "error", "value")
    value: T

    def __init__(self, command: Callable[[Batch, *Arguments], T], by: str, *arguments: *Arguments) -> None:
        self.command: Callable[..., T] = command
        self.by, self.arguments, self.done = by, arguments, False
        self.error: Exception | None = None

    def result(self) -> T:
        if self.error is not None:
            raise self.error
        return self.value


class _Spoiled(Exception):
    """A command failed when it may have changed something, so the batch must run again without it."""


class Writer:
    def __init__(self, store: Store, committed: Callable[[Batch], None]) -> None:
        self._store, self._committed = store, committed
        self._memory = Memory()
        self._waiting: deque[Job[Any]] = deque()
        self._turn = threading.Condition()
        self._committing = False

    def submit(self, command: Callable[[Batch], T], by: str, invite: Callable[[], None] | None = None) -> T:
        """Returns once the command's events are durable.

        `invite` wakes an idle worker, which gets a moment to commit the command along with its own claim.
        """
        job = Job(command, by)
        self.run([job], invite)
        return job.result()

    def run(self, jobs: Sequence[Job[Any]], invite: Callable[[], None] | None = None) -> None:
        """Gives each job its value or its error. They run in order."""
        try:
            with self._turn:
                self._waiting.extend(jobs)
                if invite and not self._committing:
                    invite()
                    self._turn.wait(_INVITATION_SECONDS)
            while self._lead_until_done(jobs[-1]):
                pass
        except BaseException:
            with self._turn:  # Interrupted: nobody is waiting for these any more.
                abandoned = set(jobs)
                self._waiting = deque(job for job in self._waiting if job not in abandoned)
            raise

    def _lead_until_done(self, own: Job[Any]) -> bool:
        taken: list[Job[Any]] = []
        try:
            with self._turn:
                while self._committing and not own.done:
                    self._turn.wait()
                if own.done:
                    return False
                taken, self._committing = list(self._waiting), True
                self._waiting.clear()
            self._commit(taken)
        finally:
            if taken:
                with self._turn:
                    self._waiting.extendleft(job for job in reversed(taken) if not job.done)
                    self._committing = False
                    self._turn.notify_all()
        return not own.done

    def _commit(self, jobs: list[Job[Any]]) -> None:
        give_up_at, pause = time.monotonic() + RECONNECT_SECONDS, 0.0
        in_doubt: tuple[Batch, list[Job[Any]], Head] | None = None
        while True:
            try:
                with self._store.transaction() as transaction:
                    # The chain's hash identifies a commit, and so settles one whose reply was lost.
                    if in_doubt and transaction.log.hash_at(in_doubt[2].position) == in_doubt[2].hash:
                        batch, ran, _ = in_doubt
                        break
                    in_doubt = None
                    batch = Batch(transaction, self._memory)
                    ran = self._run_commands(batch, jobs)
                    batch.finish()
                    if batch.records:
                        in_doubt = batch, ran, transaction.log.head
                    transaction.commit(batch.projector.added_work)
                break
            except BaseException as error:
                self._memory.forget()
                if isinstance(error, ConnectionLost) and time.monotonic() < give_up_at:
                    time.sleep(pause)
                    pause = min(pause * 2 + 0.02, 0.5)
                elif not isinstance(error, Exception):
                    raise
                elif not isinstance(error, _Spoiled):
                    return self._fail(jobs, error, in_doubt is not None and isinstance(error, ConnectionLost))
        for job in ran:
            job.done = True
        self._committed(batch)
        return None

    def _run_commands(self, batch: Batch, jobs: list[Job[Any]]) -> list[Job[Any]]:
        ran = []
        for job in jobs:
            if job.done:
                continue
            position, batch.by = batch.position, job.by
            try:
                job.value, job.error = job.command(batch, *job.arguments), None
            except self._store.failures:
                raise
            except Exception as error:
                job.error = error
                if batch.position != position or not isinstance(error, (InvalidArgument, NotAllowed)):
                    job.done = True
                    raise _Spoiled from error
            ran.append(job)
            if batch.payload_bytes > MAX_BATCH_PAYLOAD_BYTES:
                break
        return ran

    @staticmethod
    def _fail(jobs: list[Job[Any]], error: Exception, in_doubt: bool) -> None:
        if in_doubt:
            error = ConnectionLost(f"{error} The last commit may have landed: repeat it with the same ids.")
        for job in jobs:
            if not job.done:
                job.error, job.done = error, True
