"""Rerun Ledger: durable multi-step flows that rerun by policy and can always say why."""

from rerun_ledger import presets
from rerun_ledger.adapters.asynchronous import AsyncEngine, AsyncLedger
from rerun_ledger.adapters.engine import Engine, Job
from rerun_ledger.adapters.files.definitions import flow_from_dict, flow_to_dict
from rerun_ledger.adapters.following import Alert, Follower, Subscription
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
    "Alert",
    "AsyncEngine",
    "AsyncLedger",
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
    "Engine",
    "Entry",
    "ErrorKind",
    "ErrorRule",
    "Errors",
    "Execution",
    "Flow",
    "FlowInfo",
    "Follower",
    "Goto",
    "InvalidArgument",
    "Job",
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
    "Subscription",
    "Summary",
    "UnknownExecution",
    "UnknownFlow",
    "UnstorableValue",
    "WaitTimeout",
    "flow_from_dict",
    "flow_to_dict",
    "presets",
]
