"""The attempts that this process holds: starts their steps, times them, and gathers what they report.

All but `_finished` runs on the scheduler's thread.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable

from ..domain.outcomes import Outcome
from ..domain.walk import Action, Move
from .assignments import Assignment, Term
from .classify import timeout_failure
from .clock import Clock
from .codebook import Codebook
from .context import Run
from .pools import EventLoop, Threads
from .tasks import Hooks, Task

Turn = tuple[Run, Outcome | None]
"""A move's outcome, or None to hand the attempt back."""


class Runner:
    def __init__(
        self, codebook: Codebook, hooks: Hooks, ledger_id: str, clock: Clock | None, wake: Callable[[], None]
    ) -> None:
        """A timeout runs out by real time or by `clock`, whichever is first."""
        self._clock = clock
        self._codebook, self._hooks, self._ledger_id, self._wake = codebook, hooks, ledger_id, wake
        self.runs: dict[str, Run] = {}
        self.turns: list[Turn] = []  # To be recorded.
        self.strays: set[Task] = set()  # Given up on, yet still running: a thread cannot be killed.
        self.running_apart: set[Run] = set()
        self.interrupt: KeyboardInterrupt | None = None
        self._awaited: dict[Run, Task] = {}
        self._background: dict[Run, dict[tuple[str, int], Task]] = {}
        self._timed: set[Task] = set()
        self.shunned: dict[str, tuple[int, float]] = {}  # How often its step was cancelled; until when.
        self._done: deque[Task] = deque()
        self._event_loop = EventLoop(self._finished)
        self._threads = Threads(self._finished, self._event_loop)

    @property
    def load(self) -> int:
        return len(self.runs) + len(self.strays)

    def unclaimable(self, ending: Iterable[Run]) -> set[str]:
        """Executions that must not start here yet, since a step of theirs still runs or was just cancelled."""
        now = time.monotonic()
        busy = [task.run for task in self.strays]
        if self._background:
            busy += [run for run in ending if run in self._background]
        shunned = {id for id, (_, until) in self.shunned.items() if until > now}
        return shunned.union(run.assignment.execution_id for run in busy)

    def seconds_to_next_timeout(self) -> float:
        soonest = min((task.deadline[0] for task in self._timed if task.deadline), default=float("inf"))
        return soonest - time.monotonic()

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
                run = self.runs[assignment.execution_id] = Run(assignment, self._codebook, self._ledger_id, term)
                if assignment.runs_apart:
                    self.running_apart.add(run)
            run.assignment = assignment
            self._begin_move(run, fresh)
        if on_loop := [task for task in fresh if task.code.is_async]:
            self._event_loop.start(on_loop)
        if len(on_loop) < len(fresh):
            self._threads.start([task for task in fresh if not task.code.is_async])

    def gather(self) -> None:
        """Moves finished and overdue steps into `turns`."""
        while self._done:
            task = self._done.popleft()
            task.finished = True
            if task.abandoned:
                self.strays.discard(task)
                continue
            if task.deadline:
                self._timed.discard(task)
            if self._awaited.get(task.run) is task:
                self._take_turn(task)
        if self._timed:
            real, by_clock = self._times()
            for task in [t for t in self._timed if t.deadline and (real >= t.deadline[0] or by_clock >= t.deadline[1])]:
                assert task.move.step.timeout is not None
                task.timed_out = timeout_failure(task.move.step.timeout, task.stack(), task.log.lines())
                self._abandon(task)
                if self._awaited.get(task.run) is task:
                    self._take_turn(task)

    def give_up_waiting(self) -> None:
        """The grace period is over: hands back every attempt that is in the middle of a step."""
        for run, task in self._awaited.items():
            self._abandon(task)
            self.turns.append((run, None))
        self._awaited.clear()

    def forget_runs(self) -> None:
        for run in list(self.runs.values()):
            self._end(run)
        self.turns.clear()
        self.shunned.clear()

    def close(self) -> None:
        self._threads.close()
        self._event_loop.close()

    def _begin_move(self, run: Run, fresh: list[Task]) -> None:
        assignment = run.assignment
        move, task = assignment.move, None
        for name, visit in assignment.walk.background.items():
            under_way = self._background.setdefault(run, {})
            if (name, visit) not in under_way:
                launch = Move(Action.RUN, assignment.version.definition.step(name), visit)
                if launched := self._new_task(run, launch, fresh):
                    under_way[name, visit] = launched
        if move.action is Action.JOIN:
            task = self._background[run].get((move.step.name, move.visit))
        else:
            task = self._new_task(run, move, fresh)
        if task is None:  # A route led to a step whose code is not here.
            self.turns.append((run, None))
            return
        self._awaited[run] = task
        if task.finished or task.abandoned:
            self._take_turn(task)

    def _new_task(self, run: Run, move: Move, fresh: list[Task]) -> Task | None:
        code = self._codebook.find(run.assignment.flow, move.step)
        if code is None:
            return None
        task = Task(run, move, code, self._hooks)
        if (timeout := move.step.timeout) is not None:
            real, by_clock = self._times()
            task.deadline = real + timeout.total_seconds(), by_clock + timeout.total_seconds()
            self._timed.add(task)
        fresh.append(task)
        return task

    def _times(self) -> tuple[float, float]:
        real = time.monotonic()
        return real, self._clock.now().timestamp() if self._clock else real

    def _take_turn(self, task: Task) -> None:
        del self._awaited[task.run]
        outcome = task.outcome
        if task.abandoned:
            outcome = task.timed_out
        elif isinstance(task.interruption, KeyboardInterrupt):
            self.interrupt = task.interruption
        elif outcome is None:
            # A step that is cancelled every time would otherwise be claimed again without pause.
            id = task.run.assignment.execution_id
            times, _ = self.shunned.get(id, (0, 0))
            self.shunned[id] = times + 1, time.monotonic() + 2 ** min(times, 12) - 1
        elif self.shunned:
            self.shunned.pop(task.run.assignment.execution_id, None)
        self.turns.append((task.run, outcome))

    def _end(self, run: Run) -> None:
        if self.runs.get(run.assignment.execution_id) is run:
            del self.runs[run.assignment.execution_id]
        self.running_apart.discard(run)
        if task := self._awaited.pop(run, None):
            self._abandon(task)
        if self._background:
            for task in self._background.pop(run, {}).values():
                self._abandon(task)

    def _abandon(self, task: Task) -> None:
        if not (task.finished or task.abandoned):
            task.abandoned = True
            self._timed.discard(task)
            self.strays.add(task)
            task.context._cancel()
            self._event_loop.cancel(task)

    def _finished(self, task: Task) -> None:
        self._done.append(task)
        self._wake()
