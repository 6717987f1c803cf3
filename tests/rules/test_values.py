"""Values on their way through the log: typed by annotations, and never changed silently.

Annotations here are text until they are resolved, as in any module with this first import.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NoReturn

import pytest
from pydantic import BaseModel, Field, SecretStr

from rerun_ledger import Context, Flow, Goto, InvalidArgument, Ledger, StepError, UnstorableValue, presets
from rerun_ledger.domain.values.payloads import MAX_DEPTH, MAX_PAYLOAD_BYTES
from support.flows import START, Script, launch, run_next_rerun
from support.scenes import Stage, busy, standing


class Order(BaseModel):
    price: Decimal
    placed_at: datetime
    tags: set[str] = set()
    line_count: int = Field(default=1, alias="lineCount")


class RushOrder(Order):
    fee: int = 5


class Basket(BaseModel):
    orders: list[Order]


class Login(BaseModel):
    password: SecretStr


class Draft(BaseModel):
    scratch: int = Field(default=1, exclude=True)


class Folder(BaseModel):
    drafts: dict[str, Draft]


@dataclass
class Receipt:
    total: Decimal
    by_day: dict[int, int]


ORDER = Order(price=Decimal("19.90"), placed_at=START, tags={"gift"}, lineCount=3)
RECEIPT = Receipt(Decimal("19.90"), {4: 1})


def price(ctx: Context[Order], factor: int = 1) -> Receipt:
    return Receipt(ctx.input.price * factor, {ctx.input.placed_at.day: 1})


async def price_later(ctx: Context[Order]) -> Receipt | Goto:
    return price(ctx)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Pricer:
    def __call__(self, ctx: Context[Order]) -> Receipt:
        return price(ctx)

    async def method(self, ctx: Context[Order]) -> Receipt:
        return price(ctx)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), 1)


@pytest.mark.parametrize(
    "step",
    [price, price_later, functools.partial(price, factor=1), logged(price_later), Pricer(), Pricer().method],
    ids=["function", "async", "partial", "wrapped", "object", "method"],
)
def test_annotations_type_inputs_and_outputs_alike_on_a_first_run_and_a_rerun(sqlite_ledger, clock, step):
    flow, seen = Flow("orders"), []
    flow.step(step)

    @flow.step
    def charge(ctx: Context[Order]) -> NoReturn:
        seen.append((ctx.input, *ctx.outputs.values()))
        raise busy()

    sqlite_ledger.register(flow)
    sqlite_ledger.start("orders", ORDER, id="order-1")
    sqlite_ledger.drain()
    run_next_rerun(sqlite_ledger, clock)
    assert seen == [(ORDER, RECEIPT)] * 2


def test_a_type_local_to_the_function_that_builds_the_flow_is_found(sqlite_ledger):
    def build():
        @dataclass
        class Line:
            quantity: int

        flow = Flow("orders")

        @flow.step(for_each=lambda ctx: [1, 2])
        def split(ctx: Context[Line]) -> Line:
            return {"quantity": ctx.input.quantity * ctx.item}

        flow.step(name="total")(lambda ctx: sum(line.quantity for line in ctx.outputs["split"]))
        return flow

    sqlite_ledger.register(build())
    id = sqlite_ledger.start("orders", {"quantity": 2})
    sqlite_ledger.drain()
    assert sqlite_ledger.get(id).outputs["total"] == 6


def test_an_input_or_output_that_does_not_fit_its_type_is_a_data_failure_of_that_step(sqlite_ledger, sqlite_url, clock):
    flow = Flow("orders")

    @flow.step
    def charge(ctx: Context[Order]) -> Receipt:
        return {"total": ctx.input.price}

    sqlite_ledger.register(flow)
    with Ledger(sqlite_url, clock=clock) as without_code:
        ids = without_code.start_many("orders", [{"price": "cheap"}, ORDER])
    sqlite_ledger.drain()
    for id, field in zip(ids, ["price", "by_day"], strict=True):
        failure = sqlite_ledger.get(id).failure
        assert (failure.step, failure.kind) == ("charge", "data") and field in failure.message


@pytest.mark.parametrize(("annotation", "message"), [("Missing", "cannot be resolved"), ("Pricer", "cannot be read")])
def test_an_unusable_annotation_is_refused_on_registering(sqlite_ledger, annotation, message):
    def charge(ctx):
        pass

    charge.__annotations__["return"] = annotation
    flow = Flow("orders")
    flow.step(charge)
    with pytest.raises(InvalidArgument, match=message):
        sqlite_ledger.register(flow)


def test_each_step_gets_its_own_copy(sqlite_ledger):
    seen = []

    def spoil(ctx):
        seen.append((dict(ctx.input), dict(ctx.config), dict(ctx.outputs["fetch"])))
        for value in (ctx.input, ctx.config, ctx.outputs["fetch"]):
            value.clear()

    launch(sqlite_ledger, Stage(config={"a": 1}).before("charge", spoil).before("notify", spoil), input={"b": (2,)})
    assert seen == [({"b": [2]}, {"a": 1}, {"by": "fetch"})] * 2


LOOP = []
LOOP.append(LOOP)
UNSTORABLE = [
    ({"rates": [None, float("nan")]}, r"\.rates\[1\] is nan"),
    ({"limit": float("inf")}, r"\.limit is inf"),
    ({"id": 2**64}, r"\.id is an integer past 64 bits"),
    ({"file": b"\x00"}, r"\.file is of type bytes"),
    ({"tags": {"a"}}, r"\.tags is of type set"),
    ({"by_day": {4: 1}}, r"\.by_day has the key 4"),
    (Receipt(Decimal(1), {4: 1, "4": 2}), r"\.by_day has two keys"),
    ({"name": "\ud800"}, r"\.name has a lone surrogate"),
    ({"\ud800": 1}, "has a lone surrogate"),
    ({"client": object()}, r"\.client is of type object"),
    (Login(password="hunter2"), r"\.password is a secret"),
    (Folder(drafts={"a": Draft()}), r"\.drafts\.a\.scratch is left out"),
    (Basket(orders=[RushOrder(price=1, placed_at=START)]), r"\.orders\[0\]\.fee is left out"),
    (nested(MAX_DEPTH + 1), "is nested more than 100 deep"),
    (nested(5000), "is nested more than 100 deep"),
    (LOOP, "or contains itself"),
    ("x" * (MAX_PAYLOAD_BYTES - 1), "past the limit of 8,388,608"),
]


def test_an_input_that_would_lose_information_is_refused_by_name(ledger):
    ledger.register(Script().flow)
    for value, message in UNSTORABLE:
        with pytest.raises(UnstorableValue, match=message):
            ledger.start_many("orders", ["fine", value])
    assert ledger.list() == []


def test_an_output_that_cannot_be_stored_is_a_data_failure_that_names_the_field(ledger):
    flow = Flow("orders")
    flow.step(name="fetch")(lambda ctx: UNSTORABLE[ctx.input][0])
    ledger.register(flow)
    ids = ledger.start_many("orders", range(len(UNSTORABLE)))
    ledger.drain()
    for id, (_, message) in zip(ids, UNSTORABLE, strict=True):
        failure = ledger.get(id).failure
        assert (standing(ledger, id), failure.kind) == (("failed", "not_retryable"), "data")
        assert re.search(message, failure.message) and "hunter2" not in failure.message


def test_values_at_the_limits_come_back_unchanged(ledger):
    values = [nested(MAX_DEPTH), [[None]] * 500, "x" * (MAX_PAYLOAD_BYTES - 2), "a\x00b 🙂", 2**64 - 1, -(2**63), 0.1]
    flow = Flow("orders")
    flow.step(name="echo")(lambda ctx: ctx.input)
    ledger.register(flow)
    ids = ledger.start_many("orders", values)
    ledger.drain()
    assert [ledger.get(id).outputs["echo"] for id in ids] == values


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "recorded"),
    [
        (StepError("a\x00b"), "a\x00b"),
        (StepError("a\udc80b"), "a\\udc80b"),
        (StepError("x" * 10_000_000), "x" * 8000 + "… (cut from 10,000,000 characters)"),
        (Unprintable(), "(its text cannot be shown)"),
        (SystemExit(3), "3"),
    ],
    ids=["NUL", "surrogate", "10 MB", "unprintable", "exit"],
)
def test_any_error_text_is_recorded_and_the_rerun_scheduled(ledger, error, recorded):
    launch(ledger, Script(presets.fixed(1, "1m")).fail("charge", error))
    execution = ledger.get("order-1")
    assert (execution.status, execution.failure.message) == ("scheduled", recorded)
    assert execution.failure.type == type(error).__name__
