"""Why due work is held, and until when."""

from collections.abc import Callable
from datetime import datetime

from ..enums import AttemptKind, Reason, Status
from ..events import RerunHeld
from ..times import plural, spoken_duration
from .plans import replaced_text

_HELD = {
    AttemptKind.INITIAL: "The first attempt",
    AttemptKind.AUTO: "The rerun",
    AttemptKind.MANUAL: "The manual rerun",
    AttemptKind.RECOVERY: "The recovery",
    AttemptKind.UNDO: "The undo",
    None: "The rest of the attempt",
}


def hold_text(d: RerunHeld, time: Callable[[datetime | None], str]) -> str:
    cause, until = _hold(d, time)
    spends = "" if d.kind in (AttemptKind.INITIAL, None) else " No budget is spent meanwhile."
    return f"{_HELD[d.kind]}, due at {time(d.due_at)}, is held: {cause}. It goes on {until}.{spends}"


def _with(share: str | None) -> str:
    if share is None:
        return ""
    label, _, value = share.partition("=")
    return f" with {share}" if value else f" without the label {label}"


def _hold(d: RerunHeld, time: Callable[[datetime | None], str]) -> tuple[str, str]:
    match d.reason:
        case Reason.FLOW_SWITCHED_OFF:
            return "the flow is switched off", "when the flow is switched on"
        case Reason.PAUSED:
            return "workers are paused for the whole ledger", "when they are resumed"
        case Reason.FLOW_PAUSED:
            return "the flow is paused", "when the flow is resumed"
        case Reason.SEQUENTIAL:
            cause = f'the flow runs one execution{_with(d.share)} at a time, in order, and "{d.behind}" is ahead'
            if d.behind_status is Status.FAILED:
                return f"{cause} and has failed", "in its turn, once a person has rerun or resolved that one"
            return cause, "in its turn"
        case Reason.PARALLEL_LIMIT:
            limit = plural(d.limit or 0, "rerun" if d.counts == "reruns" else "attempt")
            scope = (f'group "{d.group}"' if d.group else "the flow") + _with(d.share)
            return f"{scope} is at its limit of {limit} running at once", "when a place is free"
        case Reason.RATE_LIMIT:
            rate = f"{plural(d.limit or 0, 'attempt')} in {spoken_duration(d.per or 0)}"
            return f"the flow{_with(d.share)} is at its rate of {rate}", f"in its turn, no sooner than {time(d.until)}"
        case Reason.OUTSIDE_HOURS:
            return "it is outside the policy's hours for automatic reruns", f"when they begin, at {time(d.until)}"
        case Reason.BREAKER_OPEN:
            cause = "a run of failures opened the flow's outage breaker"
            return cause, "as a probe, or at the release pace once an execution has succeeded"
        case Reason.STEP_REPLACED:
            cause = f"{replaced_text(d.removed, d.added)}, which may be the same effect under another name"
            return cause, "once was= gives a renamed step's former name, or when a person reruns it"
        case Reason.KEY_MISSING:
            return "the ledger is encrypted, and no running worker has its keys", "when a worker with them starts"
        case Reason.STEPS_HUNG:
            cause = "steps of the flow that passed their timeout have not returned, and a thread cannot be stopped"
            return cause, "when one of them returns, or on another worker"
    return "no running worker has the code for its steps", "when a worker with that code starts"
