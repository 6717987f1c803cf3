"""Rerun Ledger: durable multi-step flows that rerun by policy and can always say why."""

from rerun_ledger import presets
from rerun_ledger.adapters.ledger import Ledger
from rerun_ledger.domain.definition import ErrorRule
from rerun_ledger.domain.errors import (
    BatchTooLarge,
    Conflict,
    DamagedLog,
    InvalidArgument,
    LedgerError,
    MissingExtra,
    NotALedger,
    NotAllowed,
    RerunRefused,
    StoreUnavailable,
    UnknownExecution,
    UnknownFlow,
    UnstorableValue,
    WaitTimeout,
)
from rerun_ledger.domain.execution import Attempt
from rerun_ledger.domain.policy import Breaker, Concurrency, Errors, Manual, Policy, Recovery
from rerun_ledger.domain.schedule import Schedule
from rerun_ledger.domain.vocabulary import AttemptKind, Edit, ErrorKind, Reason, Restart, Status
from rerun_ledger.projections.timeline import Entry
from rerun_ledger.projections.views import Decision, Execution, FlowInfo, Summary
from rerun_ledger.scheduler.classify import StepError
from rerun_ledger.scheduler.clock import Clock, ManualClock
from rerun_ledger.scheduler.context import Context
from rerun_ledger.scheduler.flows import Flow, Goto

__all__ = [
    "Attempt",
    "AttemptKind",
    "BatchTooLarge",
    "Breaker",
    "Clock",
    "Concurrency",
    "Conflict",
    "Context",
    "DamagedLog",
    "Decision",
    "Edit",
    "Entry",
    "ErrorKind",
    "ErrorRule",
    "Errors",
    "Execution",
    "Flow",
    "FlowInfo",
    "Goto",
    "InvalidArgument",
    "Ledger",
    "LedgerError",
    "Manual",
    "ManualClock",
    "MissingExtra",
    "NotALedger",
    "NotAllowed",
    "Policy",
    "Reason",
    "Recovery",
    "RerunRefused",
    "Restart",
    "Schedule",
    "Status",
    "StepError",
    "StoreUnavailable",
    "Summary",
    "UnknownExecution",
    "UnknownFlow",
    "UnstorableValue",
    "WaitTimeout",
    "presets",
]
