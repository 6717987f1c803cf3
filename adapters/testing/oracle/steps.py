"""Follows an attempt through its steps: each in its turn, none twice, and none left out without cause."""

from collections import Counter
from datetime import datetime

from ....domain import events as e
from ....domain.enums import Ending, Reason, Status
from ....domain.flow.steps import StepSpec
from . import Violation, loops, require, waits
from .executions import ExecutionModel, Upcoming
from .expressions import check_arrival
from .flows import steps_of
from .owed_events import OwedEvents
from .plans import check_plan_is_met, check_planned, place_after
from .results import FINISH, Batch, Done, Visit
from .spending import Failure


class AttemptPath:
    """The way that an attempt has come. Each claim finds it afresh, from the first step."""

    def __init__(self, model: ExecutionModel, owed_events: OwedEvents) -> None:
        self._book, self._owed_events, self._steps = model, owed_events, steps_of(model.definition)
        self._names, self._place = list(self._steps), 0
        self._background: list[Visit] = []
        self._in_memory: set[Visit] = set()
        self._visits: Counter[str] = Counter()  # Those behind it.

    def _catch_up(self) -> Visit | None:
        """Moves on to the first visit that has no outcome, apart from background steps, and returns it."""
        while self._place < len(self._names):
            name = self._names[self._place]
            visit = name, self._visits[name] + 1
            if self._steps[name].background:
                self._background.append(visit)
            elif not self._has_outcome(visit):
                return visit
            self._visits[name] += 1
            done = self._book.results.done.get(visit)
            self._place = place_after(self._place, done.goto if done else None, self._names)
        return None

    def see_step(self, event: e.StepEvent, at: datetime) -> None:
        model, step, visit = self._book, self._steps[event.step], (event.step, event.visit)
        if self._owed_events.is_owed(event, model.id):  # The output that a rule gives in place of the step's.
            self._owed_events.see(event, model.id)
            model.stood_in.add(visit)
            return
        self._check_turn(step, event, at)
        check_planned(model, event)
        if isinstance(event, e.StepSkipped):
            model.left_out.add(visit)
        elif step.waits:
            waits.see_wait_for_signal(model, step, event, at)
        elif visit in model.results.calls:
            waits.see_wait_for_children(model, step, event, at)
        else:
            self._see_work(step, event, at)
        if isinstance(event, e.StepFailed):
            loops.see_failure(model, step, event, at, self._owed_events)
        if isinstance(event, e.StepFailed | e.LoopFailed) and model.undecided and not step.background:
            unseen = {each[0] for each in self._background if not self._has_outcome(each)}
            require(unseen.issubset(event.under_way or ()), "A background step was under way, and is not on record.")

    def see_stop(self, event: e.AttemptStopped, at: datetime) -> None:
        model = self._book
        if event.ending is Ending.PASSED_OVER:
            if not (self._is_finished() and model.passed_over):
                raise Violation("An attempt ended as one that had passed over a failure and reached its end.")
            causes = [each for each in model.passed_over if each.retryable][:1] or model.passed_over
            failure = next((each for each in causes if each.step == event.step), None)
            require(failure, f'An attempt ended by step "{event.step}", which is not the failure that it passed over.')
            assert failure is not None
            model.fail(failure._replace(ending=event.ending, at=at, rule=None))
            return
        if event.ending is Ending.LOOP_GUARD:
            turn = self._catch_up()
            arrivals = turn[1] if turn and turn[0] == event.step else self._visits[event.step]
            over = arrivals > model.definition.policy.max_visits
            require(over, f'The loop guard stopped step "{event.step}" within its limit.')
        else:
            require(model.closing is Reason.CANCELLED, "An attempt was stopped, and nobody had cancelled it.")
        model.fail(Failure(event.ending, event.step, at))

    def see_success(self) -> None:
        model = self._book
        require(not model.undoing and self._is_finished(), "The execution succeeded with a step still to run.")
        require(not model.passed_over, "The execution succeeded, though a step's failure was passed over.")
        check_plan_is_met(model)
        model.mid_attempt, model.failure, model.closing = False, None, None
        model.become(Status.SUCCEEDED)

    def _see_work(self, step: StepSpec, event: e.StepEvent, at: datetime) -> None:
        model, results, visit = self._book, self._book.results, (event.step, event.visit)
        match event:
            case e.StepSucceeded() if event.item is not None:
                loops.see_item_success(model, visit, event.item)
            case e.StepSucceeded():
                results.done[visit] = Done("ran", step.checkpoint, FINISH if event.finishes else event.goto)
                results.add_effects(visit, [None], results.renewals)
                self._in_memory.add(visit)
            case e.LoopStarted():
                loops.see_listing(model, step, event)
            case e.LoopFailed():
                loops.see_loop_failure(model, step, event, at, self._owed_events)
            case e.OutputStoodIn():
                only_skipped = visit in results.loops and not results.loops[visit].failed
                require(only_skipped, f'An output stood in for step "{step.name}", and no rule gives one.')
                model.left_out.add(visit)
                model.stood_in.add(visit)
            case e.DelayStarted():
                model.delay = visit
                model.become(Status.WAITING, Upcoming(None, event.until, step=step.name))
            case e.ChildrenStarted():
                require(event.flow == step.calls, f'Step "{step.name}" started children of another flow than it calls.')
                batch = Batch(event.children, step.parallel, len(model.attempts))
                results.calls[visit] = model.batches[event.batch] = batch
                results.unjoined[batch] = visit
                self._owed_events.owe(e.ExecutionStarted, model.id, event.children)
            case _:
                require(isinstance(event, e.StepFailed), f'Step "{step.name}" cannot end by {type(event).__name__}.')

    def _check_turn(self, step: StepSpec, event: e.StepEvent, at: datetime) -> None:
        model, turn, visit, name = self._book, self._catch_up(), (event.step, event.visit), f'Step "{event.step}"'
        if step.background:
            require(event.visit <= self._visits[step.name], f"{name} ran before the attempt reached it.")
            return
        require(visit not in model.results.done, f"{name} ran again, though its recorded result stands.")
        require(visit == turn, f"{name} ran out of turn.")
        require(event.visit <= model.definition.policy.max_visits, f"{name} was visited past the loop guard's limit.")
        needed = [(each, self._visits[each]) for each in step.needs]
        lacking = [each[0] for each in needed if not self._has_output(each)]
        if isinstance(event, e.StepSkipped) and event.needs:
            require(event.needs in lacking, f'{name} was skipped for want of "{event.needs}", which has an output.')
            return
        require(not lacking, f"{name} ran without the output of a step that it needs.")
        is_under_way = visit in model.results.calls or model.wait is not None
        for each in () if is_under_way else needed:
            at_hand = each in self._in_memory or each in model.stood_in or not self._steps[each[0]].background
            require(at_hand, f'{name} ran without the result of background step "{each[0]}" in memory.')
        if (loop := model.results.loops.get(visit)) and not loop.is_stale:
            open_items = loops.open_items(model, step, visit)
            is_in_turn = (
                not open_items if isinstance(event, e.LoopFailed | e.OutputStoodIn) else event.item in open_items
            )
        else:
            is_in_turn = event.item is None
            if not is_under_way:
                check_arrival(step, model.input, event, at)
        require(is_in_turn, f"{name} did not go on at its first unfinished item.")

    def _has_outcome(self, visit: Visit) -> bool:
        return visit in self._book.results.done or visit in self._book.left_out

    def _has_output(self, visit: Visit) -> bool:
        model, done = self._book, self._book.results.done.get(visit)
        return visit in model.stood_in if visit in model.left_out else done is not None and done.how != "timeout"

    def _is_finished(self) -> bool:
        return self._catch_up() is None and all(map(self._has_outcome, self._background))
