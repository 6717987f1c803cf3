"""The API for a host that runs steps on an executor of its own, in any language."""

from .engine import ENGINE_PREFIX, Engine
from .jobs import Job

__all__ = ["ENGINE_PREFIX", "Engine", "Job"]
