"""Prometheus can ask for some metrics only, with `name[]`."""

from prometheus_client import CollectorRegistry, make_wsgi_app

from rerun_ledger import StepError
from rerun_ledger.telemetry import LedgerCollector
from support.flows import Script, launch


def names_scraped(registry, query=""):
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/metrics", "QUERY_STRING": query}
    lines = b"".join(make_wsgi_app(registry)(request, lambda *_: None)).decode().splitlines()
    return {line.split()[0].partition("{")[0] for line in lines if not line.startswith("#")}


def test_each_metric_can_be_asked_for_by_name(ledger):
    launch(ledger, Script().fail("charge", StepError(status=503)))
    registry = CollectorRegistry()
    registry.register(LedgerCollector(ledger))
    names = names_scraped(registry)
    assert {"rerun_ledger_due", "rerun_ledger_decisions_total"} <= names
    for name in names:
        assert names_scraped(registry, f"name[]={name}") == {name}
