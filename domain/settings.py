"""The base of what users write by hand: immutable, and precise about what is wrong with it."""

import reprlib
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from .errors import InvalidArgument, nearest_or_all
from .names import checked_name
from .values.payloads import decode, encode

Name = Annotated[str, AfterValidator(lambda value: checked_name(value, "a name"))]
PlainValue = Annotated[Any, AfterValidator(lambda value: decode(encode(value, "the value")))]
"""A value that is part of a definition, as the JSON that is stored."""


def listed(value: object) -> object:
    return (value,) if type(value) is not list and isinstance(value, str | timedelta | int) else value


ONE_OR_MANY = BeforeValidator(listed)
"""For a list, in whose place a single value may be written."""


class _SectionClass(type(BaseModel)):  # type: ignore[misc]
    """Only a user's own call passes here. A section inside another does not, so its errors keep their whole path."""

    def __call__(cls, /, **options: Any) -> Any:
        try:
            section = super().__call__(**options)
        except ValidationError as error:
            raise InvalidArgument(f"{cls.__name__}: {describe(error)}") from None
        section._check_new()
        return section


if TYPE_CHECKING:  # Type checkers keep the signature that pydantic derives from the fields.
    _Model = BaseModel
else:

    class _Model(BaseModel, metaclass=_SectionClass, defer_build=True):
        pass


class Section(_Model):
    """A group of options. Users construct these directly, so a mistake raises `InvalidArgument`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_options(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = nearest_or_all(str(key), cls.model_fields)
                raise ValueError(f"unknown option {reprlib.repr(key)}.{hint}")
        return data

    def _check_new(self) -> None:
        """Raises for what a user may no longer write, though it still loads where it is stored."""


def describe(error: ValidationError) -> str:
    """Option, what was expected and what was given, for the first few problems."""
    problems = []
    for problem in error.errors()[:5]:
        place = ".".join(map(str, problem["loc"]))
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            text += f", got {reprlib.repr(problem['input'])}"
        problems.append(f"{place}: {text}" if place else text)
    return "; ".join(problems)
