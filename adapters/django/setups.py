"""What a project adds to its ledger: flows, step types and hooks. They are kept until it is opened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import module_has_submodule

from ...domain.errors import InvalidArgument
from ...domain.names import checked_name
from ...scheduler.steps.code import StepCode
from ...scheduler.steps.flows import Flow
from ...scheduler.steps.registry import Registration
from ..ledger import flows as defining
from ..ledger.core import Core


@dataclass(frozen=True)
class Setup:
    key: object  # A later one with the same key replaces it.
    install: Callable[[Core], object]  # In this process alone. It needs no database.
    register: Callable[[Core, str | None], object] | None = None  # In the ledger, `by` someone.
    flow: str | None = None


Setups = dict[object, Setup]


def of_flow(flow: Flow[Any], by: str | None = None, note: str | None = None) -> Setup:
    if not isinstance(flow, Flow):
        raise InvalidArgument(f"Expected a Flow, got {flow!r}.")

    def install(core: Core) -> None:
        definition = flow.definition(core.default_policy)
        core.registry.add_flow(flow.name, Registration(definition, flow.settings(), 0, dict(flow.code)))
        core.registry.watch(flow)

    def register(core: Core, deployer: str | None) -> None:
        defining.register(core, flow, by or deployer, note)

    return Setup(("flow", flow.name), install, register, flow.name)


def of_step_type(name: str, function: Callable[..., Any]) -> Setup:
    return Setup(
        ("step type", checked_name(name, "A step type's name")),
        lambda core: core.registry.add_step_type(name, StepCode(function)),
        lambda core, _: defining.step_type(core, name)(function),
    )


def discovered() -> Iterator[Setup]:
    """Each `Flow` at the top level of a module `flows` in an installed app."""
    found: dict[str, tuple[Flow[Any], str]] = {}
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "flows"):
            module = import_module(f"{app.name}.flows")
            # `isinstance` would wake lazy objects, some of which query the database.
            for flow in [each for each in vars(module).values() if issubclass(type(each), Flow)]:
                first, place = found.setdefault(flow.name, (flow, module.__name__))
                if first is not flow:
                    raise ImproperlyConfigured(
                        f"Two flows are named {flow.name!r}, in {place} and {module.__name__}. Rename one."
                    )
    return (of_flow(flow) for flow, _ in found.values())
