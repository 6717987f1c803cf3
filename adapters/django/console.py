"""The console and its API as a Django view, behind the project's login."""

import logging
from contextlib import suppress
from datetime import tzinfo
from functools import lru_cache
from typing import Any

from django.conf import global_settings, settings
from django.core.exceptions import PermissionDenied
from django.http import JsonResponse
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils import timezone
from django.utils.module_loading import import_string

from ...domain.errors import StoreUnavailable
from ..ledger import core_of
from ..web.access import Role, User
from ..web.app import create_app
from .asgi_calls import respond
from .ledger import get_ledger
from .options import SETTING, options
from .testing.detecting import is_testing

log = logging.getLogger("rerun_ledger")

_PERMISSIONS = {Role.ADMIN: "administer", Role.OPERATOR: "operate", Role.AUDITOR: "audit"}
_USER = "rerun_ledger.user"


def user_by_permissions(request: Any) -> User | None:
    """The highest role whose permission the signed-in user has. Being staff gives none; a superuser has all."""
    user = getattr(request, "user", None)
    if user and user.is_active:
        for role, codename in _PERMISSIONS.items():
            if user.has_perm(f"rerun_ledger.{codename}"):
                return User(str(user.get_username()), role)
    return None


def console(request: Any, path: str = "") -> Any:
    hook = options().console_user or user_by_permissions
    user = (import_string(hook) if isinstance(hook, str) else hook)(request)
    if not isinstance(user, User | None):
        raise TypeError(f"{SETTING}['CONSOLE_USER'] must return a rerun_ledger.web.User or None, not {type(user)}.")
    # The app keeps the metrics' counts, and each test has another ledger.
    app = _app(timezone.get_default_timezone(), core_of(get_ledger()) if is_testing() else None)
    try:
        response = respond(app, request, path, {_USER: user})
    except StoreUnavailable as error:  # The app answers for a ledger that is open, and this one could not be opened.
        log.warning("The console cannot open the ledger. %s", error)
        return JsonResponse({"ok": False}, status=503)
    if response.status_code == 401 and getattr(getattr(request, "user", None), "is_authenticated", False):
        raise PermissionDenied("You have no role in the ledger's console. Ask for one of its permissions.")
    if response.status_code == 401 and _opens_a_page(request, response):
        from django.contrib.auth.views import redirect_to_login  # It needs django.contrib.auth to be installed.

        return redirect_to_login(request.get_full_path(), _login_url(request))
    return response


# What Django's decorators for views set.
vars(console).update(
    csrf_exempt=True,  # The console checks the origin and a token of its own.
    login_required=False,  # For `LoginRequiredMiddleware`, which would turn a program with a token away.
    _non_atomic_requests=set(settings.DATABASES),  # On SQLite, the request's transaction would hold up the ledger.
)


def _opens_a_page(request: Any, response: Any) -> bool:
    """Programs, and the console's own script, get the 401."""
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Mode", "navigate") == "navigate"
    return bool(is_navigation and response["Content-Type"].startswith("text/html"))


def _login_url(request: Any) -> Any:
    """A new project has no page at the default `LOGIN_URL`, but has the admin's."""
    urls = getattr(request, "urlconf", None)
    if settings.LOGIN_URL == global_settings.LOGIN_URL and not is_valid_path(settings.LOGIN_URL, urls):
        with suppress(NoReverseMatch):
            return reverse("admin:login", urls)
    return settings.LOGIN_URL


@lru_cache(maxsize=1)
def _app(zone: tzinfo, for_ledger: object) -> Any:
    async def identify(request: Any) -> User | None:
        user: User | None = request.scope[_USER]
        return user

    return create_app(get_ledger(), identify, zone=zone)
