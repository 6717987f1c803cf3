"""A PATCH that is made from a model must not send the fields that nobody set."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, TypeAdapter

from support.passing import WAYS, pass_on

T = TypeVar("T")


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Twin(BaseModel):
    name: str | None = None
    email: str | None = None


class Stamped(BaseModel):
    model_config = ConfigDict(frozen=True)
    id: UUID = Field(default_factory=uuid4)
    at: datetime = Field(datetime(2027, 1, 4, tzinfo=ZoneInfo("Europe/Berlin")))
    quantity: int = Field(1, serialization_alias="qty")


class Batch(BaseModel):
    first: Patch
    by_id: dict[int, list[Patch]] = {}


class Page(BaseModel, Generic[T]):
    items: list[T]
    after: str | None = None


@dataclass
class Change:
    patch: Patch


Patches = RootModel[list[Patch]]

CASES = {
    "a field that is set to its default": (Patch, Patch(name=None)),
    "a member of a union": (Patch | Twin, Twin(email="a@example.com")),
    "a factory, a zone and an alias": (Stamped, Stamped(quantity=5)),
    "nested": (Batch, Batch(first=Patch(name="Ada"), by_id={7: [Patch(), Patch(email=None)]})),
    "in a list": (list[Patch], [Patch(name="Ada", email=None), Patch(name="Bo")]),
    "in a dataclass": (Change, Change(Patch(name="Ada"))),
    "in a root model": (Patches, Patches([Patch(name="Ada")])),
    "generic": (Page[Patch], Page[Patch](items=[Patch(name="Ada")])),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CASES)
def test_fields_that_were_never_set_arrive_unset(ledgers, case, way):
    annotation, value = CASES[case]
    dump = TypeAdapter(annotation).dump_python
    seen = pass_on(*ledgers, annotation, value, way)
    assert seen == [value, value]
    assert [dump(each, exclude_unset=True) for each in seen] == [dump(value, exclude_unset=True)] * 2


def test_a_generic_model_without_arguments_keeps_them_too(ledgers):
    first, _ = pass_on(*ledgers, Page[Patch], Page(items=[Patch(name="Ada")]), "output")
    assert first.model_dump(exclude_unset=True) == {"items": [{"name": "Ada"}]}


def test_a_model_inside_a_dict_keeps_them_too(ledgers):
    first, _ = pass_on(*ledgers, Batch, {"first": Patch(name="Ada")}, "input")
    assert first.model_dump(exclude_unset=True) == {"first": {"name": "Ada"}}
