"""Generated models, dataclasses and unions go through a step and a rerun."""

import dataclasses
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, create_model

from support.passing import WAYS, Refused, pass_on


class Kind(NamedTuple):
    annotation: Any
    values: st.SearchStrategy
    may_be_refused: bool = False


class Suit(Enum):
    HEARTS = "hearts"
    SPADES = 2


numbers = count()
integers = st.integers(-(2**63), 2**63)
# Each zone has its own offset, since a payload has one zone for each wall clock and offset.
zones = st.sampled_from([UTC, ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kolkata")])
times = st.datetimes(datetime(2000, 1, 1), datetime(2037, 1, 1), timezones=zones)  # noqa: DTZ001
LEAVES = [
    Kind(int, integers),
    Kind(bool, st.booleans()),
    Kind(float, st.floats(allow_nan=False, allow_infinity=False)),
    Kind(str, st.text()),
    Kind(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Kind(UUID, st.uuids()),
    Kind(date, st.dates()),
    Kind(datetime, times),
    Kind(timedelta, st.timedeltas(timedelta(days=-999), timedelta(days=999))),
    Kind(Suit, st.sampled_from(Suit)),
    Kind(frozenset[int], st.frozensets(integers, max_size=3)),
]
RISKY = [
    Kind(Any, st.one_of(st.text(), times, st.tuples(integers)), True),
    Kind(Annotated[int, AfterValidator(lambda number: number * 100)], st.integers(0, 9), True),
]


@st.composite
def records(draw, kinds):
    fields = {f"f{place}": kind for place, kind in enumerate(draw(st.lists(kinds, max_size=3)))}
    name = f"Record{next(numbers)}"
    if draw(st.booleans()):
        cls = dataclasses.make_dataclass(name, [(field, kind.annotation) for field, kind in fields.items()])
        build = cls
    else:
        alias = draw(st.sampled_from(["title", "alias", "serialization_alias", "validation_alias"]))
        declared = {field: (kind.annotation, Field(**{alias: field.upper()})) for field, kind in fields.items()}
        cls = create_model(name, **declared)
        build = cls.model_construct
    values = st.builds(lambda values: build(**values), st.fixed_dictionaries({f: k.values for f, k in fields.items()}))
    return Kind(cls, values, any(kind.may_be_refused for kind in fields.values()))


def containers(kind):
    inner, values, risky = kind
    return st.sampled_from(
        [
            Kind(list[inner], st.lists(values, max_size=2), risky),
            Kind(tuple[inner, ...], st.lists(values, max_size=2).map(tuple), risky),
            Kind(dict[int, inner], st.dictionaries(integers, values, max_size=2), risky),
            Kind(inner | None, st.none() | values, risky),
        ]
    )


def union(one, other):
    return Kind(one.annotation | other.annotation, one.values | other.values, True)


kinds = st.recursive(
    st.sampled_from(LEAVES * 2 + RISKY),
    lambda inner: records(inner) | inner.flatmap(containers) | st.builds(union, inner, inner),
    max_leaves=5,
)


def anatomy(value):
    """Every class and every leaf, written without the product's own comparison."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), {name: anatomy(each) for name, each in vars(value).items()}
    if isinstance(value, dict):
        return dict, [(anatomy(key), anatomy(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(anatomy, value))
    if isinstance(value, datetime):
        return datetime, value.isoformat(), getattr(value.tzinfo, "key", None)
    return type(value), value


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(records(kinds), min_size=1, max_size=2), st.sampled_from(WAYS), st.data())
def test_a_generated_value_arrives_the_same_in_each_attempt_or_is_refused_by_name(ledgers, members, way, data):
    kind = data.draw(st.sampled_from(members))
    value = data.draw(kind.values)
    try:
        seen = pass_on(*ledgers, members[0].annotation | members[-1].annotation, value, way)
    except Refused as refusal:
        assert kind.may_be_refused and ".f" in str(refusal).lower(), refusal
    else:
        assert list(map(anatomy, seen)) == [anatomy(value)] * 2
