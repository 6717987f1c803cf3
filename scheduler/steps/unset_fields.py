"""Carries which fields of a model were never set, which its JSON does not say.

Without that, `model_dump(exclude_unset=True)` would give every default, and a PATCH would overwrite what it should not.
"""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from ...domain.values.differences import fields_of, is_record


def unset_fields(instance: Any) -> dict[str, list[str]]:
    """Their names, by the path to each model that has any."""
    return {
        path: names
        for path, model in _models_in(instance, "")
        if (names := [field.name for field in fields_of(type(model)) if field.name not in model.model_fields_set])
    }


def restore_unset(instance: Any, unset: dict[str, list[str]]) -> None:
    for path, model in _models_in(instance, ""):
        model.model_fields_set.difference_update(unset.get(path, ()))


def _models_in(value: Any, path: str) -> Iterator[tuple[str, BaseModel]]:
    if isinstance(value, dict | list | tuple):
        for index, each in enumerate(value.values() if isinstance(value, dict) else value):
            yield from _models_in(each, f"{path}.{index}")
    elif is_record(type(value)):
        if isinstance(value, BaseModel):
            yield path, value
        for field in fields_of(type(value)):
            yield from _models_in(getattr(value, field.name, None), f"{path}.{field.name}")
