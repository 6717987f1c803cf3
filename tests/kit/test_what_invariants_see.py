"""The calls in a history, the mistakes of invariants, and what the report says was covered."""

import unittest

import pytest

from rerun_ledger import ErrorKind, ErrorRule, Flow, InvalidArgument, Policy, presets
from rerun_ledger.testing import (
    across_executions,
    at_most_calls,
    at_most_calls_in_all,
    done_within,
    never_after,
    verify_policy,
)


def work(ctx): ...


def flow_of(**steps):
    flow = Flow("orders")
    for name, options in steps.items():
        flow.step(work, name=name, **options)
    return flow


def quickly(invariant, flow=None, runs=10):
    flow = flow or flow_of(charge={})
    return verify_policy(presets.default(), flow, [invariant], runs=runs, exhaustive=False, shrink=False)


def test_every_status_and_kind_comes_at_every_step_item_and_undo_step():
    flow, seen = flow_of(reserve={"for_each": work}, charge={}), {}
    flow.undo("reserve")(work)

    def note(history):
        for call in history.calls[-2:]:
            seen.setdefault((call.step, call.item), set()).update([call.status, call.error, call.outcome])
        return True

    report = verify_policy(Policy(reruns=1), flow, [note], runs=1, depth=3)

    wanted = {*range(100, 600), *ErrorKind, "lost", "handed_back", "timed_out"}
    places = [("reserve", 0), ("reserve", 1), ("charge", None), ("undo:reserve", 0), ("undo:reserve", 1)]
    assert [place for place in places if not seen[place] >= wanted] == []
    assert report.coverage.whole[0].endswith("at reserve, charge, undo:reserve")


def test_the_report_names_what_was_never_reached():
    flow = flow_of(charge={})
    flow.undo("charge")(work)  # Nothing can fail after the only step.

    coverage = verify_policy(presets.fixed(1, "1m"), flow, runs=1).coverage

    assert coverage.never_reached[0] == "in enumerated runs, the steps undo:charge"
    assert "undone" in coverage.never_reached[1] and "undo" in coverage.never_reached[2]
    assert "breaker_open" not in coverage.never_reached[2]  # The policy has no breaker.
    assert "automatic reruns" in coverage.whole[1] and "random run" in coverage.sampled[0]


def test_without_enumeration_nothing_is_said_to_be_covered_wholly():
    assert quickly(lambda history: True).coverage.whole == []


def test_calls_whose_end_nobody_saw_are_in_the_history_and_count_as_possible_effects():
    flow = flow_of(render={"background": True}, scan={"for_each": work, "parallel": 2}, mail={"when": work})
    seen = set()

    def note(history):
        seen.update((call.step, call.item, call.outcome) for call in history.calls)
        known_failures = sum(run.step == "mail" and run.error not in (None, "timeout") for run in history.steps)
        assert history.possible_effects("mail") == len(history.calls_of("mail")) - known_failures
        ended = [call for call in history.calls_of("mail") if call.outcome not in ("running", "handed_back")]
        assert len(ended) == sum(run.step == "mail" and run.outcome != "skipped" for run in history.steps)

    report = verify_policy(presets.fixed(2, "10m"), flow, [note], runs=40)

    assert report.ok, str(report)
    assert seen >= {
        ("render", None, "abandoned"),
        ("render", None, "lost"),
        ("scan", 1, "lost"),
        ("mail", None, "lost"),
    }


def forgets_to_return(history):
    history.successes("charge") <= 1  # noqa: B015


def never_asserts(history):
    for run in history.steps:
        if run.step == "chrage":
            assert run.outcome != "failed"


def calls_a_helper_that_only_returns(history):
    bool(forgets_to_return(history))


def crashes(history):
    return history.attempts[3].kind == "auto"


@pytest.mark.parametrize(
    ("invariant", "said"),
    [
        (forgets_to_return, "always returned None, and asserts nothing. Is a return missing?"),
        (calls_a_helper_that_only_returns, "Is a return missing?"),
        (across_executions(lambda run: None), "Is a return missing?"),
        (never_asserts, "never came to an assert"),
        (crashes, f"raised IndexError: list index out of range ({__file__}, line"),
        (lambda: True, "raised TypeError"),
        (lambda history: (run.outcome == "failed" for run in history.steps), "returned <generator"),
        (at_most_calls(3, "chrage"), "Did you mean 'charge'?"),
    ],
)
def test_a_wrongly_written_invariant_is_named_as_the_mistake(invariant, said):
    report = quickly(invariant)

    assert (report.ok, report.fault) == (False, "invariant_mistake") and said in report.problem
    assert str(report).startswith('An invariant has a mistake, so policy "default" was not verified.')


def asserts(history):
    assert history.successes("charge") <= 1


def asserts_at_the_end(history):
    if history.status == "succeeded":
        assert history.successes(
            "charge",
        ), "it was not charged"


def asserts_in_a_helper(history):
    asserts(history)


def raises(history):
    if history.successes("charge") > 1:
        raise AssertionError("charged twice")


def returns_only_false(history):  # noqa: RET503
    if history.successes("charge") > 1:
        return False


def uses_unittest(history):
    unittest.TestCase().assertLessEqual(history.successes("charge"), 1)


def without_source():
    names = {}
    exec("def check(history):\n    assert history.id", names)
    return names["check"]


@pytest.mark.parametrize(
    "invariant",
    [asserts, asserts_at_the_end, asserts_in_a_helper, raises, returns_only_false, uses_unittest, without_source()],
)
def test_an_invariant_that_objects_only_when_it_is_broken_passes(invariant):
    report = quickly(invariant)

    assert report.ok, str(report)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: at_most_calls("charge", 3), "The limit comes first"),
        (lambda: at_most_calls_in_all(3, per=60), "a duration with units"),
        (lambda: at_most_calls(3, per="0s"), "longer than 0"),
        (lambda: done_within("soon"), "a duration with units"),
        (never_after, "takes one of"),
        (lambda: never_after(status=4003), "expected an HTTP status"),
        (lambda: never_after(kind="dta"), "data"),
        (lambda: never_after(outcome="failed"), "possible_effect"),
    ],
)
def test_a_ready_made_invariant_refuses_bad_arguments(make, said):
    with pytest.raises(InvalidArgument, match=said):
        make()


def test_a_contradiction_fails_before_any_run():
    report = verify_policy(Policy(only={"statuses": [503]}, never={"statuses": ["500-599"]}))

    assert (report.ok, report.fault, report.runs) == (False, "contradiction", 0)
    assert "contradicts itself" in str(report) and "never bars every error that only lists" in str(report)


def test_an_option_that_never_applies_is_named_in_a_passing_report():
    flow = flow_of(charge={"on_error": [ErrorRule(), ErrorRule(statuses=[402])]})

    report = quickly(asserts, flow)

    assert report.ok and "Options that never apply:\n  Rule 2 of step 'charge' never applies" in str(report)
