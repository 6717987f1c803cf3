"""What the machines' rules draw. Each choice begins with its plainest value, which is what a failure shrinks to."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

from hypothesis import strategies as st

from .arranger import MOST_LIVE, Moment
from .outcomes import RETRY_AFTER
from .scenario import Scenario

MOST_REPEATS = 110
"""Past the default loop guard. A larger budget or limit is not followed to its end."""


def one_of(choices: Callable[[Scenario], Sequence[Any]]) -> st.SearchStrategy[Any]:
    """One of the scenario's values, or None if it has none."""
    made: WeakKeyDictionary[Scenario, st.SearchStrategy[Any]] = WeakKeyDictionary()

    def strategy(machine: Any) -> st.SearchStrategy[Any]:
        scenario = machine.world.scenario
        if scenario not in made:
            made[scenario] = st.sampled_from(choices(scenario) or [None])
        return made[scenario]

    return st.runner().flatmap(strategy)


which = st.integers(0, MOST_LIVE - 1)
place = st.integers(0, 9)
step = one_of(lambda scenario: scenario.working_steps[::-1])
error = one_of(lambda scenario: scenario.errors)
retryable = one_of(lambda scenario: scenario.retryable_errors)
route = one_of(lambda scenario: [(step, to) for step in scenario.routes for to in scenario.routes[step]])
retry_after = st.sampled_from([None, None, None, *RETRY_AFTER])
times = st.sampled_from([1, 2, 3, MOST_REPEATS])
span = st.sampled_from([timedelta(seconds=s) for s in (0, 1, 45, 360, 2400, 14_400, 90_000, 3_456_000)])
reviewed = st.sampled_from([True, True, False])
seldom = st.sampled_from([False, False, False, True])
suspension = st.sampled_from(["switch off", "switch off", "pause the flow", "pause workers"])
moment = st.builds(
    Moment,
    which=which,
    before=st.sampled_from([None, "failed", "failed", "running", "failed for good", "lost", "handed back", "waiting"]),
    step=step,
    after=st.sampled_from([None, "rerun", "rerun", "failed", "go on", "lost"]),
)
