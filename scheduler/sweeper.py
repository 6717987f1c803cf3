"""Finds attempts whose worker is gone. It runs under the write lock, so one that just finished is not lost."""

import time
from collections.abc import Collection

from ..domain import attempts
from ..domain.times import to_micros
from .batch import Batch
from .chores import PIECE
from .presence import Presence
from .store import WorkerRow


class Sweeper:
    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        self._last_heard: dict[str, tuple[int, float]] = {}

    def sweep(self, batch: Batch, held_here: Collection[str]) -> None:
        transaction, me = batch.transaction, self._presence.id
        batch.projector.write_listing()
        others = {row.id: row for row in transaction.roster.workers() if row.id != me}
        self._listen(others.values())
        expired = {id for id, row in others.items() if self._has_expired(batch, row)}
        alive = {id for id, row in others.items() if row.working and id not in expired}
        gone = [
            each for each in transaction.listing.running(but_on=alive) if each.worker != me or each.id not in held_here
        ]
        del gone[PIECE:]
        batch.preload(each.id for each in gone)
        for each in gone:
            execution, flow = batch.execution(each.id), batch.flow(each.flow)
            if each.worker == me:  # A claim whose commit was never confirmed.
                attempts.hand_back(batch, execution, flow, execution.claim)
            else:
                attempts.lose(batch, execution, flow)
        if expired:
            transaction.roster.remove(expired)

    def _listen(self, workers: Collection[WorkerRow]) -> None:
        heard, now = self._last_heard, time.monotonic()
        self._last_heard = {
            row.id: heard[row.id] if row.id in heard and heard[row.id][0] == row.beats else (row.beats, now)
            for row in workers
        }

    def _has_expired(self, batch: Batch, row: WorkerRow) -> bool:
        up_since = batch.transaction.up_since
        if self._presence.shaken or (up_since and batch.micros < to_micros(up_since) + row.lease):
            return False
        # Silence counts too, so that a clock which stands still or steps back cannot keep the dead alive.
        silent_micros = (time.monotonic() - self._last_heard[row.id][1]) * 1e6
        return row.expires_at <= batch.micros or silent_micros > row.lease
