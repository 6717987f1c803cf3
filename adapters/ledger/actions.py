"""What a person does to one execution."""

from ...domain.errors import InvalidArgument, NotAllowed, OutsideScope
from ...domain.events import Act
from ...domain.names import checked_labels
from ...domain.values.payloads import encode
from ...scheduler.commands.executions import (
    ALREADY_DONE,
    OUTSIDE_SCOPE,
    Cancel,
    Refusable,
    Request,
    RequestOfOne,
    Resolve,
    SetLabel,
    SetPreserved,
)
from .core import Core

MAX_NOTE_LENGTH = 10_000


def cancel(core: Core, id: str, by: str | None = None, note: str | None = None) -> bool:
    """Stops a live execution before its next step. A step under way finishes, and is recorded.

    False if it had been cancelled already, so that nothing was recorded.
    """
    return request_of_one(core, id, "cancel", Cancel(noted := note_payload(note)), by, noted)


def resolve(core: Core, id: str, by: str | None = None, note: str | None = None) -> bool:
    """Closes a failed, partial or scheduled execution for good. False if it had been resolved already."""
    return request_of_one(core, id, "resolve", Resolve(noted := note_payload(note)), by, noted)


def set_label(
    core: Core, id: str, name: str, value: str | None, by: str | None = None, note: str | None = None
) -> bool:
    """Adds, changes or, with None, removes a label. False if it was like that already.

    Concurrency limits go on counting the execution by the label that it was started with.
    """
    checked_labels({name: "none" if value is None else value})
    return request_of_one(core, id, "set_label", SetLabel(name, value, noted := note_payload(note)), by, noted)


def preserve(core: Core, id: str, by: str | None = None, note: str | None = None) -> bool:
    """A legal hold: no purge or retention erases its data until `release`. False if it was under one already."""
    return core.submit(RequestOfOne(id, SetPreserved(True, note_payload(note))), by).done


def release(core: Core, id: str, by: str | None = None, note: str | None = None) -> bool:
    """Ends its legal hold. A retention that has passed then erases it. False if it was under none."""
    return core.submit(RequestOfOne(id, SetPreserved(False, note_payload(note))), by).done


def request_of_one(core: Core, id: str, act: Act, request: Request, by: str | None, note: bytes | None) -> bool:
    """False if it was not needed. A refusal is recorded, then raised."""
    result = core.submit(RequestOfOne(id, Refusable(act, note, request)), by, makes_work_due=act == "signal")
    if not result.done and result.reason != ALREADY_DONE:
        raise (OutsideScope if result.reason == OUTSIDE_SCOPE else NotAllowed)(result.text)
    return result.done


def note_payload(note: str | None) -> bytes | None:
    if note is not None and (not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH):
        raise InvalidArgument(f"A note must be text of at most {MAX_NOTE_LENGTH:,} characters.")
    return encode(note, "note") if note else None
