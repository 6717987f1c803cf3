"""The ledger's closed sets of words. They are stored in the log: add members, never rename one."""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SCHEDULED = "scheduled"
    SUCCEEDED = "succeeded"
    PARTIAL = "partial"
    FAILED = "failed"
    HANDED_OVER = "handed_over"
    RESOLVED = "resolved"
    CANCELLED = "cancelled"
    UNDONE = "undone"


LIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.WAITING, Status.SCHEDULED})
"""The statuses in which something will happen without a person."""


class AttemptKind(StrEnum):
    INITIAL = "initial"
    AUTO = "auto"
    MANUAL = "manual"
    RECOVERY = "recovery"
    UNDO = "undo"


class ErrorKind(StrEnum):
    CONNECTION = "connection"
    TIMEOUT = "timeout"
    HTTP = "http"
    RATE_LIMIT = "rate_limit"
    INTERNAL = "internal"
    AGENT = "agent"
    DATA = "data"
    CONFIG = "config"
    UNKNOWN = "unknown"


class Ending(StrEnum):
    """How an attempt ended short of success."""

    ERROR = "error"
    LOST = "lost"
    PASSED_OVER = "passed_over"
    LOOP_GUARD = "loop_guard"
    CANCELLED = "cancelled"
    UNDONE = "undone"


class Edit(StrEnum):
    CONFIG = "config"
    STRUCTURE = "structure"
    TRIGGER = "trigger"
    POLICY = "policy"


class Restart(StrEnum):
    FIRST_STEP = "first_step"
    FAILED_STEP = "failed_step"
    CHECKPOINT = "checkpoint"


class Reason(StrEnum):
    # Scheduled
    RETRYABLE_ERROR = "retryable_error"
    STEP_RULE = "step_rule"
    WORKER_LOST = "worker_lost"
    MANUAL = "manual"
    REPLAY = "replay"
    CHILDREN_MENDED = "children_mended"
    PARENT_RERUN = "parent_rerun"
    UNDO = "undo"
    # Not scheduled, or called off
    NOT_RETRYABLE = "not_retryable"
    AUTO_DISABLED = "auto_disabled"
    BUDGET_EXHAUSTED = "budget_exhausted"
    DEADLINE_PASSED = "deadline_passed"
    FLOW_CHANGED = "flow_changed"
    FLOW_SWITCHED_OFF = "flow_switched_off"
    FLOW_DELETED = "flow_deleted"
    NO_CHECKPOINT = "no_checkpoint"
    DATA_PURGED = "data_purged"
    LOOP_GUARD = "loop_guard"
    RECOVERIES_EXHAUSTED = "recoveries_exhausted"
    CANCELLED = "cancelled"
    RESOLVED = "resolved"
    DEBOUNCED = "debounced"
    # Held, or one slot dropped
    SLOT_MISSED = "slot_missed"
    SEQUENTIAL = "sequential"
    PARALLEL_LIMIT = "parallel_limit"
    RATE_LIMIT = "rate_limit"
    OUTSIDE_HOURS = "outside_hours"
    BREAKER_OPEN = "breaker_open"
    PAUSED = "paused"
    FLOW_PAUSED = "flow_paused"
    CODE_MISSING = "code_missing"
    KEY_MISSING = "key_missing"
    STEPS_HUNG = "steps_hung"
    SET_ASIDE = "set_aside"
    STEP_REPLACED = "step_replaced"
    AWAITING_TURN = "awaiting_turn"
    # A manual rerun refused
    ALREADY_SUCCEEDED = "already_succeeded"
    STILL_RUNNING = "still_running"
    DELAY_PENDING = "delay_pending"
    AUTO_WINDOW_OPEN = "auto_window_open"
    MANUAL_LIMIT = "manual_limit"
    TRIGGER_CHANGED = "trigger_changed"
    CLOSED = "closed"
    STEP_NOT_REACHED = "step_not_reached"
    NOTHING_TO_UNDO = "nothing_to_undo"
    UNDO_BEGUN = "undo_begun"
    PARENT_UNDONE = "parent_undone"


OWN_HOLDS = frozenset({Reason.STEP_REPLACED, Reason.AWAITING_TURN})
"""Holds on one execution, not on its lane. Until an event lifts one, no worker looks at the execution."""
