"""A flow's own history, with what each edit changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

import orjson

from ...domain import events as e
from ...domain.values.payloads import decode
from .timeline import describe

_LONGEST_VALUE = 200


@dataclass(frozen=True)
class Change:
    """`path` is such as "policy.reruns", "steps.charge.timeout" or "config.currency". None is a value not set."""

    path: str
    before: Any
    after: Any
    text: str


@dataclass(frozen=True)
class FlowEntry:
    position: int
    at: datetime
    event: str
    by: str
    text: str
    flow_version: int
    changes: list[Change]


def flow_history(history: list[e.Recorded], zone: tzinfo = UTC) -> list[FlowEntry]:
    entries, version, before = [], 0, None
    for recorded in history:
        event, changes = recorded.event, list[Change]()
        if isinstance(event, e.FlowDefined):
            version = event.flow_version
            changes, before = _changes(before, recorded) if before else [], recorded
        text = describe(event, recorded.at, zone)
        entries.append(
            FlowEntry(recorded.position, recorded.at, type(event).__name__, recorded.by, text, version, changes)
        )
    return entries


def _changes(before: e.Recorded, after: e.Recorded) -> list[Change]:
    old, new = _definition(before), _definition(after)
    changes = []
    kept_before, kept_after = ([step for step in a["steps"] if step in b["steps"]] for a, b in ((old, new), (new, old)))
    if kept_before != kept_after:
        changes.append(_change("steps", list(old["steps"]), list(new["steps"])))
    if before.payload and after.payload:
        old, new = old | decode(before.payload), new | decode(after.payload)
    changes += _differences("", old, new)
    if not (before.payload and after.payload) and "config" in vars(after.event).get("edits", ()):
        changes.append(Change("config", None, None, "config: erased, so any change to it cannot be shown"))
    return changes


def _definition(recorded: e.Recorded) -> dict[str, Any]:
    assert isinstance(recorded.event, e.FlowDefined)
    definition = recorded.event.definition.model_dump(mode="json")
    definition["steps"] = {step.pop("name"): step for step in definition["steps"]}
    return definition


def _differences(path: str, before: Any, after: Any) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            if key in before and key in after:
                yield from _differences(inner, before[key], after[key])
            else:
                value = after.get(key, before.get(key))
                shown = "" if path == "steps" else f" ({_shown(value)})"
                text = f"{inner}: {'added' if key in after else 'removed'}{shown}"
                yield Change(inner, before.get(key), after.get(key), text)
    elif orjson.dumps(before) != orjson.dumps(after):  # In Python, 1 equals True.
        yield _change(path, before, after)


def _change(path: str, before: Any, after: Any) -> Change:
    return Change(path, before, after, f"{path}: {_shown(before)} → {_shown(after)}")


def _shown(value: Any) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
