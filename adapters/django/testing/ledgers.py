"""A ledger for each test. One in a `TestCase` begins as a copy of what `setUpTestData` left."""

import atexit
import logging
import os
import shutil
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ...ledger import Ledger, core_of
from ...ledger.core import Core
from ..options import options
from ..setups import Setups
from .connections import blocks_of_test, connections_of_test
from .detecting import has_runner
from .framework import FrameworkInTests

log = logging.getLogger("rerun_ledger")


@dataclass
class _Scope:
    """A test, or a `TestCase` class around its tests."""

    key: tuple[object, ...]  # Its atomic blocks, or else the test's name. That of a scope inside it begins the same.
    content: bytes  # Its database, while it is not open.
    setups: Setups


class ThrowawayLedgers:
    """Only the innermost scope's is open."""

    def __init__(self, project_setups: Setups) -> None:
        self._project_setups = project_setups
        self._scopes: list[_Scope] = []
        self.opened: tuple[Core, FrameworkInTests] | None = None
        self._changing = threading.RLock()
        self._empty, self._pid = b"", os.getpid()

    @property
    def setups(self) -> Setups:
        return self._scopes[-1].setups

    def current(self) -> tuple[Core, FrameworkInTests]:
        with self._changing:
            key = _key_now()
            self._drop_scopes_outside(key)
            if not self._scopes or self._scopes[-1].key != key:
                self.close()
                outer = self._scopes[-1] if self._scopes else _Scope((), self._empty_ledger(), {})
                self._scopes.append(_Scope(key, outer.content, dict(outer.setups)))
            if self.opened is None:
                self.opened = self._open(self._scopes[-1])
            return self.opened

    def close(self) -> None:
        """Its scope keeps what it holds."""
        if opened := self.opened:
            if connection := connections_of_test().get(options().alias):
                opened[1].commit(connection)
            opened[0].close()
            self._scopes[-1].content = _content_of(opened[0].where)
            self._discard()

    def _discard(self) -> None:
        if (opened := self.opened) and self._pid == os.getpid():
            opened[0].close()
            self.opened = None
            shutil.rmtree(Path(opened[0].where).parent, ignore_errors=True)

    def _drop_scopes_outside(self, key: tuple[object, ...]) -> None:
        while self._scopes and key[: len(self._scopes[-1].key)] != self._scopes[-1].key:
            self._discard()
            self._scopes.pop()

    def _end_test(self) -> None:
        with self._changing:
            self._drop_scopes_outside(_blocks_now())
            self.close()

    def _open(self, scope: _Scope) -> tuple[Core, FrameworkInTests]:
        path = Path(tempfile.mkdtemp(prefix="rerun-ledger-test-"), "ledger.db")
        try:
            path.write_bytes(scope.content)
            core = core_of(Ledger(sa.URL.create("sqlite", database=str(path)), **options().of_ledger))
            core.framework = framework = FrameworkInTests(core, (self._project_setups | scope.setups).values())
        except BaseException:
            shutil.rmtree(path.parent)
            raise
        return core, framework

    def _empty_ledger(self) -> bytes:
        """Made once, at the first use in this process."""
        if not self._empty:
            if not has_runner():
                log.warning(
                    "Django is set up for tests, or its database is in memory, so the ledger is a temporary one."
                )
            with tempfile.TemporaryDirectory() as folder:
                Ledger(sa.URL.create("sqlite", database=(path := f"{folder}/ledger.db")), keys=()).close()
                self._empty = _content_of(path)
            atexit.register(self._discard)
            self._watch_for_ends_of_tests()
        return self._empty

    def _watch_for_ends_of_tests(self) -> None:
        """Django has no signal for the end of a test. pytest-django calls this method too."""
        if case := getattr(sys.modules.get("django.test.testcases"), "SimpleTestCase", None):
            original = case._post_teardown

            @wraps(original)
            def post_teardown(test: Any) -> None:
                if self._pid == os.getpid():
                    self._end_test()
                original(test)

            case._post_teardown = post_teardown


def _blocks_now() -> tuple[object, ...]:
    lent = connections_of_test()
    return blocks_of_test(lent.get(options().alias) or lent[min(lent)]) if lent else ()


def _key_now() -> tuple[object, ...]:
    return _blocks_now() or (os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0],)


def _content_of(path: str) -> bytes:
    with closing(sqlite3.connect(path)) as connection:
        return connection.serialize()
