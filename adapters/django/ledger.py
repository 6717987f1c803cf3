"""The project's one ledger. It opens at its first use, and in tests it stands for a throw-away one."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa
from asgiref.sync import sync_to_async
from django.apps import apps
from django.db import connections

from ...domain.errors import LedgerError, NotAllowed
from ...scheduler.failures.classify import Classifier
from ...scheduler.steps.flows import Flow, StepFunction
from ...scheduler.worker.hooks import checked_hook
from ..ledger import Ledger, core_of
from ..ledger.core import Core
from ..ledger.working import AroundStepFunction
from .databases import project_engine
from .framework import DjangoFramework
from .options import options
from .setups import Setup, Setups, of_flow, of_step_type
from .testing.detecting import is_testing
from .testing.ledgers import ThrowawayLedgers
from .transactions import in_transaction

T = TypeVar("T")


class DjangoLedger(Ledger):
    read_only = False
    open_export, import_export = staticmethod(Ledger.open_export), staticmethod(Ledger.import_export)  # type: ignore[assignment]

    def __init__(self) -> None:
        self._setups: Setups = {}
        self._real: tuple[Core, DjangoFramework] | None = None
        self._for_tests = ThrowawayLedgers(self._setups)
        self._opening = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def __repr__(self) -> str:
        return f"Ledger({self._real[0].where!r})" if self._real else "Ledger(Django's, not open)"

    def __copy__(self) -> Ledger:
        """A plain one on what is open now, whose core can be replaced, as a scoped user's is."""
        plain = object.__new__(Ledger)
        plain._core, plain.read_only = self._core, self.read_only
        return plain

    @property
    def _core(self) -> Core:  # type: ignore[override]
        return self._opened()[0]

    def close(self) -> None:
        """Lets go of the database, as `Ledger.close` does. The next use opens it again."""
        if real := self._real:
            real[0].close()
            self._real = None
        self._for_tests.close()

    def register(self, flow: Flow[Any], by: str | None = None, note: str | None = None) -> None:
        self._add(of_flow(flow, by, note))

    def step_type(self, name: str) -> Callable[[StepFunction], StepFunction]:
        def register(function: StepFunction) -> StepFunction:
            self._add(of_step_type(name, function))
            return function

        return register

    def around_step(self, function: AroundStepFunction) -> AroundStepFunction:
        hook = checked_hook(function)
        self._set_up(lambda core: core.hooks.around_steps.append(hook))
        return function

    def add_classifier(self, classifier: Classifier) -> None:
        self._set_up(lambda core: core.hooks.classifiers.append(classifier))

    def _set_up(self, act: Callable[[Core], object]) -> None:
        self._add(Setup(act, act))

    async def _call_in_transaction(self, call: Callable[[], T]) -> tuple[T] | None:
        """It is open on the thread that the async ORM uses, as when `async_to_sync` is called inside `atomic()`."""
        return await sync_to_async(lambda: (call(),) if in_transaction(connections[options().alias]) else None)()

    def _add(self, setup: Setup) -> None:
        """At import time it is kept for every ledger to come. In a test it belongs to that test."""
        if not apps.ready or _is_importing():
            with self._opening:
                self._setups[setup.key] = setup
                if opened := self._for_tests.opened or self._real:
                    opened[1].install(setup)
        else:
            self._opened()[1].register(setup)
            (self._for_tests.setups if is_testing() else self._setups)[setup.key] = setup

    def _opened(self) -> tuple[Core, DjangoFramework]:
        if not apps.ready:
            raise NotAllowed(
                "The ledger cannot be used while Django loads its apps, since tests have no database of their own "
                "by then. Only register, step_type, around_step and add_classifier can. Make other calls later."
            )
        opened = self._for_tests.current() if is_testing() else self._real or self._open_real()
        opened[1].catch_up()
        return opened

    def _open_real(self) -> tuple[Core, DjangoFramework]:
        with self._opening:
            if self._real is None:
                connection = connections[options().alias]
                may_write = not (connection.vendor == "sqlite" and in_transaction(connection))
                core = core_of(Ledger(project_engine(), create=may_write, **options().of_ledger))
                try:
                    core.framework = framework = DjangoFramework(core, self._setups.values())
                except BaseException:
                    core.close()
                    raise
                self._real = core, framework
            return self._real

    def _after_fork(self) -> None:
        self._opening, self._for_tests = threading.RLock(), ThrowawayLedgers(self._setups)
        if self._real:
            self._real[1].after_fork()


_LEDGER = DjangoLedger()


def get_ledger() -> Ledger:
    """The ledger in the project's database. Calling this opens nothing, so it is safe at import time."""
    return _LEDGER


def keep(setup: Setup) -> None:
    """Unless the project has registered that flow itself, perhaps with `by` or a note."""
    _LEDGER._setups.setdefault(setup.key, setup)


def install_code(core: Core) -> None:
    """Into another ledger on the same database, which then checks values against the steps' types."""
    for setup in _LEDGER._setups.values():
        setup.install(core)


def current_engine() -> sa.Engine:
    return sa.create_engine(sa.URL.create("sqlite", database=_LEDGER._core.where)) if is_testing() else project_engine()


def open_before_transaction(execute: Callable[..., object], sql: str, *rest: object) -> object:
    """An execute wrapper for SQLite, where the ledger could not record a new flow once Django has the write lock."""
    is_ready = _LEDGER._real and not _LEDGER._real[1].is_behind
    if not is_ready and sql.startswith("BEGIN") and not is_testing():
        with suppress(LedgerError):  # It is raised where the ledger is used.
            _LEDGER._opened()
    return execute(sql, *rest)


def _is_importing() -> bool:
    """Whether the call comes from the top level of a module other than the program's own."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = frame.f_globals.get("__name__", "__main__")
        is_module = (
            frame.f_code.co_name == "<module>" and getattr(sys.modules.get(name), "__dict__", {}) is frame.f_globals
        )
        if is_module and name != "__main__":
            return True
    return False
