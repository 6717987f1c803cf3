"""Adds the ledger's task to a Celery app, and a dispatcher to each worker that consumes its queue."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from celery import Celery, signals
from kombu import Queue

from ...domain.errors import InvalidArgument, LedgerError
from ...domain.names import checked_name
from ...domain.numbers import checked_whole_number
from ..following.targets import targets_of
from ..ledger import Ledger, core_of
from ..ledger.core import Core
from ..ledger.embedding import sending_alerts
from .dispatcher import Dispatcher
from .slots import Slots

DEFAULT_MAX_HINTS = 32
"""Higher fills many idle workers sooner; lower leaves fewer needless tasks after a burst."""


class CeleryEngine:
    """With this in the app's module, `celery worker` runs the ledger's flows.

    queue: it must carry nothing else. Workers consume it unless they are given `-Q` without it.
    max_hints: no more are sent while this many wait in the queue.
    """

    def __init__(
        self, ledger: Ledger, app: Celery, *, queue: str = "rerun-ledger", max_hints: int = DEFAULT_MAX_HINTS
    ) -> None:
        if not isinstance(ledger, Ledger):
            raise InvalidArgument(f"Expected a Ledger, got {ledger!r}. For an AsyncLedger, pass its `sync`.")
        checked_whole_number(max_hints, "max_hints", 1)
        self._ledger, self._app, self._max_hints = ledger, app, max_hints
        self._queue_name = checked_name(queue, "A queue's name")
        self._slots: dict[int, Slots] = {}  # By process: a forked child makes its own.
        self._in_worker = ExitStack()

        def run() -> int:
            return self._slots.setdefault(os.getpid(), Slots(self._core)).take_turn()

        self.task = app.task(name=f"{queue}.run", shared=False, ignore_result=True, acks_late=False)(run)
        signals.worker_init.connect(self._check_start, weak=False)
        signals.worker_init.connect(self._consume_queue, weak=False)
        signals.worker_ready.connect(self._start_dispatching, weak=False)
        signals.worker_shutdown.connect(self._stop_dispatching, weak=False)

    @property
    def _core(self) -> Core:
        """Not before it is needed, since Django's ledger opens at its first use."""
        core = core_of(self._ledger)
        core.framework.prepare_to_work()
        return core

    @contextmanager
    def dispatcher(self) -> Iterator[None]:
        """Sends hints from this process too. Only workers that are started by the queue's length need it."""
        with Dispatcher(self._core, self.task, self._queue(), self._max_hints, is_worker=False):
            yield

    def _queue(self) -> Queue:
        """The app's definition, with its priorities and queue type: RabbitMQ refuses to declare it any other way."""
        name, queues = self._queue_name, self._app.amqp.queues
        if name not in queues:
            queues.add(queues.new_missing(name))
        return queues[name]

    def _check_start(self, sender: Any, **_: Any) -> None:
        """Celery would only log any other exception, and run on without the ledger or its alerts."""
        if sender.app is self._app:
            try:
                targets_of(self._core.framework.alert_urls())
            except LedgerError as error:
                raise SystemExit(str(error)) from None

    def _consume_queue(self, sender: Any, **_: Any) -> None:
        is_excluded = self._queue_name in (sender.options.get("exclude_queues") or ())
        if sender.app is self._app and not sender.options.get("queues") and not is_excluded:
            self._app.amqp.queues.select_add(self._queue())

    def _start_dispatching(self, sender: Any, **_: Any) -> None:
        if sender.app is self._app and self._queue_name in self._app.amqp.queues.consume_from:
            dispatcher = Dispatcher(self._core, self.task, self._queue(), self._max_hints, is_worker=True)
            self._in_worker.enter_context(sending_alerts(self._core))
            self._in_worker.enter_context(dispatcher)

    def _stop_dispatching(self, sender: Any, **_: Any) -> None:
        if sender.app is self._app:
            self._in_worker.close()
