"""Running the console by itself."""

import ipaddress
import socket
from collections.abc import Collection
from datetime import UTC, tzinfo
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ...domain.errors import InvalidArgument, NotAllowed
from ..ledger import Ledger
from .app import create_app
from .signing_in import Authenticator, ask_to_sign_in


def standalone_app(
    ledger: Ledger, authenticator: Authenticator, hosts: Collection[str], zone: tzinfo = UTC, url: str | None = None
) -> FastAPI:
    """Answers only under the names in `hosts`, so that a page elsewhere cannot point its own name at it.

    `url` is the address that people reach it at, which a proxy may not pass on.
    """
    app = create_app(ledger, authenticator.identify, zone=zone)
    app.state.console.signs_in, app.state.console.public_url = True, url
    app.include_router(authenticator.routes())
    app.add_exception_handler(401, ask_to_sign_in)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(hosts), www_redirect=False)
    return app


class Listener:
    """A bound socket, and the address that people reach it at."""

    def __init__(self, host: str, port: int, public_url: str | None = None) -> None:
        public_host = None if public_url is None else _host_of(public_url)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.socket = socket.create_server((host, port), family=family)
        except (OSError, TypeError) as error:
            raise NotAllowed(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
        bound, port = self.socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        own = "localhost" if address.is_unspecified else _bracketed(bound)
        self.url = public_url.rstrip("/") if public_url else f"http://{own}:{port}"
        self.is_loopback = address.is_loopback
        self.hosts = {"localhost", own, public_host or own} if address.is_loopback else {"*"}

    def server(self, app: FastAPI) -> uvicorn.Server:
        # No access log: it would hold the sign-in link, and every id and label that was looked up.
        config = uvicorn.Config(
            app, access_log=False, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=10
        )
        return uvicorn.Server(config)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or "*" in url:
        raise InvalidArgument(f"--url must be like https://ledger.example.com, with no path; got {url!r}.")
    return _bracketed(parts.hostname)
