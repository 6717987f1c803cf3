r"""What a payload can say beside its JSON value: the class of an object, and the zone of a time.

    {"$class":\t{"names":["Refund"]}\t,"at":"2027-01-04T14:00:00+01:00[Europe/Berlin]"\t}

A mark is told by its raw tabs. JSON permits them between tokens and orjson never writes one, so no user's value can
pass for a mark. Only a step with an annotation reads marks; for everyone else they are removed.
"""

import re
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NotRequired, TypedDict

import orjson

TAB = ord("\t")

_ZONE = re.compile(rb'"([^"\[]{1,40})\[([^"\]]{1,100})\]"\t')
_CLASS = re.compile(rb'"\$class":\t([^\t]*)\t(,?)')


class ClassMark(TypedDict):
    names: list[str]  # Of the class, then of its bases.
    fields: NotRequired[Any]  # By name, where the class cannot read the aliases that it writes.
    unset: NotRequired[dict[str, list[str]]]  # The fields that were never set, by the path to their model.
    refusal: NotRequired[str]  # Why the class does not give this value back.


def with_class(plain: dict[str, Any], mark: ClassMark) -> orjson.Fragment:
    rest = b"," + orjson.dumps(plain)[1:] if plain else b"}"
    return orjson.Fragment(b'{"$class":\t%b\t%b' % (orjson.dumps(mark), rest))


def with_zone(moment: str, zone: str) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(f"{moment}[{zone}]") + b"\t")


def zones_in(data: bytes) -> dict[str, str]:
    """The zone of each marked time, by the time's text."""
    return {moment.decode(): zone.decode() for moment, zone in _ZONE.findall(data)}


def unmarked(data: bytes) -> bytes:
    return _CLASS.sub(b"", _ZONE.sub(rb'"\1"', data))


def parse_marked(data: bytes, build: Callable[[dict[str, Any], ClassMark], Any]) -> Any:
    """The value, with what `build` makes of each object that has a class mark."""
    key = sha256(data).hexdigest()  # Unlike "$class", it cannot be one of the payload's own keys.

    def built(value: Any) -> Any:
        if type(value) is list:
            return [built(each) for each in value]
        if type(value) is not dict:
            return value
        if mark := value.pop(key, None):
            return build(value, mark)
        return {name: built(each) for name, each in value.items()}

    return built(orjson.loads(_CLASS.sub(rb'"%b":\1\2' % key.encode(), _ZONE.sub(rb'"\1"', data))))
