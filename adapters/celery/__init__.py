"""Runs attempts on the host's Celery workers.

A message is only a hint that work is due, and the claim is made inside the task. So a backlog in the broker
burns no lease, and a message that is lost or comes twice loses nothing.
"""

from ...domain.errors import MissingExtra

try:
    from .engine import CeleryEngine
except ModuleNotFoundError as error:
    raise MissingExtra.named("celery", "Running attempts on Celery") from error

__all__ = ["CeleryEngine"]
