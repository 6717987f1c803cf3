"""Searches the states of a flow's budgets for the run that takes longest, or calls one step most."""

from collections.abc import Iterator
from datetime import timedelta
from heapq import nlargest
from itertools import accumulate, pairwise
from math import inf
from operator import le
from typing import NamedTuple

from .budgets import BEGAN, DAY, NOW, ORIGIN, TICK, Automaton, Timing, Transition
from .drives import Script, ScriptedFailure
from .world import START
from .zones import Window, Zone, furthest_from

_COMPARISONS_FOR_A_STATE = 40  # They take about as long.
_BEAM = 12  # So many states of each depth are followed at first, for a run that prunes the full search.


class State(NamedTuple):
    at: int  # The step at which its attempt begins.
    used: tuple[int, ...]  # Of each budget.
    reruns: int  # Towards `manual.total_limit`.
    repeats: int  # Of the step whose calls are counted.
    running: frozenset[int]  # Clocks.
    zone: Zone
    came_by: "tuple[State, Transition, Timing, list[int]] | None" = None  # With the times that the zone kept.


class WorstRun(NamedTuple):
    amount: float  # Calls, or seconds.
    script: Script
    is_proven: bool  # No run has more. Otherwise the search gave up.


class Search:
    """For the calls of the step with that number, or else for the time. The execution starts within `days`."""

    def __init__(self, automaton: Automaton, step: int | None, days: int, most_of_a_budget: float = inf) -> None:
        self._most_of_a_budget = most_of_a_budget  # Of the policy's, as a search of one alone has found.
        self._automaton, self._step, policy = automaton, step, automaton.policy
        self._total = inf if policy.manual.total_limit is None else policy.manual.total_limit
        self._closure = policy.hours.longest_closure() // TICK + 2 * DAY // 24 if policy.hours else 0
        self._is_monotonic = not (automaton.deadline or automaton.has_slots)  # A later rerun never costs another.
        self._start = Window([(ORIGIN, 0)], [(ORIGIN, days * DAY if policy.hours else 0)])
        self._size = NOW + 1 + len(automaton.clocks)
        self._recovers = step is not None and automaton.recovery_from(step) is not None
        self._losses = next((it.budget for it in automaton.transitions if it.disruption == "lost"), None)
        self._last_first = sorted(automaton.transitions, key=lambda it: -it.step)
        self._twins = self._interchangeable()
        self._compared = self._entries_that_matter()
        self._spans = [
            [*accumulate((max(it, automaton.asked) for it in reversed(each.waits)), initial=0)][::-1]
            for each in automaton.budgets
        ]

    def worst_run(self, most_states: int) -> WorstRun:
        unit, latest = 1 if self._step is not None else 1_000_000, self._start.not_after[0][1]
        zone: Zone = [[0] * self._size, *([latest] + [0] * (self._size - 1) for _ in range(self._size - 1))]
        first = self._best = State(0, (0,) * len(self._automaton.budgets), 0, 0, frozenset(), zone)
        self._left = most_states
        is_proven = self._sweep(first, _BEAM) or self._sweep(first, None)
        return WorstRun(self._amount(self._best) / unit, self._script(self._best), is_proven)

    def _sweep(self, first: State, width: int | None) -> bool:
        """Breadth first. Says whether it has left out nothing that could be worse."""
        seen: dict[object, list[list[float]]] = {}
        states, is_whole, most = [first], True, self._amount(self._best)
        while states:
            found: dict[object, list[tuple[list[float], State]]] = {}
            for state in (later for each in states for later in self._successors(each)):
                self._left -= 1
                if self._left < 0:
                    return False
                if self._amount(state) > most:
                    self._best, most = state, self._amount(state)
                if self._at_most(state) > most:
                    key, entries = self._signature(state)
                    rivals = found.setdefault(key, [])
                    self._left -= len(seen.get(key, ())) // _COMPARISONS_FOR_A_STATE
                    if not any(all(map(le, entries, other)) for other in seen.setdefault(key, [])):
                        rivals[:] = [it for it in rivals if not all(map(le, it[0], entries))] + [(entries, state)]
                        seen[key] = [entries, *(it for it in seen[key] if not all(map(le, it, entries)))]
            states = [state for rivals in found.values() for _, state in rivals]
            if width and len(states) > width:
                states, is_whole = sorted(states, key=lambda it: (self._at_most(it), self._amount(it)))[-width:], False
        return is_whole

    def _successors(self, state: State) -> Iterator[State]:
        automaton = self._automaton
        for it in automaton.transitions:
            budget, used = automaton.budgets[it.budget], state.used[it.budget]
            if (
                it.step < state.at
                or used == len(budget.waits)
                or (budget.is_the_policys and state.reruns >= self._total)
            ):
                continue
            starts_slots = automaton.losses_start_slots and it.clock not in state.running
            if it.disruption == "lost" and it.restart >= state.at and not starts_slots:
                continue
            since = it.clock if it.clock is not None and it.clock in state.running else NOW
            reruns, repeats = state.reruns + budget.is_the_policys, state.repeats + self._repeats(it)
            running = state.running | it.starts
            for timing in automaton.timings(it, used, state.zone, since, self._is_monotonic):
                spent = (*state.used[: it.budget], timing.number + 1, *state.used[it.budget + 1 :])
                zone, due = timing.zone, len(timing.zone) - 1
                spent, live = self._still_of_use(spent, it.restart, running, zone, state.running)
                kept = [ORIGIN, BEGAN, due]
                kept += [due if c not in live else c if c in state.running else NOW for c in range(NOW + 1, self._size)]
                smaller = [[row[b] for b in kept] for row in map(zone.__getitem__, kept)]
                yield State(it.restart, spent, reruns, repeats, running, smaller, (state, it, timing, kept))

    def _still_of_use(
        self, spent: tuple[int, ...], at: int, running: frozenset[int], zone: Zone, before: frozenset[int]
    ) -> tuple[tuple[int, ...], set[int | None]]:
        """Counts as used what can no longer be, so that states differ only where it matters. Gives the live clocks."""
        automaton, used, live = self._automaton, list(spent), set[int | None]()
        for it in self._last_first:
            if it.step >= at and used[it.budget] < len(automaton.budgets[it.budget].waits):
                at = min(at, it.restart)
        within_reach = [it for it in automaton.transitions if it.step >= at]
        for number in set(range(len(used))) - {self._losses, *(it.budget for it in within_reach)}:
            used[number] = len(automaton.budgets[number].waits)
        for it in within_reach:
            if it.clock is not None and it.clock in running:
                budget, passed = automaton.budgets[it.budget], -zone[it.clock if it.clock in before else NOW][-1]
                while budget.has_slots and used[it.budget] < len(budget.waits) and passed:
                    if budget.waits[used[it.budget]] > passed:
                        break
                    used[it.budget] += 1
                if used[it.budget] < len(budget.waits):
                    soonest = budget.shortest[used[it.budget]] + (0 if budget.has_slots else passed)
                    if it.disruption != "lost" and max(soonest, passed) > (automaton.deadline or inf):
                        used[it.budget] = len(budget.waits)
                    else:
                        live.add(it.clock)
        return tuple(used), live

    def _repeats(self, transition: Transition) -> bool:
        return self._step is not None and transition.restart <= self._step <= transition.step

    def _amount(self, state: State) -> float:
        return state.zone[NOW][BEGAN] if self._step is None else 1 + state.repeats + self._spare_recoveries(state)

    def _spare_recoveries(self, state: State) -> int:
        """They can all be spent on the step, just before its first failure."""
        spent = 0 if self._losses is None else state.used[self._losses]
        return (self._automaton.policy.recovery.limit - spent) * self._recovers

    def _at_most(self, state: State) -> float:
        """No run through that state has more."""
        budgets = self._automaton.budgets
        usable = {
            it.budget: it.clock
            for it in self._automaton.transitions
            if it.disruption != "lost" and state.used[it.budget] < len(budgets[it.budget].waits)
            if self._step is None or self._repeats(it)
        }
        return self._longest(state, usable) if self._step is None else self._most_calls(state, usable)

    def _most_calls(self, state: State, usable: dict[int, int | None]) -> float:
        automaton, zone, retries, reruns = self._automaton, state.zone, 0, 0.0
        for number, clock in usable.items():
            budget, used, passed = automaton.budgets[number], state.used[number], -zone[clock or NOW][NOW]
            left = budget.shortest[used:]
            moments = left if budget.has_slots else (passed + each for each in accumulate(left))
            count = sum(moment <= (automaton.deadline or inf) for moment in moments)
            if automaton.policy.hours and clock and clock in state.running:
                since = -zone[ORIGIN][clock], zone[clock][ORIGIN]
                count = min(count, automaton.most_within_hours(budget, used, -zone[ORIGIN][NOW], *since))
            if budget.is_the_policys:
                reruns += min(count, self._most_of_a_budget)
            else:
                retries += count
        return self._amount(state) + retries + min(reruns, self._total - state.reruns)

    def _longest(self, state: State, usable: dict[int, int | None]) -> float:
        automaton, zone, deadline = self._automaton, state.zone, self._automaton.deadline or inf
        in_all = sum(self._spans[number][state.used[number]] for number in usable)
        closure = self._closure and self._closure * (
            not automaton.is_open(-zone[ORIGIN][NOW], zone[NOW][ORIGIN] + in_all)
        )
        clocks: dict[int | None, tuple[float, float]] = {}  # The waits that are left, and how long it can run.
        for number, clock in usable.items():
            budget, used, (waits, lasts) = automaton.budgets[number], state.used[number], clocks.get(clock, (0, 0))
            span = self._spans[number][used] + closure * (len(budget.waits) - used)
            own = budget.waits[-1] + automaton.asked + closure if budget.has_slots else inf
            clocks[clock] = waits + span, max(lasts, min(own, deadline))
        now, begun = zone[NOW][BEGAN], [clock for clock in state.running if clock in clocks]
        end = max([now, *(zone[clock][BEGAN] + clocks[clock][1] for clock in begun)])
        unbegun = [min(clocks[clock]) for clock in clocks if clock not in state.running]
        longest = min(end, now + sum(clocks[clock][0] for clock in begun)) + sum(unbegun)
        has_only_slots = usable and all(automaton.budgets[number].has_slots for number in usable)
        if has_only_slots and self._total < inf:
            longest = min(longest, now + self._within_the_total(state, usable, automaton.asked + closure))
        if has_only_slots and closure:
            last = automaton.budgets[min(usable)].waits[-1] + automaton.asked
            end = max([zone[NOW][ORIGIN], *(automaton.first_open(zone[clock][ORIGIN] + last) for clock in begun)])
            for _ in unbegun:
                end = automaton.first_open(end + last)
            return min(longest, end + zone[ORIGIN][BEGAN])
        return longest

    def _within_the_total(self, state: State, usable: dict[int, int | None], put_off: float) -> float:
        """A rerun adds at most the gap before its slot, and what jitter took from the one before."""
        taken, gaps = 0.0, list[float]()
        for number, clock in usable.items():
            slots = (0, *self._automaton.budgets[number].waits)[state.used[number] :]
            taken += max(slots[0] + state.zone[clock or NOW][NOW], 0)
            gaps += [later - earlier + put_off for earlier, later in pairwise(slots)]
        return taken + sum(nlargest(int(self._total) - state.reruns, gaps))

    def _interchangeable(self) -> list[list[tuple[int, int | None]]]:
        """Groups of budgets, each with any clock of its own, that differ only in their names."""
        automaton, groups = self._automaton, dict[object, list[tuple[int, int | None]]]()
        per, own = automaton.policy.count_per, [it for it in automaton.transitions if it.disruption != "lost"]
        has_rules = not all(automaton.budgets[it.budget].is_the_policys for it in own)
        if per == "execution" or has_rules or any(len(it.starts) > 1 for it in own):
            return []
        for it in own:
            by_loss = self._losses is not None and (automaton.recovery_from(it.step), it.step >= (self._step or 0))
            clock = None if automaton.has_slots and per == "step" else it.clock
            groups.setdefault((it.restart, self._repeats(it), by_loss), []).append((it.budget, clock))
        return [group for group in groups.values() if len(group) > 1]

    def _entries_that_matter(self) -> list[tuple[int, int]]:
        """An earlier start is never shorter, and a later deadline never allows less."""
        automaton = self._automaton
        slots = {it.clock for it in automaton.transitions if automaton.budgets[it.budget].has_slots}
        better_late = {*automaton.clocks.values()} - slots | ({NOW} if self._is_monotonic else set())
        times = [it for it in range(self._size) if it != BEGAN or self._step is None]
        times = times if automaton.policy.hours else times[1:]
        return [(a, b) for a in times for b in times if a not in (b, BEGAN) and b not in better_late]

    def _signature(self, state: State) -> tuple[object, list[float]]:
        """Of two states with one key, that with no smaller entry can do all that the other can."""
        used, order = list(state.used), list(range(self._size))
        for group in self._twins:
            for (budget, clock), (other, its_clock) in zip(
                group, sorted(group, key=lambda it: state.used[it[0]]), strict=True
            ):
                used[budget] = state.used[other]
                if clock and its_clock:
                    order[clock] = its_clock
        losses = 0 if self._losses is None else used.pop(self._losses)
        entries = [state.zone[order[a]][order[b]] for a, b in self._compared]
        entries += [state.repeats, -losses, -state.reruns if self._total < inf else 0]
        return (state.at, *used, *(it in state.running for it in order)), entries

    def _script(self, last: State) -> Script:
        path, state = [], last
        while state.came_by:
            path.append(state.came_by)
            state = state.came_by[0]
        windows, numbers, failures = [self._start], [0] + [1] * (self._size - 1), []
        for before, transition, timing, kept in reversed(path):
            for window in timing.windows:
                windows.append(Window(*([(numbers[time], span) for time, span in limits] for limits in window)))
                numbers.append(len(windows))
            budget = self._automaton.budgets[transition.budget]
            since = transition.clock if budget.has_slots and transition.clock in before.running else NOW
            due = numbers[-1 - timing.is_moved]
            failures.append((transition, budget.waits[timing.number], numbers[NOW], numbers[since or NOW], due))
            numbers = [numbers[time] for time in kept]
        times, jitter, scripted = furthest_from(1, windows), self._automaton.policy.jitter, []
        for transition, wait, now, since, due in failures:
            early = times[since] + wait - times[due]
            draw = min(early / (wait * jitter), 1) if early > 0 else 0
            asked = (times[due] - times[now]) / 1e6 if early < 0 else None
            scripted.append(
                ScriptedFailure(self._automaton.steps[transition.step].name, transition.disruption, draw, asked)
            )
        if self._step is not None:
            name = self._automaton.steps[self._step].name
            steps = [*(transition.step for transition, *_ in failures), inf]
            place = steps.index(self._step if self._step in steps else next(it for it in steps if it > self._step))
            scripted[place:place] = [ScriptedFailure(name, "lost")] * self._spare_recoveries(last)
        return Script(START + timedelta(microseconds=times[1]), tuple(scripted))
