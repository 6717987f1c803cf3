"""Situations that take more than a failing step: one that is under way, and a worker that is lost."""

import threading
from contextlib import contextmanager
from datetime import timedelta

import pytest

from rerun_ledger import Ledger, ManualClock, RerunRefused, StepError
from support.flows import START, Script

PATIENCE = 60


def busy():
    return StepError("gateway busy", status=503)


def minutes(count):
    """So long after the start of every test's clock."""
    return START + timedelta(minutes=count)


class Gate:
    """Steps that reach it wait until it is opened."""

    def __init__(self):
        self.arrived = []
        self._changed, self._open = threading.Condition(), False

    def __call__(self, ctx):
        with self._changed:
            self.arrived.append(ctx.execution_id)
            self._changed.notify_all()
            assert self._changed.wait_for(lambda: self._open, PATIENCE)

    def wait_for(self, count=1):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.arrived) >= count, PATIENCE), self.arrived

    def open(self):
        with self._changed:
            self._open = True
            self._changed.notify_all()


class Stage(Script):
    """A script whose steps can also act before they fail or succeed. `ran` has each call's execution."""

    def __init__(self, *arguments, **options):
        self.ran, self._acts = [], {}
        super().__init__(*arguments, **options)

    def before(self, step, act):
        self._acts[step] = act
        return self

    def gate(self, step):
        self._acts[step] = Gate()
        return self._acts[step]

    def _run(self, ctx):
        self.ran.append(ctx.execution_id)
        if act := self._acts.get(ctx.step):
            act(ctx)
        return super()._run(ctx)


def delayed(policy=None, wait="30m", **options):
    """fetch, a delay named cool_off, and charge."""
    stage = Stage(policy, steps=["fetch"], **options)
    stage.flow.delay("cool_off", wait)
    stage.flow.step(name="charge")(stage._run)
    return stage


@contextmanager
def caught_in(ledger, stage, step, count=1):
    """For the length of the block, a worker has `count` attempts inside the step. Then it drains."""
    gate = stage.gate(step)
    with ledger.worker():
        try:
            gate.wait_for(count)
            yield gate
        finally:
            gate.open()
        ledger.drain()


def lose_worker(url, ledger, clock, stage, step):
    """Another worker takes the work that is due and falls silent in the step. A minute later `ledger` drains."""
    gate = Gate()

    def hang_once(ctx):
        if not gate.arrived:
            gate(ctx)

    stage.before(step, hang_once)
    with Ledger(url, clock=ManualClock(clock.now())) as doomed:
        doomed.register(stage.flow)
        with doomed.worker(concurrency=1):
            try:
                gate.wait_for()
                clock.advance("1m")
                ledger.drain()
            finally:
                gate.open()


def pass_time(ledger, clock, span):
    clock.advance(span)
    ledger.drain()


def rerun_now(ledger, id="order-1"):
    sentence = ledger.rerun(id, by="ops")
    ledger.drain()
    return sentence


def refusal(ledger, id="order-1"):
    """Why a manual rerun is refused. The refusal must be on record, in the same words."""
    with pytest.raises(RerunRefused) as refused:
        ledger.rerun(id, by="ops")
    recorded = ledger.why(id)[-1]
    assert (recorded.event, recorded.reason) == ("ManualRerunRefused", refused.value.reason)
    assert recorded.text == str(refused.value)
    return refused.value.reason


def standing(ledger, id="order-1"):
    """Its status, and the reason of its last decision."""
    decisions = ledger.why(id)
    return ledger.get(id).status, decisions[-1].reason if decisions else None


def said(ledger, id="order-1"):
    return ledger.why(id)[-1].text


def kinds(ledger, id="order-1"):
    return [attempt.kind for attempt in ledger.get(id).attempts]


def rerun_times(ledger, clock, id="order-1"):
    """Runs every rerun as it comes due, and returns when each began, in minutes since the start."""
    times = []
    while due_at := ledger.get(id).next_rerun_at:
        clock.set(due_at)
        ledger.drain()
        times.append((ledger.get(id).attempts[-1].started_at - START) / timedelta(minutes=1))
    return times
