"""Acts of people that change nothing else: refusals, exports, and the note of a flow's edit."""

from typing import Literal

from .base import Event

Act = Literal[
    "cancel",
    "resolve",
    "purge",
    "signal",
    "set_label",
    "save_flow",
    "set_policy",
    "confirm_retention",
    "switch_off",
    "switch_on",
    "pause_flow",
    "resume_flow",
    "purge_flow",
]
Sheet = Literal["attempts", "decisions", "actions"]


class ActRefused(Event):
    """Of an execution or a flow. Payload: a note. A refused rerun, replay or undo is a decision instead."""

    act: Act
    cause: str  # As the person was told.


class EditNoted(Event):
    """Payload: a note on the flow's edit in the same commit, whose own payload is the config."""

    flow_version: int


class Exported(Event):
    """Of the ledger. Payload: a note. Without a `sheet`, it was the log itself."""

    sheet: Sheet | None = None
    with_payloads: bool
