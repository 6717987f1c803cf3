"""A dry run's mark, for callers that keep no results: its position in the log, bound to what was asked and of whom.

It has a digest for each selection that may confirm it. The filter's times stand beside those, since a time such as
"2h ago" is another one at the confirmation. So does the time at which a purge counted ages.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from ...domain.errors import InvalidArgument
from ...domain.moments import as_moment
from ...domain.times import from_micros, to_micros
from ...scheduler.commands.executions import NO_LONGER_MATCHES, BulkResult
from ..sql.queries.list_queries import Filter
from .repairing import Correction

_FIRST, _LAST = to_micros(datetime.min.replace(tzinfo=UTC)), to_micros(datetime.max.replace(tzinfo=UTC))
_NARROWEST = {"since": max, "until": min, "at": min}
_FORM = re.compile(
    r"([0-9]{1,18})-([0-9a-f.]{10,32})" + "".join(rf"(?:-{name}(-?[0-9]{{1,18}}))?" for name in _NARROWEST)
)
_SELECTING = (*sorted(Filter.__annotations__.keys() - _NARROWEST), "everything", "older_than", "after")

Ids = Collection[str] | None


def mark_of(
    results: Sequence[BulkResult], action: str, ids: Ids, options: Mapping[str, Any], is_whole: bool = True
) -> str:
    """Unless the dry run took all that its filter matches, only ids confirm it: the filter might take others then."""
    accepted = [each.id for each in results if each.done]
    listed = [each.id for each in results if each.reason != NO_LONGER_MATCHES]
    selections = [(ids, options)] * is_whole + [(accepted, {}), (listed, {})]
    digests = dict.fromkeys(_digest(action, options, *each) for each in selections)
    times = (f"-{name}{to_micros(as_moment(options[name]))}" for name in _NARROWEST if options.get(name))
    return f"{results[0].as_of}-{'.'.join(digests)}{''.join(times)}"


def held_to(mark: str | None, action: str, ids: Ids, options: Mapping[str, Any], now: datetime) -> dict[str, Any]:
    """The options that keep a call to what its dry run showed. Raises if that was of something else."""
    held: dict[str, Any] = {"unchanged_since": None, **({"at": now} if action == "purge" else {})}
    if mark is None:
        return held
    if (parts := _FORM.fullmatch(mark)) is None:
        raise InvalidArgument(f"{mark[:50]!r} is not from a dry run. Give the whole value, such as 12-3f9a0c51be.")
    position, digests, *times = parts.groups()
    filters = [options] if ids is None else [options, {}]  # Beside ids, a filter can only leave some out.
    if not any(_digest(action, options, ids, filter) in digests.split(".") for filter in filters):
        raise InvalidArgument(
            "This is not what the dry run was of. Give its selection or the ids that it accepted, with its action, "
            "step, input, outputs, new keys and corrections; or make a new dry run."
        )
    held["unchanged_since"] = int(position)
    for (name, narrowest), micros in zip(_NARROWEST.items(), times, strict=True):
        if micros:
            previewed = from_micros(min(max(int(micros), _FIRST), _LAST))
            held[name] = narrowest(previewed, as_moment(options.get(name) or previewed))
    return held


def _digest(action: str, options: Mapping[str, Any], ids: Ids, filter: Mapping[str, Any]) -> str:
    own = {id: _set_in({**options, **each}) for id, each in (options.get("corrections") or {}).items()}
    conditions = {name: value for name in _SELECTING if (value := filter.get(name))}
    asked = [action, _set_in(options), own, None if ids is None else sorted(set(ids)), conditions]
    return sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()[:10]


def _set_in(options: Mapping[str, Any]) -> list[Any]:
    """An option that is left out equals one that is given as its default."""
    return [options.get(name) if name == "input" else options.get(name) or None for name in Correction.__annotations__]
