"""Flows as their authors write them: a definition, and the functions behind its steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Generic, Literal, overload

from typing_extensions import TypeVar

from ...domain.errors import InvalidArgument, NotAllowed, nearest, nearest_or_all
from ...domain.flow.definition import Definition
from ...domain.flow.schedule import Schedule
from ...domain.flow.steps import UNDO, ErrorRule, StepSpec
from ...domain.names import checked_name
from ...domain.policy.model import Policy
from ...domain.times import ZERO, parse_duration, seconds_or_duration
from ...domain.values.payloads import encode_settings
from .code import StepCode

StepFunction = TypeVar("StepFunction", bound=Callable[..., Any])
Input = TypeVar("Input", default=Any)
Child = TypeVar("Child")
OfContext = Callable[[Any], Any]

_OPTIONS = ("needs", "checkpoint", "on_error", "timeout", "background", "was", "parallel")
_CODE_OPTIONS = ("when", "for_each")


class Flow(Generic[Input]):
    """Ordered steps with a rerun policy. Without a `policy`, the ledger's default applies.

    As `Flow[Order](…)`, it lets a type checker see what `start` is given.

    `trigger` names what starts it; `schedule` also starts it by the clock. Steps read `config` as
    `ctx.config`. It is stored in the log, so keep secrets out of it. `lookup` lists fields of the input, such as
    "order.number", by which `list` finds its executions.
    """

    def __init__(
        self,
        name: str,
        policy: Policy | None = None,
        trigger: str = "manual",
        config: Mapping[str, Any] | None = None,
        schedule: Schedule | None = None,
        lookup: Sequence[str] = (),
    ) -> None:
        self.name = checked_name(name, "A flow's name")
        self.policy = checked_policy(policy) if policy is not None else None
        self.trigger, self.schedule = checked_name(trigger, "A flow's trigger"), schedule
        self.config = {} if config is None else config
        self.lookup = _as_names(lookup)
        self.specs: dict[str, StepSpec] = {}
        self.code: dict[str, StepCode] = {}
        self.params: dict[str, Any] = {}
        self.registered = False

    @overload
    def step(self, function: StepFunction, /, **options: Any) -> StepFunction: ...

    @overload
    def step(
        self,
        *,
        name: str | None = None,
        needs: Sequence[str] = (),
        checkpoint: bool | Literal["rerun", "recovery"] = False,
        on_error: ErrorRule | Sequence[ErrorRule] = (),
        when: Callable[[Any], object] | None = None,
        for_each: Callable[[Any], Iterable[Any]] | None = None,
        timeout: float | timedelta | str | None = None,
        background: bool = False,
        was: str | Sequence[str] = (),
        parallel: int = 1,
    ) -> Callable[[StepFunction], StepFunction]: ...

    def step(self, function: Any = None, /, **options: Any) -> Any:  # type: ignore[misc]
        """Adds a step: a function of `ctx`, sync or async, named after the function unless given a `name`.

        needs: earlier steps without whose output this one is skipped.
        checkpoint: a place to resume from, under a policy that restarts at checkpoints.
        on_error: a rule, or rules, that come before the policy.
        when: a filter; the step is left out if it returns false.
        for_each: returns the items to run the step for, each as `ctx.item`; the output is their list.
        parallel: so many of those items at once.
        timeout: seconds or a duration, after which the step has failed with a `timeout` error.
        background: start it and go on; its result reaches the steps that need it in memory.
        was: its former name, or names. Executions under way keep its results, its budget and its idempotency key.
        """
        if function is None:
            return lambda function: self.step(function, **options)
        code = StepCode(function, options.pop("when", None), options.pop("for_each", None))
        name: Any = options.pop("name", None)
        if name is None:
            named = function if hasattr(function, "__name__") else getattr(function, "func", type(function))
            name = getattr(named, "__name__", None)
        self._add(name, options, filtered=code.when is not None, loops=code.for_each is not None)
        self.code[name] = code
        return function

    def delay(
        self,
        name: str,
        duration: timedelta | str | OfContext | None = None,
        *,
        until: str | None = None,
        **options: Any,
    ) -> None:
        """Adds a step that waits, holding no thread, and survives restarts.

        `duration` may be a function of `ctx` that gives a duration or a time. It is asked once. In its place, `until`
        is an expression that does.
        """
        if (duration is None) == (until is None):
            raise InvalidArgument(f"The delay {name!r} needs either a duration or until=.")
        if callable(duration):
            self._add(name, options, computed=True)
            self.code[name] = StepCode(duration)
        else:
            delay = None if duration is None else parse_duration(duration)
            nature = _expressions(options, "when")
            self._add(name, options, delay=delay, until=until, **nature)

    def wait_for(
        self, name: str, timeout: float | timedelta | str | None = None, on_timeout: str | None = None, **options: Any
    ) -> None:
        """Adds a step that waits for the signal of its name, holding no thread. The signal's payload is its output.

        At the `timeout` the flow goes on at the step `on_timeout`; without one, the step fails with a `timeout` error.
        """
        nature = _expressions(options, "when")
        self._add(name, options | {"timeout": timeout}, waits=True, on_timeout=on_timeout, **nature)

    def call(
        self,
        name: str,
        flow_name: "str | Flow[Child]",
        input: Callable[[Any], Child] | str | None = None,
        for_each: Callable[[Any], Iterable[Any]] | str | None = None,
        parallel: int = 1,
        **options: Any,
    ) -> None:
        """Adds a step that starts a child execution, or one for each item, and waits for them, holding no thread.

        `input` gives a child's; by default that is the item, or the parent's input. The step's output is the child's
        `outputs`, or a list of those. `input`, `for_each` and `when` are all functions of `ctx`, or all expressions.
        """
        given = {"input": input, "for_each": for_each, "when": options.pop("when", None)}
        options["parallel"] = parallel
        if not any(map(callable, given.values())):
            return self._add(name, options, calls=name_of(flow_name), **_expressions(given, *given))
        function: Any = input or (_item if for_each else _input)
        code = StepCode(function, given["when"], for_each)  # type: ignore[arg-type]
        if code.is_async:
            raise InvalidArgument("input= must be a plain function. Await in a step before this one.")
        self._add(
            name, options, calls=name_of(flow_name), computed=True, filtered=code.when is not None, loops=bool(for_each)
        )
        self.code[name] = code
        return None

    def use(self, step_type: str, *, name: str | None = None, params: Any = None, **options: Any) -> None:
        """Adds a step whose code is a registered step type. It reads `params` as `ctx.params`.

        Its `when` and `for_each` are expressions.
        """
        nature = _expressions(options, *_CODE_OPTIONS)
        self._add(name or step_type, options, uses=step_type, **nature)
        if params is not None:
            self.params[name or step_type] = params

    def undo(
        self,
        step: str | Callable[..., Any],
        *,
        on_error: ErrorRule | Sequence[ErrorRule] = (),
        timeout: float | timedelta | str | None = None,
    ) -> Callable[[StepFunction], StepFunction]:
        """Gives a step, by its name or its function, a function of `ctx` that takes its effect back.

        For a loop it is called for each item that succeeded, with `ctx.item` and `ctx.item_output`.
        """

        def add(function: StepFunction) -> StepFunction:
            code = StepCode(function)
            self.code[self._add_undo(step, {"on_error": on_error, "timeout": timeout})] = code
            return function

        return add

    def undo_with(self, step: str, step_type: str, *, params: Any = None, **options: Any) -> None:
        """As `undo`, with a registered step type for its code."""
        name = self._add_undo(step, options, uses=step_type)
        if params is not None:
            self.params[name] = params

    def definition(self, default_policy: Policy) -> Definition:
        try:
            return Definition(
                steps=tuple(self.specs.values()),
                trigger=self.trigger,
                schedule=self.schedule,
                policy=self.policy or default_policy,
                inherits_policy=self.policy is None,
                lookup=self.lookup,
            )
        except InvalidArgument as error:
            raise InvalidArgument(f"Flow {self.name!r}{str(error).removeprefix('Definition')}") from None

    def settings(self) -> bytes:
        return encode_settings(self.config, self.params)

    def options(self) -> tuple[object, ...]:
        """All that can be changed on it, short of adding a step."""
        settings = (self.config != {} or self.params) and self.settings()
        return self.name, self.policy, self.trigger, self.schedule, self.lookup, settings

    def _add(self, name: Any, options: dict[str, Any], **nature: Any) -> None:
        """`options` are as the author gave them; `nature` is what sort of step it is."""
        self._check_open(name)
        if checked_name(name, "A step's name") in self.specs:
            raise InvalidArgument(f"Flow {self.name!r} already has a step named {name!r}. Pass another name=.")
        with self._naming(name):
            self.specs[name] = StepSpec(name=name, **nature, **_as_stored(options))

    def _add_undo(self, step: Any, options: dict[str, Any], **nature: Any) -> str:
        name = next((name for name, code in self.code.items() if code.function == step), step)
        if name not in self.specs:
            raise InvalidArgument(
                f"Flow {self.name!r} has no step {name!r} to undo, so far.{nearest(str(name), self.specs)}"
            )
        self._check_open(UNDO + name)
        with self._naming(name):
            if self.specs[name].undo:
                raise InvalidArgument("it has an undo step already")
            if unknown := options.keys() - {"on_error", "timeout"}:
                raise InvalidArgument(f"an undo step takes on_error and timeout, not {', '.join(sorted(unknown))}")
            undo = StepSpec(name=UNDO + name, **nature, **_as_stored(options))
            self.specs[name] = StepSpec(**{**self.specs[name].model_dump(), "undo": undo})
        return undo.name

    def _check_open(self, name: object) -> None:
        if self.registered:
            raise NotAllowed(
                f"Flow {self.name!r} is already registered, so the step {name!r} would never run. "
                "Add every step before register(), or build a new Flow of the same name and register that."
            )

    @contextmanager
    def _naming(self, step: str) -> Iterator[None]:
        try:
            yield
        except InvalidArgument as error:
            problem = str(error).removeprefix("StepSpec: ")
            raise InvalidArgument(f"Step {step!r} of flow {self.name!r}: {problem}") from None


def name_of(flow: "str | Flow[Any]") -> str:
    return flow.name if isinstance(flow, Flow) else checked_name(flow, "A flow's name")


def _input(ctx: Any) -> Any:
    return ctx.input


def _item(ctx: Any) -> Any:
    return ctx.item


def _expressions(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Takes them out of the options."""
    given = {name: options.pop(name, None) for name in names}
    if any(map(callable, given.values())):
        raise InvalidArgument(
            f'This step has no code of its own, so its {" and ".join(names)} must be text such as "input.items".'
        )
    return {"filtered": given.get("when") is not None, "loops": given.get("for_each") is not None, **given}


def _as_stored(options: dict[str, Any]) -> dict[str, Any]:
    for option in options.keys() - _OPTIONS:
        known = ("name", *_OPTIONS, *_CODE_OPTIONS)
        hint = nearest_or_all(option, known)
        raise InvalidArgument(f"unknown option {option!r}.{hint}")
    checkpoint, timeout = options.get("checkpoint"), options.get("timeout")
    if timeout is not None and (timeout := seconds_or_duration(timeout)) == ZERO:
        raise InvalidArgument("timeout must be more than 0. Leave it out for no timeout.")
    if isinstance(rule := options.get("on_error"), ErrorRule):
        options = options | {"on_error": [rule]}
    checkpoint = "rerun" if checkpoint is True else checkpoint or None
    return options | {"checkpoint": checkpoint, "timeout": timeout, "was": _as_names(options.get("was") or ())}


def _as_names(given: Any) -> Any:
    """One name may stand for a list of one. Anything that is neither is left for the definition to refuse."""
    return (given,) if isinstance(given, str) else tuple(given) if isinstance(given, list) else given


def checked_policy(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        raise InvalidArgument(f"Expected a Policy, such as presets.default(); got {policy!r}.")
    return policy
