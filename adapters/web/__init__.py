"""The web console and the HTTP API. Both call the `Ledger`'s public methods and hold no rules of their own."""

from importlib.util import find_spec

from ...domain.errors import MissingExtra

if not all(map(find_spec, ("fastapi", "jinja2", "prometheus_client", "python_multipart", "uvicorn"))):
    raise MissingExtra.named("web", "The web console")
