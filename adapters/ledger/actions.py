"""What a person does to one execution."""

from ...domain.enums import Reason
from ...domain.errors import InvalidArgument, RerunRefused
from ...domain.names import checked_name
from ...domain.values.payloads import encode
from ...scheduler.commands.executions import Cancel, RequestOfOne, Rerun, Resolve
from .core import Core

MAX_NOTE_LENGTH = 10_000


def rerun(core: Core, id: str, by: str | None = None, note: str | None = None, *, command_id: str | None = None) -> str:
    """Asks for a manual rerun, and returns the sentence that grants it.

    A refusal is recorded, then raised as `RerunRefused`. A request that repeats a `command_id` gets the
    first one's answer, so a caller that lost the reply can ask again.
    """
    request = Rerun(note_payload(note), command_id and checked_name(command_id, "command_id"))
    answer = core.submit(RequestOfOne(id, request), by)
    if not answer.done:
        raise RerunRefused(answer.text, Reason(answer.reason))
    return answer.text


def cancel(core: Core, id: str, by: str | None = None, note: str | None = None) -> None:
    """Stops a live execution before its next step. A step under way finishes, and is recorded."""
    core.submit(RequestOfOne(id, Cancel(note_payload(note))), by)


def resolve(core: Core, id: str, by: str | None = None, note: str | None = None) -> None:
    """Closes a failed, partial or scheduled execution for good."""
    core.submit(RequestOfOne(id, Resolve(note_payload(note))), by)


def note_payload(note: str | None) -> bytes | None:
    if note is not None and (not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH):
        raise InvalidArgument(f"A note must be text of at most {MAX_NOTE_LENGTH:,} characters.")
    return encode(note, "note") if note else None
