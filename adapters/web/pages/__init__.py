"""The console's pages, rendered on the server."""

from . import (
    actions,
    audit,
    execution,
    executions,
    flows,
    labels,
    overview,
    policies,
    progress,
    purge,
    repair,
    session,
    signals,
)

# An id in a path may hold slashes, so the routes that end in one come after those that go on.
_MODULES = (
    overview,
    executions,
    actions,
    progress,
    repair,
    labels,
    signals,
    purge,
    execution,
    policies,
    flows,
    audit,
    session,
)
ROUTERS = [module.router for module in _MODULES]
