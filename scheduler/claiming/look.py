"""One look at the lanes that are due: does their maintenance, records their holds, and claims from the rest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice, takewhile, zip_longest
from typing import TypeVar

from ...domain.enums import Reason
from ...domain.flow.state import FlowState
from ...domain.flow.steps import StepSpec
from ...domain.policy.admission import Hold
from ...projections.tables.due import DueRow, Lane
from ..maintenance.lanes import MAINTENANCE, PIECE, maintain
from ..steps.registry import steps_ahead
from ..writing.changes import LIMITS, LaneRow
from ..writing.projector import REVIEW
from ..writing.unit_of_work import UnitOfWork
from .claimants import Claimant, Claims, assign
from .code_holders import CodeHolders
from .holds import DueLane, Holds, is_in_lane, load_due

T = TypeVar("T")

_turns = count(1)


class Look:
    def __init__(self, work: UnitOfWork, claimant: Claimant, so_far: Claims, rows: list[LaneRow]) -> None:
        self._work, self._claimant, self._rows = work, claimant, rows
        self._code_holders = CodeHolders(work, {row.flow for row in rows})
        self._claims, self._room = so_far, claimant.room - len(so_far.assignments)
        self._may_run_apart = claimant.may_run_apart
        self._holds = Holds(work, claimant.hung)
        self._known_needs: dict[tuple[FlowState, str, str], tuple[list[StepSpec], float | None]] = {}

    def run(self) -> None:
        rows = self._rows
        work, claims, start, room, open_lanes = self._work, self._claims, len(self._work.records), self._room, []
        work.preload_flows(row.flow for row in rows)
        lanes = [DueLane(row, work.flow(row.flow)) for row in self._flow_by_flow(rows)]
        unreviewed = self._review_lines({each.flow for each in lanes})
        self._holds.read_ahead(lanes)
        for due in lanes:
            if len(work.records) - start >= PIECE:
                break
            if due.lane.track in MAINTENANCE:
                claims.more |= maintain(work, due.row)
            elif due.flow not in unreviewed and self._is_open(due):
                open_lanes.append(due)
        with_room = [each for each in open_lanes if self._has_room(each)]
        claims.no_room = len(with_room) < len(open_lanes)
        self._serve(with_room)
        upkeep = len(work.records) - start > room - self._room
        moved = work.tables.lanes_held or work.tables.lanes_requeued or claims.foreign_lanes or not open_lanes
        claims.more |= upkeep or (bool(moved) and len(rows) >= self._claimant.lanes_per_look)

    def _review_lines(self, flows: set[FlowState]) -> set[FlowState]:
        """After an edit, nobody is known to be first in a label's line until the review has put all in theirs."""
        work, unreviewed = self._work, set()
        for flow in flows:
            may_have_moved = flow.has_changed_shares and flow.policy.concurrency.orders_by_label
            if may_have_moved and (review := work.store.find_lane(Lane(flow.id, REVIEW).key)):
                maintain(work, review)
                self._claims.more = True
                unreviewed.add(flow)
        return unreviewed

    def _flow_by_flow(self, rows: list[LaneRow]) -> Iterator[LaneRow]:
        """So that flows take turns before their tenants do, however little room there is."""
        by_flow: dict[FlowState, list[LaneRow]] = defaultdict(list)
        for row in rows:
            if flow := self._work.readable_flow(row.flow):
                by_flow[flow].append(row)
            else:  # A newer worker may be able to read it.
                self._claims.foreign_lanes.append(row.key)
        return _in_turn(by_flow[flow] for flow in sorted(by_flow, key=lambda flow: flow.last_turn))

    def _has_room(self, due: DueLane) -> bool:
        return self._room > 0 and (not due.thread_share or self._claims.threads_taken < self._claimant.free_threads)

    def _is_open(self, due: DueLane) -> bool:
        flow = due.flow
        if hold := self._holds.on(due) or self._holds.out_of_turn(due):
            self._hold(due, hold)
            return False
        if flow.deleted and due.kind:
            return True
        if flow.id in self._claimant.skip_flows:
            self._defer(due)
            return False
        steps, thread_share = self._needs(due)
        if thread_share is not None:
            due.thread_share = thread_share
            return True
        if self._code_holders.anyone_has(flow.id, steps) or not self._hold(due, Hold(Reason.CODE_MISSING)):
            self._claims.foreign_lanes.append(due.row.key)
        return False

    def _needs(self, due: DueLane) -> tuple[list[StepSpec], float | None]:
        """The steps ahead, and their share of a thread if their code is here. All tenants' lanes need the same."""
        lane, flow, claimant = due.lane, due.flow, self._claimant
        if (key := (flow, lane.track, lane.detail)) not in self._known_needs:
            definition = (flow.current if due.kind else flow.versions[lane.version]).definition
            resume_at = None if due.kind else lane.step_among((*definition.places, *definition.undo_steps))
            steps = steps_ahead(definition, resume_at)
            share = claimant.thread_share(flow.id, steps) if claimant.has_code(flow.id, steps) else None
            self._known_needs[key] = steps, share
        return self._known_needs[key]

    def _hold(self, due: DueLane, hold: Hold) -> bool:
        """Says whether some of the lane's rows are left for a later look."""
        unfinished = self._holds.record(due, hold)
        self._claims.more |= unfinished
        if hold.reason is Reason.STEPS_HUNG and not unfinished:
            self._defer(due)
        return unfinished

    def _defer(self, due: DueLane) -> None:
        self._claims.foreign_lanes.append(due.row.key)
        self._claims.deferred = True

    def _serve(self, open_lanes: list[DueLane]) -> None:
        work, queues = self._work, self._queues(open_lanes)
        asked = self._reserve(queues)
        chosen: dict[str, DueLane] = {}  # By id.
        wanted: list[DueRow] = []  # Those, and then the ones that it looks ahead to.
        for open_lane, row in _in_turn(_in_turn(map(self._candidates, own)) for own in queues):
            if len(chosen) == self._room:
                if len(wanted) - len(chosen) == self._claimant.look_ahead:
                    break
                wanted += [row] if open_lane.is_plain else []
            elif row.id in self._claimant.skip_ids:
                self._claims.skipped_ids.add(row.id)
            elif row.id not in chosen and self._has_room(open_lane):
                chosen[row.id] = open_lane
                wanted.append(row)
                self._claims.threads_taken += open_lane.thread_share
        loaded = load_due(work, wanted)
        self._claims.reserved = [row.id for row in loaded if row.id not in chosen]
        loaded = [row for row in loaded if row.id in chosen]
        served = {row.id for row in loaded if self._offer(chosen[row.id], row)}
        for flow in dict.fromkeys(each.flow for each in asked):
            work.after_commit(partial(setattr, flow, "last_turn", next(_turns)))
        served.update(self._claims.reserved)
        for open_lane in asked:
            self._requeue(open_lane, served)
        asked_keys = {each.row.key for each in asked}
        passed_over = (each for each in open_lanes if each.row.key not in asked_keys)
        self._claims.more |= any(map(self._has_room, passed_over)) or (self._room > 0 and len(loaded) < len(chosen))

    def _queues(self, open_lanes: list[DueLane]) -> list[list[list[DueLane]]]:
        """Each flow's queues, as many as there is room for. Lanes that share a limit make one queue."""
        queues: dict[str, list[DueLane]] = defaultdict(list)
        for each in open_lanes:
            queues[each.queue_key or each.row.key].append(each)
        by_flow: dict[str, list[list[DueLane]]] = defaultdict(list)
        for queue in queues.values():
            by_flow[queue[0].flow.id].append(queue)
        chosen: dict[str, list[list[DueLane]]] = defaultdict(list)
        threads = self._claimant.free_threads - self._claims.threads_taken
        for queue in islice(_in_turn(by_flow.values()), max(self._room, 0)):
            if not (share := min(each.thread_share for each in queue)) or threads > 0:
                chosen[queue[0].flow.id].append(queue)
                threads -= share
        return list(chosen.values())

    def _reserve(self, queues: list[list[list[DueLane]]]) -> list[DueLane]:
        """Twice an even share lets busy lanes use what quiet ones leave."""
        asked: dict[str, DueLane] = {}
        for own in queues:
            share = min(self._room, -(-2 * self._room // (len(queues) * len(own))))
            for each in (each for queue in own for each in queue):
                asked[each.row.key] = each
                if not each.candidates:
                    each.asked_for = min(share, self._most_from(each)) + len(self._claimant.skip_ids)
                    each.asked_for += self._claimant.look_ahead if each.is_plain else 0
        if counts := {key: each.asked_for for key, each in asked.items() if each.asked_for}:
            store, now = self._work.store, self._work.micros
            is_alone = self._claimant.is_alone
            for row in store.due_rows(counts, now) if is_alone else store.reserve(counts, now):
                asked[row.lane].candidates.append(row)
            in_order = {key: most for key, most in counts.items() if asked[key].queue_key}
            for row in store.due_rows(in_order, now) if in_order and not is_alone else ():
                asked[row.lane].first_rows.append(row)
        return list(asked.values())

    def _most_from(self, due: DueLane) -> int:
        free = self._claimant.free_threads - self._claims.threads_taken
        by_threads = math.ceil(min(free / due.thread_share, self._room)) if due.thread_share else self._room
        return min(by_threads, self._holds.most_at_once(due))

    def _candidates(self, queue: list[DueLane]) -> list[tuple[DueLane, DueRow]]:
        if not queue[0].queue_key:
            return [(each, row) for each in queue for row in each.candidates]
        # Under a limit the oldest goes first, so none may pass a row that another worker has reserved.
        firsts = [(each, row) for each in queue for row in (each.first_rows or each.candidates)]
        firsts.sort(key=lambda first: first[1].position)
        return list(takewhile(lambda first: first[1] in first[0].candidates, firsts))

    def _offer(self, open_lane: DueLane, row: DueRow) -> bool:
        """Says whether the row was dealt with."""
        work, flow, runs_apart = self._work, open_lane.flow, open_lane.runs_apart
        if runs_apart and not self._may_run_apart:
            return False
        if open_lane.guarded and self._holds.on(open_lane):
            return False
        execution = work.execution(row.id)
        if is_in_lane(execution, row.lane) and (assignment := assign(work, self._claimant, execution, flow)):
            self._claims.assignments.append(assignment)
            self._room -= 1
            self._may_run_apart &= not runs_apart
        else:
            self._claims.more = True
        if open_lane.guarded:
            self._holds.count_in(open_lane, execution)
        return True

    def _requeue(self, open_lane: DueLane, served: set[str]) -> None:
        """A lane that was served, or had nothing to give, goes to the back; one that found no room keeps its place."""
        tables, candidates = self._work.tables, open_lane.candidates
        left = [each.position for each in candidates if each.id not in served]
        if not self._claimant.is_alone:
            tables.released += left
        may_have_more = bool(left) or len(candidates) >= open_lane.asked_for
        # This look's own claims may have taken the last place. Where others keep freeing places, a hold would
        # conflict again, and take the claims with it.
        hold = open_lane.guarded and may_have_more and self._holds.on(open_lane)
        if hold and LIMITS not in self._work.conflicts:
            self._hold(open_lane, hold)
        elif len(left) < len(candidates) or not candidates:
            tables.lanes_requeued.append((open_lane.row.key, self._work.micros))
            self._claims.more |= may_have_more and (bool(hold) or self._has_room(open_lane))


def _in_turn(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """One from each, and then again."""
    return (each for one_each in zip_longest(*groups) for each in one_each if each is not None)
