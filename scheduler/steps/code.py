"""The functions behind a step, the types that they declare, and what they can return besides an output."""

import inspect
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import GenericAlias
from typing import Any

from ...domain.errors import InvalidArgument
from ...domain.values.payloads import encode
from .annotations import Annotations, inspect_signature, underlying
from .value_types import ValueType, value_type


@dataclass(frozen=True)
class Goto:
    """Return this from a step to go on at another step, earlier or later, with `output` as its own."""

    step: str
    output: Any = None


@dataclass(frozen=True)
class Finish:
    """Return this from a step to end the flow there, with `output` as the step's own."""

    output: Any = None


_ROUTES = (Goto, Finish)


class StepCode:
    def __init__(
        self,
        function: Callable[[Any], Any],
        when: Callable[[Any], object] | None = None,
        for_each: Callable[[Any], Iterable[Any]] | None = None,
    ) -> None:
        _check_takes_context("A step", function)
        for role, helper in (("when=", when), ("for_each=", for_each)):
            if helper is not None:
                _check_takes_context(role, helper)
                if inspect.iscoroutinefunction(underlying(helper)):
                    raise InvalidArgument(f"{role} must be a plain function. Await in a step before this one.")
        self.function, self.when, self.for_each = function, when, for_each
        self.is_async = inspect.iscoroutinefunction(function)
        self._annotations = Annotations(function)
        self._for_each_annotations = for_each and Annotations(for_each)

    @cached_property
    def input_type(self) -> ValueType | None:
        return value_type(self._annotations.of_input())

    @cached_property
    def output_type(self) -> ValueType | None:
        """From the return annotation, less any `Goto` or `Finish` in it."""
        returned = self._annotations.of_output()
        if any(each in _ROUTES for each in typing.get_args(returned)):
            returned = typing.Union[(*(each for each in typing.get_args(returned) if each not in _ROUTES), None)]
        return None if returned in _ROUTES else value_type(returned)

    @cached_property
    def items_type(self) -> ValueType | None:
        """A list of what `for_each` is annotated to give."""
        item = value_type(self._for_each_annotations.of_items()) if self._for_each_annotations else None
        return item and ValueType(GenericAlias(list, item.annotation))

    @cached_property
    def may_route(self) -> bool:
        """Whether its return annotation names `Goto` or `Finish`."""
        returned = self._annotations.of_output()
        return any(each in _ROUTES for each in (returned, *typing.get_args(returned)))

    @cached_property
    def mentions_route(self) -> bool:
        """Whether its annotation or its own body names `Goto` or `Finish`."""
        body = getattr(underlying(self.function), "__code__", None)
        return self.may_route or (body is not None and any(each.__name__ in body.co_names for each in _ROUTES))

    def encode_output(self, value: Any) -> bytes:
        return self.output_type.encode(value, "output") if self.output_type else encode(value, "output")

    def encode_items(self, items: list[Any]) -> bytes:
        return self.items_type.encode(items, "items") if self.items_type else encode(items, "items")

    def check_annotations(self, background: bool = False) -> None:
        """Raises now what the first call would. A background step's result is never stored, so it can be anything."""
        _ = self.input_type, self.items_type, background or self.output_type


def _check_takes_context(role: str, function: Callable[..., Any]) -> None:
    try:
        inspect_signature(function).bind(None)
    except (TypeError, ValueError):
        hint = " A step's name goes in name=." if isinstance(function, str) else ""
        raise InvalidArgument(f"{role} must be a function of one argument, ctx; got {function!r}.{hint}") from None
