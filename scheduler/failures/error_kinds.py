"""Recognises one exception by what it carries and by the names of its classes. No client library is imported."""

import errno
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from traceback import walk_tb
from typing import Any, NamedTuple, TypeGuard

from pydantic import ValidationError

from ...domain.enums import ErrorKind
from ...domain.execution.outcomes import RetryAfter

MAX_CAUSES = 50


class Verdict(NamedTuple):
    kind: ErrorKind
    status: int | None = None
    retry_after: RetryAfter | None = None
    retryable: bool = True


# Of an exception's classes, the nearest that is listed here or has a telling name decides.
_CLASSES = {
    ErrorKind.CONNECTION: (
        *("socket.gaierror", "socket.herror", "ssl.SSLError", "smtplib.SMTPServerDisconnected"),
        *("urllib.URLError", "http.IncompleteRead", "http.BadStatusLine", "http.LineTooLong"),
        *("urllib3.ProtocolError", "urllib3.SSLError", "requests.ChunkedEncodingError"),
        *("aiohttp.ClientPayloadError", "aiohttp.HttpProcessingError"),
        *("botocore.IncompleteReadError", "botocore.ResponseStreamingError"),
    ),
    ErrorKind.DATA: (
        *("builtins.LookupError", "builtins.ValueError", "builtins.TypeError", "builtins.AttributeError"),
        *("builtins.NameError", "builtins.ArithmeticError", "botocore.ParamValidationError"),
    ),
    ErrorKind.HTTP: ("requests.HTTPError",),
}
_KIND_OF_CLASS = {name: kind for kind, names in _CLASSES.items() for name in names}
_TELLING_NAMES = {
    ErrorKind.TIMEOUT: r"\w*(Time[dD]?[oO]ut|DeadlineExceeded)(Error|Exception|Expired)?",
    ErrorKind.CONNECTION: r"\w*(Connect|Connection(Closed|Failed|Lost|Refused|Reset)?|Network|Proxy|RemoteProtocol)"
    r"(Error|Exception|Failure)|Connection(Closed|Lost)",
    ErrorKind.DATA: r"ValidationError",
    ErrorKind.UNKNOWN: r"JSONDecodeError",  # A ValueError, but the next reply may well be whole.
}
_UNREACHABLE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EHOSTDOWN, errno.EADDRNOTAVAIL)

_RESPONSES = ("response", "resp", "http_response", "raw_response")
_STATUSES = ("status_code", "http_status", "http_status_code", "http_code", "statusCode")
_SIGNS_OF_HTTP = ("headers", "url", "uri", "request", *_RESPONSES)
_LEAD_TO_STATUS = frozenset({*_RESPONSES, *_STATUSES, "status", "code", "errcode"})
_HTTP_NAME = re.compile(r"HTTP|Http")
_API_NAME = re.compile(r"HTTP|Http|API|Api")

# AWS answers 400 to these, though they ask for another try.
_AWS_THROTTLED = re.compile(r"Throttl|ThroughputExceeded|RequestLimitExceeded|TooManyRequests")
_AWS_TIMED_OUT = ("RequestTimeout", "RequestTimeoutException")

# A connection exception; too many connections; a server that is stopping, has crashed or is starting.
_SQLSTATES_OF_CONNECTION = ("08", "53300", "57P01", "57P02", "57P03")
_SQLSTATE_OF_TIMEOUT = "57014"
_MYSQL_CONNECTION_ERRORS = (2002, 2003, 2006, 2013)


def recognise(error: BaseException) -> Verdict | None:
    """None if only its cause can tell."""
    kind = _kind_of(error)
    classes: tuple[type, type] = type(error), type(error.__cause__)
    if _is_garbled_reply(*classes):
        return Verdict(ErrorKind.CONNECTION)
    if _may_have_status(error) and (verdict := _by_status(error)):
        return verdict
    if kind is ErrorKind.CONNECTION:
        # urllib, requests and stripe wrap timeouts in their connection errors.
        timed_out = any(_kind_of(each) is ErrorKind.TIMEOUT for each in with_causes(error))
        return Verdict(ErrorKind.TIMEOUT if timed_out else kind)
    if kind is ErrorKind.DATA and _is_broken_json(error):
        return Verdict(ErrorKind.UNKNOWN)
    return Verdict(kind) if kind else None


def with_causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then what it wraps, and so on."""
    link: BaseException | None = error
    for _ in range(MAX_CAUSES):
        if link is None:
            return
        yield link
        link = link.__cause__ if link.__cause__ is not None else _carried_by(link)


def _carried_by(error: BaseException) -> BaseException | None:
    """An error that this one holds. A `__context__` alone is no cause: it may have been dealt with."""
    for each in (*error.args, *vars(error).values()):
        if isinstance(each, BaseException):
            return each
    return None


def _kind_of(error: BaseException) -> ErrorKind | None:
    error_class: type = type(error)
    return _kind_of_class(error_class) or _kind_by_code(error)


@lru_cache(maxsize=512)
def _kind_of_class(error_class: type) -> ErrorKind | None:
    for base in error_class.__mro__:
        if kind := _KIND_OF_CLASS.get(f"{_package(base)}.{base.__name__}"):
            return kind
        for kind, pattern in _TELLING_NAMES.items():
            if re.fullmatch(pattern, base.__name__):
                return kind
    return None


def _kind_by_code(error: BaseException) -> ErrorKind | None:
    """Sockets and database drivers have one class for many troubles."""
    if isinstance(error, OSError):
        return ErrorKind.CONNECTION if error.errno in _UNREACHABLE else None
    if isinstance(state := _read(error, "sqlstate") or _read(error, "pgcode"), str):
        if state == _SQLSTATE_OF_TIMEOUT:
            return ErrorKind.TIMEOUT
        return ErrorKind.CONNECTION if state.startswith(_SQLSTATES_OF_CONNECTION) else None
    if type(error).__name__ == "OperationalError":
        unanswered = _package(type(error)).startswith("psycopg")  # Any answer of the server's has an SQLSTATE.
        if unanswered or (error.args and error.args[0] in _MYSQL_CONNECTION_ERRORS):
            return ErrorKind.CONNECTION
    return None


def _may_have_status(error: BaseException) -> bool:
    """Spares most errors the search."""
    error_class: type = type(error)
    return _class_may_have_status(error_class) or not _LEAD_TO_STATUS.isdisjoint(vars(error))


@lru_cache(maxsize=512)
def _class_may_have_status(error_class: type) -> bool:
    own = {name for base in error_class.__mro__ if base.__module__ != "builtins" for name in vars(base)}
    return _package(error_class) == "urllib3" or not own.isdisjoint(
        {*_LEAD_TO_STATUS, "__getattr__", "__getattribute__"}
    )


def _by_status(error: BaseException) -> Verdict | None:
    response = next((each for name in _RESPONSES if (each := _read(error, name)) is not None), None)
    if isinstance(response, Mapping) and isinstance(metadata := response.get("ResponseMetadata"), Mapping):
        return _by_aws_reply(response, metadata)
    status = _first_number(error, *_STATUSES)
    if status is None and response is not None:
        status = _first_number(response, *_STATUSES, "status", "code")
    status = status or _plainly_named_status(error) or _status_of_last_retry(error)
    if not _is_failure(status):
        return None
    headers = (_read(error, "headers"), _read(error, "response_headers"), _read(response, "headers"), response)
    asked: RetryAfter | None = next(filter(None, map(_retry_after_in, headers)), None)
    if asked is None and isinstance(given := _read(error, "retry_after"), int | RetryAfter):
        asked = given
    return Verdict(ErrorKind.HTTP, int(status), asked)


def _plainly_named_status(error: BaseException) -> int | None:
    """`status` and `code` may as well be an order's, a process's or a mail server's, so more must point to HTTP."""
    status, name = _first_number(error, "status"), _API_NAME
    if status is None:
        status, name = _first_number(error, "code", "errcode"), _HTTP_NAME
    if status is None:
        return None
    is_http = any(name.search(each.__name__) for each in (type(status), *type(error).__mro__))
    return status if is_http or any(_read(error, each) is not None for each in _SIGNS_OF_HTTP) else None


def _status_of_last_retry(error: BaseException) -> int | None:
    """When a `Retry(status_forcelist=…)` runs out, urllib3 gives the status only in words."""
    found = _package(type(error)) == "urllib3" and re.fullmatch(r"too many (\d{3}) error responses", str(error))
    return int(found[1]) if found else None


def _by_aws_reply(reply: Mapping[str, Any], metadata: Mapping[str, Any]) -> Verdict | None:
    status, code = metadata.get("HTTPStatusCode"), str(reply.get("Error", {}).get("Code"))
    asked = _retry_after_in(metadata.get("HTTPHeaders"))
    if status == 400 and _AWS_THROTTLED.search(code):
        return Verdict(ErrorKind.RATE_LIMIT, retry_after=asked)
    if status == 400 and code in _AWS_TIMED_OUT:
        return Verdict(ErrorKind.TIMEOUT)
    return Verdict(ErrorKind.HTTP, status, asked) if _is_failure(status) else None


@lru_cache(maxsize=512)
def _is_garbled_reply(error_class: type, cause_class: type) -> bool:
    """aiohttp makes up a status of 400 for a reply that it cannot parse."""
    kinds = (*error_class.__mro__, *cause_class.__mro__)
    return any(each.__name__ == "HttpProcessingError" and _package(each) == "aiohttp" for each in kinds)


def _is_broken_json(error: BaseException) -> bool:
    if isinstance(error, ValidationError):
        first = error.errors()[0] if error.error_count() == 1 else None
        return first is not None and first["type"] == "json_invalid" and not first["loc"]
    # JSON that is cut off in the middle of a character fails before it is parsed.
    return isinstance(error, UnicodeDecodeError) and any(
        frame.f_code.co_name == "json" or frame.f_globals.get("__name__") == "json"
        for frame, _ in walk_tb(error.__traceback__)
    )


def _is_failure(status: object) -> TypeGuard[int]:
    return isinstance(status, int) and 300 <= status <= 599


def _retry_after_in(headers: Any) -> str | None:
    try:
        named = {name.lower(): str(value) for name, value in headers.items()}
    except (AttributeError, TypeError):
        return None
    milliseconds = named.get("retry-after-ms")  # OpenAI's and Azure's.
    return named.get("retry-after") or (f"{milliseconds}ms" if milliseconds else None)


def _first_number(holder: object, *names: str) -> int | None:
    return next((value for name in names if isinstance(value := _read(holder, name), int)), None)


def _read(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except Exception:  # Such as httpx's `request`, where none was set.
        return None


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
