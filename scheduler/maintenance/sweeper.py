"""Finds attempts whose worker is gone. A heartbeat or a report that lands first makes the sweep conflict with it."""

import time
from collections.abc import Collection

from ...domain.execution import attempts
from ...domain.execution.setting_aside import set_aside
from ...domain.names import WORKER_PREFIX
from ...domain.times import to_micros
from ..worker.lease import WorkerLease
from ..writing.changes import WorkerRow
from ..writing.unit_of_work import UnitOfWork
from .lanes import PIECE


class Sweeper:
    def __init__(self, worker_lease: WorkerLease) -> None:
        self._worker_lease = worker_lease
        self.rank = 0  # Among the live workers, by id.
        self.is_alone = False
        self._last_heard: dict[str, tuple[int, float]] = {}

    def sweep(self, work: UnitOfWork, held_here: Collection[str] | None) -> None:
        """`held_here` is what this process's own worker holds; None leaves that for the worker to judge."""
        me = self._worker_lease.id
        self._worker_lease.watch_clock(work)
        others = {row.id: row for row in work.store.workers() if row.id != me}
        self._listen(others.values())
        expired = self._expired(work, others.values())
        alive = {id for id, row in others.items() if row.working and id not in expired}
        self.is_alone = not alive
        self.rank = sum(id < me and id.startswith(WORKER_PREFIX) for id in alive)
        running = work.store.running(but_on=alive if held_here is not None else {*alive, me})
        gone = {each.id: each.worker for each in running if each.worker != me or each.id not in (held_here or ())}
        if work.lacks_keys:  # What follows from a loss may need payloads.
            gone = {id: worker for id, worker in gone.items() if worker == me}
        if any(worker != me and worker not in alive and worker not in expired for worker in gone.values()):
            # An executor's claim brings a new lease. Made between the two reads, it would only cause a conflict.
            since = {row.id for row in work.store.workers() if row.working} - expired - {me}
            gone = {id: worker for id, worker in gone.items() if worker not in since}
        for worker in expired.union(gone.values()) - {me}:
            work.check_lease(worker, others.get(worker))
        for worker in expired:
            work.leases.end(worker)
        for id in work.preload_some(list(gone)[:PIECE]):
            work.is_divisible = False
            execution = work.execution(id)
            if not execution.claim or execution.attempts[-1].worker != gone[id]:
                continue
            flow = work.readable_flow(execution.flow)
            if execution.unreadable or not flow:
                set_aside(work, execution)
            elif gone[id] == me:  # A claim whose commit was never confirmed.
                attempts.hand_back(work, execution, flow, execution.claim)
            else:
                attempts.lose(work, execution, flow)

    def _listen(self, workers: Collection[WorkerRow]) -> None:
        heard, now = self._last_heard, time.monotonic()
        self._last_heard = {
            row.id: heard[row.id] if row.id in heard and heard[row.id][0] == row.heartbeats else (row.heartbeats, now)
            for row in workers
        }

    def _expired(self, work: UnitOfWork, workers: Collection[WorkerRow]) -> set[str]:
        # Silence counts too, so that a clock which stands still or steps back cannot keep the dead alive.
        now = time.monotonic()
        overdue = [
            row
            for row in workers
            if row.expires_at <= work.micros or (now - self._last_heard[row.id][1]) * 1e6 > row.lease
        ]
        if not overdue or self._worker_lease.was_delayed:
            return set()
        up_since = work.store.up_since()
        return {row.id for row in overdue if not up_since or work.micros >= to_micros(up_since) + row.lease}
