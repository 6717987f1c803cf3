"""The web console and the HTTP API, as one ASGI app to mount in a host's service."""

from rerun_ledger.adapters.web.access import Identify, Role, User
from rerun_ledger.adapters.web.app import create_app

__all__ = ["Identify", "Role", "User", "create_app"]
