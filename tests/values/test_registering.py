"""A flow runs as it was written: its config in order, its annotations read, and no later change ignored."""

import importlib
import sys

import pytest

from rerun_ledger import Flow, InvalidArgument, NotAllowed, Schedule, presets
from support.flows import Script, launch, run_next_rerun
from support.scenes import Stage, busy

CONFIG = {"sku": "A", "qty": {"z": 1, "a": 2}, "amount": 3}
SORTED = {"amount": 3, "qty": {"a": 2, "z": 1}, "sku": "A"}


def test_config_keys_keep_their_order(ledger):
    seen = []
    launch(ledger, Stage(config=CONFIG).before("fetch", lambda ctx: seen.append(ctx.config)))
    assert repr(seen[0]) == repr(ledger.flow("orders").config) == repr(CONFIG)


def test_a_config_that_is_on_record_sorted_is_no_edit_and_reaches_steps_as_written(ledger, clock):
    policy, seen = presets.fixed(1, "1m"), []
    launch(ledger, Script(policy, config=SORTED).fail("fetch", busy()))
    ledger.register(Stage(policy, config=CONFIG).before("fetch", lambda ctx: seen.append(ctx.config)).flow)
    run_next_rerun(ledger, clock)
    assert repr(seen) == repr([CONFIG]) and ledger.flow("orders").version == 1


def test_saving_another_order_is_a_version_but_no_config_edit(ledger):
    ledger.step_type("echo")(lambda ctx: [ctx.config, ctx.params])
    for version, config in enumerate((SORTED, CONFIG)):
        flow = Flow("orders", config=config)
        flow.use("echo", params=config)
        assert ledger.save_flow(flow, version) == version + 1
    id = ledger.start("orders")
    ledger.drain()
    assert repr(ledger.get(id).outputs["echo"]) == repr([CONFIG, CONFIG])
    assert "(no change to what is in force)" in ledger.flow_history("orders")[-1].text


@pytest.mark.parametrize(
    "add", [lambda flow: flow.step(name="late")(repr), lambda flow: flow.delay("late", "1m"), lambda f: f.use("late")]
)
def test_a_step_added_after_registering_is_an_error(ledgers, add):
    flow = Script().flow
    ledgers[0].register(flow)
    with pytest.raises(NotAllowed, match="already registered, so the step 'late' would never run"):
        add(flow)


@pytest.mark.parametrize(
    "change",
    [
        lambda flow: flow.config["limits"].append(2),
        lambda flow: setattr(flow, "config", {}),
        lambda flow: setattr(flow, "policy", presets.fixed(1, "1m")),
        lambda flow: setattr(flow, "trigger", "webhook"),
        lambda flow: setattr(flow, "schedule", Schedule(every="1h")),
    ],
)
def test_any_other_change_is_an_error_until_the_flow_is_registered_again(ledgers, change):
    ledger, flow = ledgers[0], Script(config={"limits": [1]}).flow
    ledger.register(flow)
    change(flow)
    for use in (lambda: ledger.start("orders"), ledger.drain, ledger.worker):
        with pytest.raises(NotAllowed, match="Register it again"):
            use()
    ledger.register(flow)
    ledger.start("orders")
    assert (ledger.flow("orders").version, len(ledger.list())) == (2, 1)


TYPES = """
from dataclasses import dataclass
from decimal import Decimal

@dataclass
class Order:
    price: Decimal
"""
STEPS = """
from typing import TYPE_CHECKING

from rerun_ledger import Flow

if TYPE_CHECKING:
    import decimal
    from collections.abc import Iterator

    from only_stubs import Client
    from rerun_ledger import Context, Context as Ctx

    from .types import Order

flow, seen, broken = Flow("orders"), [], Flow("broken")

def orders(ctx: Context[Order]) -> Iterator[Order]:
    yield ctx.input

@flow.step(for_each=orders)
def price(ctx: Ctx[Order], client: Client = None) -> decimal.Decimal | None:
    return ctx.item.price

@flow.step
async def copy(ctx: Context) -> Order:
    return ctx.input

def add_last():
    from fractions import Fraction as Local

    @flow.step
    def last(ctx: Context[Order]) -> list[Local]:
        seen.append((ctx.input, *ctx.outputs.values()))
        return []

add_last()

@broken.step
def connect(ctx: Context) -> Client: ...
"""


@pytest.mark.parametrize("first_line", ["from __future__ import annotations", ""], ids=["as text", "deferred"])
def test_names_imported_for_type_checkers_only_still_type_the_values(ledgers, tmp_path, monkeypatch, first_line):
    if not first_line and sys.version_info < (3, 14):
        pytest.skip("Annotations are deferred from Python 3.14.")
    package = tmp_path / f"shop_{len(first_line)}"
    package.mkdir()
    (package / "types.py").write_text(TYPES)
    (package / "steps.py").write_text(first_line + STEPS)
    monkeypatch.syspath_prepend(tmp_path)
    steps, ledger = importlib.import_module(f"{package.name}.steps"), ledgers[0]
    ledger.register(steps.flow)
    ledger.start("orders", {"price": "1.50"})
    ledger.drain()
    assert repr(steps.seen) == "[(Order(price=Decimal('1.50')), [Decimal('1.50')], Order(price=Decimal('1.50')))]"
    with pytest.raises(InvalidArgument, match="'Client' of connect cannot be resolved"):
        ledger.register(steps.broken)
