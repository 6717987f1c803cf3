"""A ledger that the tenant acme shares with others. All that is another's has `MARK` in it."""

from contextlib import suppress
from datetime import timedelta

from rerun_ledger import Flow, NotAllowed, Policy, Schedule, StepError, presets

MARK = "zq9"
ACME, OTHER = {"tenant": "acme"}, {"tenant": MARK}
FLOWS = ("orders", "line", "fragile", "parcels", "guarded")
SCOPES = {
    "flows": {"flows": FLOWS},
    "labels": {"labels": ACME},
    "both": {"flows": FLOWS, "labels": ACME},
    "nothing": {"flows": []},
}
SLOW = Policy(reruns=1, waits=["90d"], undo_on=())
ONCE = presets.fixed(0, "1m")
STATES = {"failed": 402, "scheduled": 503, "waiting": "wait", "succeeded": None}


def _charge(ctx):
    if isinstance(status := ctx.input.get("outcome"), int):
        raise StepError(f"No, {ctx.input['number']}", status=status)
    return ctx.input


def orders_flow(name="orders", policy=SLOW, charge="charge", lookup=("number",), **options):
    flow = Flow(name, policy=policy, lookup=lookup, **options)
    flow.step(name="reserve")(lambda ctx: ctx.input)
    flow.undo("reserve")(lambda ctx: None)
    flow.step(name=charge)(_charge)
    flow.wait_for("paid", when="input.outcome == 'wait'")
    return flow


def start(ledger, id, state, flow="orders", labels=ACME, **options):
    ledger.start(flow, {"outcome": STATES[state], "number": f"no-{id}"}, id, labels, **options)


def register(ledger, scope):
    secret = MARK if "labels" in scope else "acme's"  # A flow's config, notes and input are its owner's.
    yearly = Schedule(every="365d", input={"for": secret})
    caller = Flow("parcels", policy=ONCE)
    caller.call("ship", "helper")
    for flow in (
        orders_flow(config={"key": secret}),
        orders_flow("line", SLOW.replace(concurrency={"sequential": True, "failed_blocks": True}), schedule=yearly),
        orders_flow("fragile", ONCE.replace(switch_off_when_exhausted=True, reruns=1, waits=["0s"], undo_on=())),
        orders_flow("helper"),
        orders_flow("guarded", ONCE.replace(on_error_flow="cleanup", undo_on=())),
        caller,
    ):
        ledger.register(flow, by=secret, note=secret)
    cleanup = Flow("cleanup")
    cleanup.step(name="tidy")(lambda ctx: None)
    ledger.register(cleanup)
    return secret


def fill(ledger, scope, spare_ids=()):
    """Acme's executions, and those outside the scope that their histories name. `spare_ids` gives states by id."""
    secret = register(ledger, scope)
    for id, state in {**{f"own-{state}": state for state in STATES}, **dict(spare_ids)}.items():
        start(ledger, id, state, by="ann")
    start(ledger, "own-parent", "waiting", "parcels")
    start(ledger, "own-handed-over", "failed", "guarded")
    start(ledger, "own-fragile", "waiting", "fragile")
    ledger.drain()
    ledger.preserve(ledger.list(flow="helper")[0].id)
    with suppress(NotAllowed):
        ledger.purge("own-parent")  # The refusal names its child.
    if "labels" in scope:
        start(ledger, f"{MARK}-ahead", "failed", "line", OTHER)
        start(ledger, f"{MARK}-breaks", "scheduled", "fragile", OTHER)
        start(ledger, "own-replaced", "succeeded", debounce=("key", "90d"))
        start(ledger, f"{MARK}-replaces", "succeeded", labels=OTHER, debounce=("key", "90d"))
        ledger.replay("own-failed", new_id=f"{MARK}-replay")
        ledger.set_label(f"{MARK}-replay", "tenant", MARK)
    ledger.drain()
    start(ledger, "own-behind", "succeeded", "line")
    ledger.drain()
    ledger.set_policy("orders", SLOW.replace(reruns=2), by=secret, note=secret)
    ledger.pause_flow("line", by=secret, note=secret)
    ledger.set_default_policy(ONCE.replace(name=MARK), by=MARK, note=MARK)
    ledger.drain()


def add_others(ledger, scope, batch):
    """In each state, and in each way that an execution can be outside the scope."""
    ledger.register(orders_flow(f"orders-{MARK}", charge=MARK, lookup=[MARK, "number"], config={MARK: MARK}), by=MARK)
    ways = [(f"orders-{MARK}", ACME)] * ("flows" in scope) + [(f"orders-{MARK}", OTHER)]
    if "labels" in scope:
        ledger.register(orders_flow(config={"key": MARK}))
        ways = [("orders", OTHER), ("orders", None), *ways]
    for number, (flow, labels) in enumerate(ways):
        for state in STATES:
            start(ledger, f"{MARK}-{batch}{state}-{number}", state, flow, labels, by=MARK)
    ledger.drain()
    ledger.preserve(f"{MARK}-{batch}failed-0", by=MARK, note=MARK)
    ledger.rerun(f"{MARK}-{batch}failed-0", by=MARK, note=MARK, command_id="shared")
    ledger.drain()
    ledger.pause_flow(f"orders-{MARK}", by=MARK) if not batch else None


def archive(ledger, clock, folder):
    clock.advance(timedelta(days=2))
    ledger.archive(folder, older_than="1d")


def is_in(scope, execution):
    has_labels = scope.get("labels", {}).items() <= execution.labels.items()
    return has_labels and execution.flow in scope.get("flows", [execution.flow])
