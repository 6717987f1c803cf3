"""Verifies a log: its chain, its payloads, every decision in it, and the projections made from it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from ...domain import events as e
from ...domain.errors import DamagedLog
from ...domain.execution.state import ExecutionState
from ...domain.flow.state import FlowState, LedgerState
from ...projections.verification.admissions import CLAIMED, ENDED, MOVED, check_admissions
from ...projections.verification.past import Past
from ...projections.verification.problems import Problem, ProblemKind, Problems
from ...projections.verification.replay import Replay
from ...scheduler.writing.changes import Head
from ..sql.dialects.database import Rows
from .admission_file import AdmissionFile
from .chain import ChainCheck, head_text
from .comparing import Counts, Expected, differences, misshapen, projection_tables, stored_counts
from .lanes import unfindable_maintenance, unfindable_work
from .log import LAST, Log, OnProgress, Slice
from .purges import Purge
from .recent import RecentStreams

_NO_ANCHOR = (
    "No anchor was given, so a log that was cut short or rewritten as a whole would also pass. "
    "Keep the head elsewhere, and give it as the anchor next time."
)
_NO_PAYLOADS = (
    "This export has no payloads, so it cannot show whether inputs, outputs, error text, notes and config "
    "are intact in the ledger, or were erased without a purge."
)
_ONLY_NEW = (
    "Only the events after the anchor were checked, with the histories that they belong to. Earlier hashes and archive "
    "files, the projections, and holds in flows that have limits were not."
)


@dataclass(frozen=True)
class Verification:
    """`problems` holds the first hundred of `problem_count`, causes before their effects."""

    ok: bool
    problems: list[Problem]
    problem_count: int
    head: str
    events: int
    decisions: int
    notes: list[str]  # What this verification could not show.
    purges: list[Purge]  # After the anchor: all but those past the first thousand by a retention.
    purge_count: int


def verify(log: Log, anchor: Head | None, progress: OnProgress, now: datetime | None, payloads: bool) -> Verification:
    """Without `now`, the projections are left out."""
    problems, chain = _checks(log, anchor)
    with log.snapshot():
        for row in log.rows("Checking hashes", progress):
            chain.check(row)
        chain.finish()
        decisions = (history := HistoryCheck(log, problems, payloads, now)).run(chain.rows, progress)
        for text in chain.times.bounds.differences(log) if now else ():
            history.stale(None, text)
        return report(log, problems, chain, decisions, anchor, payloads)


def verify_new(log: Log, anchor: Head, progress: OnProgress, payloads: bool) -> Verification:
    """Takes the log up to the anchor as checked."""
    problems, chain = _checks(log, anchor)
    with log.snapshot(), RecentStreams(log, anchor.position) as recent:
        if log.head.position > anchor.position:
            chain.start_at(anchor)
            for row in log.stored_rows(anchor.position - 1, anchor.position, payloads=False):
                chain.times.check(row[0], row[4])  # The log had reached at least that time.
            for row in log.rows("Checking hashes", progress, after=anchor):
                chain.check(row)
                recent.note(row[1], row[2])
        else:
            chain.start_at(log.head)
        chain.finish()
        decisions = HistoryCheck(log, problems, payloads, None).run(chain.rows, progress, recent.slices())
        found = report(log, problems, chain, decisions, anchor, payloads)
    return replace(found, notes=[_ONLY_NEW, *found.notes])


def _checks(log: Log, anchor: Head | None) -> tuple[Problems, ChainCheck]:
    problems = Problems()
    log.archived.on_damage = lambda position, error: problems.add(position, ProblemKind.ARCHIVE, str(error))
    return problems, ChainCheck(log.database.ledger_id, anchor, problems, log.database.keyring)


def report(
    log: Log, problems: Problems, chain: ChainCheck, decisions: int, anchor: Head | None, payloads: bool
) -> Verification:
    on_keys = chain.check_keys(log.encryption())
    return Verification(
        ok=not problems.count,
        problems=problems.first,
        problem_count=problems.count,
        head=head_text(Head(chain.position, chain.hash)),
        events=chain.rows,
        decisions=decisions,
        notes=[_NO_ANCHOR] * (anchor is None) + [_NO_PAYLOADS] * (not payloads) + on_keys + chain.times.notes(),
        purges=chain.purges.listed,
        purge_count=chain.purges.count,
    )


class HistoryCheck:
    """Takes one execution after another, so memory does not grow with how many are unfinished."""

    def __init__(self, log: Log, problems: Problems, payloads: bool, now: datetime | None) -> None:
        self._log, self._problems, self._payloads, self._now = log, problems, payloads, now
        self._past = Past(self._foldable)
        self._counts, self._seen = Counts(of_format_1=log.tables.format == 1), 0
        self._flows: list[str] = []
        self._encryption = log.encryption()

    def run(self, rows: int, progress: OnProgress, only: Iterable[Slice] | None = None) -> int:
        """Returns how many decisions it checked."""
        log = self._log
        if log.archived.damaged:  # Every count would be off, and no rebuild could help.
            self._now = None
        if self._now is not None:
            for table in misshapen(log.connection, projection_tables(log.tables)):
                self.stale(None, f"the table {table.name} is missing or has other columns")
                self._now = None
        with AdmissionFile() as admissions:
            replay = Replay(self._past, self._problems, admissions.add)
            for piece in only or log.slices():
                expected = Expected()
                for execution in self._executions(piece.streams, replay):
                    if self._now is not None:
                        self._project(execution, expected, execution.stream in piece.archived)
                if self._now is not None:
                    for position, text in differences(log, piece, expected, self._encryption):
                        self.stale(position, text)
                progress("Deciding again", min(self._seen, rows), rows)
            # Among only some executions, a claim past a limit is still wrong, but a hold may seem to have no cause.
            judged = (each for each in admissions if only is None or each.move in (CLAIMED, ENDED, MOVED))
            check_admissions(judged, self._past, self._problems)
        if only is None and self._seen != rows:
            self._report_orphans()
        if self._now is not None:
            self._check_rest_of_projections(self._now)
        return replay.decisions

    def _executions(self, streams: list[Rows], replay: Replay) -> Iterator[ExecutionState]:
        handovers = {}
        for rows in streams:
            self._seen += len(rows)
            history, stream = self._read(rows), rows[0][1]
            if history and self._now is not None and history[-1].at > self._now:
                self._now = history[-1].at  # Its writers' clocks may be ahead of ours.
            if not stream.startswith(ExecutionState.prefix):
                self._check_other(history)
            elif history and (execution := replay.check(history)):
                if execution.handler_execution:
                    handovers[ExecutionState.prefix + execution.handler_execution] = history[-1].position
                yield execution
        for stream in handovers.keys() - self._log.existing(handovers):
            self._problems.add(handovers[stream], ProblemKind.HISTORY, "Its error handler was never started.")

    def _read(self, rows: Rows) -> list[e.Recorded]:
        """A stream's events, or none if one of them cannot be read."""
        try:
            history = self._log.decode(rows)
        except DamagedLog:
            position, _, _, name, *_ = next(row for row in rows if not self._is_readable(row))
            text = f"The event ({name!r:.60}) cannot be read: it is damaged, or comes from a newer release."
            self._problems.add(position, ProblemKind.HISTORY, text)
            return []
        erased_before, before = _erased_before(history), 0
        for expected, (position, stream, version, _, state, has_payload, _) in enumerate(rows, 1):
            if version != expected or position <= before:
                text = f"The event is numbered {version!r} in its stream {stream!r}, out of turn."
                self._problems.add(position, ProblemKind.HISTORY, text)
                return []
            before = position
            if history[expected - 1].at.tzinfo is not UTC:
                self._problems.add(position, ProblemKind.HISTORY, "The event's time is not in UTC.")
                return []
            if position < erased_before:
                if has_payload:
                    self._problems.add(position, ProblemKind.PAYLOAD, "The payload was purged, and is still there.")
            elif not has_payload and self._payloads and b'"payload"' in state and self._log.mapper.digest_in(state):
                self._problems.add(position, ProblemKind.PAYLOAD, "The payload is gone, and no purge is on record.")
        return history

    def _is_readable(self, row: Rows) -> bool:
        try:
            return bool(self._log.decode([row]))
        except DamagedLog:
            return False

    def _foldable(self, stream: str) -> list[e.Recorded]:
        """A stream's events, up to the first that is unsound. That one is reported in its turn."""
        rows = self._log.stream(stream)
        with suppress(DamagedLog):
            if stream.startswith(ExecutionState.prefix):
                return self._log.decode(rows)
        readable = next((count for count, row in enumerate(rows) if not self._is_readable(row)), len(rows))
        history = self._log.decode(rows[:readable])
        return history if stream.startswith(ExecutionState.prefix) else history[: _fitting(history)]

    def _check_other(self, history: list[e.Recorded]) -> None:
        if (fitting := _fitting(history)) < len(history):
            odd = history[fitting]
            text = f"The {type(odd.event).__name__} does not fit its stream {odd.originator_id!r}."
            self._problems.add(odd.position, ProblemKind.HISTORY, text)
        elif history and (name := FlowState.id_in(history[0].originator_id)):
            self._flows.append(name)

    def _report_orphans(self) -> None:
        events, first = self._log.tables.events, self._log.tables.events.alias()
        begun = sa.exists().where(first.c.stream == events.c.stream, first.c.version == 1)
        position = self._log.read(sa.select(sa.func.min(events.c.position)).where(~begun))[0][0]
        self._problems.add(position, ProblemKind.HISTORY, "The event belongs to a stream that has no first event.")

    def _project(self, execution: ExecutionState, expected: Expected, is_archived: bool) -> None:
        try:
            if not is_archived:
                expected.put(execution)
            self._counts.add(execution)
        except LookupError:
            pass  # Only after a history that the replay has found wrong.

    def _check_rest_of_projections(self, now: datetime) -> None:
        log = self._log
        for table, wanted in self._counts.by_table(log.tables).items():
            stored = stored_counts(log.connection, table)
            for key in stored.keys() | wanted.keys():
                if stored.get(key, 0) != wanted[key]:
                    what = ", ".join(str(part) for part in key if part)
                    self.stale(None, f"{table.name} counts {stored.get(key, 0)!r} for ({what!r}), not {wanted[key]}")
        for position, text in unfindable_work(log, self._past, now):
            self.stale(position, text)
        for name in self._flows:
            flow = self._past.flow(name).before(LAST)
            for text in unfindable_maintenance(log, flow, now) if flow else ():
                self.stale(None, text)

    def stale(self, position: object, text: str) -> None:
        text = f"The projections differ from the log: {text}. Run `rerun-ledger rebuild`."
        self._problems.add(position if isinstance(position, int) else None, ProblemKind.PROJECTION, text)


def _fitting(history: list[e.Recorded]) -> int:
    """How many of a flow's or the ledger's events fit those before them."""
    state: FlowState | LedgerState | None = None
    for count, recorded in enumerate(history):
        stream = recorded.originator_id
        is_flow = stream.startswith(FlowState.prefix)
        if not (is_flow or stream == LedgerState.prefix):
            return count
        state = state or (FlowState(stream.removeprefix(FlowState.prefix)) if is_flow else LedgerState(""))
        if isinstance(state, FlowState):
            event = recorded.event
            misnumbered = isinstance(event, e.FlowDefined) and event.flow_version != len(state.versions) + 1
            if misnumbered or isinstance(event, e.FlowCreated) != (count == 0):
                return count
        try:
            state.apply(recorded)
        except DamagedLog:
            return count
    return len(history)


def _erased_before(history: list[e.Recorded]) -> int:
    """The position before which the stream's payloads are purged."""
    if history[0].originator_id.startswith(ExecutionState.prefix):
        return max((each.position for each in history if type(each.event) is e.ExecutionPurged), default=0)
    before, defined_at = 0, {}
    for each in history:
        if isinstance(each.event, e.FlowDefined):
            defined_at[each.event.flow_version] = each.position
        elif isinstance(each.event, e.FlowPurged):  # Up to the version that stays, if one does.
            before = max(before, defined_at.get(each.event.flow_version + 1, each.position))
    return before
