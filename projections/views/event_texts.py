"""Each event as a sentence, made from its recorded facts alone."""

from datetime import UTC, datetime, tzinfo

from ...domain import events as e
from ...domain.enums import Ending
from ...domain.times import plural, short_duration, spoken_duration, spoken_moment
from ...domain.wording.decisions import explain, how_it_failed
from ...domain.wording.plans import named, uncertain_text

_STOPPED = {
    Ending.CANCELLED: 'stopped before step "{}", as it was cancelled',
    Ending.LOOP_GUARD: 'stopped at step "{}" by the loop guard',
    Ending.PASSED_OVER: 'reached the end, having passed over step "{}"',
}
_SAVED = {None: "", "rerun": " A checkpoint is saved.", "recovery": " A checkpoint is saved, for recoveries only."}
_REPORTED = {"filtered": "filtered out", "listed": "having listed its items", "items": "having ended some items"}
_ACTS: dict[e.Act, str] = {
    "cancel": "A cancel",
    "resolve": "Resolving it",
    "purge": "A purge",
    "signal": "A signal",
    "set_label": "A change of a label",
    "save_flow": "Saving the flow",
    "set_policy": "A change of the policy",
    "confirm_retention": "A confirmation of the retention",
    "switch_off": "Switching the flow off",
    "switch_on": "Switching the flow on",
    "pause_flow": "Pausing the flow",
    "resume_flow": "Resuming the flow",
    "purge_flow": "A purge of the flow's config",
}
_PLAIN: dict[type[e.Event], str] = {
    e.ExecutionSucceeded: "The execution succeeded.",
    e.UndoRequested: "An undo was requested.",
    e.ChildrenMended: "The last of its children that failed has succeeded.",
    e.ChildrenEnded: "Its children have all come to rest.",
    e.TurnCame: "Its turn among its siblings has come.",
    e.ParentUndone: "An execution above it is being undone, so it can no longer be rerun.",
    e.InputCorrected: "The input was corrected.",
    e.ExecutionResolved: "The execution was resolved.",
    e.ExecutionSetAside: "It was set aside, since an event of it or of its flow cannot be read: `rerun-ledger verify` "
    "names the event. It goes on by itself after an upgrade or a restore, and can be cancelled or purged.",
    e.ExecutionTakenBack: "It can be read again, and is no longer set aside.",
    e.ExecutionPreserved: "It was put under a legal hold: no purge or retention erases its data until it is released.",
    e.ExecutionReleased: "Its legal hold was released.",
    e.FlowCreated: "The flow was created.",
    e.FlowSwitchedOn: "The flow was switched on.",
    e.FlowPaused: "The flow was paused.",
    e.FlowResumed: "The flow was resumed.",
    e.FlowDeleted: "The flow was deleted.",
    e.FlowEncrypted: "Its payloads are encrypted from here on.",
    e.WorkersPaused: "Workers were paused for the whole ledger.",
    e.WorkersResumed: "Workers were resumed.",
}


def describe(event: e.Event, at: datetime, zone: tzinfo = UTC) -> str:
    match event:
        case e.Decision():
            return explain(event, at, zone)
        case e.StepEvent():
            return _describe_step(event, at, zone)
        case e.AttemptEvent():
            return f"Attempt {event.attempt} {_describe_attempt(event)}."
        case e.ExecutionStarted():
            handles = f', to handle the failure of "{event.handles}"' if event.handles else ""
            replays = f', as a replay of "{event.replays}"' if event.replays else ""
            child = (
                f', as a child of "{event.parent}"{", and awaits its turn" if event.awaits_turn else ""}'
                if event.parent
                else ""
            )
            later = f" It is due at {spoken_moment(event.due_at, at, zone)}." if event.due_at else ""
            return f'The execution was accepted for flow "{event.flow}"{handles}{replays}{child}.{later}'
        case e.ActRefused():
            return f"{_ACTS[event.act]} was refused: {event.cause}"
        case e.EditNoted():
            return f"Version {event.flow_version} of the flow has a note."
        case e.Exported():
            what = f"The {event.sheet} were exported as CSV" if event.sheet else "The log was exported"
            return f"{what}, {'with' if event.with_payloads else 'without'} payloads."
        case e.ArchivingStarted():
            return f"Archiving began, of what was closed at least {short_duration(event.older_than)} ago."
        case e.KeyAdded():
            return f"The key {event.key} came into use."
        case e.EncryptionRequested():
            return f"Encrypting every payload with the key {event.key} was requested."
        case e.PayloadsEncrypted():
            retired = f" No longer needed: {', '.join(event.retired)}." if event.retired else ""
            return f"Every payload is encrypted; the key {event.key} was given to {event.payloads:,}.{retired}"
        case e.CancelRequested() if event.replaced_by:
            return f'The later start "{event.replaced_by}" took its place.'
        case e.CancelRequested():
            return "Its parent was cancelled." if event.by_parent else "A cancellation was requested."
        case e.ExecutionUndone():
            return f"Its undo steps have all run.{uncertain_text(event.uncertain)}"
        case e.SignalReceived():
            return f'The signal "{event.name}" was received.'
        case e.SignalsUnused():
            return (
                f"It ends with a signal that no step took: {named(list(event.names))}. Check what the sender expects."
            )
        case e.ManualRerunRequested() if event.by_parent:
            return "Its parent's rerun asked for a rerun of it."
        case e.RunRequested():
            return _describe_request(event)
        case e.OutputGiven():
            source = "taken over from the execution that it replays" if event.reused else "given by hand"
            return f'The result of step "{event.step}" was {source}.'
        case e.StepsRenamed():
            names = ", ".join(f'"{old}" is now "{new}"' for old, new in event.names.items())
            return f"Renamed steps keep their results and idempotency keys: {names}."
        case e.LabelSet():
            return f'The label "{event.name}" was ' + (f'set to "{event.value}".' if event.value else "removed.")
        case e.SharesChanged():
            shares = " and ".join(dict.fromkeys(each for each in (event.share, event.rate_share) if each))
            return f"The policy's limits now count it {f'under {shares}' if shares else 'with the whole flow'}."
        case e.ExecutionPurged():
            return f"Its input, outputs, error text and notes were erased{_purge_cause(event)}."
        case e.RetentionDeferred():
            return (
                f"The new retention would erase {plural(event.executions, 'execution')} at once. They are kept until "
                f"{spoken_moment(event.until, at, zone)}, unless a person confirms their number. To keep them, set a "
                "longer retention."
            )
        case e.RetentionConfirmed():
            return f"Erasing the {plural(event.executions, 'execution')} past the retention was confirmed."
        case e.DefaultPolicySet():
            return "The ledger's default policy was " + (f'set to "{event.policy.name}".' if event.policy else "unset.")
        case e.FlowEdited() if event.source == "default":
            return f"The flow follows a change of the ledger's default policy, and is at version {event.flow_version}."
        case e.FlowEdited():
            edits = ", ".join(event.edits) or "no change to what is in force"
            return f"The flow was edited ({edits}) and is at version {event.flow_version}."
        case e.FlowSwitchedOff():
            cause = f', since "{event.execution}" spent its budget of reruns' if event.execution else ""
            return f"The flow was switched off{cause}."
        case e.FlowPurged():
            return f"The config of the flow's versions up to {event.flow_version} was erased."
        case e.BreakerOpened():
            return f"The outage breaker opened after {plural(event.failures, 'retryable failure')} in a row."
        case e.BreakerClosed():
            cause = f'"{event.execution}" succeeded' if event.execution else "the policy no longer has one"
            return f"The outage breaker closed, since {cause}."
    return _PLAIN[type(event)]


def _purge_cause(event: e.ExecutionPurged) -> str:
    along = f', along with those of "{event.along_with}"' if event.along_with else ""
    if event.reason == "retention":
        return f"{along}, since the retention of {spoken_duration(event.retention or 0)} had passed"
    return f"{along}, on request" if event.reason else ""


def _describe_request(event: e.RunRequested) -> str:
    is_rerun = isinstance(event, e.ManualRerunRequested)
    brings = ["a corrected input"] if event.corrects_input else []
    if isinstance(event, e.ManualRerunRequested):
        brings += [f"results for {named(event.outputs)}"] if event.outputs else []
        brings += ["new idempotency keys"] if event.new_keys else []
    begins = f' from step "{event.from_step}"' if event.from_step else ""
    with_them = f", with {', '.join(brings)}" if brings else ""
    return f"A {'manual rerun' if is_rerun else 'replay'}{begins} was requested{with_them}."


def _describe_attempt(event: e.AttemptEvent) -> str:
    match event:
        case e.AttemptStarted():
            reuses = f", reusing {plural(event.reuses, 'recorded result')}" if event.reuses else ""
            return f"({event.kind}) started on version {event.flow_version}{reuses}"
        case e.AttemptHandedBack():
            return f'was handed back at step "{event.step}", for a worker to go on with; nothing is spent'
        case e.AttemptLost():
            return f'was lost at step "{event.step}": the lease of {event.worker} ran out'
        case e.AttemptStopped():
            return _STOPPED[event.ending].format(event.step)
        case e.InputCompleted():
            return "recorded the defaults that the input's type made up"
    return "resumed"


def _describe_step(event: e.StepEvent, at: datetime, zone: tzinfo) -> str:
    places = [f"visit {event.visit}"] if event.visit > 1 else []
    places += [] if event.item is None else [f"item {event.item + 1}"]
    where = f" ({', '.join(places)})" if places else ""
    step = f'Step "{event.step}"{where}'
    match event:
        case e.StepSucceeded():
            routed = f' and routed to "{event.goto}"' if event.goto else ""
            routed += " and finished the flow" if event.finishes else ""
            routed += " in the background; its result is not stored" if event.background else ""
            return f"{step} succeeded{routed}." + _SAVED[event.checkpoint]
        case e.LoopFailed():
            passed = "; its rule says to continue" if event.passed_over else ""
            return f"{step} stands for the loop's {plural(event.failed, 'failed item')}{passed}."
        case e.OutputStoodIn():
            return f"{step} has a stand-in for its output."
        case e.WaitStarted():
            until = f" until {spoken_moment(event.until, at, zone)}" if event.until else ""
            return f"{step} waits for its {'children' if event.children else 'signal'}{until}."
        case e.SignalTaken():
            return f"{step} took its signal." + _SAVED[event.checkpoint]
        case e.WaitTimedOut():
            return f'{step} got no signal in time, and routed to "{event.goto}".'
        case e.ChildrenStarted():
            at_once = f", {event.parallel:,} at a time" if event.parallel < event.children else ""
            return f'{step} started {plural(event.children, "child", "children")} of flow "{event.flow}"{at_once}.'
        case e.ChildrenJoined():
            unsure = uncertain_text([event.step] if event.uncertain else ())
            return f"{step} has no child under way any more, so that undoing can begin.{unsure}"
        case e.StepUndone():
            return f"{step} was undone."
        case e.StepFailed():
            passed = (
                "; its rule says to continue" if event.passed_over else "; its rule skips it" if event.skipped else ""
            )
            return f"{step} {how_it_failed(event.error, event.status)}{passed}."
        case e.StepSkipped():
            cause = f'it needs "{event.needs}", which has no output' if event.needs else "its filter said no"
            return f"{step} was skipped: {cause}."
        case e.LoopStarted():
            again = ", listed again after the correction" if event.again else ""
            return f"{step} has {plural(event.items, 'item')}{again}."
        case e.DelayStarted():
            return f"{step} waits until {spoken_moment(event.until, at, zone)}."
    assert isinstance(event, e.LateReportNoted)
    outcome = _REPORTED.get(event.outcome, event.outcome)
    return f"{step} was reported as {outcome} by a worker that no longer held attempt {event.attempt}; ignored."
