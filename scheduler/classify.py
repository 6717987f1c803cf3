"""Sorts what a step raised into the ledger's kinds of error.

HTTP clients' errors are known by name, so none of those libraries is imported.
"""

import errno
import logging
import traceback
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from types import FrameType
from typing import Any

from ..domain.errors import InvalidArgument, LedgerError, nearest
from ..domain.outcomes import Failed, RetryAfter, error_detail
from ..domain.times import spoken_duration
from ..domain.vocabulary import ErrorKind

log = logging.getLogger("rerun_ledger")
_FRAMES_KEPT = 5


class StepError(LedgerError):
    """Raise this in a step to say what kind of failure it is.

    The kind is `http` when only a status is given, and `unknown` with neither. `retry_after` is
    seconds, a timedelta, a datetime, or a Retry-After header as it came.
    """

    def __init__(
        self,
        message: str = "",
        kind: ErrorKind | str | None = None,
        status: int | None = None,
        retry_after: RetryAfter | None = None,
    ) -> None:
        super().__init__(message)
        if kind is not None and kind not in list(ErrorKind):
            hint = nearest(str(kind), map(str, ErrorKind)) or f" The kinds: {', '.join(ErrorKind)}."
            raise InvalidArgument(f"Unknown kind of error {kind!r}.{hint}")
        if status is not None and not (isinstance(status, int) and 0 <= status <= 999):
            raise InvalidArgument(f"status must be an HTTP status such as 503, got {status!r}.")
        self.kind = ErrorKind(kind or (ErrorKind.HTTP if status else ErrorKind.UNKNOWN))
        self.status, self.retry_after = int(status) if status else None, retry_after


Classifier = Callable[[BaseException], StepError | None]
"""Returns the `StepError` that an exception amounts to, or None to leave it to the next."""

# The first name that an exception's class or one of its bases has decides.
_KINDS = {
    **dict.fromkeys(("builtins.TimeoutError", "httpx.TimeoutException", "requests.Timeout"), ErrorKind.TIMEOUT),
    "aiohttp.ContentTypeError": ErrorKind.DATA,
    **dict.fromkeys(
        ("httpx.HTTPStatusError", "requests.HTTPError", "aiohttp.ClientResponseError", "urllib.HTTPError"),
        ErrorKind.HTTP,
    ),
    **dict.fromkeys(
        (
            *("builtins.ConnectionError", "socket.gaierror", "socket.herror"),
            *("httpx.NetworkError", "httpx.RemoteProtocolError", "httpx.ProxyError"),
            *("requests.ConnectionError", "requests.ChunkedEncodingError"),
            *("aiohttp.ClientConnectionError", "aiohttp.ClientPayloadError"),
            *("urllib.URLError", "http.IncompleteRead", "http.BadStatusLine"),
        ),
        ErrorKind.CONNECTION,
    ),
    **dict.fromkeys(("builtins.KeyError", "builtins.ValueError", "builtins.TypeError"), ErrorKind.DATA),
}
_UNREACHABLE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN)


def failure_of(error: BaseException, classifiers: Sequence[Classifier] = (), logs: Sequence[str] = ()) -> Failed:
    """Never raises: whatever a step threw, its failure gets recorded."""
    frames = [
        f"{frame.f_code.co_filename.rpartition('/')[2]}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__package__") != __package__
    ]
    try:
        message = str(error)
    except Exception:
        message = "(its text cannot be shown)"
    detail = error_detail(type(error).__name__, message, frames[-_FRAMES_KEPT:])
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    for classifier in (*classifiers, _built_in):
        try:
            if verdict := error if isinstance(error, StepError) else classifier(error):
                return Failed(verdict.kind, detail, verdict.status, verdict.retry_after)
        except Exception:
            log.exception("The classifier %r failed, and was passed over.", classifier)
    return Failed(ErrorKind.UNKNOWN, detail)


def timeout_failure(timeout: timedelta, stack: Sequence[FrameType] = (), logs: Sequence[str] = ()) -> Failed:
    """`stack` is where the step stood when its time ran out, outermost frame first."""
    message = f"The step was still running after its timeout of {spoken_duration(timeout.total_seconds())}."
    return Failed(ErrorKind.TIMEOUT, error_detail("TimeoutError", message))


def _built_in(error: BaseException) -> StepError | None:
    kind = _kind_of(type(error))  # type: ignore[arg-type]
    if kind is ErrorKind.HTTP:
        response: Any = getattr(error, "response", None)
        if response is None:
            response = error
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        headers = getattr(response, "headers", None) or {}
        return StepError(kind=kind, status=status, retry_after=headers.get("Retry-After"))
    if kind is ErrorKind.CONNECTION:
        # urllib and requests wrap some timeouts in their connection errors.
        wrapped = getattr(error, "reason", None) or next(iter(error.args), None)
        if isinstance(wrapped, TimeoutError) or type(wrapped).__name__ == "ReadTimeoutError":
            kind = ErrorKind.TIMEOUT
    elif kind is None and isinstance(error, OSError) and error.errno in _UNREACHABLE:
        kind = ErrorKind.CONNECTION
    return _PLAIN[kind] if kind else None


_PLAIN = {kind: StepError(kind=kind) for kind in ErrorKind}


@lru_cache(maxsize=512)
def _kind_of(error_class: type) -> ErrorKind | None:
    names = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in error_class.__mro__}
    return next((kind for name, kind in _KINDS.items() if name in names), None)
