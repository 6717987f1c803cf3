"""Starting executions."""

import secrets
import time
from base64 import b32hexencode
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from hashlib import sha256
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

import sqlalchemy as sa

from ...domain.errors import BatchTooLarge, InvalidArgument
from ...domain.execution import starts as start_rules
from ...domain.execution.parts import NEVER_DUE
from ...domain.execution.starts import AS_USUAL, StartOptions
from ...domain.moments import When, as_moment
from ...domain.names import DEFAULT_STARTER, checked_labels, checked_name
from ...domain.times import seconds_or_duration
from ...scheduler.commands.starts import StartExecutions
from ...scheduler.garbage import CollectionThreshold
from ...scheduler.maintenance.inbox import InboxFirst
from ...scheduler.steps.flows import Flow, name_of
from .core import Core

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

MAX_BATCH_EXECUTIONS = 100_000
"""A batch is one transaction, and holds up every other writer while it is written."""


T = TypeVar("T")
Input = TypeVar("Input")
IfExists = Literal["refuse", "ignore"]


def start(
    core: Core,
    flow_name: str | Flow[Input],
    input: Input | None = None,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    *,
    by: str = DEFAULT_STARTER,
    within: "sa.Connection | Session | None" = None,
    at: When | None = None,
    if_exists: IfExists = "refuse",
    debounce: tuple[str, timedelta | str | float] | None = None,
) -> str:
    """Returns the execution's id once it is durable. It needs none of the flow's code.

    Where the code is registered, an input that does not fit its steps' types is refused.

    within: the host's own transaction, on the ledger's database. The start commits or rolls back with it.
    at: it does not begin before.
    if_exists: the same id with the same input does nothing. With another it is a `Conflict`, unless this is "ignore".
    debounce: a key and a quiet time. It begins after that, unless a later start with the key has taken its place.
    """
    name = name_of(flow_name)
    payload = core.registry.input_encoder(name)(input, "input")
    id, is_generated = (new_ids(1)[0], True) if id is None else (checked_name(id, "An id"), False)
    options = _options(name, at, if_exists, debounce)
    _start(core, StartExecutions(name, [(id, payload)], checked_labels(labels), is_generated, options), by, within)
    return id


def start_many(
    core: Core,
    flow_name: str | Flow[Input],
    inputs: Iterable[Input],
    ids: Iterable[str] | None = None,
    labels: Mapping[str, str] | Iterable[Mapping[str, str] | None] | None = None,
    *,
    by: str = DEFAULT_STARTER,
    within: "sa.Connection | Session | None" = None,
    at: When | None = None,
    if_exists: IfExists = "refuse",
) -> list[str]:
    """Starts all of them in one commit, or none. `labels` are for all, or a list with those of each input."""
    for given in (inputs, () if ids is None else ids):
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            raise InvalidArgument(f"inputs and ids must be lists, got a {type(given).__name__}.")
    name = name_of(flow_name)
    payloads = _encode_batch(inputs, core.registry.input_encoder(name), core.max_batch_bytes)
    count = len(payloads)
    chosen = new_ids(count) if ids is None else [checked_name(id, "An id") for id in _one_each(ids, count, "id")]
    command = StartExecutions(
        name, list(zip(chosen, payloads, strict=True)), None, ids is None, _options(name, at, if_exists)
    )
    if isinstance(labels, Iterable) and not isinstance(labels, Mapping | str):
        own = map(checked_labels, _one_each(labels, count, "set of labels"))
        command.labels_by_id = dict(reversed(list(zip(chosen, own, strict=True))))  # Of two with one id, the first.
    else:
        command.labels = checked_labels(labels)
    _start(core, command, by, within)
    return chosen


def _one_each(given: Iterable[T], count: int, what: str) -> list[T]:
    listed = list(islice(given, count + 1))
    if len(listed) != count:
        found = "more" if len(listed) > count else len(listed)
        several = "ids" if what == "id" else "sets of labels"
        raise InvalidArgument(f"There are {count} inputs and {found} {several}. Give one {what} for each.")
    return listed


def _options(flow: str, at: When | None, if_exists: str, debounce: Any = None) -> StartOptions:
    if at is None and debounce is None and if_exists == "refuse":
        return AS_USUAL
    if if_exists not in get_args(IfExists):
        raise InvalidArgument(f'if_exists must be "refuse" or "ignore", got {if_exists!r}.')
    if at is not None and as_moment(at) >= NEVER_DUE:
        raise InvalidArgument(f"at must be before the year {NEVER_DUE.year}.")
    if debounce is not None:
        if not (isinstance(debounce, tuple | list) and len(debounce) == 2):
            raise InvalidArgument('debounce must be a key and a duration, such as ("user-7", "30s").')
        key = sha256(f"{flow}\n{checked_name(debounce[0], 'A debounce key')}".encode()).hexdigest()[:32]
        debounce = key, seconds_or_duration(debounce[1])
    return StartOptions(None if at is None else as_moment(at), if_exists == "ignore", debounce)


def _start(core: Core, command: StartExecutions, by: str, within: "sa.Connection | Session | None") -> None:
    start_rules.check_batch_size(sum(len(input) for _, input in command.inputs), core.max_batch_bytes, "the ledger")
    actor = checked_name(by, "by")
    if within is not None:
        return core.inbox.post(within, command, actor)
    if transaction := core.framework.transaction():
        with transaction as connection:
            return core.inbox.post(connection, command, actor)
    while True:
        try:
            with CollectionThreshold(len(command.inputs)):
                return core.runtime.start(core.limited(command), actor)
        except InboxFirst:
            core.absorb_inbox()
            command.follows_inbox = True


def _encode_batch(inputs: Iterable[Any], encode: Callable[[Any, str], bytes], max_bytes: int | None) -> list[bytes]:
    """Keeps nothing past the limit. A list is still measured to its end, to say how large it is."""
    payloads, size = [], 0
    for index, input in enumerate(inputs):
        if index == MAX_BATCH_EXECUTIONS:
            raise InvalidArgument(f"A batch is at most {MAX_BATCH_EXECUTIONS:,} inputs. Send smaller batches.")
        payload = encode(input, f"inputs[{index}]")
        size += len(payload)
        if max_bytes is None or size <= max_bytes:
            payloads.append(payload)
        elif not isinstance(inputs, Collection):
            problem = f"The batch is {size} bytes by inputs[{index}] and the ledger permits {max_bytes}."
            raise BatchTooLarge(f"{problem} Nothing was started; send smaller batches.", size, max_bytes)
    start_rules.check_batch_size(size, max_bytes, "the ledger")
    return payloads


def new_ids(count: int) -> list[str]:
    """The second, 48 random bits, and a count within the batch. So the log's index grows near its end."""
    stem = b32hexencode(int(time.time()).to_bytes(4) + secrets.token_bytes(6)).decode().lower()
    if count == 1:
        return [stem]
    width = len(str(count - 1))
    return [f"{stem}-{index:0{width}}" for index in range(count)]
