"""The look of a process that lacks a key. It claims nothing, and says why where no other worker has the keys."""

from ...domain.enums import Reason
from ...domain.policy.admission import Hold
from ...projections.tables.due import lane_with
from ..maintenance.lanes import MAINTENANCE, PIECE
from ..writing.unit_of_work import UnitOfWork
from .claimants import Claimant, Claims
from .code_holders import CodeHolders
from .holds import DueLane, Holds


def hold_due(work: UnitOfWork, claimant: Claimant) -> Claims:
    rows = work.store.due_lanes(work.micros, claimant.lanes_per_look, claimant.skip_lanes)
    claims = Claims(more=len(rows) >= claimant.lanes_per_look)
    holds, start = Holds(work, claimant.hung), len(work.records)
    is_left_to_others = bool(rows) and CodeHolders(work, ()).anyone_has_keys()
    for row in rows:
        if len(work.records) - start >= PIECE:
            claims.more = True
            break
        flow = None if is_left_to_others or lane_with(row.key).track in MAINTENANCE else work.readable_flow(row.flow)
        due = flow and DueLane(row, flow)
        if due and holds.record(due, holds.on(due) or Hold(Reason.KEY_MISSING)):
            claims.more = True
        else:
            claims.foreign_lanes.append(row.key)
    return claims
