"""The ledger for asyncio. Each call is the blocking one, made on a thread."""

from .ledger import AsyncEngine, AsyncLedger

__all__ = ["AsyncEngine", "AsyncLedger"]
