"""The kit's oracle, over the log that a real ledger wrote."""

from rerun_ledger.adapters.testing.oracle.log_checker import LogChecker
from rerun_ledger.domain.execution.state import ExecutionState
from rerun_ledger.domain.flow.state import FlowState, LedgerState


def checked_by_oracle(ledger):
    streams = [(LedgerState, ""), *((FlowState, each.name) for each in ledger.flows())]
    streams += [(ExecutionState, each.id) for each in ledger.list(limit=1000)]
    log = [recorded for stream in streams for recorded in ledger._core.store.application.history(*stream)]
    oracle = LogChecker()
    for recorded in sorted(log, key=lambda each: each.position):
        oracle.see(recorded)
    oracle.check_commit()
    return oracle
