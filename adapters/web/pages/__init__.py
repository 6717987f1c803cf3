"""The console's pages, rendered on the server."""

from . import actions, audit, execution, executions, flows, overview

# An id in a path may hold slashes, so the routes that end in one come after those that go on.
ROUTERS = [module.router for module in (overview, executions, actions, execution, flows, audit)]
