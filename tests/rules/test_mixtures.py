"""Random mixes of policies, steps and requests. Whatever the mix, a drain leaves no due work unexplained."""

import random
from contextlib import suppress

import pytest

from rerun_ledger import ErrorRule, Flow, Goto, NotAllowed, StepError, presets
from support.scenes import busy, pass_time

LIVE = ["queued", "running", "waiting", "scheduled"]
NAMES = ["orders", "refunds"]
# The code of a loop or a filter serves no other sort of step, so edits leave these in place.
MIDDLE_STEP = {"orders": {"for_each": lambda ctx: [1, 2]}, "refunds": {"when": lambda ctx: ctx.execution_id < "run-2"}}
STEP_OPTIONS = [
    {},
    {"checkpoint": True},
    {"background": True},
    {"on_error": [ErrorRule(retries=1, wait="1m", then="continue")]},
    {"on_error": [ErrorRule(statuses=[503], retries=1)]},
]


class Mixture:
    def __init__(self, ledger, clock, seed):
        self.ledger, self.clock, self.seed, self.random = ledger, clock, seed, random.Random(seed)
        self.ids, self.healed, self.edits = [], False, 0
        for name in NAMES:
            self.edit(name)

    def step(self, ctx):
        luck = random.Random(f"{self.seed} {ctx.execution_id} {ctx.step} {ctx.attempt} {ctx.visit}").random()
        if luck < 0.35 and not self.healed:
            raise busy() if luck < 0.3 else StepError(kind="data")
        return Goto("a") if luck > 0.9 and ctx.step == "c" else None

    def policy(self):
        pick = self.random.choice
        bases = [presets.zoho(), presets.pabbly(2), presets.make(True), presets.flowize(1, 3, pick(NAMES))]
        return pick([*bases, presets.adeptia(), presets.fixed(2, 0)]).replace(
            concurrency={
                "sequential": pick([True, False, False]),
                "attempts": pick([None, 1, 2]),
                "group": pick([None, "all"]),
                "label": pick([None, "tenant"]),
            },
            breaker=pick([None, {"failures": 2, "probe_every": "2m"}]),
            retention=pick([None, None, "2h"]),
        )

    def edit(self, name):
        self.edits += 1
        flow = Flow(name, policy=self.policy(), config={"edit": self.edits})
        for step in "abc":
            options = MIDDLE_STEP[name] if step == "b" else self.random.choice(STEP_OPTIONS)
            flow.step(self.step, name=step, **options)
            if self.random.random() < 0.25:
                flow.delay(f"after_{step}", self.random.choice(["0s", "7m"]))
        self.ledger.register(flow)

    def start(self, name):
        for _ in range(self.random.randint(1, 3)):
            self.ids.append(f"run-{len(self.ids)}")
            self.ledger.start(name, len(self.ids), self.ids[-1], {"tenant": self.random.choice("xy")})

    def act(self):
        ledger, pick = self.ledger, self.random.choice
        on_flow = [self.start] * 4 + [self.edit, ledger.switch_off, ledger.switch_on, ledger.switch_on]
        on_one = [ledger.rerun] * 3 + [ledger.cancel, ledger.resolve, ledger.purge] if self.ids else []
        others = [ledger.pause, ledger.resume, ledger.resume, lambda: ledger.set_policy(pick(NAMES), self.policy())]
        act = pick(on_flow + on_one + others)
        with suppress(NotAllowed):
            act(*([pick(NAMES)] if act in on_flow else [pick(self.ids)] if act in on_one else []))

    def check_that_all_due_work_is_rightly_held(self):
        ledger, now = self.ledger, self.clock.now()
        for listed in ledger.list(status=LIVE, limit=1000):
            execution = ledger.get(listed.id)
            if (execution.next_rerun_at or execution.waiting_until or now) <= now:
                flow = ledger.flow(execution.flow)
                causes = {
                    "paused": ledger.is_paused(),
                    "flow_switched_off": not flow.switched_on,
                    "sequential": flow.policy.concurrency.sequential,
                    "breaker_open": flow.policy.breaker is not None,
                }
                assert causes.get(execution.held_by), [each.text for each in ledger.timeline(listed.id)]

    def heal(self):
        self.healed = True
        self.ledger.resume()
        for name in NAMES:
            self.ledger.switch_on(name)
            self.ledger.set_policy(name, presets.fixed(9, 0))


@pytest.mark.parametrize("seed", range(2))
def test_after_any_drain_due_work_is_held_for_a_true_reason_and_in_the_end_all_comes_to_rest(ledger, clock, seed):
    mixture = Mixture(ledger, clock, seed)
    for _ in range(25):
        for _ in range(3):
            mixture.act()
        clock.advance(mixture.random.choice(["0s", "1m", "6m", "1h"]))
        ledger.drain(mixture.random.choice([1, 3, 256]))
        mixture.check_that_all_due_work_is_rightly_held()
    mixture.heal()
    for _ in range(30):
        pass_time(ledger, clock, "1d")
    assert ledger.list(status=LIVE) == []
    for listed in ledger.list(limit=1000):
        for entry in ledger.timeline(listed.id):
            assert entry.text[0].isupper() and entry.text.endswith(".") and "None" not in entry.text
