"""Prometheus metrics, read from the database at each scrape, so any process answers for all of them."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import sqlalchemy as sa

from ...domain import events as e
from ...domain.errors import MissingExtra, StoreUnavailable
from ...domain.times import to_micros
from ...domain.vocabulary import AttemptKind, ErrorKind, Status
from ...projections.due import NOT_HELD
from .totals import COUNTED_BY, Totals

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError as error:
    raise MissingExtra.named("otel", "Prometheus metrics") from error

if TYPE_CHECKING:
    from ..ledger import Ledger


class LedgerCollector(Collector):
    """Register it with a prometheus_client registry.

    by_flow: also label `executions` by flow, which makes up to ten series for each.
    prefix: begins every name; ledgers in one registry need different ones.
    """

    def __init__(self, ledger: "Ledger", *, by_flow: bool = False, prefix: str = "rerun_ledger") -> None:
        self._ledger, self._by_flow, self._prefix = ledger, by_flow, prefix
        self._totals = Totals()

    def describe(self) -> list[Metric]:
        """Without this, registering would scrape."""
        return [self._up(True)]

    def collect(self) -> list[Metric]:
        """An outage of the database must not take the host's other metrics with it."""
        try:
            return [self._up(True), self._executions(), *self._backlog(), *self._workers(), *self._counters()]
        except StoreUnavailable:
            return [self._up(False)]

    def _up(self, up: bool) -> Metric:
        return GaugeMetricFamily(f"{self._prefix}_up", "Whether the ledger could be read.", up)

    def _executions(self) -> Metric:
        names = ["status", "flow"] if self._by_flow else ["status"]
        totals: Counter[tuple[str, ...]] = Counter({} if self._by_flow else {(status,): 0 for status in Status})
        for count in self._ledger.counts():
            totals[(count.status, count.flow)[: len(names)]] += count.executions
        family = GaugeMetricFamily(f"{self._prefix}_executions", "Executions by status.", labels=names)
        for labels, executions in totals.items():
            family.add_metric([str(each) for each in labels], executions)
        return family

    def _backlog(self) -> Iterator[Metric]:
        database, now = self._ledger._store.database, to_micros(self._ledger.now())
        due, inbox = database.tables.due.c, database.tables.inbox.c
        overdue = sa.select(due.hold, sa.func.count(), sa.func.min(due.due_at)).where(due.due_at <= now)
        by_hold = {hold: (count, since) for hold, count, since in database.rows(overdue.group_by(due.hold))}
        ready, oldest = by_hold.pop(NOT_HELD, (0, now))
        [(posted, first_posted)] = database.rows(sa.select(sa.func.count(), sa.func.min(inbox.at)))
        lateness = max((now - oldest) / 1e6, time.time() - first_posted / 1e6 if posted else 0)
        yield GaugeMetricFamily(f"{self._prefix}_due", "Work that is due and waits only for a worker.", ready + posted)
        yield GaugeMetricFamily(f"{self._prefix}_lateness_seconds", "How long the oldest of it has waited.", lateness)
        held = GaugeMetricFamily(f"{self._prefix}_held", "Work that is due and held by a rule.", labels=["reason"])
        for reason, (count, _) in by_hold.items():
            held.add_metric([reason], count)
        yield held

    def _workers(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(f"{self._prefix}_workers", "Live workers and engines.", len(self._ledger.workers()))
        yield GaugeMetricFamily(f"{self._prefix}_paused", "Whether workers are paused.", self._ledger.is_paused())

    def _counters(self) -> Iterator[Metric]:
        totals = self._totals.read(self._ledger._store)
        if totals is None:
            return
        for name, meaning, event, kinds in (
            ("attempts", "Attempts started.", e.AttemptStarted, AttemptKind),
            ("step_failures", "Steps that failed.", e.StepFailed, ErrorKind),
        ):
            family = CounterMetricFamily(f"{self._prefix}_{name}", meaning, labels=["kind"])
            for kind in map(str, kinds):
                family.add_metric([kind], totals.get((event.__name__, kind), 0))
            yield family
        family = CounterMetricFamily(f"{self._prefix}_decisions", "Decisions on reruns.", labels=["decision", "reason"])
        for (decision, reason), count in totals.items():
            if COUNTED_BY[decision] == "reason":
                family.add_metric([decision, reason], count)
        yield family
