"""Flows as their authors write them: a definition, and the functions behind its steps."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..domain.definition import Definition, ErrorRule, StepSpec
from ..domain.errors import InvalidArgument
from ..domain.names import checked_name
from ..domain.policy import Policy
from ..domain.schedule import Schedule
from ..domain.settings import describe
from ..domain.times import seconds_or_duration
from ..domain.values import encode_settings

StepFunction = TypeVar("StepFunction", bound=Callable[..., Any])


@dataclass(frozen=True)
class Goto:
    """Return this from a step to go on at another step, earlier or later, with `output` as its own."""

    step: str
    output: Any = None


@dataclass(frozen=True)
class StepCode:
    function: Callable[[Any], Any]
    when: Callable[[Any], object] | None = None
    for_each: Callable[[Any], Iterable[Any]] | None = None

    def __post_init__(self) -> None:
        for role, function in (("A step", self.function), ("when=", self.when), ("for_each=", self.for_each)):
            if function is not None:
                _check_takes_context(role, function)
        if inspect.iscoroutinefunction(self.when) or inspect.iscoroutinefunction(self.for_each):
            raise InvalidArgument("when= and for_each= must be plain functions. Await in a step before them.")

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def input_type(self) -> TypeAdapter[Any] | None:
        """From `ctx: Context[Order]`."""
        first = next(iter(inspect.signature(self.function).parameters))
        arguments = typing.get_args(self._annotation(first))
        return _adapter(arguments[0]) if arguments else None

    @cached_property
    def output_type(self) -> TypeAdapter[Any] | None:
        """From the return annotation, less any `Goto` in it."""
        returned = self._annotation("return")
        if Goto in typing.get_args(returned):
            returned = typing.Union[(*(each for each in typing.get_args(returned) if each is not Goto), None)]
        return None if returned is Goto else _adapter(returned)

    def check_annotations(self) -> None:
        """Raises now what the first call would."""
        _ = self.input_type, self.output_type

    def _annotation(self, name: str) -> Any:
        function = inspect.unwrap(self.function)
        written = getattr(function, "__annotations__", {}).get(name)
        if written is None:
            return None
        holder = type("Holder", (), {"__annotations__": {name: written}})
        try:
            known = inspect.getclosurevars(function).nonlocals
            return typing.get_type_hints(holder, function.__globals__, {**function.__globals__, **known}, True)[name]
        except NameError as error:
            if name != "return" and "[" not in str(written):
                return None  # A bare `Context`, imported for type checkers only.
            raise InvalidArgument(
                f"The annotation {written!r} of {function.__name__} cannot be resolved ({error}). "
                "Define or import that type at the top level of its module."
            ) from None


def _adapter(annotation: Any) -> TypeAdapter[Any] | None:
    if annotation in (None, type(None), Any, object, dict, list):
        return None
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        raise InvalidArgument(
            f"{annotation!r} cannot be stored as JSON. Use plain values, dataclasses or pydantic models."
        ) from None


def _check_takes_context(role: str, function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise InvalidArgument(f"{role} must be a function of one argument, ctx; got {function!r}.") from None


class Flow:
    """Ordered steps with a rerun policy. Without a `policy`, the ledger's default applies.

    `trigger` names what starts it; `schedule` also starts it by the clock. Steps read `config` as
    `ctx.config`. It is stored in the log, so keep secrets out of it.
    """

    def __init__(
        self,
        name: str,
        policy: Policy | None = None,
        trigger: str = "manual",
        config: Mapping[str, Any] | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.name = checked_name(name, "A flow's name")
        self.policy = checked_policy(policy) if policy is not None else None
        self.trigger, self.schedule = trigger, schedule
        self.config = {} if config is None else config
        self.specs: dict[str, StepSpec] = {}
        self.code: dict[str, StepCode] = {}
        self.params: dict[str, Any] = {}

    @overload
    def step(self, function: StepFunction, /, **options: Any) -> StepFunction: ...

    @overload
    def step(
        self,
        *,
        name: str | None = None,
        needs: Sequence[str] = (),
        checkpoint: bool | Literal["rerun", "recovery"] = False,
        on_error: Sequence[ErrorRule] = (),
        when: Callable[[Any], object] | None = None,
        for_each: Callable[[Any], Iterable[Any]] | None = None,
        timeout: float | timedelta | str | None = None,
        background: bool = False,
    ) -> Callable[[StepFunction], StepFunction]: ...

    def step(self, function: Any = None, /, **options: Any) -> Any:  # type: ignore[misc]
        """Adds a step: a function of `ctx`, sync or async, named after the function unless given a `name`.

        needs: earlier steps without whose output this one is skipped.
        checkpoint: a place to resume from, under a policy that restarts at checkpoints.
        on_error: rules that come before the policy.
        when: a filter; the step is left out if it returns false.
        for_each: returns the items to run the step for, each as `ctx.item`; the output is their list.
        timeout: seconds or a duration, after which the step has failed with a `timeout` error.
        background: start it and go on; its result reaches the steps that need it in memory.
        """
        if function is None:
            return lambda function: self.step(function, **options)
        code = StepCode(function, options.pop("when", None), options.pop("for_each", None))
        name: Any = options.pop("name", None) or getattr(function, "__name__", None)
        self._add(name, filtered=code.when is not None, loops=code.for_each is not None, **options)
        self.code[name] = code
        return function

    def delay(self, name: str, duration: timedelta | str) -> None:
        """Adds a step that waits, holding no thread, and survives restarts."""
        self._add(name, delay=duration)

    def use(self, step_type: str, *, name: str | None = None, params: Any = None, **options: Any) -> None:
        """Adds a step whose code is a registered step type. It reads `params` as `ctx.params`."""
        self._add(name or step_type, uses=step_type, **options)
        if params is not None:
            self.params[name or step_type] = params

    def definition(self, default_policy: Policy) -> Definition:
        try:
            return Definition(
                steps=tuple(self.specs.values()),
                trigger=self.trigger,
                schedule=self.schedule,
                policy=self.policy or default_policy,
            )
        except InvalidArgument as error:
            raise InvalidArgument(f"Flow {self.name!r}{str(error).removeprefix('Definition')}") from None

    def settings(self) -> bytes:
        return encode_settings(self.config, self.params)

    def _add(self, name: Any, checkpoint: Any = False, timeout: Any = None, **options: Any) -> None:
        if checked_name(name, "A step's name") in self.specs:
            raise InvalidArgument(f"Flow {self.name!r} already has a step named {name!r}. Pass another name=.")
        try:
            self.specs[name] = StepSpec(
                name=name,
                checkpoint="rerun" if checkpoint is True else checkpoint or None,
                timeout=None if timeout is None else seconds_or_duration(timeout),
                **options,
            )
        except ValidationError as error:
            raise InvalidArgument(f"Step {name!r} of flow {self.name!r}: {describe(error)}") from None


def checked_policy(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        raise InvalidArgument(f"Expected a Policy, such as presets.default(); got {policy!r}.")
    return policy
