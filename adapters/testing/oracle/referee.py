"""Reads a log event by event, and raises `Violation` at the first that the rules do not allow."""

import re
from datetime import datetime, timedelta

from ....domain import events as e
from ....domain.enums import AttemptKind, Ending, Reason, Restart, Status
from ....domain.wording.decisions import explain
from . import Violation, require
from .books import Book, Done, Entry, FlowBook, Mishap, Upcoming
from .holds import line_for, may_hold, must_hold
from .matching import is_retryable
from .steps import AttemptPath
from .verdicts import Verdict, owed

_ROUNDING = timedelta(milliseconds=1)
_QUOTED = re.compile(r'"[^"]*"')


class Referee:
    def __init__(self) -> None:
        self.flows: dict[str, FlowBook] = {}
        self.books: dict[str, Book] = {}
        self.paused = False
        self._paths: dict[str, AttemptPath] = {}
        self._sequels: list[tuple[type[e.Event], str | None]] = []  # Owed in this commit, and by what execution.

    def see(self, recorded: e.Recorded) -> None:
        sort, _, name = recorded.originator_id.partition(":")
        if isinstance(recorded.event, e.ExecutionStarted):
            self._see_start(name, recorded.event, recorded.at)
        elif sort == "e":
            self._see_execution(self.books[name], recorded.event, recorded.at)
        elif sort == "f":
            self._see_flow(name, recorded)
        else:
            self.paused = isinstance(recorded.event, e.WorkersPaused)

    def check_commit(self) -> None:
        for event, id in self._sequels:
            raise Violation(f"What happened to {id or 'the flow'} called for {event.__name__}, and none was recorded.")

    def check_settled(self, book: Book, now: datetime) -> None:
        if verdict := owed(book, self.flows, now):
            raise Violation(f"A decision is missing: {book.id} is owed {verdict}.")

    def check_not_idle(self, book: Book, now: datetime) -> None:
        """After a worker has looked, whatever is still due has a true cause on record."""
        if book.upcoming and book.upcoming.due_at <= now:
            self.check_settled(book, now)
            require(book.hold in self._causes(book, now), f"{book.id} is due, and waits with no true cause on record.")

    def _causes(self, book: Book, now: datetime) -> list[Reason]:
        return must_hold(book, self.books.values(), self.paused, now) + may_hold(book, now)

    def _follows(self, event: e.Event, id: str | None) -> None:
        require((type(event), id) in self._sequels, f"Nothing called for this {type(event).__name__}.")
        self._sequels.remove((type(event), id))

    # Flows

    def _see_flow(self, name: str, recorded: e.Recorded) -> None:
        event, at = recorded.event, recorded.at
        if isinstance(event, e.FlowCreated):
            self.flows[name] = FlowBook(name, [event.definition], recorded.payload)
        flow = self.flows[name]
        match event:
            case e.FlowEdited():
                flow.edit(event.definition, recorded.payload)
                require(set(event.edits) == flow.edits[-1], "An edit is recorded as another kind than it was.")
                if flow.breaker_open and flow.policy.breaker is None:
                    self._sequels.append((e.BreakerClosed, None))
            case e.FlowSwitchedOff():
                if event.execution:
                    self._follows(event, event.execution)
                flow.off_since = at
            case e.FlowSwitchedOn():
                flow.off_spells.append((flow.off_since or at, at))
                flow.off_since = None
            case e.FlowDeleted():
                flow.deleted = True
            case e.BreakerOpened():
                self._follows(event, event.execution)
                flow.breaker_open = True
                self._note_probe(flow, at)
            case e.BreakerClosed():
                self._follows(event, event.execution)
                flow.breaker_open = False
                flow.releases.clear()

    @staticmethod
    def _note_probe(flow: FlowBook, at: datetime) -> None:
        if flow.breaker_open and flow.policy.breaker:
            flow.next_probe_at = at + flow.policy.breaker.probe_every

    def _count_for_breaker(self, book: Book) -> None:
        flow, mishap = book.flow, book.mishap
        if flow.policy.breaker is None or book.mid_attempt:
            return
        if mishap is None:
            flow.failures_in_a_row = 0
            if flow.breaker_open:
                self._sequels.append((e.BreakerClosed, book.id))
        elif mishap.error and mishap.retryable and is_retryable(flow.policy, mishap.error, mishap.status):
            flow.failures_in_a_row += 1
            if flow.failures_in_a_row >= flow.policy.breaker.failures and not flow.breaker_open:
                self._sequels.append((e.BreakerOpened, book.id))

    # Executions

    def _see_start(self, id: str, event: e.ExecutionStarted, at: datetime) -> None:
        flow, through = self.flows[event.flow], tuple[str, ...]()
        require(id not in self.books, f"{id} was started twice.")
        require(not flow.deleted, "An execution was started on a deleted flow.")
        if event.handles:
            self._follows(event, event.handles)
            failed = self.books[event.handles]
            through = (*failed.handed_through, failed.flow.name)
        label, labels = flow.policy.concurrency.label, event.labels or {}
        share = f"{label}={labels[label]}" if label in labels else None
        self.books[id] = Book(id, flow, share, through, Upcoming(AttemptKind.INITIAL, at))

    def _see_execution(self, book: Book, event: e.Event, at: datetime) -> None:
        if isinstance(event, e.Decision):
            self._see_decision(book, event, at)
            return
        require(not (book.undecided or book.asked), f"A decision is missing: {book.id} went on without one.")
        match event:
            case e.AttemptStarted() | e.AttemptResumed():
                self._see_claim(book, event, at)
            case e.ManualRerunRequested():
                self.check_settled(book, at)
                book.asked = True
            case e.CancelRequested():
                book.closing = Reason.CANCELLED
            case e.ExecutionResolved() if book.upcoming:
                book.closing = Reason.RESOLVED
            case e.ExecutionResolved():
                book.become(Status.RESOLVED)
            case e.ExecutionPurged():
                require(not book.mid_attempt, f"{book.id} was purged in the middle of an attempt.")
                book.purged, book.closing = True, Reason.DATA_PURGED if book.upcoming else None
            case e.LateReportNoted():
                pass
            case _:
                require(book.status is Status.RUNNING, f"{book.id} is {book.status}, yet an attempt of it went on.")
                self._see_progress(book, event, at)
                self._count_for_breaker(book)

    def _see_claim(self, book: Book, event: e.AttemptEvent, at: datetime) -> None:
        upcoming, flow = book.upcoming, book.flow
        if upcoming is None:
            raise Violation(f"{book.id} was picked up while it was {book.status}.")
        require(upcoming.due_at <= at, f"{book.id} was picked up before it was due.")
        self.check_settled(book, at)
        for reason in must_hold(book, self.books.values(), self.paused, at):
            raise Violation(f"{book.id} was picked up, and should have been held ({reason}).")
        require(getattr(event, "kind", None) is upcoming.kind, "What was picked up is not what was pending.")
        if isinstance(event, e.AttemptStarted):
            require(event.flow_version == len(flow.versions), "An attempt began on an old version of the flow.")
            self._spend(book, upcoming, at)
            if upcoming.restart is not Restart.FAILED_STEP:
                book.done, book.loops = {key: book.done[key] for key in book.kept(upcoming.restart, event.kind)}, {}
            book.attempts.append(event.kind)
            book.version, book.line, by_hand = event.flow_version, line_for(book), event.kind is AttemptKind.MANUAL
            book.passed_over = [each for each in book.passed_over if not (each.retryable or by_hand)]
            book.begun = None if by_hand or event.kind is AttemptKind.INITIAL else upcoming
            book.left_out = {(each.step, each.visit) for each in book.passed_over}
        elif book.delay:
            book.done[book.delay] = Done(book.spec(book.delay[0]))
        require(event.attempt == len(book.attempts), "Attempts are not numbered in order.")
        book.mid_attempt, book.delay, self._paths[book.id] = True, None, AttemptPath(book)
        book.become(Status.RUNNING)

    def _spend(self, book: Book, upcoming: Upcoming, at: datetime) -> None:
        mishap = book.mishap or Mishap(Ending.CANCELLED, "", at)
        if upcoming.kind is AttemptKind.MANUAL:
            book.entries.append(Entry("manual slot", mishap))
            book.last_manual_at = at
        elif upcoming.kind is AttemptKind.AUTO:
            if upcoming.rule:
                book.rule_retries[mishap.step, upcoming.rule] += 1
            else:
                book.entries.append(Entry("slot", mishap))
            self._note_probe(book.flow, at)
            book.flow.releases[at] += book.hold is Reason.BREAKER_OPEN

    def _see_progress(self, book: Book, event: e.Event, at: datetime) -> None:
        match event:
            case e.StepEvent():
                self._paths[book.id].see_step(event, at)
                if not isinstance(event, e.StepSkipped | e.LoopStarted):
                    book.begun = None
            case e.AttemptStopped():
                self._paths[book.id].see_stop(event, at)
            case e.AttemptLost():
                item = -1 if event.item is None else event.item
                book.fail(Mishap(Ending.LOST, event.step, at, visit=event.visit or 1, item=item))
            case e.AttemptHandedBack():
                book.become(Status.QUEUED, Upcoming(None, at, step=event.step))
            case e.ExecutionSucceeded():
                self._paths[book.id].see_success()

    # Decisions

    def _see_decision(self, book: Book, event: e.Decision, at: datetime) -> None:
        sentence = explain(event, at)
        has_gap = (event.step is None and 'step "None"' in sentence) or re.search(
            r"\bNone\b", _QUOTED.sub("", sentence)
        )
        require(sentence.endswith(".") and not has_gap, "A decision has no whole sentence.")
        require(event.flow_version == len(book.flow.versions), "A decision names another version than applied.")
        if isinstance(event, e.RerunHeld):
            require(book.upcoming and book.upcoming.due_at <= at, f"{book.id} was held before it was due.")
            require(event.reason in self._causes(book, at), f"{book.id} was held without cause ({event.reason}).")
            require(event.reason is not book.hold, "The same hold was recorded twice.")
            book.hold = event.reason
            return
        _compare(event, owed(book, self.flows, at, getattr(event, "draw", None) or 0))
        book.asked = False
        if isinstance(event, e.RerunScheduled):
            self._see_grant(book, event)
        elif isinstance(event, e.RerunNotScheduled):
            self._see_end(book, event, at)
        elif isinstance(event, e.SlotDropped) and book.mishap:
            book.entries.append(Entry("slot", book.mishap))
            if book.upcoming and event.due_at:
                book.become(book.status, book.upcoming._replace(due_at=event.due_at))

    @staticmethod
    def _see_grant(book: Book, event: e.RerunScheduled) -> None:
        assert event.due_at is not None
        if event.reason is Reason.RETRYABLE_ERROR and book.flow.policy.jitter:
            require(event.draw is not None and 0 <= event.draw <= 1, "The jitter that was drawn is not on record.")
        if event.renewed:
            book.entries = []
        if book.mishap and event.kind is not AttemptKind.MANUAL:
            by_policy = event.reason is Reason.RETRYABLE_ERROR
            book.entries.append(Entry("granted by the policy" if by_policy else "granted otherwise", book.mishap))
        book.undecided, book.first_failure_at = False, event.first_failure_at or book.first_failure_at
        status = Status.QUEUED if event.kind is AttemptKind.MANUAL else Status.SCHEDULED
        book.become(status, Upcoming(event.kind, event.due_at, event.restart, event.rule))

    def _see_end(self, book: Book, event: e.RerunNotScheduled, at: datetime) -> None:
        if book.mid_attempt and book.upcoming:
            unmet = book.mishap if event.reason is Reason.DEADLINE_PASSED else None
            book.fail(unmet or Mishap(Ending.CANCELLED, book.upcoming.step, at))
        if event.reason is Reason.FLOW_SWITCHED_OFF and book.mishap:
            book.entries.append(Entry("slot", book.mishap))
        if event.switches_off:
            book.switched_flow_off = True
            self._sequels.append((e.FlowSwitchedOff, book.id))
        if event.outcome is Status.HANDED_OVER:
            self._sequels.append((e.ExecutionStarted, book.id))
        book.undecided, book.closing = False, None
        book.become(event.outcome)


def _compare(event: e.Decision, verdict: Verdict | None) -> None:
    made = Verdict(type(event), event.reason, {})
    if verdict is None or made[:2] != verdict[:2]:
        raise Violation(f"The rules call for {verdict or 'no decision'} here, not {made}.")
    for fact, expected in verdict.facts.items():
        actual = getattr(event, fact)
        near = isinstance(actual, datetime) and isinstance(expected, datetime) and abs(actual - expected) <= _ROUNDING
        if actual != expected and not near:
            raise Violation(f"In {made}, {fact} should be {expected}, not {actual}.")
