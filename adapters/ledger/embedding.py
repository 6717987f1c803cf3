"""Living inside a host service: its own executor, and its own readers of the log."""

from collections.abc import Iterable
from datetime import timedelta

from ...scheduler.desk import Upkeep
from ..engine import Engine
from .reading import Reading


class Embedding(Reading):
    _own_upkeep: Upkeep | None = None

    def engine(
        self,
        name: str,
        *,
        step_types: Iterable[str] = (),
        flows: Iterable[str] = (),
        lease: float | timedelta | str | None = None,
    ) -> Engine:
        """For a host that runs steps on its own executor. Making one costs nothing, and it keeps no state.

        It claims attempts of the named `flows`, and of any flow whose steps are all of the `step_types`.
        lease: how long a job stays claimed without a report or a heartbeat; the ledger's if not given.
        """
        lease = self._lease if lease is None else lease
        return Engine(name, step_types, flows, lease, self._store.ledger_id, self._write, self._upkeep, self._hooks)

    def _upkeep(self) -> Upkeep:
        presence = self._node.presence  # A forked child has another.
        if self._own_upkeep is None or self._own_upkeep.presence is not presence:
            self._own_upkeep = Upkeep(presence)
        return self._own_upkeep
