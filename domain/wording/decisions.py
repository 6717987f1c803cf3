"""A decision as a sentence: what happened, which rule applied, the arithmetic, and what comes next.

Sentences are made from a decision's recorded facts alone. They never quote error text, which must
stay erasable.
"""

from datetime import UTC, datetime, tzinfo

from ..enums import AttemptKind, Edit, Ending, ErrorKind, Reason, Restart, Status
from ..events import (
    Decision,
    Planned,
    Refused,
    ReplayGranted,
    RerunHeld,
    RerunNotScheduled,
    RerunReleased,
    RerunScheduled,
    SlotDropped,
)
from ..execution.refusals import REFUSED_WHILE
from ..flow.steps import UNDO
from ..times import MAX_DURATION, plural, spoken_duration, spoken_moment, spoken_span
from .holds import hold_text
from .plans import named, new_children_advice, plan_text, repeats_text, uncertain_text
from .refusals import ANEW, NOT_BY_HAND, refusal_text

_FAILED_BY = {
    ErrorKind.CONNECTION: "hit a connection error",
    ErrorKind.TIMEOUT: "timed out",
    ErrorKind.HTTP: "got an HTTP error",
    ErrorKind.RATE_LIMIT: "hit a rate limit",
    ErrorKind.INTERNAL: "hit an internal error",
    ErrorKind.AGENT: "hit an agent error",
    ErrorKind.DATA: "hit a data error",
    ErrorKind.CONFIG: "hit a configuration error",
    ErrorKind.UNKNOWN: "raised an unclassified error",
}
_CALLED_OFF = {
    AttemptKind.INITIAL: "The queued execution is called off",
    AttemptKind.AUTO: "The pending rerun is called off",
    AttemptKind.MANUAL: "The pending manual rerun is called off",
    AttemptKind.RECOVERY: "The pending recovery is called off",
    AttemptKind.UNDO: "The pending undo is called off",
    None: "No rerun is scheduled",
}
_EDITED = {
    Edit.CONFIG: "config was edited",
    Edit.STRUCTURE: "steps were changed",
    Edit.TRIGGER: "trigger was changed",
    Edit.POLICY: "policy was changed",
}
_HANDLER_PROBLEMS = {
    "missing": "does not exist",
    "deleted": "was deleted",
    "switched_off": "is switched off",
    "unreadable": "cannot be read",
    "circular": "has already had this failure, and handlers cannot chain in a circle",
}
_BY_HAND = "Fix the cause, then rerun it by hand or resolve it."
_UNDO_AGAIN = "Fix the cause and undo it again; or undo them by other means, and resolve it."
_TURN = " It awaits its turn among its siblings."
_NOTHING_RUNS = (Reason.FLOW_DELETED, Reason.DATA_PURGED)
_TOO_LATE = "Check whether the step had its effect, then rerun it by hand or resolve it."


def explain(decision: Decision, at: datetime, zone: tzinfo = UTC) -> str:
    sentences = _Sentences(decision, at, zone)
    match decision:
        case RerunScheduled():
            return sentences.scheduled(decision)
        case RerunNotScheduled():
            return sentences.not_scheduled(decision)
        case SlotDropped():
            return sentences.dropped(decision)
        case RerunHeld():
            return hold_text(decision, sentences.time)
        case RerunReleased():
            return (
                "The rerun is no longer held: since the last edit, no new step takes the place of one that succeeded."
            )
        case ReplayGranted():
            return sentences.replayed(decision)
    assert isinstance(decision, Refused)
    return refusal_text(decision, sentences.time)


def how_it_failed(error: ErrorKind | None, status: int | None) -> str:
    if status is None:
        return _FAILED_BY[error or ErrorKind.UNKNOWN]
    return f"answered {status}" + (f' (an error of kind "{error}")' if error not in (None, ErrorKind.HTTP) else "")


def _asked(d: Decision) -> str:
    seconds = max(d.retry_after or 0, 0)
    endless = seconds > MAX_DURATION.total_seconds()
    return f"Retry-After asked for {'more than ten years' if endless else spoken_duration(seconds)}"


def _first_step(d: Planned) -> str:
    if d.runs and d.from_step in d.runs[1:]:
        return f'step "{d.runs[0]}", which comes before "{d.from_step}" and has no result'
    return f'step "{d.from_step}"'


class _Sentences:
    def __init__(self, decision: Decision, at: datetime, zone: tzinfo) -> None:
        self._decision, self._at, self._zone = decision, at, zone
        self._count = f"{decision.number or 0:,} of {decision.limit or 0:,}"

    def time(self, moment: datetime | None) -> str:
        return spoken_moment(moment or self._at, self._at, self._zone)

    @property
    def _happened(self) -> str:
        d = self._decision
        if d.ending is Ending.LOST:
            counted = f' (counted as an error of kind "{d.error}")' if d.error else ""
            return f'the worker was lost during step "{d.step}"{counted}'
        passed = "the attempt reached its end, but " if d.ending is Ending.PASSED_OVER else ""
        return f'{passed}step "{d.step}" {how_it_failed(d.error, d.status)}'

    def scheduled(self, d: RerunScheduled) -> str:
        if d.kind is AttemptKind.UNDO:
            return f"Undoing is granted, newest effect first. {self._plan(d)}"
        if d.reason is Reason.CHILDREN_MENDED:
            return (
                f'It goes on, and spends nothing: the children of step "{d.step}" have all succeeded. {self._plan(d)}'
            )
        if d.reason is Reason.PARENT_RERUN:
            text = "A rerun is due now: its parent's automatic rerun asked for it. It spends none of its own reruns."
            return f"{text}{_TURN * bool(d.awaits_turn)} {self._plan(d)}"
        if d.kind is AttemptKind.MANUAL:
            return self._granted(d)
        if d.kind is AttemptKind.RECOVERY:
            return f"Recovery {self._count} is due now: {self._happened}. It {self._restart(d)} and spends no rerun."
        scope = " for this step" if d.per_step else "" if d.item is None else f" for item {d.item + 1:,}"
        if d.rule:
            return (
                f"Retry {self._count}{scope} is due {self._due(d)}: {self._happened}, which matches the step's own "
                f"rule {d.rule}. It spends none of the policy's reruns.{self._adjustments(d)}"
            )
        text = f"Rerun {self._count}{scope} is due {self._due(d)}: {self._happened}, which this policy reruns."
        if d.after:
            text += f" It {self._restart(d)}."
        if d.renewed:
            text += " A manual rerun that fails starts the schedule afresh, so this counts as the first failure."
        if d.manual_spent:
            text += f" The count includes {plural(d.manual_spent, 'manual rerun')}."
        return text + self._adjustments(d)

    def _granted(self, d: RerunScheduled) -> str:
        text = f"Manual rerun {d.number if d.limit is None else self._count} is granted{self._begins(d)}."
        if d.replaces:
            text += f" It replaces the automatic one due at {self.time(d.replaces)}."
        text += " Its parent's rerun asked for it, which counts as manual." if d.by_parent else ""
        text += _TURN if d.awaits_turn else ""
        text += " Its steps get new idempotency keys." if d.new_keys else ""
        if d.logic < 2:
            return f"{text} {repeats_text(d.repeats)}" if d.repeats else text
        text += f" {self._plan(d)}"
        text += f" It reruns {plural(d.children, 'child', 'children')}." if d.children else ""
        return f"{text} {new_children_advice(d.out_of_reach)}" if d.out_of_reach else text

    def _begins(self, d: RerunScheduled) -> str:
        if d.undoing:
            return " and goes on undoing" if d.runs else " and ends the undoing"
        if d.logic >= 2 and not d.runs:
            return ""
        return f" and {self._restart(d)}"

    def replayed(self, d: ReplayGranted) -> str:
        new = f'execution "{d.replay}"' if d.replay else "a new execution"
        begins = _first_step(d) if d.from_step else "the first step"
        return f"A replay is granted, as {new}, from {begins} and with new idempotency keys. {self._plan(d)}"

    def _plan(self, d: Planned) -> str:
        later = f" It is due at {self.time(d.due_at)}." if d.due_at and d.due_at > self._at else ""
        later += uncertain_text(d.uncertain)
        corrected = "Its input is corrected. " if d.corrects_input else ""
        return corrected + plan_text(d.runs, d.reused, d.given, d.repeats, d.conditional, d.removed, d.added) + later

    def _due(self, d: RerunScheduled) -> str:
        assert d.due_at is not None
        if d.due_at <= self._at:
            return "now"
        since = "the first failure" if d.first_failure_at else "the failure"
        opening = ", when the policy's hours next begin" if d.outside_hours else ""
        if d.makes_up:
            slot = f"to make up its slot at {self.time(d.makes_up)}, since the flow has been paused"
            return f"at {self.time(d.due_at)}, {spoken_span(d.due_at - self._at)} after the failure{opening}, {slot}"
        gap = spoken_span(d.due_at - (d.first_failure_at or self._at))
        return f"at {self.time(d.due_at)}, {gap} after {since}{opening}"

    @staticmethod
    def _adjustments(d: RerunScheduled) -> str:
        planned, asked = spoken_duration(d.wait or 0), f" {_asked(d)}"
        jitter = f" Jitter shortened the policy's wait of {planned}." if d.draw and d.wait else ""
        ignored = "the rule has its own wait" if d.rule else "this policy keeps to its own waits"
        return {
            None: jitter,
            "used": f"{asked}, which is used in place of the {'rule' if d.rule else 'policy'}'s {planned}.",
            "capped": f"{asked}, which is capped at the longest that this policy accepts.",
            "met": f"{jitter}{asked}, which this wait already meets.",
            "ignored": f"{jitter} Retry-After was ignored: {ignored}.",
            "unusable": f"{jitter} Retry-After was ignored: it was not a usable time.",
        }[d.retry_after_use]

    @staticmethod
    def _restart(d: RerunScheduled) -> str:
        if d.from_step:
            return f"starts from {_first_step(d)}"
        if d.after:
            return f'resumes after the checkpoint "{d.after}"'
        if d.restart is Restart.FAILED_STEP and d.step:
            return f'resumes at step "{d.runs[0] if d.runs else d.step}"'
        return "starts from the first step"

    def not_scheduled(self, d: RerunNotScheduled) -> str:
        cause, way_out = self._cause(d)
        stopped = d.reason is Reason.CANCELLED and d.called_off is None
        text = f"{'The attempt is stopped' if stopped else _CALLED_OFF[d.called_off]}: {cause}."
        if d.switches_off:
            text += " The policy therefore switches the flow off; switch it on once the cause is fixed."
        if d.undo == "follows":
            return f"{text} So the effects of {named(d.standing)} are undone.{uncertain_text(d.uncertain)}"
        if d.standing:
            text += (
                f" The effects of {named(d.standing)} still stand{', until a person undoes them' * (d.undo == 'left')}."
            )
        text += uncertain_text(d.uncertain)
        if d.handler_execution:
            return f'{text} The error handler "{d.handler}" takes over as execution "{d.handler_execution}".'
        if d.handler_problem:
            text += f' The error handler "{d.handler}" {_HANDLER_PROBLEMS[d.handler_problem]}.'
        if d.out_of_reach and not d.manual_refusal and d.outcome not in REFUSED_WHILE:
            way_out = new_children_advice(d.out_of_reach)
        if d.manual_refusal not in (None, d.reason):
            then = "" if d.manual_refusal is Reason.FLOW_DELETED else f" {ANEW}"
            way_out = f"It cannot be rerun by hand: {NOT_BY_HAND[d.manual_refusal]}.{then}"
        if d.undo == "stopped" and (d.step or "").startswith(UNDO) and d.outcome is Status.FAILED:
            way_out = "Undo them by other means." if d.manual_refusal in _NOTHING_RUNS else _UNDO_AGAIN
        return f"{text} {way_out}"

    def _cause(self, d: RerunNotScheduled) -> tuple[str, str]:
        happened, limit = self._happened, d.limit or 0
        policy = "the new policy" if d.called_off else "this policy"
        match d.reason:
            case Reason.NOT_RETRYABLE if d.retryable is False and d.out_of_reach:
                return f"{happened} in a child", _BY_HAND
            case Reason.NOT_RETRYABLE if d.retryable is False:
                return f"{happened}, and the step said that this failure must not be rerun", _BY_HAND
            case Reason.NOT_RETRYABLE:
                return f"{happened}, which {policy} does not rerun", _BY_HAND
            case Reason.AUTO_DISABLED:
                return f"{happened}, and {policy} has no automatic reruns", _BY_HAND
            case Reason.BUDGET_EXHAUSTED:
                return f"{happened}, and {self._spent(d, policy)}", _BY_HAND
            case Reason.DEADLINE_PASSED:
                return f"{happened}, and {self._too_late(d)}", _TOO_LATE
            case Reason.STEP_RULE if d.outcome is Status.PARTIAL:
                return f"{happened} and was passed over by its own rule, so the execution ends partial", _BY_HAND
            case Reason.STEP_RULE:
                tries = f" after {plural(limit, 'retry', 'retries')}" if limit else ""
                return f"{happened}, and its own rule {d.rule} says to stop{tries}", _BY_HAND
            case Reason.FLOW_CHANGED if d.called_off in (AttemptKind.MANUAL, AttemptKind.INITIAL):
                cause = "the flow's steps were changed after it was granted, so that its plan no longer holds"
                return cause, "Read the new plan, then rerun it by hand or resolve it."
            case Reason.NO_CHECKPOINT if d.called_off is AttemptKind.MANUAL:
                return NOT_BY_HAND[d.reason], "Rerun it by hand from a step that you choose, or resolve it."
            case Reason.FLOW_CHANGED:
                return (
                    f"{happened}, and the flow's {_EDITED[d.edit or Edit.CONFIG]} after that attempt began (it is "
                    f"now at version {d.flow_version}). This policy does not rerun across such an edit",
                    "Check that the input still fits, then rerun it by hand or resolve it.",
                )
            case Reason.FLOW_SWITCHED_OFF:
                cause = f"the last slot ({self._count}) came due while the flow was switched off"
                return cause, "Rerun it by hand or resolve it."
            case Reason.FLOW_DELETED:
                return NOT_BY_HAND[d.reason], "Its history stays; resolve the execution to close it."
            case Reason.NO_CHECKPOINT:
                way_out = ANEW if d.manual_refusal else _BY_HAND  # Recoveries may restart elsewhere than reruns.
                return f"{happened}; {NOT_BY_HAND[d.reason]}", way_out
            case Reason.DATA_PURGED:
                return NOT_BY_HAND[d.reason], ANEW
            case Reason.LOOP_GUARD:
                cause = f'step "{d.step}" was reached more than {plural(limit, "time")}, the loop guard\'s limit'
                return cause, "Fix the routing or raise the policy's max_visits, then rerun it by hand."
            case Reason.RECOVERIES_EXHAUSTED if not limit:
                return f"{happened}, and {policy} allows no recovery", "Rerun it by hand or resolve it."
            case Reason.RECOVERIES_EXHAUSTED:
                cause = f"{happened}, and {policy}'s budget of {plural(limit, 'recovery', 'recoveries')} is spent"
                return cause, "Check whether the step kills its process, then rerun it by hand."
            case Reason.DEBOUNCED:
                return "a later start with the same debounce key took its place", "That one runs instead."
            case Reason.CANCELLED:
                return "the execution was cancelled", "It can still be rerun by hand."
        return "the execution was resolved", "Nothing more happens to it."

    def _too_late(self, d: RerunNotScheduled) -> str:
        deadline = f"the policy's deadline (give_up_after), {self.time(d.deadline)}"
        if d.deadline and d.deadline < self._at:
            return f"{deadline}, has passed"
        asked = f" ({_asked(d)})" if d.retry_after_use in ("used", "capped") else ""
        asked += ", when the policy's hours next begin," if d.outside_hours else ""
        return f"a rerun at {self.time(d.slot_at)}{asked} would come after {deadline}"

    @staticmethod
    def _spent(d: RerunNotScheduled, policy: str) -> str:
        scope = " per step" if d.per_step else "" if d.item is None else " per item"
        budget = plural(d.limit or 0, "slot" if d.first_failure_at else "rerun") + scope
        by_hand = f", counting {plural(d.manual_spent, 'manual rerun')}" if d.manual_spent else ""
        return f"{policy}'s budget of {budget} is spent{by_hand}"

    def dropped(self, d: SlotDropped) -> str:
        lead = f"Slot {self._count}, at {self.time(d.slot_at)}, is dropped"
        if d.reason is Reason.SLOT_MISSED:
            return f"{lead}: it had passed by the time the last attempt failed, and missed slots are not made up."
        return f"{lead}: the flow was switched off. The next, at {self.time(d.due_at)}, needs the flow to be on."
