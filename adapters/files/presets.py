"""A preset by name, as text (`default`, `fixed:3,10m`, `fixed:retries=3,wait=10m`) or as a table with its arguments."""

import inspect
import re
import reprlib
from datetime import timedelta
from typing import Any, get_args

from pydantic import ValidationError, validate_call

from ...domain.errors import InvalidArgument, nearest
from ...domain.policy.model import Policy
from ...domain.policy.presets import BY_NAME
from ...domain.settings import describe
from ...domain.times import parse_duration


def preset_from(given: object) -> Policy:
    if isinstance(given, dict):
        named = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
        return _call(named.pop("name", None), [], named)
    if not isinstance(given, str):
        raise InvalidArgument(f'preset must be a name, such as "default"; got {reprlib.repr(given)}.')
    name, _, arguments = given.partition(":")
    in_order, named = [], {}
    for argument in arguments.split(",") if arguments.strip() else ():
        key, equals, word = argument.partition("=")
        if equals:
            if key.strip() in named:
                raise InvalidArgument(f"The preset's argument {reprlib.repr(key.strip())} is given twice. Keep one.")
            named[key.strip()] = _value_of(word.strip())
        else:
            in_order.append(_value_of(argument.strip()))
    return _call(name.strip(), in_order, named)


def usage(name: str) -> str:
    """Such as `fixed:RETRIES,WAIT`."""
    parameters = inspect.signature(BY_NAME[name]).parameters.values()
    required = ",".join(each.name.upper() for each in parameters if each.default is each.empty)
    return f"{name}:{required}" if required else name


def _value_of(word: str) -> Any:
    return int(word) if re.fullmatch(r"-?[0-9]{1,18}", word) else {"true": True, "false": False}.get(word.lower(), word)


def _call(name: object, in_order: list[Any], named: dict[str, Any]) -> Policy:
    if not isinstance(name, str) or name.lower() not in BY_NAME:
        hint = nearest(str(name), BY_NAME) or f" Known: {', '.join(map(usage, BY_NAME))}."
        raise InvalidArgument(f"No preset is named {reprlib.repr(name)}.{hint}")
    name = name.lower()
    signature = inspect.signature(BY_NAME[name])
    for key in named:
        if key not in signature.parameters:
            hint = nearest(key, signature.parameters) or f" It takes: {', '.join(signature.parameters) or 'none'}."
            raise InvalidArgument(f"The preset {name} has no argument {reprlib.repr(key)}.{hint}")
    try:
        arguments = signature.bind(*in_order, **named).arguments
    except TypeError as error:
        raise InvalidArgument(f"The preset {name}: {error}. Write it as {usage(name)}.") from None
    for key, value in arguments.items():
        if timedelta in get_args(signature.parameters[key].annotation):
            try:
                arguments[key] = parse_duration(value)
            except InvalidArgument as error:
                raise InvalidArgument(f"The preset {name}: {key}: {error}.") from None
    try:
        return validate_call(config={"strict": True})(BY_NAME[name])(**arguments)
    except ValidationError as error:
        raise InvalidArgument(f"The preset {name}: {describe(error)}.") from None
