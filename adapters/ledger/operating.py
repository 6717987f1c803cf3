"""What a person does to one execution."""

from collections.abc import Callable
from typing import TypeVar

from ...domain import requests
from ...domain.errors import InvalidArgument, RerunRefused, StoreUnavailable
from ...domain.events import ManualRerunRefused
from ...domain.execution import ExecutionState
from ...domain.explain import explain
from ...domain.names import checked_name
from ...domain.values import encode
from ...domain.work import unknown_execution
from ...scheduler.batch import Batch
from ...scheduler.inbox import require_in_log
from .core import Core

T = TypeVar("T")

MAX_NOTE_LENGTH = 10_000
_SCRUB_SECONDS = 5.0


class Operating(Core):
    def rerun(self, id: str, by: str | None = None, note: str | None = None, *, command_id: str | None = None) -> str:
        """Asks for a manual rerun, and returns the sentence that grants it.

        A refusal is recorded, then raised as `RerunRefused`. A request that repeats a `command_id` gets the
        first one's answer, so a caller that lost the reply can ask again.
        """
        payload, key = note_payload(note), command_id and checked_name(command_id, "command_id")
        answer, at = self._act_on(id, lambda batch, it: (requests.rerun(batch, it, payload, key), batch.now), by)
        if isinstance(answer, ManualRerunRefused):
            raise RerunRefused(explain(answer, at), answer.reason)
        return explain(answer, at)

    def cancel(self, id: str, by: str | None = None, note: str | None = None) -> None:
        """Stops a live execution before its next step. A step under way finishes, and is recorded."""
        payload = note_payload(note)
        self._act_on(id, lambda batch, it: requests.cancel(batch, it, payload), by)

    def resolve(self, id: str, by: str | None = None, note: str | None = None) -> None:
        """Closes a failed, partial or scheduled execution for good."""
        payload = note_payload(note)
        self._act_on(id, lambda batch, it: requests.resolve(batch, it, payload), by)

    def purge(self, id: str, by: str | None = None) -> None:
        """Erases its input, outputs, error text and notes. Its timeline and reasons stay."""
        self._act_on(id, requests.purge, by)
        self._scrub()

    def _scrub(self) -> None:
        if not self._store.database.scrub(_SCRUB_SECONDS):
            raise StoreUnavailable(
                "The data is erased from the tables, but a long read keeps old pages in SQLite's write-ahead "
                "log. Purge again once that reader has finished."
            )

    def _act_on(self, id: str, command: Callable[[Batch, ExecutionState], T], by: str | None) -> T:
        if not isinstance(id, str) or not id.isprintable():
            raise unknown_execution(id)

        def act(batch: Batch) -> T:
            require_in_log(batch, [id])
            return command(batch, batch.execution(id))

        return self._write(act, by)


def note_payload(note: str | None) -> bytes | None:
    if note is not None and (not isinstance(note, str) or len(note) > MAX_NOTE_LENGTH):
        raise InvalidArgument(f"A note must be text of at most {MAX_NOTE_LENGTH:,} characters.")
    return encode(note, "note") if note else None
