"""Adds repairs to the state machine: reruns with corrections, replays, and deploys that rename steps."""

from datetime import timedelta
from typing import NamedTuple

from hypothesis import strategies as st
from hypothesis.stateful import rule

from ...domain.execution.repairs import Repair
from ...domain.policy.model import Policy
from . import choices
from .arranger import MOST_LIVE, Moment
from .deploys import EditKind
from .machine import LedgerMachine
from .scenario import Error, Scenario


class RepairChoice(NamedTuple):
    """A repair, with steps and the input by their places."""

    from_step: int | None
    outputs: tuple[int, ...]
    input: int | None
    new_keys: bool
    is_paced: bool


_repair_choice = st.builds(
    RepairChoice,
    from_step=st.sampled_from([None, None, None, None, *range(8), -1, -1]),  # The last is often out of reach.
    outputs=st.sampled_from([(), (), (), (), (-1,), (0,), (1,), (2,), (3,), (1, 5)]),
    input=st.sampled_from([None, None, None, 1, 0, 2, 3]),
    new_keys=choices.seldom,
    is_paced=choices.seldom,
)
_stuck = st.builds(
    Moment,
    which=choices.which,
    before=st.sampled_from(["failed for good", "failed", "failed in a loop", "cancelled", None]),
    step=choices.step,
    after=st.none(),
)
_scheduled = st.builds(Moment, which=choices.which, before=st.just("failed"), step=choices.step, after=st.none())
_next_deploy = st.sampled_from([None, None, None, "add was", "rename", "rename without was", "roll back", "add"])


def _other_restarts(scenario: Scenario) -> list[Policy]:
    return [each for each in scenario.other_policies if each.restart is not scenario.policy.restart]


class RepairMachine(LedgerMachine):
    @rule(
        moment=_stuck,
        choice=_repair_choice,
        deploy=_next_deploy,
        place=choices.place,
        error=st.none() | choices.retryable,
    )
    def repair(
        self, moment: Moment, choice: RepairChoice, deploy: EditKind | None, place: int, error: Error | None
    ) -> None:
        with self.arranger.at(moment) as id:
            if id:
                self.people.rerun(id, self._repair(id, choice), self._pace(choice))
                self._follow(id, deploy, place, moment.step, error)

    @rule(
        moment=_stuck,
        route=st.none() | choices.route,
        ends=st.booleans(),
        choice=_repair_choice,
        deploy=_next_deploy,
        place=choices.place,
    )
    def replay(
        self,
        moment: Moment,
        route: tuple[str, str] | None,
        ends: bool,
        choice: RepairChoice,
        deploy: EditKind | None,
        place: int,
    ) -> None:
        self.route(moment.which, route, 1)
        with self.arranger.at(moment) as id:
            if id and self.world.executions[id].flow == self.people.flow.id and len(self.arranger.live()) < MOST_LIVE:
                if ends:
                    self.workers.run_to_the_end(id)
                if new_id := self.people.replay(id, self._repair(id, choice), self._pace(choice)):
                    self._follow(new_id, deploy, place, moment.step, None)

    @rule(
        moment=choices.moment | _scheduled,
        kind=st.sampled_from(["rename", "rename without was"]),
        place=st.sampled_from([None, None, None, 0, 0, 0, 1, 2, 3, 5]),
        reviewed=choices.reviewed,
        deploy=st.sampled_from([None, None, "add was", "roll back", "rename"]),
        error=st.none() | choices.retryable,
    )
    def rename(
        self,
        moment: Moment,
        kind: EditKind,
        place: int | None,
        reviewed: bool,
        deploy: EditKind | None,
        error: Error | None,
    ) -> None:
        """Without a `place`, it is the step at which the execution stands."""
        if place is None:
            place = self.world.scenario.definition.places.get(moment.step, 0)
        with self.arranger.at(moment) as id:
            self.people.edit(kind, place, reviewed)
        if id:
            self._follow(id, deploy, place, moment.step, error)

    @rule(moment=_scheduled, policy=choices.one_of(_other_restarts), by_hand=st.booleans())
    def move_the_restart(self, moment: Moment, policy: Policy | None, by_hand: bool) -> None:
        """Between a rerun's grant and its beginning."""
        with self.arranger.at(moment) as id:
            if id and policy:
                if by_hand:
                    self.people.rerun(id)
                self.people.set_policy(policy, reviewed=True)
                self.workers.run_to_the_end(id)
                self.people.set_policy(self.world.scenario.policy, reviewed=True)

    def _follow(self, id: str, deploy: EditKind | None, place: int, step: str, error: Error | None) -> None:
        """Lets the next attempt run, after one more deploy or none, to its end or to a failure at that step."""
        if deploy:
            self.people.edit(deploy, place, reviewed=False)
        if error is None:
            self.workers.run_to_the_end(id)
        elif self.workers.run_until(id, self.arranger.at_step(step)):
            self.workers.fail(id, error)

    def _repair(self, id: str, choice: RepairChoice) -> Repair:
        execution, inputs = self.world.executions[id], self.world.scenario.inputs
        definition = self.world.flow(execution.flow).current.definition
        names = list(definition.places)
        with_outputs = [step.name for step in definition.steps if not (step.background or step.is_delay)]
        takers = list(definition.undo_steps) if execution.is_undoing else with_outputs
        misses_children = execution.progress.calls and choice.from_step is None  # Such a correction is refused.
        return Repair(
            None if choice.from_step is None else names[choice.from_step % len(names)],
            None if choice.input is None or misses_children else inputs[choice.input % len(inputs)],
            {takers[place % len(takers)]: b"[]" for place in choice.outputs if takers},
            choice.new_keys,
        )

    @staticmethod
    def _pace(choice: RepairChoice) -> timedelta | None:
        return timedelta(minutes=5) if choice.is_paced else None
