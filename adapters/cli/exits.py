"""Exit codes. Scripts depend on them: add members, never renumber one."""

from enum import IntEnum

from ...domain import errors


class Exit(IntEnum):
    OK = 0
    REFUSED = 1  # Or a check that failed.
    BAD_INPUT = 2
    NOT_FOUND = 3
    UNAVAILABLE = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def exit_for(error: errors.LedgerError) -> Exit:
    match error:
        case errors.UnknownExecution() | errors.UnknownFlow() | errors.NotALedger():
            return Exit.NOT_FOUND
        case errors.InvalidArgument() | errors.MissingExtra():
            return Exit.BAD_INPUT
        case errors.StoreUnavailable():
            return Exit.UNAVAILABLE
    return Exit.REFUSED
