"""The `Ledger`. Its methods are functions of its `Core`, grouped by subject in the modules beside this one."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import sqlalchemy as sa

from ...domain.policy import presets
from ...domain.policy.model import Policy
from ...scheduler.clock import Clock
from ...scheduler.steps.flows import checked_policy
from ...scheduler.worker.lease import checked_lease
from ..audit.export_format import File
from ..audit.log import OnProgress
from ..sql.log.keyring import Keys, keyring_of
from ..sql.opening import open_database
from . import actions as acting
from . import (
    archiving,
    auditing,
    bulk,
    bulk_repairs,
    embedding,
    encrypting,
    erasing,
    exporting,
    monitoring,
    reading,
    repairing,
    reports,
    signalling,
    starting,
    working,
)
from . import flows as defining
from .core import Core

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_MAX_BATCH_BYTES = 64 * 1024 * 1024


def _delegated(function: Callable[Concatenate[Core, P], T]) -> Callable[Concatenate["Ledger", P], T]:
    @wraps(function)
    def method(self: "Ledger", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(self._core, *args, **kwargs)

    signature = inspect.signature(function)
    _, *parameters = signature.parameters.values()
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = signature.replace(parameters=[receiver, *parameters])
    return method


class Ledger:
    """Runs flows, reruns their failures by policy, and says why.

    Safe to share between threads, to open before a fork, and to call from a step.
    """

    def __init__(
        self,
        url_or_engine: str | sa.URL | sa.Engine,
        clock: Clock | None = None,
        default_policy: Policy | None = None,
        read_only: bool = False,
        *,
        schema: str | None = None,
        create: bool = True,
        lease: float | timedelta | str = 30,
        max_batch_bytes: int = DEFAULT_MAX_BATCH_BYTES,
        keys: Keys | None = None,
    ) -> None:
        """Opens the ledger, creating it unless `read_only` or not `create`.

        clock: without one, PostgreSQL's clock or this machine's.
        default_policy: for flows that have none, until `set_default_policy`; `presets.default()` if not given.
        schema: a PostgreSQL schema for its tables; also `?schema=` in the URL.
        lease: how long after its last heartbeat this process counts as lost. Lower recovers its
            attempts sooner after a crash, and mistakes a shorter pause for one.
        max_batch_bytes: the limit on the inputs of one `start_many`.
        keys: of 32 bytes each; if not given, those in `RERUN_LEDGER_KEYS`. Payloads are encrypted with the first and
            read with any. Once it has been opened for writing with a key, the ledger takes no plain payload.
        """
        policy, span = (
            presets.default() if default_policy is None else checked_policy(default_policy),
            checked_lease(lease),
        )
        database = open_database(url_or_engine, schema, read_only, create, keyring_of(keys))
        self._core = Core(database, clock, policy, span, max_batch_bytes)
        self.read_only = read_only
        try:
            encrypting.note_key(self._core)
        except BaseException:
            self._core.close()
            raise

    @property
    def default_policy(self) -> Policy:
        """The one on record, or else the one that this was opened with."""
        return defining.default_policy(self._core)

    @property
    def max_batch_bytes(self) -> int:
        return self._core.max_batch_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Ledger({self._core.where!r})"

    async def _call_in_transaction(self, call: Callable[[], T]) -> tuple[T] | None:
        return None

    def _set_up(self, act: Callable[[Core], object]) -> None:
        act(self._core)

    close = _delegated(Core.close)
    now = _delegated(Core.now)

    # Flows
    register = _delegated(defining.register)
    step_type = _delegated(defining.step_type)
    save_flow = _delegated(defining.save_flow)
    add_classifier = _delegated(defining.add_classifier)
    set_policy = _delegated(defining.set_policy)
    set_default_policy = _delegated(defining.set_default_policy)
    confirm_retention = _delegated(defining.confirm_retention)
    switch_off = _delegated(defining.switch_off)
    switch_on = _delegated(defining.switch_on)
    pause_flow = _delegated(defining.pause_flow)
    resume_flow = _delegated(defining.resume_flow)
    delete_flow = _delegated(defining.delete_flow)
    pause = _delegated(defining.pause)
    resume = _delegated(defining.resume)

    # Starting and running
    start = _delegated(starting.start)
    start_many = _delegated(starting.start_many)
    signal = _delegated(signalling.signal)
    drain = _delegated(working.drain)
    worker = _delegated(working.worker)
    around_step = _delegated(working.around_step)
    wait = _delegated(working.wait)
    engine = _delegated(embedding.engine)

    # Acting on executions
    plan = _delegated(repairing.plan)
    rerun = _delegated(repairing.rerun)
    replay = _delegated(repairing.replay)
    undo = _delegated(repairing.undo)
    undo_many = _delegated(bulk.undo_many)
    set_label = _delegated(acting.set_label)
    cancel = _delegated(acting.cancel)
    resolve = _delegated(acting.resolve)
    rerun_many = _delegated(bulk_repairs.rerun_many)
    replay_many = _delegated(bulk_repairs.replay_many)
    cancel_many = _delegated(bulk.cancel_many)
    resolve_many = _delegated(bulk.resolve_many)
    preserve = _delegated(acting.preserve)
    release = _delegated(acting.release)
    preserve_many = _delegated(erasing.preserve_many)
    release_many = _delegated(bulk.release_many)
    purge = _delegated(erasing.purge)
    purge_many = _delegated(erasing.purge_many)
    purge_flow = _delegated(erasing.purge_flow)

    # Reading
    get = _delegated(reading.get)
    why = _delegated(reading.why)
    timeline = _delegated(reading.timeline)
    list = _delegated(reading.list_executions)
    counts = _delegated(reading.counts)
    count_by_status = _delegated(reading.count_by_status)
    flow = _delegated(reading.flow_info)
    flows = _delegated(reading.flows)
    is_paused = _delegated(reading.is_paused)
    pauses = _delegated(monitoring.pauses)
    exported_at = _delegated(monitoring.exported_at)
    workers = _delegated(reading.workers)
    outlook = _delegated(monitoring.outlook)
    activity = _delegated(monitoring.activity)
    work_due_since = _delegated(monitoring.work_due_since)
    flow_names = _delegated(monitoring.flow_names)
    follow = _delegated(embedding.follow)
    alerts = _delegated(embedding.alerts)
    on_alert = _delegated(embedding.on_alert)

    # Auditing
    due = _delegated(reports.due)
    flow_history = _delegated(reports.flow_history)
    actions = _delegated(reports.actions)
    stats = _delegated(reports.stats)
    what_if = _delegated(reports.what_if)
    head = _delegated(auditing.head)
    verify = _delegated(auditing.verify)
    rebuild = _delegated(auditing.rebuild)
    archive = _delegated(archiving.archive)
    encrypt = _delegated(encrypting.encrypt)
    export = _delegated(exporting.export)
    export_lines = _delegated(exporting.export_lines)
    export_csv_lines = _delegated(exporting.export_csv_lines)
    verify_export = staticmethod(exporting.verify_export)

    @classmethod
    def open_export(
        cls,
        file: File,
        *,
        verified: bool = True,
        lists: bool = True,
        progress: OnProgress | None = None,
        keys: Keys | None = None,
    ) -> Self:
        """A read-only ledger on a temporary copy of the export, which `close` deletes.

        One that does not verify is refused; `verified=False` opens it all the same, to look into what is wrong.
        Without `lists` it opens sooner, and `list`, `counts` and the present `due` find nothing.
        """
        with exporting.staged_for_reading(file, verified, lists, progress, keys) as staged:
            ledger = cls(sa.URL.create("sqlite", database=str(staged.path)), read_only=True, keys=keys)
        ledger._core.staged = staged
        ledger._core.store.database.refusal_to_write = "An export can only be read. Import it to work on it."
        return ledger

    @classmethod
    def import_export(
        cls,
        file: File,
        url_or_engine: str | sa.URL | sa.Engine,
        *,
        anchor: str | None = None,
        progress: OnProgress | None = None,
        **options: Any,
    ) -> Self:
        """Verifies the export, copies all of it or none into a new or empty ledger, and returns that ledger, open.

        `options` are those of `Ledger`. With keys, payloads that are plain are encrypted before they reach it.
        """
        keys = options.get("keys")
        with exporting.staged_for_import(file, anchor, progress, keys) as staged:
            if staged.database.keyring and staged.has_plain_payloads:
                staged.database.close()
                scratch = sa.URL.create("sqlite", database=str(staged.path))
                with cls(scratch, options.get("clock"), keys=keys) as copy:
                    copy.encrypt(progress=progress)
            with cls(url_or_engine, **{**options, "keys": ()}) as empty:
                staged.copy_into(empty._core.store)
        return cls(url_or_engine, **options)


def core_of(ledger: Ledger) -> Core:
    """For the adapters that plug into a ledger. It is no part of the public API."""
    return ledger._core


def set_up(ledger: Ledger, act: Callable[[Core], object]) -> None:
    """For adapters that are plugged in at import time. A ledger that opens later, as Django's does, acts then."""
    ledger._set_up(act)


async def call_in_transaction(ledger: Ledger, call: Callable[[], T]) -> tuple[T] | None:
    """Its result, from the thread where the ledger's framework has a transaction open for this task. Else None."""
    return await ledger._call_in_transaction(call)
