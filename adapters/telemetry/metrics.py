"""Prometheus metrics, read from the database at each scrape, so any process answers for all of them."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import sqlalchemy as sa

from ...domain import events as e
from ...domain.enums import AttemptKind, ErrorKind, Status
from ...domain.errors import MissingExtra, StoreUnavailable
from ...domain.times import to_micros
from ...projections.tables.due import NOT_HELD
from ..ledger import core_of
from .totals import COUNTED_BY, Totals

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise MissingExtra.named("otel", "Prometheus metrics") from error

if TYPE_CHECKING:
    from ..ledger import Ledger

_FAMILIES: dict[str, tuple[type[GaugeMetricFamily | CounterMetricFamily], str, list[str]]] = {
    "up": (GaugeMetricFamily, "Whether the ledger could be read.", []),
    "executions": (GaugeMetricFamily, "Executions by status.", ["status", "flow"]),
    "due": (GaugeMetricFamily, "Work that is due and waits only for a worker.", []),
    "lateness_seconds": (GaugeMetricFamily, "How long the oldest of it has waited.", []),
    "held": (GaugeMetricFamily, "Work that is due and held by a rule.", ["reason"]),
    "workers": (GaugeMetricFamily, "Live workers and engines.", []),
    "paused": (GaugeMetricFamily, "Whether workers are paused.", []),
    "attempts": (CounterMetricFamily, "Attempts started.", ["kind"]),
    "step_failures": (CounterMetricFamily, "Steps that failed.", ["kind"]),
    "decisions": (CounterMetricFamily, "Decisions on reruns.", ["decision", "reason"]),
}
"""By name: its type, its meaning and its labels. A sample may leave the last labels out."""


class LedgerCollector(Collector):
    """Register it with a prometheus_client registry.

    by_flow: also label `executions` by flow, which makes up to ten series for each.
    prefix: begins every name; ledgers in one registry need different ones.
    """

    def __init__(self, ledger: "Ledger", *, by_flow: bool = False, prefix: str = "rerun_ledger") -> None:
        self._ledger, self._by_flow, self._prefix = ledger, by_flow, prefix
        self._totals = Totals()

    def describe(self) -> list[Metric]:
        """A registry answers a request for certain names from this list. Without it, registering would scrape."""
        return [self._family(name, {}) for name in _FAMILIES]

    def collect(self) -> list[Metric]:
        """An outage of the database must not take the host's other metrics with it."""
        try:
            return [self._single("up", True), self._executions(), *self._backlog(), *self._workers(), *self._counters()]
        except StoreUnavailable:
            return [self._single("up", False)]

    def _family(self, name: str, samples: Mapping[tuple[str, ...], float]) -> Metric:
        make, meaning, label_names = _FAMILIES[name]
        family = make(f"{self._prefix}_{name}", meaning, labels=label_names)
        for labels, value in samples.items():
            family.add_metric([str(each) for each in labels], value)
        return family

    def _single(self, name: str, value: float) -> Metric:
        return self._family(name, {(): value})

    def _executions(self) -> Metric:
        totals: Counter[tuple[str, ...]] = Counter({} if self._by_flow else {(status,): 0 for status in Status})
        for count in self._ledger.counts():
            totals[(count.status, count.flow) if self._by_flow else (count.status,)] += count.executions
        return self._family("executions", totals)

    def _backlog(self) -> Iterator[Metric]:
        database, now = core_of(self._ledger).store.database, to_micros(self._ledger.now())
        due, inbox = database.tables.due.c, database.tables.inbox.c
        overdue = sa.select(due.hold, sa.func.count(), sa.func.min(due.due_at)).where(due.due_at <= now)
        by_hold = {hold: (count, since) for hold, count, since in database.rows(overdue.group_by(due.hold))}
        ready, oldest = by_hold.pop(NOT_HELD, (0, now))
        [(posted, first_posted)] = database.rows(sa.select(sa.func.count(), sa.func.min(inbox.at)))
        lateness = max((now - oldest) / 1e6, time.time() - first_posted / 1e6 if posted else 0)
        yield self._single("due", ready + posted)
        yield self._single("lateness_seconds", lateness)
        yield self._family("held", {(reason,): count for reason, (count, _) in by_hold.items()})

    def _workers(self) -> Iterator[Metric]:
        yield self._single("workers", len(self._ledger.workers()))
        yield self._single("paused", self._ledger.is_paused())

    def _counters(self) -> Iterator[Metric]:
        totals = self._totals.read(core_of(self._ledger).store)
        if totals is None:
            return
        for name, event, kinds in (
            ("attempts", e.AttemptStarted, AttemptKind),
            ("step_failures", e.StepFailed, ErrorKind),
        ):
            yield self._family(name, {(kind,): totals.get((event.__name__, kind), 0) for kind in map(str, kinds)})
        yield self._family("decisions", {key: count for key, count in totals.items() if COUNTED_BY[key[0]] == "reason"})
