"""A decision as a sentence: what happened, which rule applied, the arithmetic, and what comes next.

Sentences are made from a decision's recorded facts alone. They never quote error text, which must
stay erasable.
"""

from datetime import UTC, datetime, tzinfo

from .events import Decision, ManualRerunRefused, RerunHeld, RerunNotScheduled, RerunScheduled, SlotDropped
from .times import plural, spoken_duration, spoken_moment
from .vocabulary import AttemptKind, Ending, ErrorKind, Reason, Restart, Status

_FAILED_BY = {
    ErrorKind.CONNECTION: "could not connect",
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
    None: "No rerun is scheduled",
}
_HANDLER_PROBLEMS = {
    "missing": "does not exist",
    "deleted": "was deleted",
    "switched_off": "is switched off",
    "circular": "has already had this failure, and handlers cannot chain in a circle",
}
_BY_HAND = "Fix the cause, then rerun it by hand or resolve it."


def explain(decision: Decision, at: datetime, zone: tzinfo = UTC) -> str:
    speaker = _Speaker(decision, at, zone)
    match decision:
        case RerunScheduled():
            return speaker.scheduled(decision)
        case RerunNotScheduled():
            return speaker.not_scheduled(decision)
        case SlotDropped():
            return speaker.dropped(decision)
        case RerunHeld():
            return speaker.held(decision)
    assert isinstance(decision, ManualRerunRefused)
    return f"The manual rerun is refused: {speaker.refusal(decision)}"


def failure_phrase(step: str | None, error: ErrorKind | None, status: int | None) -> str:
    if status is None:
        return f'step "{step}" {_FAILED_BY[error or ErrorKind.UNKNOWN]}'
    return f'step "{step}" answered {status}' + ("" if error is ErrorKind.HTTP else f" ({error})")


class _Speaker:
    def __init__(self, decision: Decision, at: datetime, zone: tzinfo) -> None:
        self._decision, self._at, self._zone = decision, at, zone
        self._count = f"{decision.number} of {decision.limit}"

    def _time(self, moment: datetime | None) -> str:
        return spoken_moment(moment or self._at, self._at, self._zone)

    @property
    def _happened(self) -> str:
        d = self._decision
        if d.ending is Ending.LOST:
            counted = f' (counted as an error of kind "{d.error}")' if d.error else ""
            return f'the worker was lost during step "{d.step}"{counted}'
        passed = " and was passed over" if d.ending is Ending.PASSED_OVER else ""
        return failure_phrase(d.step, d.error, d.status) + passed

    def scheduled(self, d: RerunScheduled) -> str:
        if d.kind is AttemptKind.MANUAL:
            count = self._count if d.limit is not None else d.number
            names = ", ".join(f'"{step}"' for step in d.repeats or ())
            repeats = f" Steps that succeeded and run again, which can make duplicates: {names}." if names else ""
            return f"Manual rerun {count} is granted and {self._restart(d)}.{repeats}"
        if d.kind is AttemptKind.RECOVERY:
            return f"Recovery {self._count} is due now: {self._happened}. It {self._restart(d)} and spends no rerun."
        if d.rule:
            return (
                f"Retry {self._count} is due {self._due(d)}: {self._happened}, which matches the step's own "
                f"rule {d.rule}. It spends none of the policy's reruns."
            )
        scope = " for this step" if d.per_step else ""
        text = f"Rerun {self._count}{scope} is due {self._due(d)}: {self._happened}, which this policy reruns."
        if d.renewed:
            text += " The manual rerun that failed started the schedule afresh."
        if d.manual_spent:
            text += f" The count includes {plural(d.manual_spent, 'manual rerun')}."
        return text + self._adjustments(d)

    def _due(self, d: RerunScheduled) -> str:
        assert d.due_at is not None
        if d.due_at <= self._at:
            return "now"
        since = "the first failure" if d.first_failure_at else "the failure"
        gap = d.due_at - (d.first_failure_at or self._at)
        return f"at {self._time(d.due_at)}, {spoken_duration(gap.total_seconds())} after {since}"

    @staticmethod
    def _adjustments(d: RerunScheduled) -> str:
        planned = spoken_duration(d.wait or 0)
        asked = f" Retry-After asked for {spoken_duration(max(d.retry_after or 0, 0))}"
        jitter = f" The policy's wait is {planned}, less jitter." if d.draw and d.wait else ""
        return {
            None: jitter,
            "used": f"{asked}, which is used in place of the policy's {planned}.",
            "capped": f"{asked}, which is capped at the policy's limit.",
            "met": f"{jitter}{asked}, which this wait already meets.",
            "ignored": f"{jitter} Retry-After was ignored, as this policy says.",
            "unusable": f"{jitter} Retry-After was ignored: it was not a usable time.",
        }[d.retry_after_use]

    @staticmethod
    def _restart(d: RerunScheduled) -> str:
        if d.after:
            return f'resumes after the checkpoint "{d.after}"'
        if d.restart is Restart.FAILED_STEP and d.step:
            return f'resumes at step "{d.step}"'
        return "starts from the first step"

    def not_scheduled(self, d: RerunNotScheduled) -> str:
        if d.reason is Reason.CANCELLED:
            lead = _CALLED_OFF[d.called_off] if d.called_off else "The attempt is stopped"
            return f"{lead}: the execution was cancelled. It can still be rerun by hand."
        cause, way_out = self._cause(d)
        text = f"{_CALLED_OFF[d.called_off]}: {cause}."
        if d.switches_off:
            text += " The policy therefore switches the flow off; switch it on once the cause is fixed."
        if d.handler_execution:
            return f'{text} The error handler "{d.handler}" takes over as execution "{d.handler_execution}".'
        if d.handler_problem:
            text += f' The error handler "{d.handler}" {_HANDLER_PROBLEMS[d.handler_problem]}.'
        return f"{text} {way_out}"

    def _cause(self, d: RerunNotScheduled) -> tuple[str, str]:
        happened, limit = self._happened, d.limit or 0
        match d.reason:
            case Reason.NOT_RETRYABLE:
                return f"{happened}, which this policy does not rerun", _BY_HAND
            case Reason.AUTO_DISABLED:
                return f"{happened}, and this policy has automatic reruns switched off", _BY_HAND
            case Reason.BUDGET_EXHAUSTED:
                scope = " for this step" if d.per_step else ""
                by_hand = f", {d.manual_spent} of them by hand" if d.manual_spent else ""
                return f"{happened}, and the budget{scope} is spent ({self._count} reruns{by_hand})", _BY_HAND
            case Reason.STEP_RULE if d.outcome is Status.PARTIAL:
                return f"{happened}, as its own rule says, so the execution ends partial", _BY_HAND
            case Reason.STEP_RULE:
                tries = f" after {plural(limit, 'retry', 'retries')}" if limit else ""
                return f"{happened}, and its own rule {d.rule} says to stop{tries}", _BY_HAND
            case Reason.FLOW_CHANGED:
                edited = f"the flow's {d.edit} was edited after the last attempt began"
                return (
                    f"{happened}, but {edited} (it is now at version {d.flow_version}), and this policy does "
                    "not rerun across such an edit",
                    "Check that the input still fits, then rerun it by hand or start it anew.",
                )
            case Reason.FLOW_SWITCHED_OFF:
                cause = f"the last slot ({self._count}) came due while the flow was switched off"
                return cause, "Rerun it by hand or resolve it."
            case Reason.FLOW_DELETED:
                return "the flow was deleted", "Its history stays; resolve it to close it."
            case Reason.NO_CHECKPOINT:
                cause = f"{happened}; this policy resumes from a checkpoint, and none was reached"
                return cause, "Start a new execution, and resolve this one."
            case Reason.DATA_PURGED:
                return "the execution's data was purged", "Start a new execution if the work is still needed."
            case Reason.LOOP_GUARD:
                cause = f'step "{d.step}" was reached more than {plural(limit, "time")}, the loop guard\'s limit'
                return cause, "Fix the routing or raise the policy's max_visits, then rerun it by hand."
            case Reason.RECOVERIES_EXHAUSTED:
                cause = f"{happened}, and the recoveries are spent ({self._count})"
                return cause, "The step may be killing its process. Fix that, then rerun it by hand."
        return "the execution was resolved", "Nothing more happens to it."

    def dropped(self, d: SlotDropped) -> str:
        lead = f"Slot {self._count}, at {self._time(d.slot_at)}, is dropped"
        if d.reason is Reason.SLOT_MISSED:
            return f"{lead}: it had passed by the time the last attempt failed, and missed slots are not made up."
        return f"{lead}: the flow was switched off. The next, at {self._time(d.due_at)}, runs if it is on by then."

    def held(self, d: RerunHeld) -> str:
        cause = {
            Reason.FLOW_SWITCHED_OFF: "the flow is switched off. It goes on when the flow is switched on",
            Reason.PAUSED: "workers are paused for the whole ledger. It goes on when they are resumed",
            Reason.SEQUENTIAL: f'the flow runs one execution at a time, in order, and "{d.behind}" is ahead. '
            "It goes on in its turn",
            Reason.PARALLEL_LIMIT: f"the policy lets {d.limit} run at once, and that many are running. "
            "It goes on when a place is free",
            Reason.BREAKER_OPEN: "a run of failures opened the flow's outage breaker. It goes on as a probe, "
            "or at the release pace once an attempt succeeds",
            Reason.CODE_MISSING: "no running worker has the code for its steps. It goes on when one that "
            "does is started",
        }[d.reason]
        return f"The work due at {self._time(d.due_at)} is held: {cause}, and spends nothing meanwhile."

    def refusal(self, d: ManualRerunRefused) -> str:
        anew = "Start a new execution instead."
        kind = "manual reruns" if d.manual_spent == d.number else "reruns of either kind"
        return {
            Reason.ALREADY_SUCCEEDED: f"the execution succeeded, and never runs again. {anew}",
            Reason.STILL_RUNNING: f"the execution is {d.outcome}. Wait for the attempt to end, or cancel it.",
            Reason.DELAY_PENDING: f"the execution is in a delay step until {self._time(d.due_at)}. "
            "Wait for the attempt to end, or cancel it.",
            Reason.CLOSED: f"the execution is closed ({d.outcome.replace('_', ' ')}). {anew}",
            Reason.FLOW_DELETED: "the flow was deleted, so nothing of it runs again.",
            Reason.DATA_PURGED: f"the execution's data was purged. {anew}",
            Reason.AUTO_WINDOW_OPEN: f"an automatic rerun is due at {self._time(d.due_at)}, and this policy "
            "allows no manual one meanwhile. Wait for it, or cancel the execution and then rerun it.",
            Reason.MANUAL_LIMIT: f"this policy's limit on {kind} is reached ({self._count}). {anew}",
            Reason.TRIGGER_CHANGED: f"the flow's trigger is no longer the one that it failed under. {anew}",
            Reason.NO_CHECKPOINT: f"this policy resumes from a checkpoint, and none was reached. {anew}",
        }[d.reason]
