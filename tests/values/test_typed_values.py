"""What a step receives equals what was given, class included, or it was refused with the field's name."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum, StrEnum
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pydantic.dataclasses
import pytest
from openai.types.chat import ChatCompletion, ParsedChatCompletion
from openai.types.responses import Response
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    computed_field,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from rerun_ledger import Context, Flow, Goto, InvalidArgument
from support.passing import WAYS, Refused, pass_on

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2027, 3, 27, 12, tzinfo=BERLIN)
Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]


class Line(BaseModel):
    quantity: int = Field(1, serialization_alias="qty")


class Aliased(BaseModel):
    chosen: int = Field(0, validation_alias=AliasChoices("a", "b"))
    deep: int = Field(0, validation_alias=AliasPath("c", 0))
    lines: list[Line] = []


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)
    due_at: datetime


@pydantic.dataclasses.dataclass
class Parcel:
    weight: int = Field(1, alias="grams")


class Payment(BaseModel):
    amount: int


class Refund(BaseModel):
    amount: int


class CardPayment(Payment):
    last_four: str = "4242"


class Entry(BaseModel):
    movement: Payment | Refund


class Price(BaseModel):
    amount: Cents


class Page(BaseModel, Generic[T]):
    items: list[T]


class Cached(BaseModel):
    size: int = 2
    _hits: int = PrivateAttr(0)

    @computed_field
    @property
    def area(self) -> int:
        return self.size**2

    def hit(self):
        self._hits += 1
        return self


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    notes: dict[str, Any] = {}


class Size(IntEnum):
    SMALL = 1


class Colour(StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    at: datetime | None = None


class Row(TypedDict):
    price: Decimal


@dataclass(frozen=True, slots=True)
class Booking:
    at: datetime
    seats: frozenset[Size] = frozenset()
    lines: list[Line] = field(default_factory=list)


@dataclass
class Doubled:
    amount: int

    def __post_init__(self):
        self.amount *= 2


ARRIVING = {
    "serialization alias": (Line, Line(quantity=5)),
    "validation aliases": (Aliased, Aliased(b=2, c=[3], lines=[Line(quantity=5)])),
    "strict camel case": (Camel, Camel(dueAt=NOON)),
    "dataclass alias": (Parcel, Parcel(grams=7)),
    "union": (Payment | Refund, Refund(amount=5)),
    "unions in a dict": (dict[str, list[Payment | Refund]], {"$class": [Refund(amount=5), Payment(amount=5)]}),
    "subclass": (Payment, CardPayment(amount=5, last_four="1111")),
    "any model": (BaseModel, CardPayment(amount=5)),
    "generic": (Page[Line], Page[Line](items=[Line(quantity=5)])),
    "computed field": (Cached, Cached(size=3)),
    "extras": (Loose, Loose(notes={"a": [1, None]}, **{"$class": {"names": ["Refund"]}})),
    "root model": (RootModel[set[int]], RootModel[set[int]]({10, 9})),
    "dataclass": (Booking, Booking(NOON, frozenset({Size.SMALL}), [Line(quantity=5)])),
    "zone": (datetime, NOON),
    "repeated hour": (list[datetime], [datetime(2027, 10, 31, 2, 30, fold=fold, tzinfo=BERLIN) for fold in (0, 1)]),
    "named tuple": (Point, Point(1, NOON)),
    "typed dict": (Row, {"price": Decimal("1.50"), "undeclared": [1]}),
    "enums": (dict[Colour, tuple[Size, ...]], {Colour.RED: (Size.SMALL,)}),
    "numbers": (list[bool | int | float], [True, 1, 1.0]),
    "text like a mark": (str, '"$class":\t{}\t,"2027[Europe/Berlin]"\t'),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", ARRIVING)
def test_a_typed_value_arrives_equal_and_of_its_class_in_every_attempt(ledgers, case, way):
    annotation, value = ARRIVING[case]
    seen = pass_on(*ledgers, annotation, value, way)
    assert [shown(each) for each in seen] == [shown(value)] * 2


def shown(value):
    """Unlike `==`, it tells classes and zones apart."""
    return re.sub(r"\{(\d+), (\d+)\}", lambda members: str(sorted(members.groups())), repr(value))


REFUSED = {
    "validator": (Price, Price(amount=5), r"\.amount would arrive with another value"),
    "annotated validator": (list[Cents], [5], r"\[0\] would arrive with another value"),
    "post init": (Doubled, Doubled(5), r"\.amount would arrive with another value"),
    "union in a model": (Entry, Entry(movement=Refund(amount=5)), r"\.movement is of type Refund and .* as Payment"),
    "subclass in a model": (Entry, Entry(movement=CardPayment(amount=5)), r"\.movement\.last_four is left out"),
    "private attribute": (Cached, Cached().hit(), r"\._hits would arrive with another value"),
    "any field": (Loose, Loose(notes={"at": NOON}), r"\.notes\.at is of type datetime and would arrive as str"),
    "enum in an any field": (Loose, Loose(notes={"c": Colour.RED}), r"\.notes\.c is of type Colour"),
    "extra": (Loose, Loose(pair=(1, 2)), r"\.pair is of type tuple and would arrive as list"),
    "bool": (dict[str, int], {"count": True}, r"\.count is of type bool and would arrive as int"),
    "float": (dict[str, int], {"count": 2.0}, r"\.count is of type float and would arrive as int"),
    "text": (dict[str, int], {"count": "2"}, r"\.count is of type str and would arrive as int"),
    "int past a float": (list[float], [2**53 + 1], r"\[0\] is of type int and would arrive as float"),
    "misfit": (Payment, {"amount": "much"}, r"\.amount: Input should be a valid integer"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", REFUSED)
def test_a_value_that_would_arrive_changed_is_refused_by_name_before_any_step_gets_it(ledgers, case, way):
    annotation, value, message = REFUSED[case]
    with pytest.raises(Refused, match=message):
        pass_on(*ledgers, annotation, value, way)


@pytest.mark.parametrize("way", ["input", "output"])
@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Payment, Refund(amount=5), "is of type Refund and would arrive as Payment"),
        (Decimal | str, "5", "is of type str and would arrive as Decimal"),
        (str | datetime, NOON, "is of type datetime and would arrive as str"),
        (list[int], (1, 2), "is of type tuple and would arrive as list"),
        (dict[str, int], {4: 1}, r"\.4 would be lost"),
    ],
)
def test_where_the_type_is_at_hand_any_other_class_is_refused(ledgers, annotation, value, message, way):
    with pytest.raises(Refused, match=message):
        pass_on(*ledgers, annotation, value, way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("annotation", "given", "got"),
    [
        (Price, {"amount": 5}, Price(amount=5)),
        (Entry, {"movement": Refund(amount=5)}, Entry(movement=Refund(amount=5))),
        (Camel, {"dueAt": NOON}, Camel(dueAt=NOON)),
        (tuple[Decimal, timedelta], ["1.50", "PT1M"], (Decimal("1.50"), timedelta(minutes=1))),
        (float, 2, 2.0),
        (dict[str, int], defaultdict(int, a=1), {"a": 1}),
        (list[dict], [{"pair": (1, 2)}], [{"pair": [1, 2]}]),
        (dict[str, Any], {"at": NOON, "pair": (1, 2)}, {"at": "2027-03-27T12:00:00+01:00", "pair": [1, 2]}),
    ],
)
def test_plain_json_is_validated_once_into_the_declared_type(ledgers, annotation, given, got, way):
    assert list(map(repr, pass_on(*ledgers, annotation, given, way))) == [repr(got)] * 2


def test_a_reader_without_an_annotation_gets_plain_json_whatever_was_marked(ledgers, tmp_path):
    ledger, other = ledgers
    flow = Flow("orders")
    flow.step(name="echo")(lambda ctx: ctx.input)

    @flow.step(for_each=lambda ctx: [1])
    def refund(ctx) -> Payment | Refund:
        return Refund(amount=5)

    ledger.register(flow)
    given = [Line(quantity=5), Price(amount=5), Loose(notes={"pair": (1, 2)}), NOON]
    plain = [{"qty": 5}, {"amount": 500}, {"notes": {"pair": [1, 2]}}, "2027-03-27T12:00:00+01:00"]
    ids = [each.start("orders", given) for each in ledgers]
    ledger.drain()
    for execution in map(other.get, ids):
        assert (execution.input, execution.outputs) == (plain, {"echo": plain, "refund": [{"amount": 5}]})
    assert ledger.verify().ok


def test_a_repeated_start_is_the_same_with_or_without_the_flows_code(ledgers):
    ledger, other = ledgers
    flow = Flow("orders")
    flow.step(name="echo")(lambda ctx: ctx.input)
    ledger.register(flow)
    for each in (other, ledger, other):
        each.start("orders", [Payment(amount=5), NOON], id="order-1")
    assert len(ledger.list()) == 1


def test_a_subclass_that_the_worker_lacks_is_refused(ledgers):
    @dataclass
    class Base:
        amount: int

    twin = dataclass(type("Base", (), {"__annotations__": {"amount": int}}))
    with pytest.raises(Refused, match="Base was given as its subclass Special"):
        pass_on(*ledgers, Base, type("Special", (twin,), {})(5), "input without code")


def test_a_step_may_declare_its_own_view_of_an_input_that_another_takes_whole(ledgers):
    flow, seen = Flow("orders"), []

    @flow.step
    def whole(ctx: Context[CardPayment]):
        seen.append(ctx.input)

    @flow.step
    def view(ctx: Context[Refund]):
        seen.append(ctx.input)

    ledgers[0].register(flow)
    for each in ledgers:
        each.start("orders", CardPayment(amount=5))
    ledgers[0].drain(concurrency=1)
    assert seen == [CardPayment(amount=5), Refund(amount=5)] * 2


def test_an_input_that_does_not_fit_a_later_step_is_refused_by_start_or_fails_before_any_step(ledgers):
    ledger, other = ledgers
    flow, ran = Flow("orders"), []
    flow.step(name="reserve", when=ran.append)(ran.append)

    @flow.step
    def charge(ctx: Context[Payment]):
        ran.append(ctx)

    ledger.register(flow)
    with pytest.raises(InvalidArgument, match=r"inputs\[1\]\.amount: ") as refused:
        ledger.start_many("orders", [{"amount": 1}, {"amount": "hunter2"}])
    assert ledger.list() == [] and "hunter2" not in str(refused.value)
    id = other.start("orders", {})
    ledger.drain()
    execution = ledger.get(id)
    assert (execution.status, execution.failure.kind, ran) == ("failed", "data", [])
    assert "input.amount: Field required" in execution.failure.message


def test_the_input_need_only_fit_one_of_the_branches_that_may_not_run(ledgers):
    ledger, _ = ledgers
    flow = Flow("orders")

    @flow.step(when=lambda ctx: "pay" in ctx.labels)
    def pay(ctx: Context[Payment]):
        return ctx.input.amount

    @flow.step
    def route(ctx) -> Goto | None:
        return Goto("end") if "pay" in ctx.labels else None

    @flow.step
    def book(ctx: Context[Booking]):
        return ctx.input.at.year

    flow.step(name="end")(lambda ctx: None)
    ledger.register(flow)
    paid = ledger.start("orders", Payment(amount=5), labels={"pay": "yes"})
    booked = ledger.start("orders", {"at": datetime(2027, 1, 4, tzinfo=UTC)})
    with pytest.raises(InvalidArgument, match="does not fit"):
        ledger.start("orders", {})
    ledger.drain()
    assert (ledger.get(paid).outputs["pay"], ledger.get(booked).outputs["book"]) == (5, 2027)


MESSAGE = {"role": "assistant", "content": '{"amount":5}', "new_in_the_api": {"a": 1}}
COMPLETION = {
    "id": "c",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [{"index": 0, "finish_reason": "stop", "message": MESSAGE}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
}
TEXT = {"type": "output_text", "text": "Hello", "annotations": []}
RESPONSE = {
    "id": "r",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "temperature": 1,
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "output": [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [TEXT]}],
}
PARSED = COMPLETION | {"choices": [COMPLETION["choices"][0] | {"message": MESSAGE | {"parsed": Payment(amount=5)}}]}


@pytest.mark.parametrize("way", ["output", "input without code"])
@pytest.mark.parametrize(
    ("cls", "body"), [(ChatCompletion, COMPLETION), (Response, RESPONSE), (ParsedChatCompletion[Payment], PARSED)]
)
def test_an_sdks_response_is_stored_as_its_client_builds_it(ledgers, cls, body, way):
    response = cls.construct(**body)
    response._request_id = "req-1"
    assert pass_on(*ledgers, cls, response, way) == [response] * 2
