"""The worst case that a report states, against a real ledger whose steps an engine runs."""

import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from copy import deepcopy
from datetime import timedelta
from math import inf
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from rerun_ledger import ErrorRule, Flow, Ledger, ManualClock, Policy, StepError, presets
from rerun_ledger.adapters.testing import exact
from rerun_ledger.adapters.testing.budgets import Automaton
from rerun_ledger.adapters.testing.drives import Script
from rerun_ledger.adapters.testing.enumeration import drives
from rerun_ledger.adapters.testing.verifying import _play, _scenario
from rerun_ledger.adapters.testing.world import START
from rerun_ledger.adapters.testing.worst_case import Survey, succeeded_twice
from rerun_ledger.adapters.testing.worst_runs import Search
from rerun_ledger.domain.enums import LIVE
from rerun_ledger.domain.events import RerunScheduled
from rerun_ledger.domain.times import parse_duration
from rerun_ledger.scheduler.claiming import external_claims
from rerun_ledger.scheduler.writing.unit_of_work import UnitOfWork
from rerun_ledger.testing import policies, verify_policy


@pytest.fixture(autouse=True)
def losses_are_looked_for_at_every_claim(monkeypatch):
    monkeypatch.setattr(external_claims, "_has_passed", lambda *arguments: True)


def work(ctx): ...


def plain(policy=None):
    flow = Flow("orders", policy)
    flow.step(work, name="fetch", checkpoint="rerun")
    flow.step(work, name="charge")
    flow.step(work, name="notify")
    return flow


def varied(policy=None):
    flow = Flow("orders", policy)
    flow.step(work, name="fetch", checkpoint="rerun")
    flow.step(work, name="reserve", for_each=lambda ctx: [0, 1])
    flow.delay("cool_off", "2m")
    flow.step(work, name="charge", on_error=[ErrorRule(statuses=[402], retries=2, wait="1m", backoff=2)])
    flow.step(work, name="invoice", on_error=[ErrorRule(statuses=[422], retries=1, then="continue")])
    flow.step(work, name="notify")
    flow.undo("charge")(work)
    return flow


class RealRun:
    """One execution on SQLite. `ends` says how each call ends: None, "lost" or an error, and the jitter after it."""

    def __init__(self, flow, start, ends):
        self.calls, self.successes, clock = Counter(), Counter(), ManualClock(start)
        with self._ledger(flow, clock) as (ledger, database):
            id, engine = ledger.start(flow.name), ledger.engine("engine", flows=[flow.name])
            while (execution := ledger.get(id)).status in LIVE:
                clock.set(max(clock.now(), execution.next_rerun_at or execution.waiting_until or clock.now()))
                for job in engine.claim():
                    while job:
                        job = self._report(engine, database, job, ends)
            self.seconds = (clock.now() - start).total_seconds()

    @contextmanager
    def _ledger(self, flow, clock):
        with TemporaryDirectory() as folder, Ledger(f"sqlite:///{folder}/ledger.db", clock=clock) as ledger:
            ledger.register(deepcopy(flow))
            database = closing(sqlite3.connect(f"{folder}/ledger.db", isolation_level=None))
            with database as connection, patch.object(UnitOfWork, "draw", lambda _: self.draw):
                self.draw = 0
                yield ledger, connection

    def _report(self, engine, database, job, ends):
        if job.lists_items:
            return engine.report(job.token, [0, 1])
        (end, self.draw), key = ends(job), (job.step, job.item)
        self.calls[key] += 1
        self.successes[key] += end is None
        if end == "lost":  # The worst case has a loss noticed at once.
            database.execute("UPDATE rerun_workers SET expires_at = 0")
            return None
        return engine.report(job.token, error=end) if end else engine.report(job.token, None)

    def most_calls(self, step):
        return max((count for (name, _), count in self.calls.items() if name == step), default=0)

    @property
    def twice(self):
        return {step for (step, _), count in self.successes.items() if count > 1}


def as_in(world):
    """Has each call end as it did in that simulated run."""
    calls = iter(world.invariants.run.calls)
    draws = iter([each.event.draw or 0 for each in world.log if isinstance(each.event, RerunScheduled)])
    by_attempt = dict(enumerate(draws, 1))

    def ends(job):
        call = next(calls)
        assert (call.step, call.attempt) == (job.step, job.attempt)
        facts = {"status": call.status, "retry_after": call.retry_after, "retryable": call.retryable}
        error = call.error and StepError("failed", kind=call.error, **facts)
        return "lost" if call.outcome == "lost" else error, by_attempt.get(job.attempt, 0)

    return ends


def at_random(scenario, random):
    often = random.choice([0.4, 0.8])

    def ends(job):
        errors = scenario.errors_by_rule(scenario.definition.step(job.step)).values()
        asked = random.choice([None, None, 30, 4000, 10**7])
        troubles = ["lost", *(StepError("failed", kind=it.kind, status=it.status, retry_after=asked) for it in errors)]
        return random.choice(troubles) if random.random() < often else None, random.choice([0, 1, random.random()])

    return ends


def check_on_a_real_ledger(flow, is_exact):
    scenario = _scenario(flow.policy, flow, (), None, None, False)
    survey, worlds = Survey(scenario), []
    for case in drives(scenario):
        if isinstance(case.play, Script) or not (case.play.manual or case.play.pace == "late"):
            world, error = _play(case)
            assert error is None
            survey.see(world)
            [history] = world.invariants.run.histories.values()
            worlds += [(history, world)] * history.undisturbed
    stated, random = survey.worst_case(True), Random(0)

    measures = [lambda it: it.elapsed]
    measures += [lambda it, step=step: sum(not c.item for c in it.calls_of(step)) for step in stated.calls]
    measures += [lambda it, step=step: step in succeeded_twice(it) for step in stated.succeed_twice]
    chosen = []
    for measure in measures:  # Of equal runs the first counts, so one that is chosen already serves again.
        chosen.append(max(chosen + worlds, key=lambda each: measure(each[0])))
    worst = [RealRun(flow, world.log[0].at, as_in(world)) for world in dict.fromkeys(world for _, world in chosen)]
    starts = (START + timedelta(minutes=random.randrange(7 * 24 * 60)) for _ in range(3))
    for run in (*worst, *(RealRun(flow, start, at_random(scenario, random)) for start in starts)):
        assert all(run.most_calls(step) <= bound.most for step, bound in stated.calls.items())
        assert run.seconds <= stated.seconds.most + 0.001 and run.twice <= set(stated.succeed_twice)
    for step, bound in stated.calls.items():
        if "failed" in flow.policy.undo_on or not step.startswith("undo:"):  # Otherwise it needs a person.
            assert max(run.most_calls(step) for run in worst) == bound.reached
    assert max(run.seconds for run in worst) == pytest.approx(stated.seconds.reached, abs=0.01)
    assert set().union(*(run.twice for run in worst)) == set(stated.succeeded_twice)
    if is_exact:
        assert all(bound.reached == bound.most for bound in stated.calls.values())
        assert stated.seconds.reached == pytest.approx(stated.seconds.most, abs=1)
        assert stated.succeeded_twice == stated.succeed_twice
    return stated


@pytest.mark.parametrize("number", range(4))
def test_a_real_ledger_reaches_the_worst_case_of_generated_policies_and_never_exceeds_it(number):
    @seed(number)
    @settings(max_examples=7, phases=[Phase.generate], suppress_health_check=list(HealthCheck), deadline=None)
    @given(policies(checkpoints=True))
    def check(policy):
        policy = policy.replace(rate=None, breaker=None, on_error_flow=None, retention=None)  # No hold is assumed.
        check_on_a_real_ledger((plain if number else varied)(policy), is_exact=number > 0)

    check()


EXACT = {
    "default": presets.default(),
    "zoho": presets.zoho(),
    "make": presets.make(),
    "adeptia": presets.adeptia(),
    "office hours": Policy(
        reruns=4, waits=["5h"], count_per="step", hours={"days": "MON-FRI", "between": "08:00-18:00"}
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_real_ledger_reaches_the_worst_case_of_a_preset(name):
    check_on_a_real_ledger(plain(EXACT[name]), is_exact=True)


SLOTS = {"reruns": 3, "waits": ["1m", "10m", "1h"], "count_from": "first_failure", "recovery": {"limit": 1}}
BY_DAY = {"reruns": 2, "recovery": {"limit": 1}, "retry_after_cap": None, "hours": {"between": "08:00-18:00"}}
BERLIN = {"days": "TUE, THU", "between": "13:05-13:30", "zone": "Europe/Berlin"}
# Each with the most calls of charge and the longest time, worked out by hand.
MIXES = {
    # A step fails just before the last slot, and asks for 12 hours.
    "slots that steps share": (SLOTS | {"count_per": "step"}, 5, "13h"),
    # The first rerun comes just before the last slot, which is all that the second needs.
    "slots and a total": (SLOTS | {"manual": {"total_limit": 2}}, 4, "13h"),
    # From 02:00, whose deadline is the opening, to 17:00. No later rerun outlasts the night.
    "hours and a deadline": (BY_DAY | {"waits": ["3h"], "give_up_after": "6h", "count_per": "step"}, 4, "15h"),
    # The second slot falls on the closing, 14 hours before the next opening.
    "hours and slots": (BY_DAY | {"waits": ["1h", "2h"], "count_from": "first_failure"}, 4, "16h"),
    # From 17:00. Each short wait ends at a closing, and the last long one at 17:00.
    "hours and several budgets": (
        BY_DAY | {"waits": ["1h", "9h"], "count_per": "step", "restart": "first_step"},
        6,
        "72h",
    ),
}


@pytest.mark.parametrize("name", MIXES)
def test_a_real_ledger_reaches_the_worst_case_where_options_meet(name):
    options, calls, longest = MIXES[name]

    stated = check_on_a_real_ledger(plain(Policy(**options)), is_exact=True)

    assert (stated.calls["charge"].most, stated.seconds.most) == (calls, parse_duration(longest).total_seconds())


def test_a_real_ledger_reaches_the_worst_case_of_rules_that_share_a_deadline_within_hours():
    flow = Flow("orders", Policy(**BY_DAY, waits=["2h"], count_per="item", give_up_after="20h", restart="first_step"))
    flow.step(work, name="charge", on_error=[ErrorRule(statuses=[402], retries=2, wait="5h")])
    flow.step(work, name="notify")

    check_on_a_real_ledger(flow, is_exact=True)


def test_a_worst_case_that_lasts_until_the_clocks_change_names_the_week_of_its_start():
    stated = check_on_a_real_ledger(plain(Policy(reruns=2, waits=["60d"], hours=BERLIN)), is_exact=True)

    assert "it starts within a week of 2027-01-04 13:00 UTC, since the clocks change" in stated.assumptions


def test_what_the_search_prunes_holds_no_worse_run():
    class Unpruned(Search):
        def _at_most(self, state):
            return inf

        def _still_of_use(self, spent, at, running, *rest):
            return spent, set(running)

        def _signature(self, state):
            return state[:5], [entry for row in state.zone for entry in row]

    compared = []

    @seed(0)
    @settings(max_examples=60, phases=[Phase.generate], suppress_health_check=list(HealthCheck), deadline=None)
    @given(policies(checkpoints=True))
    def check(policy):
        policy = policy.replace(reruns=min(policy.reruns, 2))
        automaton = Automaton(_scenario(policy, plain(policy), (), None, None, False))
        for step in (None, 1):
            if (whole := Unpruned(automaton, step, 1).worst_run(500)).is_proven:
                assert Search(automaton, step, 1).worst_run(500).amount == whole.amount
                compared.append(whole)

    check()

    assert len(compared) > 90


def test_a_search_that_gives_up_leaves_the_bound_that_the_options_give(monkeypatch):
    monkeypatch.setattr(exact, "MOST_STATES", 3)

    found = worst_case(Policy(**MIXES["hours and a deadline"][0]), plain())

    assert found.seconds.most == timedelta(hours=18).total_seconds()


def test_a_real_ledger_reaches_the_worst_case_of_a_flow_with_rules_a_loop_and_an_undo_step():
    check_on_a_real_ledger(varied(presets.fixed(2, "10m")), is_exact=True)


def worst_case(policy, flow, **options):
    return verify_policy(policy, flow, runs=1, exhaustive=False, **options).worst_case


def test_the_worst_case_is_given_in_words():
    assert str(worst_case(presets.zoho(), plain())).splitlines()[:4] == [
        "Most calls: fetch 9, charge 9, notify 9.",
        "Longest time to an end: 24 hours.",
        "Steps that can succeed twice: fetch, charge. A call that is lost or times out may have had its effect too.",
        "Manual reruns come on top of that: no bound, and each renews the budget.",
    ]


def test_a_budget_too_large_to_follow_still_has_its_worst_case():
    report = verify_policy(presets.fixed(1_000_000, "1m"), plain(), runs=1, depth=20)

    assert (report.worst_case.calls["charge"].most, report.worst_case.seconds.most) == (1_000_006, 60_000_000)
    assert "charge 1,000,006 (runs reached 21)" in str(report)
    assert any("to 20 failures of one execution: automatic reruns" in each for each in report.coverage.bounded)
    assert not any("automatic reruns" in each for each in report.coverage.whole)


def test_a_wait_without_a_timeout_leaves_no_bound_on_the_time():
    flow = plain()
    flow.wait_for("paid")

    found = worst_case(presets.default(), flow)

    assert found.seconds.most is None and "no bound, since paid has no timeout" in str(found)


def test_a_route_back_multiplies_the_calls_up_to_the_loop_guard():
    policy = presets.fixed(2, "1m").replace(max_visits=4)

    report = verify_policy(policy, plain(), runs=1, routes={"notify": ["charge"]})

    found = {step: (bound.most, bound.reached) for step, bound in report.worst_case.calls.items()}
    assert found == {"fetch": (8, 8), "charge": (11, 11), "notify": (11, 11)}
    assert report.reasons["loop_guard"]


def test_a_background_step_that_a_wait_needs_is_called_again_when_the_wait_ends():
    flow = Flow("orders")
    flow.step(work, name="render", background=True)
    flow.step(work, name="pack", background=True, needs=["render"])
    flow.call("ship", "parcels", needs=["pack"])

    found = verify_policy(Policy(reruns=0, recovery={"limit": 0}), flow, runs=1).worst_case

    assert (found.calls["render"].most, found.calls["render"].reached) == (2, 2)
    assert found.succeed_twice == ["render", "pack"]
