"""Sending a signal to an execution."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ...domain.execution.waiting import Sent
from ...domain.names import checked_name
from ...domain.values.payloads import encode
from ...scheduler.commands.executions import Signal
from .actions import note_payload, request_of_one
from .core import Core, system_user

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


def signal(
    core: Core,
    id: str,
    name: str,
    payload: Any = None,
    key: str | None = None,
    within: "sa.Connection | Session | None" = None,
    *,
    by: str | None = None,
    note: str | None = None,
) -> bool:
    """Ends the wait of the step of that name, whose output the payload becomes. One that comes early is kept.

    False if the execution has had a signal with that `key`. One that it can never take raises `NotAllowed`.
    `within` is the host's own transaction, as for `start`.
    """
    own_key = None if key is None else checked_name(key, "A signal's key")
    sent = Sent(checked_name(name, "A signal's name"), encode(payload, "payload"), own_key, note_payload(note))
    transaction = core.framework.transaction() if within is None else nullcontext(within)
    if transaction is None:
        return request_of_one(core, id, "signal", Signal(sent), by, sent.note)
    actor = system_user() if by is None else checked_name(by, "by")
    with transaction as connection:
        return core.inbox.post_signal(connection, checked_name(id, "An id"), sent, actor)
