"""Rerunning or replaying many executions. Every grant is recorded at once, and a pace spreads their due times."""

from collections.abc import Callable, Mapping
from datetime import UTC, timedelta
from typing import Any, NamedTuple, Unpack, cast

from ...domain.errors import InvalidArgument, LedgerError
from ...domain.execution import repairs
from ...domain.execution.repairs import Asking, Repair
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState
from ...domain.names import checked_name
from ...domain.times import MAX_DURATION
from ...domain.values.masking import excerpt
from ...scheduler.commands.bulk import flow_edit
from ...scheduler.commands.executions import (
    ALREADY_DONE,
    CHANGED_SINCE,
    INVALID_CORRECTION,
    BulkResult,
    Replay,
    Request,
    Rerun,
)
from ...scheduler.writing.unit_of_work import UnitOfWork
from .bulk import Bulk, BulkOptions, Selection, filter_in
from .core import Core
from .repairing import Correction, asking, checked_correction, encoded, has_values, plain
from .starting import new_ids


class RepairOptions(BulkOptions, Correction, total=False):
    corrections: Mapping[str, Correction] | None
    """By id, each over the options above. With neither ids nor a filter, these are the executions."""
    command_id: str | None
    """One that has had a request with it is left alone, so a call that was cut short can be repeated."""


class ReplayOptions(RepairOptions, total=False):
    new_ids: Mapping[str, str] | None
    """By id, the ids that their replays get. The others are made up."""


class _Prepared(NamedTuple):
    repair: Repair
    from_input: bytes | None  # The one that it was worked out from.


def rerun_many(core: Core, ids: Selection = None, **options: Unpack[RepairOptions]) -> list[BulkResult]:
    """Asks for a manual rerun of each of `ids`, or of all that match the filter. Refusals are recorded."""
    return _BulkRepair(core, ids, options, is_replay=False).run({})


def replay_many(core: Core, ids: Selection = None, **options: Unpack[ReplayOptions]) -> list[BulkResult]:
    """Replays each of `ids`, or all that match the filter. Each result has the `new_id`."""
    chosen = {id: checked_name(new_id, "new_id") for id, new_id in (options.pop("new_ids", None) or {}).items()}
    return _BulkRepair(core, ids, options, is_replay=True).run(chosen)


class _BulkRepair:
    def __init__(self, core: Core, ids: Selection, options: RepairOptions, is_replay: bool) -> None:
        self._core, self._is_replay, self._zone = core, is_replay, options.get("zone", UTC)
        shared = {key: value for key, value in options.items() if key in Correction.__annotations__}
        self._shared = checked_correction(shared, is_replay)
        self._own = _checked_corrections(options.get("corrections"), self._shared, is_replay)
        self._asking = asking(options.get("note"), options.get("command_id"))
        filter = filter_in(options, RepairOptions)
        if ids is None and options.get("corrections") is not None and not any(filter.values()):
            ids = None if options.get("everything") else list(self._own)
        self._bulk = Bulk(core, ids, cast(BulkOptions, options), filter)
        if (name := filter.get("flow")) and (flow := core.store.application.state(FlowState, name)):
            repairs.check_steps(flow, self._shared.get("from_step"), self._shared.get("outputs") or {})
        self._began_at, self._granted = core.now(), 0

    def run(self, chosen_ids: dict[str, str]) -> list[BulkResult]:
        bulk = self._bulk
        for ids in bulk.pieces():
            fresh = dict(zip(ids, new_ids(len(ids)), strict=True)) if self._is_replay and not bulk.is_dry else {}
            requests = self._requests(self._prepare(ids), {id: chosen_ids.get(id) or fresh.get(id) for id in ids})
            self._granted += bulk.commit(ids, requests, flow_edit, fresh.values())
        return bulk.results

    def _prepare(self, ids: list[str]) -> dict[str, _Prepared | BulkResult]:
        """Outside the commit, since a command may run twice, and others would wait for the caller's function."""
        corrections = (
            {id: self._own.get(id, self._shared) for id in ids} if self._own or has_values(self._shared) else {}
        )
        with_values = [id for id, correction in corrections.items() if has_values(correction) and id.isprintable()]
        if with_values:
            self._core.store.archive.exists()  # No commit will say that an id is archived.
        work = UnitOfWork(self._core.store)
        work.preload(with_values)
        found = (execution for execution in map(work.find_execution, with_values) if execution)
        return {each.id: self._prepared(each, work.flow(each.flow), corrections[each.id]) for each in found}

    def _prepared(self, execution: ExecutionState, flow: FlowState, correction: Correction) -> _Prepared | BulkResult:
        try:
            return _Prepared(encoded(self._core, execution, flow, correction), execution.stated_input)
        except Exception as error:  # The caller's function may not fit every input.
            text = str(error) if isinstance(error, LedgerError) else f"The function for input raised {error!r}."
            return BulkResult(execution.id, False, INVALID_CORRECTION, excerpt(text, 1000))

    def _requests(
        self, prepared: dict[str, _Prepared | BulkResult], new_ids: dict[str, str | None]
    ) -> Callable[[ExecutionState, int], Request | BulkResult]:
        shared, command_id = plain(self._shared), self._asking.command_id

        def request_for(execution: ExecutionState, done: int) -> Request | BulkResult:
            id, repair = execution.id, shared
            if command_id and (command_id in execution.answers or command_id == execution.origin.command_id):
                return BulkResult(id, False, ALREADY_DONE, "This request has been answered already.")
            if isinstance(own := prepared.get(id), BulkResult):
                return own
            if own and own.from_input == execution.stated_input:
                repair = own.repair
            elif has_values(self._own.get(id, self._shared)):
                return BulkResult(id, False, CHANGED_SINCE, "Its input changed meanwhile, so it is left alone.")
            elif id in self._own:
                repair = plain(self._own[id])
            if self._is_replay:
                return Replay(repair, self._in_turn(done), new_ids.get(id), self._zone)
            return Rerun(repair, self._in_turn(done), self._zone)

        return request_for

    def _in_turn(self, done: int) -> Asking:
        if not (seconds := (self._granted + done) / self._bulk.pace):
            return self._asking
        wait = timedelta(seconds=min(seconds, MAX_DURATION.total_seconds()))
        return self._asking._replace(not_before=self._began_at + wait)


def _checked_corrections(given: Any, shared: Correction, is_replay: bool) -> dict[str, Correction]:
    if not isinstance(given or {}, Mapping) or not all(isinstance(id, str) for id in given or ()):
        raise InvalidArgument('corrections must be a mapping by id, such as {"order-1": {"input": …}}.')
    checked = {}
    for id, correction in (given or {}).items():
        try:
            checked[id] = shared | checked_correction(correction, is_replay)
        except InvalidArgument as error:
            raise InvalidArgument(f"corrections[{id!r}]: {error}") from None
    return checked
