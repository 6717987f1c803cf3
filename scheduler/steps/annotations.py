"""Reads the types of a step's input, output and items from its annotations."""

import ast
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from ...domain.errors import InvalidArgument

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default it evaluates the annotations, and fails on a name that only type checkers import.
    inspect_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    inspect_signature = inspect.signature

_Input = TypeVar("_Input")


class _AnyContext(Generic[_Input]):
    """Stands in for `Context` where that is not imported. Only its argument matters."""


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
        self._callable, self._function = function, underlying(function)
        signature = inspect_signature(function)
        written = [signature.return_annotation, *(each.annotation for each in signature.parameters.values())]
        self._locals = _locals_around(self._function, str(written))

    def of_input(self) -> Any:
        """From `ctx: Context[Order]`."""
        written = next(iter(inspect_signature(self._callable).parameters.values())).annotation
        try:
            arguments = typing.get_args(self._resolved(written))
        except InvalidArgument:
            if "[" in str(written):
                raise
            return None  # A bare name for the context types nothing.
        return arguments[0] if arguments else None

    def of_output(self) -> Any:
        written = inspect_signature(self._callable).return_annotation
        return None if written is inspect.Signature.empty else self._resolved(written)

    def of_items(self) -> Any:
        """`Line`, from `-> list[Line]` or any other iterable of one type."""
        returned = self.of_output()
        origin, arguments = typing.get_origin(returned), typing.get_args(returned)
        if not (arguments and isinstance(origin, type) and issubclass(origin, Iterable)) or issubclass(origin, Mapping):
            return None
        if origin is tuple and ... not in arguments:
            return typing.Union[arguments]  # noqa: UP007
        # The argument of a library's own class, such as a QuerySet, need not be what it yields.
        return arguments[0] if origin.__module__ in ("builtins", "collections", "collections.abc") else None

    def _resolved(self, written: Any) -> Any:
        holder = type("Holder", (), {"__annotations__": {"it": written}})
        names = {"Context": _AnyContext} | getattr(self._function, "__globals__", {}) | self._locals
        while True:
            try:
                return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
            except (NameError, AttributeError, TypeError, SyntaxError) as error:
                missing = error.name if isinstance(error, NameError) else None
                if not missing or missing in names or not _import_for_type_checkers(self._function, missing, names):
                    raise InvalidArgument(
                        f"The annotation {getattr(written, '__forward_arg__', written)!r} of "
                        f"{self._function.__name__} cannot be resolved ({error}). "
                        "Define or import that type at the top level of its module."
                    ) from None


def _import_for_type_checkers(function: Any, name: str, names: dict[str, Any]) -> bool:
    """Runs the import of that name which the function's module has under `if TYPE_CHECKING`, into `names`.

    Such an import is usually there to break a cycle, which is over by the time that a flow is registered.
    """
    try:
        module = ast.parse("".join(inspect.findsource(function)[0]))
        for block in module.body:
            for line in block.body if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test) else ():
                if isinstance(line, ast.Import | ast.ImportFrom):
                    line.names = [each for each in line.names if (each.asname or each.name.partition(".")[0]) == name]
                    if line.names:
                        exec(ast.unparse(line), names)
    except (OSError, TypeError, ImportError):  # It has no source, or only type checkers have that package.
        return False
    return name in names


def _locals_around(function: Any, written: str) -> dict[str, Any]:
    """Those that its annotations name, where they were left as text."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    if code is None or "<locals>" not in code.co_qualname:
        return {}
    while frame and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    return {name: value for name, value in frame.f_locals.items() if name in written} if frame else {}
