"""How each error is told over HTTP."""

import logging
from dataclasses import dataclass
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ...domain import errors
from ...domain.enums import Reason
from ...domain.work import HOW_TO_REGISTER

log = logging.getLogger("rerun_ledger")

_KNOWN: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.UnknownExecution, 404, "unknown_execution"),
    (errors.UnknownFlow, 404, "unknown_flow"),
    (errors.Conflict, 409, "conflict"),
    (errors.BatchTooLarge, 413, "too_large"),
    (errors.InvalidArgument, 422, "invalid"),
    (errors.RerunRefused, 409, "rerun_refused"),
    (errors.OutsideScope, 403, "forbidden"),
    (errors.NotAllowed, 409, "not_allowed"),
    (errors.MissingKey, 409, "key_missing"),
    (errors.StoreUnavailable, 503, "store_unavailable"),
    (errors.DamagedLog, 500, "damaged_log"),
    (Exception, 500, "ledger_error"),
)
_RENAMED = {413: "too_large", 422: "invalid"}  # Python's own names for these differ between its releases.
_NOT_FOR_A_SCOPE = "The ledger could not do this. Try again later, or tell whoever runs it: its log has the cause."
"""The cause may name servers, files, keys and other tenants' executions."""


@dataclass(frozen=True)
class Problem:
    """`error` is a fixed code. `reason` is the reason code of a refused rerun."""

    error: str
    message: str
    reason: Reason | None = None


def problem_of(error: Exception, is_scoped: bool = False) -> tuple[int, Problem]:
    if isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
        code = _RENAMED.get(status) or HTTPStatus(status).name.lower()
    elif isinstance(error, RequestValidationError):
        status, code = 422, "invalid"
        message = "; ".join(
            f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()[:5]
        )
    else:
        status, code = next((status, code) for kind, status, code in _KNOWN if isinstance(error, kind))
        message = str(error)
        if is_scoped and (status >= 500 or isinstance(error, errors.MissingKey)):
            log.error("A request of a user with a scope failed: %s", error)
            message = _NOT_FOR_A_SCOPE
        elif is_scoped:  # The flow may well be registered, and be another's.
            message = message.replace(HOW_TO_REGISTER, " Check the name, and that your access covers it.")
    reason = error.reason if isinstance(error, errors.RerunRefused) else None
    return status, Problem(code, message.encode(errors="backslashreplace").decode(), reason)
