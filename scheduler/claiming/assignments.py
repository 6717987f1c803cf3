"""What a claim gives a worker: an attempt, and one move of it at a time."""

import time
from dataclasses import dataclass
from hashlib import sha256

from ...domain.execution.attempts import walk_of
from ...domain.execution.parts import Keys
from ...domain.execution.state import ExecutionState
from ...domain.execution.walk import Move, Walk
from ...domain.flow.state import FlowState, FlowVersion
from ...domain.policy.admission import Running, limit_key_of


@dataclass
class Term:
    """An unbroken stretch of a process's lease, by its monotonic clock."""

    ends_at: float = 0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.ends_at


@dataclass(slots=True)
class Assignment:
    execution_id: str
    flow: str
    claim: int
    attempt: int
    version: FlowVersion
    input: bytes | None
    labels: dict[str, str] | None
    runs_apart: bool
    walk: Walk
    move: Move
    kind: str
    share: str | None
    keys: Keys

    @classmethod
    def of(cls, execution: ExecutionState, flow: FlowState, move: Move | None) -> "Assignment | None":
        if move is None:
            return None
        attempt = execution.attempts[-1]
        return cls(
            execution.id,
            flow.id,
            execution.claim,
            attempt.number,
            flow.versions[attempt.flow_version],
            execution.input,
            execution.labels,
            execution.losses_in_a_row > 1,
            execution.walk or walk_of(execution, flow),
            move,
            attempt.kind,
            execution.share,
            execution.keys,
        )

    def as_running(self) -> Running:
        limit_key = limit_key_of(self.flow, self.version.definition.policy.concurrency.group, self.share)
        return Running(self.execution_id, self.flow, limit_key, self.kind, "")


def idempotency_key(ledger_id: str, assignment: Assignment, move: Move) -> str:
    """Outside systems remember these, so the recipe never changes."""
    keys = assignment.keys
    parts = [
        ledger_id,
        keys.owner or assignment.execution_id,
        keys.name_of(move.step.name),
        str(move.undoes.made_in if move.undoes else move.visit),
        str(move.item),
    ]
    if keys.generation:
        parts.append(str(keys.generation))
    if move.undoes and move.undoes.generation:  # Two effects share an undo key only if they shared their own.
        parts.append(str(move.undoes.generation))
    return sha256("\n".join(parts).encode()).hexdigest()[:32]
