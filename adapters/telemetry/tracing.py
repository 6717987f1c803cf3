"""OpenTelemetry spans for attempts and steps. They carry names, numbers and reasons, never users' data."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...domain import events as e
from ...domain.errors import MissingExtra
from ...domain.execution.state import ExecutionState
from ...scheduler.steps.context import Context
from ..engine import ENGINE_PREFIX
from ..ledger import set_up

try:
    from opentelemetry import context as otel_context
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as error:
    raise MissingExtra.named("otel", "Tracing") from error

if TYPE_CHECKING:
    from ..ledger import Ledger
    from ..ledger.core import Core

_MOST_OPEN = 50_000  # A claim that another process ends leaves no word here, so the oldest are let go.
_OUTCOMES: dict[type[e.Event], str] = {
    e.ExecutionSucceeded: "succeeded",
    e.StepFailed: "failed",
    e.AttemptStopped: "stopped",
    e.LoopFailed: "failed",
    e.ExecutionUndone: "undone",
    e.DelayStarted: "waiting",
    e.WaitStarted: "waiting",
    e.AttemptHandedBack: "handed_back",
    e.AttemptLost: "lost",
    e.LateReportNoted: "lost",
}


def instrument(ledger: "Ledger", tracer_provider: trace.TracerProvider | None = None) -> None:
    """Gives each attempt that runs in this process a span, and each call of a step a span inside it.

    Without a `tracer_provider`, OpenTelemetry's global one is used. A second call replaces the first.
    """
    tracing = _Tracing(trace.get_tracer("rerun_ledger", tracer_provider=tracer_provider))

    def install(core: "Core") -> None:
        hooks: list[list[Any]] = [core.hooks.around_steps, core.commit_listeners]
        for present in hooks:
            present[:] = [each for each in present if not isinstance(getattr(each, "__self__", None), _Tracing)]
        core.hooks.around_steps.append(tracing.step)
        core.commit_listeners.append(tracing.committed)

    set_up(ledger, install)


class _Claim:
    """Its span begins with its first step, where the flow and the labels are known."""

    span: trace.Span | None = None

    def __init__(self, attempt: int, kind: str) -> None:
        self.attempt, self.kind = attempt, kind


class _Tracing:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._claims: dict[str, _Claim] = {}
        self._guard = threading.Lock()

    @contextmanager
    def step(self, ctx: Context[Any]) -> Iterator[None]:
        attributes = {**_attributes_of(ctx), "rerun_ledger.step": ctx.step}
        parent = trace.set_span_in_context(self._attempt_span(ctx), otel_context.Context())
        with self._tracer.start_as_current_span(
            f"step {ctx.step}", parent, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except BaseException as error:
                _mark_failed(span, type(error).__qualname__)
                raise

    def committed(self, records: Sequence[e.Recorded]) -> None:
        ended: list[_Claim] = []
        latest: dict[str, _Claim] = {}  # Whose decision is still to come in this commit.
        with self._guard:
            for recorded in records:
                stream, event = recorded.originator_id, recorded.event
                if isinstance(event, e.AttemptStarted | e.AttemptResumed):
                    if stream in self._claims or len(self._claims) >= _MOST_OPEN:
                        ended.append(self._claims.pop(stream if stream in self._claims else next(iter(self._claims))))
                    if not recorded.by.startswith(ENGINE_PREFIX):
                        self._claims[stream] = _Claim(event.attempt, str(getattr(event, "kind", "resumed")))
                elif stream in self._claims and _ends(self._claims[stream], event):
                    claim = latest[stream] = self._claims.pop(stream)
                    ended.append(claim)
                    _note_ending(claim.span or trace.INVALID_SPAN, event)
                elif isinstance(event, e.Decision) and stream in latest:
                    decision = {"rerun_ledger.decision": type(event).__name__, "rerun_ledger.reason": str(event.reason)}
                    (latest.pop(stream).span or trace.INVALID_SPAN).set_attributes(decision)
        for claim in ended:
            if claim.span:
                claim.span.end()

    def _attempt_span(self, ctx: Context[Any]) -> trace.Span:
        with self._guard:
            claim = self._claims.get(ExecutionState.prefix + ctx.execution_id)
            if claim is None:  # It was claimed before tracing began.
                return trace.INVALID_SPAN
            if claim.span is None:
                caller = TraceContextTextMapPropagator().extract(ctx.labels, otel_context.Context())
                origin = trace.get_current_span(caller).get_span_context()
                claim.span = self._tracer.start_span(
                    f"attempt {ctx.flow}",
                    otel_context.Context(),
                    trace.SpanKind.CONSUMER,
                    {**_attributes_of(ctx), "rerun_ledger.kind": claim.kind},
                    [trace.Link(origin)] if origin.is_valid else [],
                )
            return claim.span


def _attributes_of(ctx: Context[Any]) -> dict[str, str | int]:
    return {
        "rerun_ledger.flow": ctx.flow,
        "rerun_ledger.execution_id": ctx.execution_id,
        "rerun_ledger.attempt": ctx.attempt,
    }


def _ends(claim: _Claim, event: e.Event) -> bool:
    is_ours = getattr(event, "attempt", claim.attempt) == claim.attempt
    goes_on = any(map(vars(event).get, ("passed_over", "skipped", "parallel")))
    return is_ours and type(event) in _OUTCOMES and not goes_on


def _note_ending(span: trace.Span, event: e.Event) -> None:
    outcome = _OUTCOMES[type(event)]
    span.set_attribute("rerun_ledger.outcome", outcome)
    if isinstance(event, e.StepFailed):
        _mark_failed(span, str(event.error))
    elif isinstance(event, e.AttemptStopped):
        _mark_failed(span, str(event.ending))
    elif outcome in ("lost", "failed"):
        _mark_failed(span, outcome)


def _mark_failed(span: trace.Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR)
