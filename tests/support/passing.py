"""Passes one value to a step under an annotation, by each of the ways that there are."""

from itertools import count

from rerun_ledger import Context, Flow, Goto, InvalidArgument, presets
from support.scenes import busy

WAYS = ("input", "input without code", "output", "goto", "loop output", "item")

_numbers = count()


class Refused(Exception):
    """By `start`, or as a `data` failure before the step that would have read it."""


def pass_on(ledger, without_code, annotation, value, way):
    """What the step got in its first attempt and in a rerun."""
    name, seen = f"flow-{next(_numbers)}", []
    flow = Flow(name, policy=presets.default())

    def give(ctx):
        return {"goto": Goto("take", value), "item": [value]}.get(way, value)

    def take(ctx):
        if way in ("output", "goto", "loop output"):
            seen.append(ctx.outputs["give"][1] if way == "loop output" else ctx.outputs["give"])
        else:
            seen.append(ctx.item if way == "item" else ctx.input)
        if ctx.attempt == 1:
            raise busy()

    give.__annotations__["return"] = {"goto": annotation | Goto, "item": list[annotation]}.get(way, annotation)
    if way.startswith("input"):
        take.__annotations__["ctx"] = Context[annotation]
    elif way != "item":
        flow.step(give, for_each=(lambda ctx: [1, 2, 3]) if way == "loop output" else None)
    flow.step(take, for_each=give if way == "item" else None)
    ledger.register(flow)
    starter = without_code if way == "input without code" else ledger
    try:
        id = starter.start(name, value if way.startswith("input") else None)
    except InvalidArgument as error:
        raise Refused(str(error)) from error
    ledger.drain()
    if not seen:
        failure = ledger.get(id).failure
        assert failure.kind == "data" and way != "input", failure
        raise Refused(failure.message)
    ledger.rerun(id)
    ledger.drain()
    assert ledger.get(id).status == "succeeded"
    return seen
