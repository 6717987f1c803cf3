"""The leases that one commit renews or ends."""

from collections.abc import Iterable

from .changes import Changes, Holding, WorkerRow


class Leases:
    def __init__(self) -> None:
        self._rows: dict[str, WorkerRow | None] = {}
        self._holdings: dict[tuple[str, str], Holding] = {}

    def renew(self, row: WorkerRow, holdings: Iterable[Holding] = ()) -> None:
        self._rows[row.id] = row
        self._holdings.update({(each.worker, each.flow): each for each in holdings})

    def end(self, worker: str) -> None:
        self._rows[worker] = None

    def add_to(self, changes: Changes) -> None:
        changes.leases = [row for row in self._rows.values() if row]
        changes.workers_removed = [worker for worker, row in self._rows.items() if row is None]
        changes.holdings = list(self._holdings.values())
