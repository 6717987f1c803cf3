"""Reads the types of a step's input and output from its annotations."""

import inspect
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from ..domain.errors import InvalidArgument

_UNTYPED = (None, type(None), Any, object, dict, list, typing.NoReturn, typing.Never)


def underlying(function: Any) -> Any:
    """The function that was written, behind decorators, partials, methods and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return underlying(function.func)
    if inspect.ismethod(function):
        return underlying(function.__func__)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


class Annotations:
    """Make it where the step is added: names local to the function that defines it are only there."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature, self._function = inspect.signature(function), underlying(function)
        self._locals = _locals_around(self._function)

    def of_input(self) -> Any:
        """From `ctx: Context[Order]`."""
        written = next(iter(self._signature.parameters.values())).annotation
        # A bare `Context` types nothing, and may be imported for type checkers only.
        arguments = typing.get_args(self._resolved(written)) if "[" in str(written) else ()
        return arguments[0] if arguments else None

    def of_output(self) -> Any:
        written = self._signature.return_annotation
        return None if written is inspect.Signature.empty else self._resolved(written)

    def _resolved(self, written: Any) -> Any:
        holder = type("Holder", (), {"__annotations__": {"it": written}})
        names = getattr(self._function, "__globals__", {}) | self._locals
        try:
            return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            raise InvalidArgument(
                f"The annotation {written!r} of {self._function.__name__} cannot be resolved ({error}). "
                "Define or import that type at the top level of its module."
            ) from None


def adapter_for(annotation: Any) -> TypeAdapter[Any] | None:
    if annotation in _UNTYPED:
        return None
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        use = "typing_extensions.TypedDict" if error.code == "typed-dict-version" else "dataclasses or pydantic models"
        raise InvalidArgument(f"{annotation!r} cannot be read back from JSON. Use plain values or {use}.") from None


def _locals_around(function: Any) -> dict[str, Any]:
    """Those that its annotations name, where they were left as text."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    if code is None or "<locals>" not in code.co_qualname:
        return {}
    while frame and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    written = str(function.__annotations__)
    return {name: value for name, value in frame.f_locals.items() if name in written} if frame else {}
