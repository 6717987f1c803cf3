"""Every error the ledger raises. Each message names the cause and the way out."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from .enums import Reason


class LedgerError(Exception):
    """The base of every error of the ledger's own."""


class InvalidArgument(LedgerError, ValueError):
    """An argument that can never be right, whatever the ledger holds."""


class UnstorableValue(InvalidArgument):
    """A value that would lose information in the log, or is past a limit."""


class BatchTooLarge(InvalidArgument):
    """A batch past the ledger's or the flow's size limit. None of it was started."""

    def __init__(self, message: str, submitted: int = 0, permitted: int = 0) -> None:
        super().__init__(message)
        self.submitted, self.permitted = submitted, permitted


class UnknownFlow(InvalidArgument, LookupError):
    """No flow of that name was ever registered."""


class UnknownExecution(InvalidArgument, LookupError):
    """No execution has that id."""


class Conflict(InvalidArgument):
    """An id already taken by another input, or a flow no longer at the expected version."""


class NotAllowed(LedgerError):
    """A request that does not fit the present state of the execution, the flow or the ledger."""


class RerunRefused(NotAllowed):
    """A manual rerun was refused. The refusal is on record."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


class OutsideScope(NotAllowed):
    """A user with a scope asked for something that cannot be limited to it."""


class WaitTimeout(LedgerError, TimeoutError):
    """The execution was still live when the wait ran out."""


class NotALedger(LedgerError):
    """The database is missing, is something else, or needs a newer release."""


class DamagedLog(LedgerError):
    """An event in the log cannot be read."""


class UnknownKey(DamagedLog):
    """A payload has a key that this process lacks. That is damage only if the ledger has no such key in use."""


class UnreadableArchive(DamagedLog):
    """An execution is archived, and its file is missing, altered or out of reach."""


class MissingKey(LedgerError):
    """The ledger is encrypted, and this needs a key that the process lacks. Nothing was written."""


class StoreUnavailable(LedgerError):
    """The database could not be read or written. Nothing was half-written."""


class RowRefused(LedgerError):
    """The database refused a row of a commit, and would again. Nothing of that commit was written."""


class ConnectionLost(StoreUnavailable):
    """The database went away; trying again may work."""


class MissingExtra(LedgerError, ImportError):
    """A feature whose libraries are not installed."""

    @classmethod
    def named(cls, extra: str, feature: str) -> "MissingExtra":
        return cls(f"{feature} needs the '{extra}' extra. Install it: pip install 'rerun-ledger[{extra}]'")


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to append to a message, or nothing when no known word is close."""
    matches = get_close_matches(word[:200], list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def nearest_or_all(word: str, known: Collection[str]) -> str:
    """As `nearest`, for a few known words, which are listed when none is close."""
    return nearest(word, map(str, known)) or f" Known: {', '.join(known)}."
