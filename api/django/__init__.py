"""A Django app: put "rerun_ledger.django" in INSTALLED_APPS."""

from rerun_ledger.adapters.django.ledger import get_ledger

__all__ = ["get_ledger"]
