"""The kit must notice wrong decision logic. Each case rewrites a few words of one real function."""

import inspect
import pkgutil
import textwrap

import pytest

from rerun_ledger import domain, presets
from rerun_ledger.testing import verify_policy

DEFAULT, ZOHO, PABBLY, ADEPTIA = presets.default(), presets.zoho(), presets.pabbly(3), presets.adeptia()
MAKE, FLOWIZE = presets.make(), presets.flowize(1, 5, on_error_flow="cleanup", single_thread=True)
BREAKER = presets.fixed(5, "1s").replace(breaker={"failures": 2})

# The policy, the function, the words that are replaced, their replacement, and what the report must say.
# Where a fault can show in two ways, | stands between them.
# fmt: off
FAULTS = {
    "one rerun too many": (
        DEFAULT, "Budget.exhausted", ">=", ">", "call for RerunNotScheduled (budget_exhausted)"),
    "one rerun too few": (
        DEFAULT, "Budget.exhausted", "self.used", "self.used + 1", "not RerunNotScheduled (budget_exhausted)"),
    "the twelfth rerun is left out": (
        DEFAULT, "Budget.exhausted", "self.limit", "min(self.limit, 11)", "call for RerunScheduled"),
    "waits outgrow the cap": (
        DEFAULT, "Policy.wait_before", "self.max_wait)", "self.max_wait and self.max_wait * 2)", "due_at should be"),
    "jitter lengthens the wait": (
        DEFAULT, "Budget.next_rerun", "1 - policy.jitter", "1 + policy.jitter", "due_at should be"),
    "Retry-After has no cap": (
        DEFAULT, "_heed", "failed_at + cap", "failed_at + cap * 1.5", "due_at should be"),
    "a range of statuses lacks its last": (
        DEFAULT, "Errors._has_status", "status <= int", "status < int", "(not_retryable)"),
    "a rerun on a switched-off flow": (
        DEFAULT, "find_hold", "not flow.switched_on", "False", "should have been held (flow_switched_off)"),
    "a manual rerun waits for the switch": (
        DEFAULT, "find_hold", "not in RUN_WHILE_OFF", "is not None", "held without cause"),
    "work goes on during a pause": (
        DEFAULT, "find_hold", "work.ledger().paused", "False", "should have been held (paused)"),
    "work goes on while its flow is paused": (
        DEFAULT, "find_hold", "if flow.pause:", "if False:", "should have been held (flow_paused)"),
    "a pause of the flow costs slots": (
        ZOHO, "Case.after_failure", "not self.flow.was_paused_since(budget.first_failure_at or missed)", "True",
        "not SlotDropped (slot_missed)"),
    "a hold is recorded at each poll": (
        DEFAULT, "note_hold", "pending.hold is not hold.reason", "True", "recorded twice"),
    "a hold is never recorded": (
        DEFAULT, "note_hold", "pending.hold is not hold.reason", "False", "no true cause on record"),
    "a lost attempt gets no decision": (
        DEFAULT, "lose", "record_decisions(work, execution, flow)", "pass", "A decision is missing"),
    "a claim does not check the flow again": (
        DEFAULT, "is_ready", "record_decisions(work, execution, flow)", "pass", "A decision is missing"),
    "a stale worker is not fenced off": (
        DEFAULT, "report", "claim != execution.claim", "not execution.claim", "late report"),
    "a cancelled attempt goes on": (
        DEFAULT, "_advance", "(execution.closing and", "(False and", "cancelled"),
    "a recovery spends a rerun": (
        DEFAULT, "Spent.spend", "self.recoveries += 1", "self.recoveries += 1; self.spend_slot(failure)",
        "RerunScheduled (retryable_error)"),
    "recoveries have no limit": (
        DEFAULT, "Case._recovery_objects", "used >= recovery.limit", "False", "(recoveries_exhausted)"),
    "a deleted flow is rerun": (
        DEFAULT, "Case._flow_objects", "self.flow.deleted", "False", "(flow_deleted)"),
    "a new policy leaves pending reruns alone": (
        DEFAULT, "_stands", "grant.flow_version == flow.current.number and", "", "is missing"),
    "a step's rule retries once too often": (
        DEFAULT, "Case._apply_step_rule", "used >= rule", "used > rule", "RerunNotScheduled (step_rule)"),
    "the loop guard is one visit late": (
        DEFAULT, "Walk._arrive", "visit > self", "visit - 1 > self", "past the loop guard"),
    "a rerun repeats a loop's finished items": (
        DEFAULT, "_attempt_started", "grant.restart is not Restart.FAILED_STEP", "True",
        "first unfinished item"),
    "a purge in the middle of an attempt": (
        DEFAULT, "purge", "holder.mid_attempt", "False", "middle of an attempt"),
    "a sentence has a gap": (
        DEFAULT, "how_it_failed", "answered {status}", "answered {None}", "no whole sentence"),
    "a rerun is planned past the deadline": (
        DEFAULT, "is_too_late", 'timing["due_at"] > timing["deadline"]', "False", "(deadline_passed)"),
    "an overdue rerun begins past the deadline": (
        DEFAULT, "_stands", "now <= grant.deadline", "True", "(deadline_passed)"),
    "the deadline counts from the last failure": (
        DEFAULT, "Spent.note_grant", "count.first_failure_at or failure.at", "failure.at",
        "deadline should be"),
    "a loop's items share one budget": (
        DEFAULT, "Spent.on_item", " and item <= count.item", "", "RerunScheduled (retryable_error)"),
    "a step's rule ignores Retry-After": (
        DEFAULT, "next_retry", "if heeds_retry_after", "if False", "due_at should be"),
    "a failure that is not retryable is rerun": (
        DEFAULT, "Case._policy_objects", " or not failure.retryable", "", "(not_retryable)"),
    "slots count from the last failure": (
        ZOHO, "Budget.next_rerun", "= self.first_failure_at or failure.at", "= failure.at", "due_at should be"),
    "missed slots are made up": (
        ZOHO, "Budget.missed_slot", "slot <= self._failure.at", "False", "SlotDropped (slot_missed)"),
    "a slot outlives a switch-off": (
        ZOHO, "FlowState.was_off_at", "off <= moment < on", "False", "(flow_switched_off)"),
    "a manual rerun inside the window": (
        ZOHO, "window_is_open", "now <=", "now >", "auto_window_open"),
    "a new trigger goes unnoticed": (
        ZOHO, "manual_refusal", "not policy.manual.after_trigger_change", "False", "(trigger_changed)"),
    "a new order of steps is no edit": (
        ZOHO, "Definition.edits_since", "list(self.places) != list(before.places)",
        "set(self.places) != set(before.places)", "another kind"),
    "manual reruns spend nothing": (
        PABBLY, "Budget.__init__", "if policy.manual.spends_budget", "if False", "RerunScheduled"),
    "a sixth manual rerun": (
        PABBLY, "manual_refusal", "used >= limit", "used > limit", "(manual_limit)"),
    "a spent budget leaves the flow on": (
        MAKE, "record_decisions", "if decision.switches_off", "if False", "called for FlowSwitchedOff"),
    "a fourth rerun at once": (
        MAKE, "limit_hold", "reruns >= limits.reruns", "reruns > limits.reruns", "(parallel_limit)"),
    "steps share one count": (
        FLOWIZE, "Budget._count", 'self._policy.count_per == "step"', "False", "call for RerunScheduled"),
    "the error handler is never started": (
        FLOWIZE, "record_decisions", "if handler and decision", "if False and decision", "called for ExecutionStarted"),
    "a rerun uses a checkpoint meant for recovery": (
        ADEPTIA, "Progress.last_checkpoint", " and for_recovery", "", "(no_checkpoint)"),
    "the breaker opens late": (
        BREAKER, "note_failure", "state.failures >=", "state.failures >", "called for BreakerOpened"),
    "the breaker never lets a probe through": (
        BREAKER, "_breaker_hold", "flow.breaker_open and any(", "flow.breaker_open or any(", "cause"),
    # Repairs
    "a rerun restarts where the policy said at its grant": (
        DEFAULT, "attempt_started", "grant.flow_version != flow.current.number or ", "", "Step "),
    "from_step is ignored once it is granted": (
        DEFAULT, "start_of", "False, pending.from_step,", "False, None,", "Step |a step still to run"),
    "a plan names no repeats": (
        DEFAULT, "_course", "if step in succeeded and", "if False and", "repeats should be"),
    "a plan forgets what earlier attempts did": (
        ZOHO, "Progress.succeeded", "self.dropped.items()", "()", "repeats should be"),
    "a plan has a filtered step as certain": (
        DEFAULT, "conditional_steps", "or step.filtered ", "", "the plan had it as certain"),
    "a refused rerun is corrected all the same": (
        DEFAULT, "rerun", "isinstance(answer, e.RerunScheduled)", "True", "Nothing called for this|no attempt about"),
    "a granted correction is lost": (
        DEFAULT, "rerun", "if request.corrects_input", "if False", "called for InputCorrected"),
    "a corrected loop keeps its old items": (
        DEFAULT, "_input_corrected", "it.progress.list_items_again()", "pass", "first unfinished item"),
    "a restart drops a signal, or a result given by hand": (
        ZOHO, "_restarted", "if result.source in LASTING", "if False", "runs should be|recorded result stands"),
    "new keys are the old ones": (
        DEFAULT, "_scheduled", "if event.new_keys", "if False", "old idempotency key"),
    "a replay takes over every result": (
        DEFAULT, "reused_outputs", "replay_start(flow, from_step)", "replay_start(flow, None)._replace(from_step=None)",
        "Nothing called for this OutputGiven"),
    "a live execution is replayed": (
        DEFAULT, "answer_replay", "execution.status in LIVE", "False", "call for ReplayRefused"),
    "a renamed step loses its result": (
        DEFAULT, "_steps_renamed", "it.progress.rename(names)", "pass", "result stands"),
    "a renamed step gets a new budget": (
        DEFAULT, "_steps_renamed", "it.spent.rename(names)", "pass", "RerunScheduled"),
    "a renamed step gets a new key": (
        DEFAULT, "_steps_renamed", "it.keys.renamed(names)", "it.keys", "idempotency key"),
    "a rollback takes no rename back": (
        DEFAULT, "_moves", "back | after.renamed", "after.renamed", "step"),
    "a rerun goes on past a replaced step": (
        DEFAULT, "replacement_hold", "if flow.has_lost_steps", "if False", "RerunHeld (step_replaced)"),
    "a hold for a replaced step is never lifted": (
        DEFAULT, "replacement_hold", "bool(added) == (pending.hold", "not added or (pending.hold", "RerunReleased"),
    "a grant outlives a deploy that replaces its steps": (
        DEFAULT, "objection_to_grant", "resumes and not", "False and not", "(flow_changed)"),
    # Waits
    "a late signal counts": (
        DEFAULT, "signal_event", "signal.sent_at <= until", "True", "not SignalTaken"),
    "a signal in time is lost to a late worker": (
        DEFAULT, "signal_event", "signal.sent_at <= until", "now <= until", "calls for SignalTaken"),
    "an early signal is not looked for": (
        DEFAULT, "signal_event", "if signal and", "if wait and signal and", "calls for SignalTaken"),
    "a signal does not wake its wait": (
        DEFAULT, "_signal_received", "if it.wait and", "if False and", "is not what was decided"),
    "a repeated signal is kept": (
        DEFAULT, "is_repeat", "execution.signals is not None", "False", "repeated key"),
    "a wait that timed out has an output": (
        DEFAULT, "Walk._has_result", '!= "timeout"', "is not None", "without the output"),
    "a computed delay does not wait": (
        DEFAULT, "_record_computed", "move, until)", "move, work.now)", "DelayStarted"),
    "Finish goes on to the next step": (
        DEFAULT, "Walk.walk_on", "result.goto == END", "False", "out of turn"),
    "an expression's filter is ignored": (
        DEFAULT, "_outcome", "if step.when and", "if False and", "did not heed its filter"),
    "an expression's loop lacks an item": (
        DEFAULT, "_listed", "data.search(for_each)", "data.search(for_each)[1:]", "other items"),
    # Items
    "one item too many is under way": (
        DEFAULT, "Loop.window", "len(self.open) <", "len(self.open) <=", "under way, not"),
    "a rerun repeats an item that ended out of order": (
        DEFAULT, "Loop.window", "item not in self.ahead and ", "", "under way, not"),
    "parallel items share one budget": (
        DEFAULT, "_key", "if failure.own_budget", "if False", "should be"),
    "only the item that decided is charged for a rerun": (
        DEFAULT, "_with_others", "if failure.others", "if False", "should be|own rules"),
    "the item with the best hopes decides": (
        DEFAULT, "end_loop", "max(loop.failures", "min(loop.failures", "fewer reruns left"),
    "a cancelled loop opens more items": (
        DEFAULT, "_has_items_under_way", "None and", "None or False and", "cancelled"),
    "a cancel drops the items under way": (
        DEFAULT, "_has_items_under_way", "move.open is not None", "False", "under way"),
    "an item is skipped before its retries": (
        DEFAULT, "_rule_that_goes_on", "if not failure", 'if rule.then == "skip_item" or not failure',
        "own rules were not followed"),
    "a skipped item leaves the execution a success": (
        DEFAULT, "_step_failed", "note_passed_over(it, failure)", "pass", "failure was passed over"),
    "a rule's output does not stand in": (
        DEFAULT, "_record_failure", "if stand_in:", "if False:", "called for OutputStoodIn"),
    "results that came from a stand-in are reused": (
        DEFAULT, "kept", "not in outdated", "not in ()", "should be"),
    # Children
    "one child too many begins": (
        DEFAULT, "start_children", "index < step.parallel", "index <= step.parallel", "one more child"),
    "no child is given its turn": (
        DEFAULT, "give_turns", "if child.pending and", "if False and", "was not given it"),
    "a parent is not told that its children are at rest": (
        DEFAULT, "note_rest", "if wait and", "if False and", "waits on"),
    "a parent succeeds though a child failed": (
        DEFAULT, "await_children", "if unsuccessful:", "if False:", "children without outputs"),
    "a parent's rerun leaves its failed children": (
        DEFAULT, "await_children", "rerun_failed(work, parent, children, call.parallel)", "pass", "was left"),
    "a parent's rerun asks for children that succeeded": (
        DEFAULT, "_is_open", "in _RERUNNABLE", "not in LIVE", "its parent asked to rerun it|children, and says"),
    "a parent reruns all its children at once": (
        DEFAULT, "rerun_failed", "live >= parallel", "False", "one more child"),
    "a parent's automatic rerun counts as a manual one of its children": (
        DEFAULT, "rerun_failed", "_AUTOMATIC if is_automatic", "_AUTOMATIC if False", "the kind of its parent's"),
    "a plan counts children that are closed": (
        DEFAULT, "reach_of", "sum(_may_be_rerun_by_hand(work, child)", "sum(True", "children, and says otherwise"),
    "the children of an undone parent stay open": (
        DEFAULT, "close_for_undoing", "work.record(child, e.ParentUndone())", "pass", "called for ParentUndone"),
    "mending the last child does nothing": (
        DEFAULT, "note_rest", "all_succeeded\n", "False\n", "does not go on"),
    "a cancel does not reach the children": (
        DEFAULT, "cancel", "if child.status in LIVE", "if False", "called for CancelRequested"),
    "a purge does not reach the children": (
        DEFAULT, "copy_holders", "holders += work.related(call.ids)", "pass", "urg"),
    # Undo steps
    "the oldest effect is undone first": (
        DEFAULT, "_effects", "reverse=True", "reverse=False", "standing should be"),
    "a loop's first item is undone first": (
        DEFAULT, "_items_left", "reversed(items)", "items", "before a newer effect"),
    "an item is undone twice": (
        DEFAULT, "_step_undone", ".add(event.item)", ".add(event.item or None)", "no effect standing"),
    "a result given by hand is undone": (
        DEFAULT, "effects_of", "in OWN", 'in (*OWN, "given")', "should be"),
    "a child that failed is undone": (
        DEFAULT, "Result.items", "self.call.unsuccessful", "()", "no effect standing"),
    "a call that was lost is forgotten": (
        DEFAULT, "_attempt_lost", "event.open or [event.item]", "[]", "uncertain should be"),
    "undo_on is ignored": (
        DEFAULT, "undo_facts", "outcome in flow.policy.undo_on", "True", "undo should be left"),
    "undo steps get what is left of the budget": (
        PABBLY, "_scheduled", "Spent(), False", "it.spent, False", "RerunScheduled"),
    "an undone execution counts as a success": (
        DEFAULT, "_undone", "Status.UNDONE", "Status.SUCCEEDED", "should be undone"),
    "a cancel stops undo steps": (
        DEFAULT, "cancel", " or execution.is_undoing", "", "being undone"),
}
# fmt: on


def functions_named(name):
    """Wherever they are in the domain, so that moving a file breaks no fault."""
    owner, _, attribute = name.partition(".")
    for found in pkgutil.walk_packages(domain.__path__, f"{domain.__name__}."):
        thing = getattr(pkgutil.resolve_name(found.name), owner, None)
        if getattr(thing, "__module__", None) == found.name:
            function = getattr(thing, attribute) if attribute else thing
            yield getattr(function, "fget", function)


def plant(monkeypatch, where, old, new):
    sources = {each: textwrap.dedent(inspect.getsource(each)) for each in functions_named(where)}
    fitting = [(function, source) for function, source in sources.items() if source.count(old) == 1]
    assert len(fitting) == 1, f"{where} has changed: plant this fault in its new words"
    [(function, source)] = fitting
    module = compile(source.replace(old, new), where, "exec")
    code = next(each for each in module.co_consts if getattr(each, "co_name", None) == function.__name__)
    monkeypatch.setattr(function, "__code__", code)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_decision_logic_is_caught(monkeypatch, fault):
    policy, where, old, new, said = FAULTS[fault]
    plant(monkeypatch, where, old, new)

    report = verify_policy(policy, shrink=False, exhaustive=False)

    assert not report.ok
    assert any(each in report.problem for each in said.split("|")) and "raised" not in report.problem, str(report)


def test_a_crash_in_the_decision_logic_is_reported_with_the_run_that_led_to_it(monkeypatch):
    plant(monkeypatch, "Budget.exhausted", "self.limit", "self.limit / 0")

    report = verify_policy(DEFAULT, shrink=False, exhaustive=False)

    assert report.problem == "The decision logic raised ZeroDivisionError: division by zero"
    assert report.timeline


def test_an_execution_that_never_comes_to_rest_is_caught(monkeypatch):
    """The pace of a closed breaker is its own affair, so only the end of the run can show this."""
    plant(monkeypatch, "_breaker_hold", "next_at > work.now", "(next_at > work.now or not flow.breaker_open)")

    assert "never comes to rest" in verify_policy(BREAKER, shrink=False, exhaustive=False).problem
