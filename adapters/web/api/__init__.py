"""The JSON API, for programs."""

from . import engines, executions, flows, whole_ledger

ROUTERS = [executions.router, flows.router, engines.router, whole_ledger.router, whole_ledger.unguarded]
