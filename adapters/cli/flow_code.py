"""`--flows`: the flows' code, so that what a person types is checked against the steps' types at once."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ...domain.flow.definition import Definition
from ...scheduler.steps.flows import Flow
from ...scheduler.steps.registry import StepRegistry
from ..ledger import Ledger, core_of
from .options import DB_VARIABLE

FLOWS_VARIABLE = "RERUN_LEDGER_FLOWS"

FlowsOption = Annotated[
    str | None,
    typer.Option(
        "--flows",
        metavar="MODULE:ATTR",
        envvar=FLOWS_VARIABLE,
        help="The flows' code, as for `worker`, to check values against the steps' types now.",
    ),
]


def load_code(target: str | None, ledger: Ledger) -> None:
    """The target is registered with a scratch ledger. In the real one, a stale checkout would edit the flows."""
    if target is None:
        return
    registry = core_of(ledger).registry
    with _loaded(target) as loaded:
        for name, code in loaded.step_types.items():
            registry.add_step_type(name, code)
        for name, registration in loaded.flows.items():
            registry.add_flow(name, registration)


def flows_in(target: str) -> dict[str, Flow[Any]]:
    """By name. A plain Flow is not registered, so that one which a ledger would refuse can still be looked at."""
    from .worker.target import find_attribute

    with _scratch_database():
        found = find_attribute(target)
        listed: list[Any] = list(found) if isinstance(found, list | tuple | set) else [found]
        if listed and all(isinstance(each, Flow) for each in listed):
            return {each.name: each for each in listed}
        with _loaded(target) as loaded:
            return {name: _without_code(name, each.definition) for name, each in loaded.flows.items()}


def _without_code(name: str, definition: Definition) -> Flow[Any]:
    flow: Flow[Any] = Flow(name, definition.policy, definition.trigger)
    flow.specs = {step.name: step for step in definition.steps}
    return flow


@contextmanager
def _loaded(target: str) -> Iterator[StepRegistry]:
    from .worker.target import ledger_for

    with _scratch_database() as url, Ledger(url) as opened, ledger_for(target, lambda: opened) as ledger:
        yield core_of(ledger).registry


@contextmanager
def _scratch_database() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(_set_db_variable, os.environ.get(DB_VARIABLE))
        _set_db_variable(url := f"sqlite:///{Path(folder) / 'scratch.db'}")  # For a module that opens its own ledger.
        yield url


def _set_db_variable(url: str | None) -> None:
    if url is None:
        os.environ.pop(DB_VARIABLE, None)
    else:
        os.environ[DB_VARIABLE] = url
