"""What a step sees."""

import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from ...domain.errors import nearest
from ...domain.execution.outcomes import Completed
from ...domain.execution.undoing import item_output
from ...domain.execution.walk import Move
from ...domain.flow.steps import UNDO
from ...domain.values.payloads import decode
from ..claiming.assignments import Assignment, Term, idempotency_key
from .code import Finish, Goto, StepCode
from .registry import StepRegistry

Input = TypeVar("Input")
Output = TypeVar("Output")
_UNREAD: Any = object()


class Run:
    """An attempt while this process holds it."""

    __slots__ = ("assignment", "in_memory", "input_checked", "items", "ledger_id", "registry", "term")

    def __init__(self, assignment: Assignment, registry: StepRegistry, ledger_id: str, term: Term | None) -> None:
        self.term = term  # The one it was claimed in.
        self.assignment, self.registry, self.ledger_id = assignment, registry, ledger_id
        self.in_memory: dict[str, Any] = {}  # Background steps' results.
        self.items: tuple[bytes | None, list[Any]] = None, []  # The present loop's, parsed once.
        self.input_checked = False

    def check_input(self) -> Completed | None:
        """Raises if the input does not fit. Returns one that must be recorded first."""
        assignment = self.assignment
        types = self.registry.input_types(assignment.flow, assignment.version.definition)
        if types and assignment.input and (completed := types.complete(assignment.input)) != assignment.input:
            return Completed(completed)
        self.input_checked = True
        return None


class Context(Generic[Input]):
    """A step's own copy of its values, always as the log holds them.

    Annotate it as `Context[Order]` to get `input` as that type. A step's return annotation types its
    entry in `outputs`.
    """

    _input: Any = _UNREAD
    _item: Any = _UNREAD

    def __init__(self, run: Run, move: Move, code: StepCode) -> None:
        self._run, self._assignment, self._move, self._code = run, run.assignment, move, code
        self._is_stop_requested = False
        if move.step.background:  # The attempt goes on beside it, and may visit a step again.
            vars(self)["outputs"] = _Outputs(run, run.assignment, dict(run.assignment.walk.outputs))

    @property
    def item(self) -> Any:
        """The present item, in a step with `for_each=`."""
        move = self._move
        if self._item is _UNREAD:
            if move.item is None or move.items is None:
                return None
            stored, items = self._run.items
            if stored is not move.items:
                step = self._assignment.version.definition.step(self.step.removeprefix(UNDO)) if move.undoes else None
                code = self._code if step is None else None if step.calls else self._run.registry.find(self.flow, step)
                typed = code and code.items_type
                items = typed.read(move.items, "items") if typed else decode(move.items)
                self._run.items = move.items, items
            self._item = items[move.item]
        return self._item

    @property
    def item_output(self) -> Any:
        """In the undo step of a loop: what the step returned for `item`. A child's item is its id."""
        step = self._assignment.version.definition.step(self.step.removeprefix(UNDO))
        data, code = item_output(self._move), self._run.registry.find(self.flow, step)
        typed = code and not step.suspends and code.output_type
        return typed.read(data, "item_output") if typed and data else decode(data)

    @overload
    def output(self, step: Callable[..., Coroutine[Any, Any, Output | Goto | Finish]]) -> Output: ...

    @overload
    def output(self, step: Callable[..., Output | Goto | Finish]) -> Output: ...

    def output(self, step: Callable[..., Any]) -> Any:
        """Of an earlier step, by its function, so that a type checker knows its type."""
        return self.outputs[self._run.registry.step_of(self.flow, step)]

    @overload
    def item_outputs(self, step: Callable[..., Coroutine[Any, Any, Output]]) -> list[Output]: ...

    @overload
    def item_outputs(self, step: Callable[..., Output]) -> list[Output]: ...

    def item_outputs(self, step: Callable[..., Any]) -> Any:
        """As `output`, for a step with `for_each=`."""
        return self.output(step)

    def _for_item(self, item: Any) -> "Context[Input]":
        """For the function that makes a child's input of it."""
        context = copy(self)
        context._item = item
        return context

    @property
    def input(self) -> Input:
        if self._input is _UNREAD:
            data, typed = self._assignment.input, self._code.input_type
            self._input = typed.read(data or b"null", "input") if typed else decode(data)
        return self._input  # type: ignore[no-any-return]

    @cached_property
    def outputs(self) -> Mapping[str, Any]:
        """Of the steps before this one, by name."""
        return _Outputs(self._run, self._assignment, self._assignment.walk.outputs)

    @cached_property
    def config(self) -> Any:
        return self._settings()["config"]

    @cached_property
    def params(self) -> Any:
        """What the flow passes to this use of a step type."""
        return self._settings()["params"].get(self.step, {})

    def _settings(self) -> Any:
        return decode(self._run.registry.settings(self.flow, self._assignment.version.settings))

    @property
    def execution_id(self) -> str:
        return self._assignment.execution_id

    @property
    def flow(self) -> str:
        return self._assignment.flow

    @property
    def step(self) -> str:
        return self._move.step.name

    @property
    def attempt(self) -> int:
        """1 for the first."""
        return self._assignment.attempt

    @property
    def visit(self) -> int:
        """1 unless `Goto` has led back to this step. A rerun is no new visit."""
        return self._move.visit

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._assignment.labels or {})

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt; different for each execution, step, visit and loop item."""
        return idempotency_key(self._run.ledger_id, self._assignment, self._move)

    @property
    def cancelled(self) -> bool:
        """True once nobody waits for this step: it passed its timeout, or its worker had to stop."""
        return self._is_stop_requested

    def sleep(self, seconds: float) -> bool:
        """Sleeps in a sync step, waking early if it is cancelled. Returns `cancelled`."""
        stop_event = vars(self).setdefault("_stop_event", threading.Event())
        return self._is_stop_requested or bool(stop_event.wait(seconds))

    def _cancel(self) -> None:
        self._is_stop_requested = True
        vars(self).setdefault("_stop_event", threading.Event()).set()


class _Outputs(Mapping[str, Any]):
    """Parses an output only when it is read, so a long flow does not pay for all of them at each step."""

    def __init__(self, run: Run, assignment: Assignment, stored: dict[str, bytes | None]) -> None:
        self._run, self._assignment, self._stored = run, assignment, stored
        self._read: dict[str, Any] = {}

    def _stored_as(self, name: Any) -> Any:
        """The attempt may have begun before the step was renamed."""
        assignment = self._assignment
        return self._run.registry.name_under(assignment.flow, assignment.version.definition, name)

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            if name not in self:
                raise KeyError(f"No earlier step has an output named {name!r}.{nearest(str(name), self)}")
            self._read[name] = self._parse(self._stored_as(name))
        return self._read[name]

    def _parse(self, name: str) -> Any:
        data, step = self._stored[name], self._assignment.version.definition.step(name)
        if data is None:
            return self._run.in_memory[name]
        code = self._run.registry.find(self._assignment.flow, step)
        if code is None or step.suspends or code.output_type is None:
            return decode(data)
        if data == b"null" and any(rule.stands_in for rule in step.on_error):
            return None
        if step.loops:
            skips = any(rule.then == "skip_item" for rule in step.on_error)
            return code.output_type.read_each(data, f"outputs[{name!r}]", skips)
        return code.output_type.read(data, f"outputs[{name!r}]")

    def __contains__(self, name: object) -> bool:
        name = self._stored_as(name)
        return name in self._stored and (self._stored[name] is not None or name in self._run.in_memory)

    def __iter__(self) -> Iterator[str]:
        return (name for name in list(self._stored) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))
