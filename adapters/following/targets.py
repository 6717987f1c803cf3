"""Where alerts go: Apprise's URLs. Each may hold a secret anywhere, so none is stored, logged or put in an error."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import pbkdf2_hmac
from typing import Any

from ...domain.errors import InvalidArgument, MissingExtra
from .digest import Digest

ALERT_VARIABLE = "RERUN_LEDGER_ALERT_TO"

_HASH_ROUNDS = 100_000  # A URL's only secret may be a weak password.
_SHOWN_AS_SENT = ("mailto", "json", "form", "xml")
_LOGGERS_THAT_QUOTE_URLS = ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry")
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")

_withheld: ContextVar[list[logging.LogRecord] | None] = ContextVar("withheld", default=None)


class NotDelivered(Exception):
    """The service did not take the message."""


class Target:
    def __init__(self, url: str, number: int) -> None:
        try:
            import apprise
        except ImportError as error:
            raise MissingExtra.named("alerts", "Sending alerts") from error
        self._url = url
        # On the calling thread, within each socket's timeout. Apprise's own pool does not survive a fork.
        self._apprise: Any = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
        with _logs_withheld():
            service: Any = apprise.Apprise.instantiate(url, asset=self._apprise.asset)
        if service is None:
            raise InvalidArgument(
                f"Alert URL {number} is not one that Apprise can use. It is not shown, since it may hold a secret. "
                "Write it like mailtos://user:password@example.com?to=ops@example.com, and check it with "
                "`apprise --dry-run -vv URL`."
            )
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # One that is too long would be refused for ever.
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        self._apprise.add(service)
        self._is_chat = not url.lower().startswith(_SHOWN_AS_SENT)
        self.name = f"alert URL {number} ({service.service_name})"

    def key(self, salt: str) -> str:
        """The same in every process that has this URL."""
        return pbkdf2_hmac("sha256", self._url.encode(errors="replace"), salt.encode(), _HASH_ROUNDS, 16).hex()

    def send(self, digest: Digest, where: str) -> None:
        with _logs_withheld() as records:
            body = digest.body(where, self._is_chat)
            if self._apprise.notify(body, digest.title, notify_type="failure", body_format="text"):
                return
        status = _HTTP_STATUS.search(" ".join(each.getMessage() for each in records if each.levelno > logging.INFO))
        raise NotDelivered(f"It answered {status[1]}." if status else "Try the URL with `apprise -vv -b test URL`.")


def targets_of(urls: Iterable[str]) -> list[Target]:
    return [Target(url, number) for number, url in enumerate(dict.fromkeys(urls), 1)]


@contextmanager
def _logs_withheld() -> Iterator[list[logging.LogRecord]]:
    """Only in this context, so that the host's own use of those libraries is logged as before."""
    for name in _LOGGERS_THAT_QUOTE_URLS:
        logging.getLogger(name).addFilter(_passes)
    token = _withheld.set(records := list[logging.LogRecord]())
    try:
        yield records
    finally:
        _withheld.reset(token)


def _passes(record: logging.LogRecord) -> bool:
    if (records := _withheld.get()) is not None:
        records.append(record)
    return records is None
