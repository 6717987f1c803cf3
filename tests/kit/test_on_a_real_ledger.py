"""The kit plays the scheduler itself. Here the real one runs, and the kit's oracle reads the log it wrote."""

from operator import or_
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rerun_ledger import Flow, InvalidArgument, Ledger, ManualClock, NotAllowed, Policy, Status
from rerun_ledger.domain.enums import LIVE
from rerun_ledger.testing import failures, flows, policies
from support.flows import START
from support.oracle import checked_by_oracle

IDS = ["a", "b", "c", "d", "e"]


def step(ctx):
    """The input says which step fails in each attempt, and with which of the test's errors."""
    plan = ctx.input
    if step.errors and ctx.attempt <= len(plan) and ctx.step == f"step_{plan[ctx.attempt - 1]}":
        raise step.errors[ctx.attempt % len(step.errors)]


def read(ctx):
    if step.errors and ctx.input == 1 and ctx.attempt == 1:
        raise step.errors[0]


repairs = st.fixed_dictionaries(
    {}, optional={"from_step": st.sampled_from(["step_1", "step_2"]), "input": st.just([2])}
)
corrections = st.fixed_dictionaries({}, optional={"outputs": st.just({"step_2": []}), "new_keys": st.just(True)})
acts = st.one_of(
    st.tuples(st.just("signal"), st.sampled_from(IDS), st.sampled_from(["step_1", "step_2", "step_3"])),
    st.tuples(st.just("replay"), st.sampled_from(IDS), repairs),
    st.tuples(st.just("rerun"), st.sampled_from(IDS), st.builds(or_, repairs, corrections)),
    st.tuples(st.just("advance"), st.sampled_from(["1s", "2m", "1h", "2d"])),
    st.tuples(st.sampled_from(["rerun", "rerun", "cancel", "resolve", "purge", "undo"]), st.sampled_from(IDS)),
    st.tuples(st.sampled_from(["switch_off", "switch_on"]), st.just("generated")),
    st.tuples(st.just("set_policy"), st.just("generated"), policies(checkpoints=True)),
)


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(
    flows(step=step),
    st.lists(failures(), min_size=1, max_size=3),
    st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=6), min_size=len(IDS), max_size=len(IDS)),
    st.lists(acts, min_size=8, max_size=16),
)
def test_generated_flows_keep_the_rules_and_come_to_rest_on_sqlite(flow, errors, plans, acts):
    clock, handler, child, step.errors = ManualClock(START), Flow("handler"), Flow("child", Policy(reruns=0)), errors
    child.step(read)
    handler.step(lambda ctx: None, name="handle")
    with TemporaryDirectory() as folder, Ledger(f"sqlite:///{folder}/ledger.db", clock=clock) as ledger:
        ledger.register(flow)
        ledger.register(handler)
        ledger.register(child)
        for id, plan in zip(IDS, plans, strict=True):
            ledger.start("generated", plan, id=id, labels={"tenant": str(len(plan) % 2)})
        for name, *arguments in acts:
            ledger.drain()
            options = arguments.pop() if isinstance(arguments[-1], dict) else {}
            try:
                getattr(clock if name == "advance" else ledger, name)(*arguments, **options)
            except (NotAllowed, InvalidArgument):  # Such as for a step that this flow does not have.
                continue

        step.errors = []
        heal(ledger, clock)

        statuses = {each.id: each.status for each in ledger.list(limit=1000)}
        assert not LIVE.intersection(statuses.values())
        assert statuses == {id: model.status for id, model in checked_by_oracle(ledger).models.items()}


def heal(ledger, clock):
    for _ in range(100):
        ledger.switch_on("generated")
        ledger.drain()
        executions = ledger.list(limit=1000)
        if not any(each.status in LIVE for each in executions):
            return
        if ledger.flow("generated").policy.concurrency.failed_blocks:
            for each in executions:
                if each.status is Status.FAILED:
                    ledger.resolve(each.id)
        clock.advance("400d")
