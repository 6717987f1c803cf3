"""The ways that a console is put before a browser."""

from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from urllib.parse import quote

import pytest
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from rerun_ledger.adapters.web.serving import Listener, standalone_app
from rerun_ledger.adapters.web.signing_in import Authenticator
from rerun_ledger.web import create_app
from support.console import running
from support.nginx import nginx
from support.servers import free_port

PASSING_ON = "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;"


class Deployment(NamedTuple):
    database: str = "sqlite"
    path: str | None = None  # Where a host mounts it. Without one it runs as `rerun-ledger serve` does.
    proxy: str | None = None  # The directives of an HTTPS proxy before it.


DEPLOYMENTS = {
    "served": Deployment(),
    "served-behind-proxy": Deployment("postgres", proxy=""),
    "mounted": Deployment(path="/ledger"),
    # From a second loopback address, as a proxy on another machine, whose headers the server does not trust.
    "mounted-behind-proxy": Deployment("postgres", "/back office/ledger", PASSING_ON + "proxy_bind 127.0.0.2;"),
}


def deployed(*names):
    """Runs a browser test in these deployments, or in all. Without it, a test runs as `served`."""
    return pytest.mark.parametrize("deployment", names or list(DEPLOYMENTS), indirect=True)


hosted = deployed("mounted-behind-proxy")
also_hosted = deployed("served", "mounted-behind-proxy")


@contextmanager
def console_of(ledger, deployment):
    """Yields its address, and a function that gives a user's link to sign in."""
    proxy_port = free_port()
    public = None if deployment.proxy is None else f"https://localhost:{proxy_port}"
    listener = Listener("127.0.0.1", 0, public)
    app, sign_in_link = _mounted(ledger, deployment.path) if deployment.path else _served(ledger, listener)
    with running(listener, app), ExitStack() as stack:
        if public:
            upstream = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            stack.enter_context(nginx(proxy_port, upstream, deployment.proxy))
        yield listener.url + quote(deployment.path or ""), lambda user: listener.url + sign_in_link(user)


def _served(ledger, listener):
    authenticator = Authenticator({})
    return standalone_app(ledger, authenticator, listener.hosts, url=listener.url), authenticator.sign_in_link


def _mounted(ledger, path):
    """In a host with a login of its own."""
    users = {}

    def sign_in_link(user):
        users[session := str(len(users))] = user
        return f"/login/{session}"

    def login(request):
        response = RedirectResponse(f"{path}/")
        response.set_cookie("session", request.path_params["session"])
        return response

    console = create_app(ledger, lambda request: users.get(request.cookies.get("session")))
    return Starlette(routes=[Route("/login/{session}", login), Mount(path, console)]), sign_in_link
