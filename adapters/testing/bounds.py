"""What no history of one execution can exceed, worked out from the policy and the steps.

It assumes that no person acts, that steps take no time, and that nothing holds the execution. Where options meet in
a way that it does not follow exactly, it errs towards more.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice, pairwise
from math import inf

from ...domain.enums import Restart
from ...domain.flow.steps import UNDO, StepSpec
from .scenario import Scenario
from .schedules import Schedule
from .world import START

_MOST_FOLLOWED_THROUGH_HOURS = 60, 90 * 86_400  # Reruns, and seconds.


class Bounds:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.policy, self.steps = scenario, scenario.policy, scenario.definition.steps
        self._places = scenario.definition.places
        policy, takes_time = self.policy, any(step.suspends or step.on_error for step in self.steps)
        is_put_off = takes_time or policy.retry_after_cap or policy.hours or policy.count_per == "step"
        self._skips_slots = policy.count_from == "first_failure" and bool(is_put_off)
        self._schedule = Schedule.of(policy, skips_slots=self._skips_slots)
        self._deadline = self.policy.give_up_after.total_seconds() if self.policy.give_up_after else None
        self._closure = self.policy.hours.longest_closure().total_seconds() if self.policy.hours else 0
        self.has_waiting_steps = any(step.suspends for step in self.steps)
        routes = [(self._places[at], self._places.get(to, inf)) for at in scenario.routes for to in scenario.routes[at]]
        routes += [(self._places[it.name], self._places[it.on_timeout]) for it in self.steps if it.on_timeout]
        self._routes = routes

    def gaps(self, most: int) -> list[float]:
        """The shortest times between the policy's first reruns."""
        return [later - earlier for earlier, later in pairwise([0, *self._schedule.earliest()[:most]])]

    # Steps

    def always_has_result(self, step: StepSpec) -> bool:
        """Whether it has a stored result whenever an attempt has gone past it."""
        if step.name.startswith(UNDO):
            return True
        is_routed_past = any(start < self._places[step.name] < end for start, end in self._routes)
        may_be_left_out = step.filtered or step.when or step.background or is_routed_past or self._is_passable(step)
        may_be_left_out = may_be_left_out or self._needs_a_stand_in(step)
        return not may_be_left_out and all(self._always_gives(name) for name in step.needs)

    def _always_gives(self, name: str) -> bool:
        step = self.scenario.definition.step(name)
        return not step.on_timeout and self.always_has_result(step.model_copy(update={"background": False}))

    def _is_passable(self, step: StepSpec) -> bool:
        return self.scenario.passing_error(step) is not None

    def _needs_a_stand_in(self, step: StepSpec) -> bool:
        """It needs one, so a rerun drops its result."""
        needed = (each for each in self.steps if step.name in self.scenario.definition.dependents(each.name))
        return any(rule.stands_in or rule.then == "skip_item" for each in needed for rule in each.on_error)

    def _resumptions(self, step: StepSpec) -> int:
        """A background result is not stored, so it is made again when an attempt resumes before its last reader."""
        if not step.background:
            return 0
        consumers, readers = self.scenario.definition.consumers, {step.name}
        for each in self.steps:  # A reader in the background is made again for its own readers.
            readers.update(consumers.get(each.name, ()) if each.name in readers else ())
        between = self.steps[self._places[step.name] + 1 : max(map(self._places.__getitem__, readers)) + 1]
        return sum(each.suspends for each in between)

    def visits(self, step: StepSpec) -> int:
        place = self._places[step.name.removeprefix(UNDO)]
        return self.policy.max_visits if any(end <= place <= start for start, end in self._routes) else 1

    def _can_fail(self, step: StepSpec) -> bool:
        return bool(step.needs_code or step.calls or (step.waits and step.timeout and not step.on_timeout))

    def _rules(self, step: StepSpec) -> list[Schedule]:
        numbers = self.scenario.errors_by_rule(step) if self._can_fail(step) else {}
        return [Schedule.of(self.policy, step.on_error[number - 1]) for number in numbers if number]

    def _budgets(self, step: StepSpec, items: int) -> int:
        """How many of the policy's budgets the step's failures can spend, where it has budgets of its own."""
        policy, errors = self.policy, self.scenario.errors_by_rule(step) if self._can_fail(step) else {}
        as_error, passing = policy.recovery.as_error, self.scenario.passing_error(step)
        by_loss = bool(step.needs_code and as_error and policy.reruns_error(as_error, None))
        by_passing = bool(passing and policy.passed_over == "failure" and policy.reruns_error(*passing[:2]))
        if not (None in errors or by_loss or by_passing):
            return 0
        if policy.count_per != "item":
            return 1
        # An item that is counted apart has a second count, for its failures that are not.
        is_apart = step.parallel > 1 or step.name.startswith(UNDO)
        has_two = (by_loss and is_apart) or (by_passing and _skips_items(step))
        return self.visits(step) * items * (2 if has_two and self._loops(step) else 1)

    def _loops(self, step: StepSpec) -> bool:
        owner = self.scenario.definition.step(step.name.removeprefix(UNDO))
        return owner.loops and (owner is not step or not step.calls)

    def _items(self, step: StepSpec) -> int:
        return self.scenario.items if self._loops(step) else 1

    # Calls

    def _has_checkpoint(self, restart: Restart, steps: Iterable[StepSpec], for_recovery: bool) -> bool:
        usable = ("rerun", "recovery") if for_recovery else ("rerun",)
        return restart is not Restart.CHECKPOINT or any(step.checkpoint in usable for step in steps)

    def _is_granted_at(self, step: StepSpec, restart: Restart, for_recovery: bool) -> bool:
        if step.name.startswith(UNDO):
            return True
        comes_back = self.visits(step) > 1 or not self.always_has_result(step)
        before = self.steps if comes_back else self.steps[: self._places[step.name]]
        return self._has_checkpoint(restart, before, for_recovery)

    def _redoes(self, step: StepSpec, failed: StepSpec, restart: Restart, for_recovery: bool = False) -> bool:
        """Whether a failure of `failed` can drop a result that `step` already has."""
        place, other = self._places[step.name], self._places[failed.name]
        # A step that was left out, or runs in the background, can fail after later steps have run.
        comes_after = other > place or (failed is step and self._items(step) > 1) or self.visits(failed) > 1
        if not (
            comes_after or (other < place and not self.always_has_result(failed)) or self._fails_at_the_end(failed)
        ):
            return False
        if step.background or self._needs_a_stand_in(step):
            return True
        if restart is not Restart.CHECKPOINT:
            return restart is Restart.FIRST_STEP
        if (
            not self.always_has_result(step)
            or self.visits(step) > 1
            or not all(map(self.always_has_result, self.steps[:place]))
        ):
            return self._has_checkpoint(restart, self.steps, for_recovery)
        between = filter(self.always_has_result, self.steps[place:other])
        has_one_before = self._has_checkpoint(restart, self.steps[:place], for_recovery)
        return has_one_before and not self._has_checkpoint(restart, between, for_recovery)

    def _fails_at_the_end(self, step: StepSpec) -> bool:
        return self.policy.passed_over == "failure" and self._is_passable(step)

    def _reruns(self, step: StepSpec) -> tuple[int, int]:
        """How many reruns can call the step again: in all, and of those, how many can call all its visits again."""
        policy, recovery, is_undo = self.policy, self.policy.recovery, step.name.startswith(UNDO)
        others = [] if is_undo else [each for each in self.steps if self._can_fail(each)]
        stays_open = self._is_passable(step) or step.background  # It is called again by any rerun.

        def causes(restart: Restart, for_recovery: bool = False) -> list[StepSpec]:
            def follows(each: StepSpec) -> bool:
                is_later = self._places[each.name] > self._places[step.name] or self.visits(each) > 1
                return is_later or not self.always_has_result(each) or each is step

            found = [
                it for it in others if self._redoes(step, it, restart, for_recovery) or (stays_open and follows(it))
            ]
            return [each for each in found if self._is_granted_at(each, restart, for_recovery)]

        def own(restart: Restart, for_recovery: bool = False) -> list[StepSpec]:
            return [step] if self._can_fail(step) and self._is_granted_at(step, restart, for_recovery) else []

        by_policy, by_rule, by_loss = (
            causes(policy.restart),
            causes(Restart.FAILED_STEP),
            causes(recovery.restart, True),
        )
        can_be_lost = any(each.needs_code for each in (*by_loss, *own(recovery.restart, True)))
        recoveries = recovery.limit if can_be_lost and recovery.as_error is None else 0
        # A loss is charged to the lowest item under way, and has all of those called again.
        items = self._items(step) if step.parallel > 1 and recovery.as_error else 1
        budgets = {each.name: self._budgets(each, items) for each in own(policy.restart)}
        budgets |= {each.name: self._budgets(each, self._items(each)) for each in by_policy}
        retries = {step.name: self._retries(step, 1)}
        retries |= {each.name: self._retries(each, self._items(each)) for each in by_rule}
        automatic, by_rules = self._granted(sum(budgets.values())), sum(retries.values())
        again = (automatic if by_policy else 0) + (by_rules if by_rule else 0) + (recoveries if by_loss else 0)
        if policy.count_per == "item" and budgets.get(step.name) == 1 and not by_rule and self._deadline:
            automatic = min(automatic, self._granted(sum(budgets.values()) - 1) + self._most_in_time(step) - by_rules)
        return automatic + by_rules + recoveries, again

    def _granted(self, budgets: int) -> int:
        policy, schedule, total = self.policy, self._schedule, self.policy.manual.total_limit
        each = schedule.most_within(self._deadline)
        if policy.count_per == "step" and schedule.has_slots and each:
            # The steps' slots count from one failure, and their deadlines each from its own.
            each = schedule.reruns if len(self.steps) > 1 else each
            budgets = budgets if policy.jitter else min(budgets, 1)
        granted = each * (min(budgets, 1) if policy.count_per == "execution" else budgets)
        return granted if total is None else min(granted, total)

    def _retries(self, step: StepSpec, items: int, deadline: float | None = None) -> int:
        """The step's rules share one deadline for each visit and item."""
        rules, deadline = self._rules(step), self._deadline if deadline is None else deadline
        if deadline is None or self.visits(step) > 1 or items > 1:
            is_apart = step.parallel > 1 or _skips_items(step)
            return sum(rule.reruns for rule in rules if rule.most_within(deadline)) * (items if is_apart else 1)
        if len(rules) == 1 or _skips_items(step) or any(rule.reruns > len(rule.waits) for rule in rules):
            return sum(rule.most_within(deadline) for rule in rules)
        waits = sorted(wait for rule in rules for wait in rule.waits)
        return Schedule(len(waits), waits, max(waits, default=0), 1, 0).most_within(deadline)

    def _most_in_time(self, step: StepSpec) -> int:
        """Of the policy's reruns and the rules' retries together, where they share a deadline."""
        assert self._deadline is not None
        schedule, most = self._schedule, self._schedule.most_within(self._deadline)
        if schedule.has_slots or _skips_items(step) or most > len(schedule.waits):
            return most + self._retries(step, 1)
        moments = [0, *schedule.earliest()[:most]]
        return max(count + self._retries(step, 1, max(self._deadline - at, 0)) for count, at in enumerate(moments))

    def most_calls(self, step: StepSpec) -> int:
        """In a loop, for one item."""
        reruns, again = self._reruns(step)
        return (self.visits(step) * (1 + again) + reruns - again) * (1 + self._resumptions(step))

    def can_succeed_twice(self, step: StepSpec) -> bool:
        """In one visit, and for one item."""
        policy, recovery = self.policy, self.policy.recovery
        if step.name.startswith(UNDO) or (step.background and not self.scenario.definition.consumers[step.name]):
            return step.background and self._reruns(step)[1] > 0 and self._may_outlast(step)
        if self._resumptions(step):
            return True
        for failed in filter(self._can_fail, self.steps):
            if (
                failed is not step
                and self._places[failed.name] < self._places[step.name]
                and not self._may_outlast(step)
            ):
                continue
            ways = [
                (policy.restart, False, self._granted(self._budgets(failed, 1))),
                (recovery.restart, True, failed.needs_code and recovery.as_error is None and recovery.limit),
                (Restart.FAILED_STEP, False, self._retries(failed, 1)),
            ]
            for restart, for_recovery, granted in ways:
                is_redone = self._redoes(step, failed, restart, for_recovery)
                if granted and is_redone and self._is_granted_at(failed, restart, for_recovery):
                    return True
        return False

    def _may_outlast(self, step: StepSpec) -> bool:
        """Whether an attempt can still fail once the step has succeeded."""
        later = self.steps[self._places[step.name] + 1 :]
        others = (each for each in self.steps if each is not step)
        ends_badly = any(each.background or self._fails_at_the_end(each) for each in others)
        return ends_badly or any(map(self._can_fail, later)) or self._items(step) > 1 or self.visits(step) > 1

    # Time

    @cached_property
    def unbounded_by(self) -> StepSpec | None:
        """A step that may take any time."""
        open_ended = (it for it in self.steps if it.suspends and it.delay is None and not (it.waits and it.timeout))
        return next(open_ended, None)

    def longest(self) -> float:
        """In seconds, if no step is open-ended."""
        spans = ((step.delay or step.timeout, step) for step in self.steps if step.suspends)
        seconds = sum(span.total_seconds() * self.most_calls(step) for span, step in spans if span)
        undone = [step.undo for step in self.steps if step.undo and self._may_outlast(step)]
        seconds += self._waits(undone) if "failed" in self.policy.undo_on else 0
        return min(seconds + self._waits([step for step in self.steps if self._can_fail(step)]), self._through_hours[0])

    def _waits(self, steps: list[StepSpec]) -> float:
        policy, schedule, deadline, closure = self.policy, self._schedule, self._deadline, self._closure
        by_rules, budgets, capped = 0.0, 0, 0.0
        one = schedule.longest(deadline, closure=closure)
        for step in steps:
            resumes = {policy.restart, policy.recovery.restart} == {Restart.FAILED_STEP} and self.always_has_result(
                step
            )
            fail_together = step.parallel > 1 and resumes and not policy.recovery.as_error
            items = 1 if fail_together else self._items(step)
            own = self._budgets(step, items) * self._is_granted_at(step, policy.restart, False)
            retries = self._retry_waits(step, items)
            by_rules, budgets = by_rules + retries, budgets + own
            capped += min(
                retries + own * one, max(own, self.visits(step) * items) * (1 + _skips_items(step)) * (deadline or inf)
            )
        if policy.count_per == "item":
            return min(capped, by_rules + self._shared_out(budgets, one))
        if policy.count_per == "step" and schedule.has_slots and len(self.steps) > 1 and one:
            # The steps share their slots, so one can fail just before the last.
            last = schedule.last_wait + schedule.asked + closure if budgets > 1 else one
            return by_rules + min(last, budgets * (deadline or inf)) if budgets else by_rules
        return by_rules + self._shared_out(budgets if policy.count_per == "step" else min(budgets, 1), one)

    def _retry_waits(self, step: StepSpec, items: int) -> float:
        deadline, windows = self._deadline, self.visits(step) * items * (1 + _skips_items(step))
        is_apart = step.parallel > 1 or step.name.startswith(UNDO) or _skips_items(step)
        rules = [rule for rule in self._rules(step) if rule.most_within(deadline)]
        total = sum(rule.longest(deadline if windows == 1 else None, closure=self._closure) for rule in rules)
        return min(total * (items if is_apart else 1), windows * (deadline or inf))

    def _shared_out(self, budgets: int, one: float) -> float:
        """The longest that so many budgets take, which `manual.total_limit` may keep from all being spent."""
        total, most = self.policy.manual.total_limit, self._schedule.most_within(self._deadline)
        if (
            total is None
            or self._skips_slots
            or total >= budgets * most
            or min(budgets, total) * total * most > 200_000
        ):
            return min(budgets, budgets if total is None else total) * one
        spans = [self._schedule.longest(self._deadline, count, self._closure) for count in range(most + 1)]
        best = [0.0] * (total + 1)  # By the number of reruns.
        for _ in range(min(budgets, total)):
            best = [max(best[n - k] + spans[k] for k in range(min(n, most) + 1)) for n in range(total + 1)]
        return best[total]

    @cached_property
    def _through_hours(self) -> tuple[float, datetime]:
        """The longest time and the start that leads to it, where the waits can be followed through the hours."""
        policy, schedule, (most, longest) = self.policy, self._schedule, _MOST_FOLLOWED_THROUGH_HOURS
        is_plain = not any(step.suspends or step.on_error or step.undo or step.parallel > 1 for step in self.steps)
        if not (policy.hours and is_plain) or schedule.has_slots:
            return inf, START
        steps = [step for step in self.steps if self._is_granted_at(step, policy.restart, False)]
        budgets = sum(self._budgets(step, self._items(step)) for step in steps)
        budgets = min(budgets, 1) if policy.count_per == "execution" else budgets
        # Where a rerun goes back, the steps' waits can come in any order.
        in_order = (
            policy.restart is Restart.FAILED_STEP and not self._routes and all(map(self.always_has_result, self.steps))
        )
        is_one_chain = budgets == 1 or (in_order and policy.manual.total_limit is None and not self._deadline)
        if is_one_chain and 0 < budgets * schedule.reruns <= most and budgets * schedule.longest(None) < longest:
            return schedule.worst_start(policy.hours, START, budgets)
        return inf, START

    @property
    def worst_starts(self) -> list[datetime]:
        """When an execution might start, to take longest."""
        starts, hours, deadline = [START, self._through_hours[1]], self.policy.hours, self.policy.give_up_after
        if hours:
            week = pairwise(islice(hours.spells(START.date() + timedelta(days=3)), 8))
            _, closes, opens = max((later[0] - spell[1], spell[1], later[0]) for spell, later in week)
            starts += [closes - self.policy.wait_before(1), *([opens - deadline] if deadline else [])]
        return list(dict.fromkeys(starts))

    @cached_property
    def manual_reruns(self) -> int | None:
        limits = (self.policy.manual.limit, self.policy.manual.total_limit)
        if not self._has_checkpoint(self.policy.restart, self.steps, for_recovery=False):
            return 0
        return min((limit for limit in limits if limit is not None), default=None)


def _skips_items(step: StepSpec) -> bool:
    """An item's failures under such a rule have a count and a deadline apart from its others."""
    return any(rule.then == "skip_item" for rule in step.on_error)
