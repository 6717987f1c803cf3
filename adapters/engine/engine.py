"""Claim, report, heartbeat, hand back. Every call stands alone, so any process may serve the next one."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from hashlib import sha256
from itertools import islice
from typing import Any

import orjson

from ...domain.errors import InvalidArgument, UnstorableValue
from ...domain.execution.outcomes import MAX_LOOP_ITEMS, Filtered, Listed, Outcome, Succeeded
from ...domain.execution.results import END
from ...domain.flow.steps import StepSpec
from ...domain.names import checked_name
from ...domain.numbers import checked_whole_number
from ...domain.values.payloads import encode
from ...scheduler.claiming.assignments import Assignment
from ...scheduler.claiming.claimants import Claimant
from ...scheduler.claiming.external_claims import Executor, ExternalClaims
from ...scheduler.failures.classify import failure_of
from ...scheduler.steps.registry import STEP_TYPES, signature_of, steps_ahead
from ...scheduler.worker.hooks import Hooks
from ...scheduler.worker.lease import checked_lease
from ...scheduler.writing.changes import Holding
from ...scheduler.writing.unit_of_work import UnitOfWork
from .jobs import Job, Token

ENGINE_PREFIX = "engine:"
MAX_CLAIM = 100
MAX_LISTED = 10_000
"""Tokens in one heartbeat; also an engine's step types, and its flows."""

_MAX_NAME_LENGTH = 100  # A claim's actor is this name and more, and must itself be a name.


class Engine:
    """Made by `Ledger.engine`. Any number of processes may use one name."""

    def __init__(
        self,
        name: str,
        step_types: Iterable[str],
        flows: Iterable[str],
        lease: float | timedelta | str,
        ledger_id: str,
        claims: Callable[[], ExternalClaims],
        hooks: Hooks,
    ) -> None:
        self.name, self.lease = checked_name(name, "An engine's name"), checked_lease(lease)
        if len(name) > _MAX_NAME_LENGTH:
            raise InvalidArgument(f"An engine's name is at most {_MAX_NAME_LENGTH} characters, got {len(name)}.")
        self.step_types = frozenset(checked_name(each, "A step type") for each in _listed(step_types, "step_types"))
        self.flows = frozenset(checked_name(each, "A flow's name") for each in _listed(flows, "flows"))
        self._ledger_id, self._claims, self._hooks = ledger_id, claims, hooks
        # Replicas with other abilities, as during a deploy, get another row in the workers table.
        abilities = sha256(orjson.dumps([sorted(self.step_types), sorted(self.flows)])).hexdigest()
        entry = f"{ENGINE_PREFIX}{name}:{abilities[:8]}" if self.step_types or self.flows else None
        self._executor = Executor(ENGINE_PREFIX + name, self.lease, entry, self._holdings)

    def claim(self, limit: int = 1) -> list[Job]:
        """The first step of up to `limit` due attempts; none if nothing is due. It also recovers lost claims."""
        checked_whole_number(limit, "limit", 1, MAX_CLAIM)
        claimed = self._claims().claim(self._executor, self._claimant(limit))
        return [Job.of(each, self._ledger_id) for each in claimed]

    def report(
        self,
        token: str,
        output: Any = None,
        *,
        goto: str | None = None,
        error: BaseException | None = None,
        finish: bool = False,
        skipped: bool = False,
        claim_next: bool = False,
    ) -> Job | None:
        """Records how the job went, renews the lease, and returns the attempt's next job.

        None means that the claim is over: the attempt ended, began to wait, or was lost before this report.
        A repeated report is recorded once, so one whose reply was lost can be sent again.
        `error` is a `StepError`, or any exception, which is then classified as a step's would be.
        With `finish`, the flow ends here as succeeded.
        With `claim_next`, a claim that is over gives way to a new one in the same commit, if work is due.
        """
        read = Token.read(token, self._ledger_id)
        if finish and goto is not None:
            raise InvalidArgument("A report either routes or finishes. Give only one of goto and finish.")
        route = END if finish else None if goto is None else checked_name(goto, "goto")
        outcome = self._outcome(read, output, route, error, skipped)
        then_claim = (self._executor, self._claimant(1)) if claim_next else None
        held = self._claims().report(read.ticket, outcome, self._can_go_on, then_claim)
        return held and Job.of(held, self._ledger_id)

    def parallel_jobs(self, token: str) -> list[Job]:
        """The jobs of a parallel loop that may be under way now. Run those that you have not begun, and report each.

        Ask again after each report. An engine that never asks gets the items one after another.
        """
        return [
            Job.of(each, self._ledger_id)
            for each in self._claims().open_items(Token.read(token, self._ledger_id).ticket)
        ]

    def heartbeat(self, tokens: Iterable[str]) -> list[str]:
        """Renews the leases of these jobs, and returns the tokens of those to stop working on."""
        read = {token: Token.read(token, self._ledger_id) for token in _listed(tokens, "tokens")}
        stands = self._claims().renew(self._executor, [(each.ticket, each.deadline) for each in read.values()])
        return [token for token, it_stands in zip(read, stands, strict=True) if not it_stands]

    def hand_back(self, token: str) -> None:
        """Gives the attempt up with nothing spent. Its next claim begins at the step that has no report."""
        self._claims().report(Token.read(token, self._ledger_id).ticket, None)

    def _claimant(self, room: int) -> Claimant:
        if not (self.step_types or self.flows):
            raise InvalidArgument(f"Engine {self.name!r} can run nothing yet. Give it step_types or flows.")
        return Claimant(room, self._can_run)

    def _can_run(self, flow: str, steps: list[StepSpec]) -> bool:
        """Never a background step: its result reaches the next one in a worker's memory."""
        return all(not step.background and (flow in self.flows or step.uses in self.step_types) for step in steps)

    def _can_go_on(self, assignment: Assignment) -> bool:
        """A route may lead back to a step from before the place where the claim began."""
        return not (self.step_types or self.flows) or self._can_run(assignment.flow, [assignment.move.step])

    def _holdings(self, work: UnitOfWork) -> list[Holding]:
        steps = {STEP_TYPES: [StepSpec(name=name, uses=name) for name in self.step_types]}
        work.preload_flows(self.flows)
        for name in self.flows:
            steps[name] = [
                step for each in work.flow(name).versions.values() for step in steps_ahead(each.definition, None)
            ]
        signatures = {flow: {signature_of(each, each.filtered) for each in specs} for flow, specs in steps.items()}
        entry = self._executor.entry or ""
        return [Holding(entry, flow, 0, orjson.dumps(list(own)).decode()) for flow, own in signatures.items()]

    def _outcome(
        self, token: Token, output: Any, goto: str | None, error: BaseException | None, skipped: bool
    ) -> Outcome:
        if (output is not None or goto is not None) + (error is not None) + bool(skipped) > 1:
            raise InvalidArgument("A report is an output, an error or skipped. Give only one of them.")
        if error is not None:
            if not isinstance(error, BaseException):
                raise InvalidArgument(f"error must be an exception, such as StepError('busy', status=503): {error!r}.")
            return failure_of(error, self._hooks.classifiers)
        if skipped:
            if token.ticket.item is not None:
                raise InvalidArgument("One item of a loop cannot be skipped. Leave it out of the list of items.")
            return Filtered()
        if token.lists_items and (goto is not None or not isinstance(output, list | tuple)):
            raise InvalidArgument(f"Step {token.ticket.step!r} is a loop. Report the list of its items as the output.")
        if token.lists_items and len(output) > MAX_LOOP_ITEMS:
            return failure_of(
                ValueError(f"A loop has at most {MAX_LOOP_ITEMS:,} items. Split the work among executions.")
            )
        try:
            if token.lists_items:
                return Listed(encode(output, "items"), len(output))
            return Succeeded(encode(output, "output"), goto)
        except UnstorableValue as unstorable:
            return failure_of(unstorable)


def _listed(values: Iterable[str], what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidArgument(f"{what} must be a list of text, got a {type(values).__name__}.")
    listed = list(islice(values, MAX_LISTED + 1))
    if len(listed) > MAX_LISTED:
        raise InvalidArgument(f"{what} can have at most {MAX_LISTED:,} entries. Split them over several calls.")
    return listed
