"""What a type makes up for a dict is made up once, and is on record."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, model_validator

from rerun_ledger import Context, Flow, Ledger, presets
from support.flows import events, run_next_rerun
from support.passing import WAYS, Refused, pass_on
from support.scenes import busy

calendar = {"today": 1}


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4, alias="orderId")
    amount: Annotated[int, AfterValidator(lambda amount: amount * 100)]
    day: int = Field(default_factory=lambda: calendar["today"])
    note: str | None = None


@dataclass
class Line:
    id: UUID = field(default_factory=uuid4)


class Cart(BaseModel):
    first: Line = Field(default_factory=Line)
    lines: dict[int, list[Line]]
    due: datetime
    token: UUID | None = None

    @model_validator(mode="after")
    def issue_token(self):
        self.token = self.token or uuid4()
        return self


class Address(BaseModel):
    country: str = "DE"


class Plain(BaseModel):
    tags: list[str] = Field(default_factory=list)
    roles: list[str] = Field(default_factory=lambda: ["user"])
    address: Address = Field(default_factory=Address)


class Stamped(BaseModel):
    stamp: UUID | None = None

    @model_validator(mode="after")
    def overwrite(self):
        self.stamp = uuid4()
        return self


class Private(BaseModel):
    _id: UUID = PrivateAttr(default_factory=uuid4)


def orders(seen, annotation=Order):
    flow = Flow("orders", policy=presets.fixed(1, "1m"))
    flow.step(name="untyped")(lambda ctx: ctx.input)

    @flow.step
    async def reserve(ctx: Context[annotation]):
        seen.append(ctx.input)

    @flow.step
    def charge(ctx: Context[annotation]):
        seen.append(ctx.input)
        if ctx.attempt == 1:
            raise busy()

    return flow


def test_made_up_defaults_are_one_value_for_every_step_rerun_and_worker(ledger, url, clock, monkeypatch):
    seen = []
    ledger.register(orders(seen))
    ledger.start("orders", {"amount": 5, "source": "web"}, id="order-1")
    ledger.drain()
    monkeypatch.setitem(calendar, "today", 2)
    with Ledger(url, clock=clock) as other:
        other.register(orders(seen))
        run_next_rerun(other, clock)
    assert [(each.id, each.amount, each.day) for each in seen] == [(seen[0].id, 500, 1)] * 3
    execution = ledger.get("order-1")
    completed = {"amount": 5, "source": "web", "orderId": str(seen[0].id), "day": 1}
    assert execution.input == execution.outputs["untyped"] == completed
    ledger.start("orders", {"amount": 5, "source": "web"}, id="order-1")
    assert events(ledger).count("InputCompleted") == events(ledger).count("ExecutionStarted") == 1
    assert ledger.verify().ok


@pytest.mark.parametrize(("annotation", "input"), [(Plain, {}), (Line, Line()), (Line, {"id": str(uuid4())})])
def test_nothing_more_is_recorded_when_nothing_is_made_up(ledgers, annotation, input):
    seen = []
    ledgers[0].register(orders(seen, annotation))
    ledgers[1].start("orders", input, id="order-1")
    ledgers[0].drain()
    assert len(seen) == 2 and "InputCompleted" not in events(ledgers[0])


@pytest.mark.parametrize("way", WAYS)
def test_defaults_are_kept_at_any_depth_and_beside_a_zone(ledgers, way):
    due, given = datetime(2027, 3, 27, tzinfo=ZoneInfo("Europe/Berlin")), Line()
    first, again = pass_on(*ledgers, Cart, {"lines": {"4": [{}, {}, given]}, "due": due}, way)
    assert first == again and again.due.tzinfo is due.tzinfo and again.lines[4][2] == given
    assert len({first.first.id, first.token, *(line.id for line in first.lines[4])}) == 5


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("annotation", "name"), [(Stamped, "stamp"), (Private, "_id")])
def test_a_made_up_value_that_cannot_be_kept_is_refused_by_name(ledgers, annotation, name, way):
    with pytest.raises(Refused, match=rf"\.{name} is made up by its type"):
        pass_on(*ledgers, annotation, {}, way)


@pytest.mark.parametrize("needs", [[], ["prepare"]], ids=["beside another", "awaited at once"])
def test_a_background_step_runs_once_and_with_the_defaults_that_are_on_record(ledgers, needs):
    ledger, flow, seen = ledgers[0], Flow("orders"), []

    def note(ctx: Context[Line]):
        seen.append((ctx.execution_id, str(ctx.input.id)))

    flow.step(note, name="prepare", background=True)
    flow.step(note, name="use", needs=needs)
    ledger.register(flow)
    ids = ledger.start_many("orders", [{}] * 20)
    ledger.drain()
    assert sorted(seen) == sorted([(id, ledger.get(id).input["id"]) for id in ids] * 2)
    assert [events(ledger, id).count("InputCompleted") for id in ids] == [1] * 20
