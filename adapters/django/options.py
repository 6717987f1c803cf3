"""The setting `RERUN_LEDGER`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from ...domain.errors import nearest_or_all

SETTING = "RERUN_LEDGER"

_OF_LEDGER = ("CLOCK", "DEFAULT_POLICY", "KEYS", "LEASE", "MAX_BATCH_BYTES")
# Django's error reports hide a value whose name has SECRET or KEY in it.
_KNOWN = ("DATABASE", "SCHEMA", "SECRET_ALERT_URLS", "CONSOLE_USER", *_OF_LEDGER)


@dataclass(frozen=True)
class Options:
    alias: str
    schema: str | None
    console_user: str | Callable[[Any], object] | None
    alert_urls: list[str] = field(repr=False)
    of_ledger: dict[str, Any] = field(repr=False)  # Arguments of `Ledger`.


@cache
def options() -> Options:
    given = getattr(settings, SETTING, {})
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{SETTING} must be a dict, got a {type(given).__name__}.")
    for name in map(str, given.keys() - _KNOWN):
        hint = nearest_or_all(name.upper(), _KNOWN)
        raise ImproperlyConfigured(f"{SETTING} has no option {name!r}.{hint}")
    alias, urls = given.get("DATABASE", DEFAULT_DB_ALIAS), given.get("SECRET_ALERT_URLS") or []
    if alias != DEFAULT_DB_ALIAS and alias not in list(settings.DATABASES):
        raise ImproperlyConfigured(f"{SETTING}['DATABASE'] must be a name in DATABASES, got {alias!r}.")
    urls = urls.split() if isinstance(urls, str) else urls
    if not (isinstance(urls, list | tuple) and all(isinstance(each, str) for each in urls)):
        raise ImproperlyConfigured(f"{SETTING}['SECRET_ALERT_URLS'] must be a list of strings.")
    of_ledger = {name.lower(): given[name] for name in _OF_LEDGER if given.get(name) is not None}
    return Options(alias, given.get("SCHEMA"), given.get("CONSOLE_USER"), list(urls), of_ledger)
