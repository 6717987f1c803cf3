"""OpenTelemetry spans and Prometheus metrics. Each needs only its own library."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rerun_ledger.adapters.telemetry.metrics import LedgerCollector
    from rerun_ledger.adapters.telemetry.tracing import instrument
else:

    def __getattr__(name):
        modules = {"LedgerCollector": "metrics", "instrument": "tracing"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"rerun_ledger.adapters.telemetry.{modules[name]}"), name)


__all__ = ["LedgerCollector", "instrument"]
