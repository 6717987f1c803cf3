"""The ledger of a Django project. `api/django/` is the app that Django loads."""

from importlib.util import find_spec

from ...domain.errors import MissingExtra

if not find_spec("django"):
    raise MissingExtra.named("django", "The Django app")
