"""Adds rules for flows that wait for signals, fan out and undo."""

from collections.abc import Callable
from datetime import timedelta
from typing import Literal

from hypothesis import strategies as st
from hypothesis.stateful import rule

from ...domain.enums import ErrorKind, Status
from ...domain.execution.repairs import Repair
from ...domain.execution.walk import Action
from ...domain.flow.definition import Definition
from ...domain.flow.steps import UNDO, StepSpec
from ...domain.policy.model import Policy
from . import choices
from .repair_machine import RepairMachine
from .scenario import Error, Scenario

_INSTANT = timedelta(milliseconds=1)
_FOR_GOOD = Error(ErrorKind.DATA)


def has_use_for(definition: Definition) -> bool:
    return any(step.waits or step.calls or step.undo or _has_own_budgets(step) for step in definition.steps)


def _has_own_budgets(step: StepSpec) -> bool:
    return not step.calls and (step.parallel > 1 or any(each.then == "skip_item" for each in step.on_error))


def _steps(wanted: Callable[[StepSpec], object]) -> st.SearchStrategy[str | None]:
    return choices.one_of(lambda scenario: [step.name for step in scenario.definition.steps if wanted(step)])


def _distinct_errors(scenario: Scenario) -> list[Error]:
    """One that the policy reruns, one for each rule, and one for good."""
    plain = [error for _, error in scenario.ruled_errors if error.retryable]
    usual = scenario.retryable_errors[0]
    return list(dict.fromkeys([usual, *plain, _FOR_GOOD, usual._replace(retryable=False)]))


def _late_steps(scenario: Scenario) -> list[str]:
    """The later a step, the more often it is listed, since it has more to undo."""
    steps = [step for step in scenario.working_steps if step in scenario.steps]
    return [step for count in range(len(steps)) for step in steps[count:][::-1]]


def _errors_with_stand_ins(scenario: Scenario) -> list[tuple[str, Error]]:
    steps = {step.name for step in scenario.definition.steps if any(each.stands_in for each in step.on_error)}
    return [(step, error) for step, error in scenario.ruled_errors if step in steps]


def _other_undo_policies(scenario: Scenario) -> list[Policy]:
    own = scenario.policy
    return [own] * 4 + [each for each in scenario.other_policies if each.undo_on != own.undo_on]


_error = choices.one_of(_distinct_errors)
_shared_error = choices.one_of(lambda scenario: scenario.retryable_errors[:1]) | _error
_errors = st.lists(st.none() | _error, min_size=3, max_size=3) | _shared_error.map(lambda error: [error] * 3)
"""Of items or children, by their places. None is a success."""


class WaitingMachine(RepairMachine):
    @rule(
        which=choices.which,
        step=_steps(lambda step: step.waits),
        when=st.sampled_from(["in time", "never", "early", "at the timeout", "late", "afterwards"]),
        twice=choices.seldom,
        then=choices.span,
    )
    def signal(self, which: int, step: str | None, when: str, twice: bool, then: timedelta) -> None:
        """No worker looks until `then` after it."""
        if not (step and (id := self._pick(which))):
            return
        if when != "early" and self._run_to_a_wait(id, step):
            wait = self.world.executions[id].wait
            if when != "in time" and wait and wait.until and wait.until < self.workers.horizon:
                self.world.now = wait.until + _INSTANT * (when == "late")
        if when == "afterwards":
            self.workers.look()
        for _ in range(0 if when == "never" else 1 + twice):
            self._send(id, step)
        self.world.now += then
        self.workers.look()

    @rule(
        which=choices.which,
        step=_steps(lambda step: step.waits or step.calls),
        act=st.sampled_from(["cancel", "cancel", "rename", "rename", "rename twice", "rerun", "purge", "undo"]),
        then=st.sampled_from([None, "rerun", "undo"]),
    )
    def interrupt_a_wait(self, which: int, step: str | None, act: str, then: str | None) -> None:
        if not (step and (id := self._pick(which)) and self._run_to_a_wait(id, step)):
            return
        if act.startswith("rename"):
            for _ in act.split():
                self.people.edit("rename", self.world.scenario.definition.places[step], reviewed=True)
            self._send(id, step)
        else:
            getattr(self.people, act)(id)
        if then:
            self.workers.look()
            getattr(self.people, then)(id)
        self.workers.run_to_the_end(id)

    @rule(
        which=choices.which,
        step=_steps(_has_own_budgets),
        errors=_errors,
        mends=st.sampled_from([None, 0, 0, 1]),
        times=st.sampled_from([1, 2, 4, choices.MOST_REPEATS]),
        together=st.sampled_from([False, True, True]),
        act=st.sampled_from([None, None, None, None, "cancel", "lost", "lost", "handed back"]),
    )
    def end_items(
        self,
        which: int,
        step: str | None,
        errors: list[Error | None],
        mends: int | None,
        times: int,
        together: bool,
        act: Literal["cancel", "lost", "handed back"] | None,
    ) -> None:
        """They end highest first. The item `mends` fails in one attempt at most. `act` follows the first report."""

        def go_through(id: str) -> None:
            nonlocal errors, act
            while id in self.workers.moves and at_loop(move := self.workers.moves[id][1]):
                if move.action is not Action.RUN or move.item is None:
                    self.workers.succeed(id, items=4)
                    continue
                items = sorted(move.open or [move.item], reverse=True)[: None if together else 1]
                self.workers.end_items(id, {item: errors[item % len(errors)] for item in items})
                if act == "cancel":
                    self.people.cancel(id)
                elif act and id in self.workers.moves:
                    self.workers.abandon(id, act)
                act = None
            errors = [None if place == mends else error for place, error in enumerate(errors)]

        if step and (id := self._pick(which)):
            at_loop = self.arranger.at_step(step)
            self.arranger.repeat_with(id, at_loop, times, go_through)

    @rule(
        which=choices.which,
        ruled=choices.one_of(_errors_with_stand_ins),
        times=st.sampled_from([1, 1, 1, 2, 3]),
        at=choices.one_of(_late_steps),
        error=_error,
        act=st.sampled_from(["rerun", "undo"]),
    )
    def fail_after_a_stand_in(
        self, which: int, ruled: tuple[str, Error] | None, times: int, at: str, error: Error, act: str
    ) -> None:
        """So that what runs next finds results that were made from the stand-in."""
        if not (ruled and (id := self._pick(which))):
            return
        arranger, workers = self.arranger, self.workers
        arranger.repeat_with(id, arranger.at_step(ruled[0]), times, lambda id: workers.fail(id, ruled[1]))
        arranger.repeat_with(id, arranger.at_step(at), 1, lambda id: workers.fail(id, error))
        getattr(self.people, act)(id)
        workers.run_to_the_end(id)

    @rule(
        which=choices.which,
        step=_steps(lambda step: step.calls),
        errors=_errors,
        times=st.sampled_from([1, 1, 2, 3]),
        act=st.sampled_from(["mend", "mend", "rerun", "start anew", "cancel", "resolve", "purge", None]),
        then=st.sampled_from([None, "rerun", "rerun", "undo"]),
    )
    def end_children(
        self, which: int, step: str | None, errors: list[Error | None], times: int, act: str | None, then: str | None
    ) -> None:
        """A person reruns the parent or has it start anew; or acts on each failed child, and `then` on the parent."""
        if not (step and (id := self._pick(which))):
            return
        for _ in range(times):
            if not self._run_to_a_wait(id, step):
                return
            self._end_children(id, errors)
        failed = [each for each in self.workers.children_of(id) if self.world.executions[each].status is Status.FAILED]
        if act in ("rerun", "start anew"):
            first = self.people.flow.current.definition.steps[0].name
            self.people.rerun(id, Repair(from_step=first if act == "start anew" else None))
        for child in failed:
            if act in ("mend", "cancel"):
                self.people.rerun(child)
            if act == "mend":
                self.workers.run_to_the_end(child)
            elif act in ("cancel", "resolve", "purge"):
                getattr(self.people, act)(child)
        if then and act in ("cancel", "resolve", "purge"):
            getattr(self.people, then)(id)
        self.workers.look()

    @rule(
        which=choices.which,
        at=choices.one_of(_late_steps),
        cancels=st.booleans(),
        call=st.none() | _steps(lambda step: step.calls),
        step=_steps(lambda step: step.undo),
        is_given=st.booleans(),
        policy=choices.one_of(_other_undo_policies),
        error=_error,
        times=st.sampled_from([0, 1, 2, choices.MOST_REPEATS]),
        act=st.sampled_from(["undo", "rerun", "cancel", "do it by hand"]),
    )
    def undo(
        self,
        which: int,
        at: str,
        cancels: bool,
        call: str | None,
        step: str | None,
        is_given: bool,
        policy: Policy,
        error: Error,
        times: int,
        act: str,
    ) -> None:
        """It ends `at` one step, or is cancelled in a `call`. The undo step of `step` fails, and a person acts."""
        if not (step and (id := self._pick(which))):
            return
        arranger, workers, people = self.arranger, self.workers, self.people
        if is_given and workers.reach(id):
            workers.fail(id, error)
            self._give(id, step)
        people.set_policy(policy, reviewed=True)
        if cancels and call and self._run_to_a_wait(id, call):
            people.cancel(id)
            workers.look()
        elif cancels:
            arranger.repeat_with(id, arranger.at_step(at), 1, arranger.cancel_and_stop)
        else:
            arranger.repeat_with(id, arranger.at_step(at), choices.MOST_REPEATS, lambda id: workers.fail(id, _FOR_GOOD))
        people.undo(id)
        arranger.repeat_with(id, arranger.at_step(UNDO + step), times, lambda id: workers.fail(id, error))
        self._give(id, UNDO + step) if act == "do it by hand" else getattr(people, act)(id)
        workers.run_to_the_end(id)
        people.set_policy(self.world.scenario.policy, reviewed=True)

    def _pick(self, which: int) -> str | None:
        """An execution of the flow under test: mostly a new one, which has every step before it."""
        own = [id for id in self.arranger.live() if self.world.executions[id].flow == self.people.flow.id]
        return own[which] if which < len(own) else self.people.start()

    def _give(self, id: str, step: str) -> None:
        definition = self.people.flow.current.definition
        if step in (definition.undo_steps if self.world.executions[id].is_undoing else definition.places):
            self.people.rerun(id, Repair(outputs={step: b"[]"}))

    def _send(self, id: str, step: str) -> None:
        """By the name that the step has now."""
        for each in self.world.flow(self.world.executions[id].flow).current.definition.steps:
            if each.waits and self.people.deploys.written_as(each.name) == step:
                self.people.signal(id, each.name)

    def _run_to_a_wait(self, id: str, step: str) -> bool:
        """Lets the steps before it succeed, and says whether the execution now waits there."""
        execution = self.world.executions[id]
        while not (execution.wait and self.people.deploys.written_as(execution.wait.step) == step):
            if id in self.workers.moves:
                self.workers.succeed(id, items=3)
            elif not self.workers.let_time_pass(id):
                return False
        return True

    def _end_children(self, id: str, errors: list[Error | None]) -> None:
        """The last of those under way first. A parent that is rerun at once is left to wait for them anew."""
        children, parent = self.workers.children_of(id), self.world.executions[id]
        attempts = len(parent.attempts)
        while len(parent.attempts) == attempts and (child := next(filter(self.workers.reach, children[::-1]), None)):
            error = errors[children.index(child) % len(errors)]
            self.workers.fail(child, error) if error else self.workers.succeed(child)
            self.workers.look()
