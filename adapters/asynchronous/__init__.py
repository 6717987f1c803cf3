"""The ledger for asyncio. Each call is the blocking one, made on a thread."""

from .engine import AsyncEngine
from .ledger import AsyncLedger

__all__ = ["AsyncEngine", "AsyncLedger"]
