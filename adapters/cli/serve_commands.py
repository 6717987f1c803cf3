"""`serve`, and `token` for its API."""

from pathlib import Path
from typing import Annotated

import typer

from ...domain.names import parse_labels
from ..ledger.core import system_user
from .demo import FILE as DEMO_FILE
from .ledgers import open_for_writing, open_reader
from .options import DEFAULT_DB, shared
from .output import print_json, say, text
from .parsing import Export

commands = typer.Typer()

_ROLES = "auditor (reads), operator (also reruns) or admin (also settings and purge)"


@commands.command(rich_help_panel="Run")
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8321,
    role: Annotated[str, typer.Option(help=f"The sign-in link's role: {_ROLES}.")] = "admin",
    tokens: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Accept the tokens that `rerun-ledger token` wrote there.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="Its public address, behind a proxy.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Never write: an auditor's console.")] = False,
    export: Export = None,
) -> None:
    """Serve the web console and the HTTP API, and print a one-time sign-in link."""
    from ..web.access import Role, User
    from ..web.serving import Listener, standalone_app
    from ..web.signing_in import Authenticator
    from ..web.tokens import read_tokens

    read_only = read_only or export is not None
    if export is None and _has_only_the_demo():
        shared.db = DEMO_FILE
        say(f"There is no ledger at {DEFAULT_DB}, so this serves the demo's, {DEMO_FILE}.", stderr=True)
    user = User(shared.by or system_user(), Role.AUDITOR if read_only else role)
    authenticator = Authenticator(read_tokens(tokens) if tokens else {})
    with open_reader(export, lists=True) if read_only else open_for_writing() as ledger:
        listener = Listener(host, port, url)
        server = listener.server(standalone_app(ledger, authenticator, listener.hosts, shared.zone, listener.url))
        link = listener.url + authenticator.sign_in_link(user)
        if not listener.is_loopback and not listener.url.startswith("https:"):
            say("Other machines can reach this port, and it is not encrypted. Put HTTPS in front.", stderr=True)
        if shared.json:
            print_json({"url": listener.url, "sign_in": link, "user": user})
        else:
            say(f"The console is at {listener.url}. This link signs in once, as {user.name} ({user.role}):")
        print("" if shared.json else f"\n    {link}\n", flush=True)  # Unwrapped, so that it can be clicked.
        server.run([listener.socket])


def _has_only_the_demo() -> bool:
    is_default = shared.db is None and shared.project is None
    return is_default and not Path(DEFAULT_DB.removeprefix("sqlite:///")).exists() and Path(DEMO_FILE).is_file()


@commands.command(rich_help_panel="Run")
def token(
    name: Annotated[str, typer.Argument(help="Who uses it. This is the actor on record.")],
    tokens: Annotated[Path, typer.Option(metavar="FILE", help="The file for `serve --tokens`; made if missing.")],
    role: Annotated[str, typer.Option(help=f"One of {_ROLES}.")] = "auditor",
    flow: Annotated[list[str] | None, typer.Option(help="Limit it to this flow. Repeatable.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Limit it to executions with this label. Repeatable.")
    ] = None,
) -> None:
    """Make a token for the API or the console. It is printed once, and replaces any that the name had."""
    from ..web.access import User
    from ..web.tokens import add_token

    user = User(name, role, flow or None, parse_labels(label))
    secret = add_token(tokens, user)
    if shared.json:
        print_json({"token": secret, "user": user})
    else:
        print(secret)
        access = f"{user.role}; {user.scope_text}" if user.scope else user.role
        say(text(f"For {user.name} ({access}). It works once `serve --tokens {tokens}` starts.", "dim"), stderr=True)
