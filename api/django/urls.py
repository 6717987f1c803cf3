"""The console: `path("ledger/", include("rerun_ledger.django.urls"))`."""

from django.urls import path

from rerun_ledger.adapters.django.console import console, user_by_permissions

__all__ = ["app_name", "urlpatterns", "user_by_permissions"]

app_name = "rerun_ledger"
urlpatterns = [path("", console, name="console"), path("<path:path>", console, name="console")]
