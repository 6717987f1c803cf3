"""Runs a ledger's attempts on the host's Celery workers."""

from rerun_ledger.adapters.celery import CeleryEngine

__all__ = ["CeleryEngine"]
