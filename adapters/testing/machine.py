"""The Hypothesis state machine. Several rules repeat themselves, so that short runs reach deep states."""

import sys
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from ...domain.enums import ErrorKind, Status
from ...domain.execution.outcomes import RetryAfter
from ...domain.execution.results import END
from ...domain.execution.walk import Move
from ...domain.policy.model import Policy
from . import choices
from .arranger import MOST_LIVE, Arranger, Moment, at_item
from .deploys import EditKind
from .scenario import Error
from .stand_ins import handler_for
from .world import World

_edit = st.sampled_from(["config", "trigger", "add", "remove", "reorder", "options", "trigger"])


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, world: World) -> None:
        super().__init__()
        self.world, self.arranger = world, Arranger(world)
        self.workers, self.people = self.arranger.workers, self.arranger.people
        self._handled_outside = sys.exception()

    @initialize(has_handler=st.sampled_from([True, True, True, False]))
    def begin(self, has_handler: bool) -> None:
        handler = self.world.scenario.policy.on_error_flow
        if has_handler and handler and not self.world.find_flow(handler):
            self.people.create(handler, handler_for(self.people.flow.id))

    # Steps

    @rule(tenants=st.sampled_from(["a", "b", "aab", "aaaaa"]))
    def start(self, tenants: str) -> None:
        for tenant in tenants[: MOST_LIVE - len(self.arranger.live())]:
            self.people.start(tenant)

    @rule(which=choices.which, step=choices.step)
    def run_to_a_step(self, which: int, step: str) -> None:
        self.arranger.repeat(which, self.arranger.at_step(step), 1, lambda id: None)

    @rule(which=choices.which)
    def run_to_the_end(self, which: int) -> None:
        self.arranger.repeat(which, lambda move: False, 1, lambda id: None)

    @rule(which=choices.which, step=choices.step, error=choices.error, retry_after=choices.retry_after)
    def fail(self, which: int, step: str, error: Error, retry_after: RetryAfter | None) -> None:
        self.arranger.repeat(
            which, self.arranger.at_step(step), 1, lambda id: self.workers.fail(id, error, retry_after)
        )

    @rule(
        which=choices.which,
        step=choices.step,
        error=choices.retryable,
        retry_after=choices.retry_after,
        times=choices.times,
    )
    def keep_failing(self, which: int, step: str, error: Error, retry_after: RetryAfter | None, times: int) -> None:
        self.arranger.repeat(
            which, self.arranger.at_step(step), times, lambda id: self.workers.fail(id, error, retry_after)
        )

    @rule(error=choices.retryable, rounds=st.integers(1, 3), then=choices.span)
    def fail_everywhere(self, error: Error, rounds: int, then: timedelta) -> None:
        """An outage, after which the backlog comes due together."""
        for _ in range(rounds):
            self.workers.look()
            for id in list(self.workers.moves):
                self.workers.fail(id, error)
            self.world.now += then
        self.workers.look()

    @rule(
        which=choices.which,
        ruled=choices.one_of(lambda scenario: scenario.ruled_errors),
        retry_after=choices.retry_after,
        times=choices.times,
        go_on=st.booleans(),
    )
    def meet_a_step_rule(
        self, which: int, ruled: tuple[str, Error] | None, retry_after: RetryAfter | None, times: int, go_on: bool
    ) -> None:
        if ruled:
            step, error = ruled
            id = self.arranger.repeat(
                which, self.arranger.at_step(step), times, lambda id: self.workers.fail(id, error, retry_after)
            )
            if go_on and id in self.workers.moves:
                self.workers.run_to_the_end(id)

    @rule(
        which=choices.which,
        items=st.sampled_from([2, 0, 3]),
        error=st.none() | choices.retryable,
        last=st.integers(1, 2),
    )
    def loop(self, which: int, items: int, error: Error | None, last: int) -> None:
        """Lists a loop's items, and perhaps fails the second, or the second and then the third."""
        if any(step.loops for step in self.world.scenario.definition.steps):
            id = self.arranger.repeat(
                which, lambda move: move.step.loops, 1, lambda id: self.workers.succeed(id, items=items)
            )
            for item in range(1, min(items, last + 1)):
                if id and error and self.workers.run_until(id, at_item(item)):
                    self.workers.fail(id, error)

    @rule(
        which=choices.which,
        step=choices.one_of(lambda it: [step.name for step in it.definition.steps if step.filtered and not step.when]),
    )
    def filter_out(self, which: int, step: str | None) -> None:
        def at_filter(move: Move) -> bool:
            return self.people.deploys.written_as(move.step.name) == step and move.item is None

        if step:
            self.arranger.repeat(which, at_filter, 1, self.workers.filter_out)

    @rule(which=choices.which, route=choices.route, times=choices.times)
    def route(self, which: int, route: tuple[str, str] | None, times: int) -> None:
        def goto(id: str) -> None:
            assert route is not None
            steps = self.world.oracle.models[id].definition.places
            targets = {self.people.deploys.written_as(step): step for step in (*steps, END)}
            self.workers.succeed(id, targets.get(route[1]))

        if route:
            self.arranger.repeat(
                which, self.arranger.at_step(route[0]), min(times, self.world.scenario.most_routes or times), goto
            )

    # Workers

    @rule()
    def look(self) -> None:
        self.workers.look()

    @rule(which=choices.which, step=choices.step, times=choices.times)
    def lose_the_worker(self, which: int, step: str, times: int) -> None:
        self.arranger.repeat(which, self.arranger.at_step(step), times, lambda id: self.workers.abandon(id, "lost"))

    @rule(which=choices.which, step=choices.step)
    def hand_back(self, which: int, step: str) -> None:
        self.arranger.repeat(which, self.arranger.at_step(step), 1, lambda id: self.workers.abandon(id, "handed back"))

    @rule(which=choices.which, late=st.booleans(), failed=st.booleans(), look_first=st.booleans())
    def report_again(self, which: int, late: bool, failed: bool, look_first: bool) -> None:
        if reports := self.workers.overdue if late else self.workers.sent:
            id, report = reports[~(which % len(reports))]
            if look_first:
                self.workers.reach(id)
            self.workers.send_again(id, report, Error(ErrorKind.TIMEOUT) if failed else None)

    @rule(span=choices.span, look=st.booleans())
    def jump(self, span: timedelta, look: bool) -> None:
        self.world.now += span
        if look:
            self.workers.look()

    @rule(which=choices.which, offset=st.sampled_from([0, -1, 1, -3_600_000]))
    def jump_near_a_due_time(self, which: int, offset: int) -> None:
        """This may set the clock back."""
        if due := [
            each.pending.due_at
            for each in self.world.executions.values()
            if each.pending and each.pending.due_at < self.workers.horizon
        ]:
            self.workers.look_at(due[which % len(due)] + timedelta(milliseconds=offset))

    # People

    @rule(which=choices.which, step=choices.step, error=st.none() | choices.retryable, times=st.sampled_from([1, 2, 7]))
    def rerun_a_failure(self, which: int, step: str, error: Error | None, times: int) -> None:
        stuck = (Status.SCHEDULED, Status.FAILED, Status.PARTIAL, Status.CANCELLED)
        if error and not any(each.status in stuck for each in self.world.executions.values()):
            self.fail(which, step, error, None)
        if ids := [id for id, each in self.world.executions.items() if each.status in stuck]:
            id = ids[~(which % len(ids))]
            for _ in range(times):
                self.people.rerun(id)
                if not (error and self.world.executions[id].status is Status.QUEUED):
                    break
                if self.workers.run_until(id, self.arranger.at_step(step)):
                    self.workers.fail(id, error)

    @rule(moment=choices.moment)
    def rerun(self, moment: Moment) -> None:
        self.arranger.act_at(moment, self.people.rerun)

    @rule(moment=choices.moment)
    def cancel(self, moment: Moment) -> None:
        self.arranger.act_at(moment, self.people.cancel)

    @rule(moment=choices.moment)
    def resolve(self, moment: Moment) -> None:
        self.arranger.act_at(moment, self.people.resolve)

    @rule(moment=choices.moment)
    def purge(self, moment: Moment) -> None:
        self.arranger.act_at(moment, self.people.purge)

    @rule(moment=choices.moment, kind=_edit, place=choices.place, reviewed=choices.reviewed)
    def edit(self, moment: Moment, kind: EditKind, place: int, reviewed: bool) -> None:
        with self.arranger.at(moment):
            self.people.edit(kind, place, reviewed)

    @rule(
        moment=choices.moment,
        policy=choices.one_of(lambda it: it.other_policies),
        reviewed=choices.reviewed,
        stays=choices.seldom,
    )
    def change_policy(self, moment: Moment, policy: Policy, reviewed: bool, stays: bool) -> None:
        with self.arranger.at(moment):
            self.people.set_policy(policy, reviewed)
        if not stays:
            self.people.set_policy(self.world.scenario.policy, reviewed)

    @rule(moment=choices.moment, how=choices.suspension, span=choices.span, look=st.booleans(), stays=choices.seldom)
    def suspend(self, moment: Moment, how: str, span: timedelta, look: bool, stays: bool) -> None:
        with self.arranger.at(moment):
            if how == "pause workers":
                self.people.pause(True)
            elif how == "pause the flow":
                self.people.pause_flow(self.people.flow, True)
            else:
                self.people.switch(self.people.flow, on=False)
            self.jump(span, look)
            if not (look or stays):  # No worker sees it until it is over.
                self.arranger.restore()
        if not stays:
            self.arranger.restore()

    @rule(
        moment=choices.moment,
        act=st.sampled_from(["restore", "restore", "switch handler off", "delete handler", "delete"]),
        reviewed=choices.reviewed,
    )
    def act_on_flows(self, moment: Moment, act: str, reviewed: bool) -> None:
        handler = self.world.find_flow(self.world.scenario.policy.on_error_flow or "")
        with self.arranger.at(moment):
            if act == "delete":
                self.people.delete(self.people.flow, reviewed)
            elif handler and act == "delete handler":
                self.people.delete(handler, reviewed)
            elif handler and act == "switch handler off":
                self.people.switch(handler, on=False)
            else:
                self.arranger.restore()

    def teardown(self) -> None:
        if sys.exception() is self._handled_outside:  # Hypothesis also tears down a run that has failed.
            self.arranger.finish_all()
