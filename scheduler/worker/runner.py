"""The attempts that this process holds: starts their steps, times them, and gathers what they report.

It runs on the scheduler's thread, but for the methods under "Called by steps".
"""

import contextvars
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from ...domain.execution.outcomes import Completed, Items, Outcome
from ...domain.execution.walk import Action, Move
from ...domain.flow.steps import StepSpec
from ..claiming.assignments import Assignment, Term
from ..clock import Clock
from ..failures.classify import timeout_failure
from ..steps.context import Run
from ..steps.registry import StepRegistry
from .blocked_steps import BlockedSteps
from .event_loops import UNWIND_SECONDS, EventLoops, StepLoop
from .hooks import Hooks
from .item_tasks import ItemTasks
from .pools import Threads
from .tasks import Task
from .thread_shares import ThreadShares, share_for

MAX_QUEUED_SECONDS = 1.0
"""An attempt whose step has found no free thread for this long is handed back, for any worker to take."""

_ITEMS_PER_SAMPLE = 8
_JOIN = Action.JOIN

Result = tuple[Run, Outcome | None]
"""A move's outcome, or None to hand the attempt back."""


class Runner:
    def __init__(
        self,
        registry: StepRegistry,
        hooks: Hooks,
        ledger_id: str,
        clock: Clock | None,
        wake: Callable[[], None],
        blocked: BlockedSteps,
    ) -> None:
        """A timeout runs out by real time or by `clock`, whichever is first."""
        self.hooks, self.blocked = hooks, blocked
        self._registry, self._ledger_id, self._clock, self._wake = registry, ledger_id, clock, wake
        self.runs: dict[str, Run] = {}
        self.results: list[Result] = []  # To be recorded.
        self.running_apart: set[Run] = set()
        self.interrupt: KeyboardInterrupt | None = None
        self.stopping = False
        self.paused_until = 0.0  # An event loop is ending, and its worker is about to stop.
        self._awaited: dict[Run, Task] = {}
        self._background: dict[Run, dict[tuple[str, int], Task]] = {}
        self._items: dict[Run, ItemTasks] = {}
        self._timed: dict[Task, float] = {}  # With their timeouts.
        self._slowest: dict[Run, float] = {}  # The longest that one of its steps has held a thread.
        self._done: deque[Task] = deque()
        self._shares, self._loops, self._threads = ThreadShares(), EventLoops(), Threads(self._finished)

    def configure(self, threads: int, variables: contextvars.Context, loop: StepLoop | None = None) -> None:
        """Steps that begin from now on get a copy of `variables`, and async ones run on `loop` if there is one."""
        self._threads.variables, self._loops.hosts = variables, loop
        if threads != self._threads.limit:
            self._threads.resize(threads)

    def unclaimable(self, ending: Iterable[Run]) -> set[str]:
        """Executions that must not start here yet, since a step of theirs still runs."""
        ids = self.blocked.execution_ids()
        if self._background or self._items:
            ids.update(
                run.assignment.execution_id
                for run in ending
                if run in self._background or self.has_items_under_way(run)
            )
        return ids

    def has_items_under_way(self, run: Run) -> bool:
        return run in self._items and bool(self._items[run].under_way)

    def thread_share(self, flow: str, steps: list[StepSpec]) -> float:
        """How much of a thread a claim to these steps takes."""
        is_sync = any((code := self._registry.find(flow, step)) and not code.is_async for step in steps)
        return self._shares.of(flow) if is_sync else 0.0

    def free_threads(self, idle: Collection[Run]) -> float:
        """What is left after the shares of all runs but the `idle`. A step that overruns its share takes more."""
        free, share_of, now = float(self._threads.limit), self._shares.of, time.monotonic()
        for run in self.runs.values():
            task = self._awaited.get(run)
            if run not in idle and not (task and (task.code.is_async or task.awaited)):
                free -= share_of(run.assignment.flow)
        for task, since in self._threads.at_work().items():
            counted = share_of(task.run.assignment.flow) if self._awaited.get(task.run) is task else 0.0
            free -= max(share_for(now - since) - counted, 0.0)
        return round(free, 9)  # A rounding error would count as room for one more claim.

    def seconds_to_next_timeout(self) -> float:
        """A step that has not begun may do so at any moment, and then has its whole timeout."""
        now = time.monotonic()
        left = (task.deadline[0] - now if task.deadline else timeout for task, timeout in self._timed.items())
        return min(left, default=math.inf)

    def carry_on(self, moves: Iterable[tuple[Run | None, Assignment | None]], term: Term | None = None) -> None:
        """Starts each run's next move; a run without one is over, and a move without one is a new claim."""
        fresh: list[Task] = []
        for run, assignment in moves:
            if assignment is None:
                if run is not None:
                    self._end(run)
                continue
            if run is None:
                if fenced_off := self.runs.get(assignment.execution_id):
                    self._end(fenced_off)
                run = self.runs[assignment.execution_id] = Run(assignment, self._registry, self._ledger_id, term)
                if assignment.runs_apart:
                    self.running_apart.add(run)
            run.assignment = assignment
            self._begin_move(run, fresh)
        if on_loop := [task for task in fresh if task.code.is_async]:
            self._loops.start(on_loop, self._threads.variables)
            fresh = [task for task in fresh if not task.code.is_async]
        if fresh:
            self._threads.start(fresh)

    def let_quick_steps_finish(self) -> None:
        self._threads.let_queue_empty()

    def gather(self) -> None:
        """Moves steps that are finished, overdue or unable to begin into `results`."""
        stranded = self._loops.stranded()
        while self._done:
            task = self._done.popleft()
            task.finished = True
            if self._timed:
                self._timed.pop(task, None)
            self._note_end(task)
        if self._timed:
            self._time_out()
        if self._threads.is_full():
            queued_before = math.inf if self.stopping else time.monotonic() - MAX_QUEUED_SECONDS
            self._hand_back_queued(
                lambda task: task.queued_at < queued_before and (self.stopping or task.move.open is None)
            )
        for task in stranded:
            if (self._awaited.get(task.run) is task or task.move.open is not None) and task.withdraw():
                self._hand_back(task)
        if self._items:
            self._gather_items()
        self.blocked.log_hung()

    def give_up_waiting(self) -> None:
        """The grace period is over: hands back every attempt that is in the middle of a step."""
        self._abandon(list(self._awaited.values()))
        self.results += [(run, None) for run in self._awaited]
        self._awaited.clear()
        for run in self._items.keys() - {run for run, _ in self.results}:
            self._abandon(list(self._items.pop(run).under_way.values()))
            self.results.append((run, None))

    def forget_runs(self) -> None:
        self._abandon(list(self._awaited.values()))
        for run in list(self.runs.values()):
            self._end(run)
        self.results.clear()

    def close(self) -> None:
        self._threads.close()
        self._loops.close()

    # Called by steps

    def times(self) -> tuple[float, float]:
        real = time.monotonic()
        return real, self._clock.now().timestamp() if self._clock else real

    @contextmanager
    def waiting(self, task: Task, flow: str) -> Iterator[None]:
        """While a step waits for an execution of `flow`, it takes up neither a thread's slot nor the worker's room."""
        with self._threads.released(task), self.blocked.wait(task, flow):
            self._wake()
            yield

    def run_on_loop(self, task: Task) -> None:
        assert task.awaited is not None
        with self._threads.released(task):
            self._loops.start([task], contextvars.copy_context())
            task.awaited.wait()

    def left_loop(self, task: Task) -> None:
        self._loops.forget(task)
        if task.awaited:
            task.awaited.set()
        else:
            task.returned = True
            self._finished(task)

    def _finished(self, task: Task) -> None:
        if task.abandoned:
            self.blocked.forget(task)
        self._done.append(task)
        self._wake()

    # The scheduler's own

    def _begin_move(self, run: Run, fresh: list[Task]) -> None:
        assignment = run.assignment
        move, task = assignment.move, None
        for name, visit in assignment.walk.background.items():
            under_way = self._background.setdefault(run, {})
            if (name, visit) not in under_way:
                launch = Move(Action.RUN, assignment.version.definition.step(name), visit)
                if launched := self._new_task(run, launch, fresh):
                    under_way[name, visit] = launched
        if move.open is not None:
            return self._begin_items(run, list(move.open), fresh)
        if self._items and (items := self._items.pop(run, None)):
            self._abandon(list(items.under_way.values()))
        if move.action is _JOIN:
            task = self._background[run].get((move.step.name, move.visit))
        else:
            task = self._new_task(run, move, fresh)
        if task is None:  # A route led to a step whose code is not here.
            return self.results.append((run, None))
        self._awaited[run] = task
        return self._note_end(task) if task.finished or task.abandoned else None

    def _begin_items(self, run: Run, open_items: list[int], fresh: list[Task]) -> None:
        items = self._items.setdefault(run, ItemTasks())
        self._abandon(items.take_closed(open_items))
        for item in () if items.is_leaving or self.stopping or self.interrupt else open_items:
            if item not in items.under_way and (task := self._new_task(run, run.assignment.move.for_item(item), fresh)):
                items.under_way[item] = task
        if not items.under_way:
            self.results.append((run, None))

    def _gather_items(self) -> None:
        """One report for each loop, with all its items that have ended."""
        unrecorded = {run for run, _ in self.results}
        for run, items in list(self._items.items()):
            if not items.ended or run in unrecorded:
                continue
            ended = [(task.move.item or 0, self._outcome_of(task)) for task in items.take_ended()]
            outcomes = [(item, outcome) for item, outcome in ended if outcome is not None]
            items.is_leaving |= len(outcomes) < len(ended)
            if completed := next((outcome for _, outcome in outcomes if type(outcome) is Completed), None):
                self._abandon(list(self._items.pop(run).under_way.values()))  # None of them has run.
                self.results.append((run, completed))
            elif outcomes or not items.under_way:
                self.results.append((run, Items(outcomes) if outcomes else None))

    def _note_end(self, task: Task) -> None:
        if self._awaited.get(task.run) is task:
            del self._awaited[task.run]
            self.results.append((task.run, self._outcome_of(task)))
        elif items := self._items.get(task.run):
            items.note_end(task)

    def _new_task(self, run: Run, move: Move, fresh: list[Task]) -> Task | None:
        code = self._registry.find(run.assignment.flow, move.step)
        if code is None:
            return None
        task = Task(run, move, code, self)
        if (timeout := move.step.timeout) is not None:
            self._timed[task] = timeout.total_seconds()
        fresh.append(task)
        return task

    def _time_out(self) -> None:
        real, by_clock = self.times()
        overdue = [task for task in self._timed if task.is_overdue(real, by_clock)]
        for task in overdue:
            assert task.move.step.timeout is not None
            task.timed_out = timeout_failure(task.move.step.timeout, task.stack(), task.log.lines())
        self._abandon(overdue)
        for task in overdue:
            self._note_end(task)

    def _hand_back_queued(self, unwanted: Callable[[Task], bool]) -> None:
        """An attempt with background steps stays, since their results are only here."""
        for task in self._threads.withdraw(lambda task: unwanted(task) and task.run not in self._background):
            self._hand_back(task)

    def _hand_back(self, task: Task) -> None:
        task.abandoned = True
        self._timed.pop(task, None)
        self._note_end(task)

    def _outcome_of(self, task: Task) -> Outcome | None:
        run, outcome = task.run, task.timed_out if task.abandoned else task.outcome
        if task.interruption and not task.abandoned:
            if isinstance(task.interruption, KeyboardInterrupt):
                self.interrupt = task.interruption
            elif self.stopping or task.loop_closed:
                outcome = None  # It was cancelled by the shutdown, not by a fault of its own.
                self.paused_until = time.monotonic() + UNWIND_SECONDS * (not self.stopping)
        if outcome is None:
            self._slowest.pop(run, None)
        elif type(outcome) is Completed:
            # None of these has run. They begin again, with the input as it is about to be recorded.
            self._abandon(list(self._background.pop(run, {}).values()))
        elif task.thread_seconds > self._slowest.get(run, 0.0):
            self._slowest[run] = task.thread_seconds
        if task.move.item and not task.move.item % _ITEMS_PER_SAMPLE and run in self._slowest:
            self._shares.learn(run.assignment.flow, self._slowest.pop(run))
        return outcome

    def _end(self, run: Run) -> None:
        if self.runs.get(run.assignment.execution_id) is run:
            del self.runs[run.assignment.execution_id]
        self.running_apart.discard(run)
        if (slowest := self._slowest.pop(run, None)) is not None:
            self._shares.learn(run.assignment.flow, slowest)
        if task := self._awaited.pop(run, None):
            self._abandon([task])
        if self._background:
            self._abandon(list(self._background.pop(run, {}).values()))
        if self._items and (items := self._items.pop(run, None)):
            self._abandon(list(items.under_way.values()))
        if self.blocked.abandoned and run.assignment.version.definition.policy.concurrency.limited:
            self.blocked.changes += 1

    def _abandon(self, tasks: list[Task]) -> None:
        """Frees their slots last, so that none goes to a step that must not begin."""
        running = []
        for task in tasks:
            if not (task.finished or task.abandoned):
                task.abandoned = True
                self._timed.pop(task, None)
                if not task.withdraw():
                    running.append(task)
                    self.blocked.abandon(task)
        if running and not self.stopping and (held := self.blocked.hung().flows):
            self._hand_back_queued(lambda task: task.run.assignment.flow in held)
        for task in running:
            task.context._cancel()
            self._loops.cancel(task)
            self._threads.release(task)
