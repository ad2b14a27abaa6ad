"""An OpenTelemetry span around each attempt.

The dispatching span is a link and not the parent, since a job may run days after its request.
"""

from collections.abc import Callable
from typing import Any

from flask import g
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..attempts.attempt import Attempt
from ..attempts.awaiting import resolve
from ..attempts.context import JobContext
from ..format.failures import describe
from ..jobs.base import Middleware
from ..jobs.current import attempt_of
from ..jobs.interrupts import Fail, Interrupt

CARRIED = "_queue_trace"
_propagator = TraceContextTextMapPropagator()  # Not the global one, which would store baggage too.


def middleware(provider: trace.TracerProvider | None) -> Middleware:
    tracer = trace.get_tracer("flask_queueing", tracer_provider=provider)

    def in_span(job: object, call_next: Callable[[], Any]) -> Any:
        attempt = attempt_of(job)
        assert isinstance(attempt, JobContext)
        origin = trace.get_current_span(_propagator.extract(g.pop(CARRIED, {}), Context()))
        attributes: dict[str, str | int] = {
            "messaging.system": "flask_queueing",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.message.id": attempt.job_id,
            "flask_queueing.attempt": attempt.number,
        }
        if isinstance(attempt, Attempt):
            attributes["messaging.destination.name"] = attempt.stored.queue
        with tracer.start_as_current_span(
            attempt.payload.name,
            kind=trace.SpanKind.CONSUMER,
            attributes=attributes,
            links=[trace.Link(link)] if (link := origin.get_span_context()).is_valid else [],
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                return resolve(call_next())
            except BaseException as error:
                _note_error(span, error, secret=attempt.payload.encrypted)
                raise

    return in_span


def capture() -> dict[str, str] | None:
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers or None


def _note_error(span: trace.Span, error: BaseException, *, secret: bool) -> None:
    if isinstance(error, Fail):
        error = error.error
    elif isinstance(error, Interrupt):  # Being released or held back is no error.
        return
    failure = describe(error, secret=secret)
    span.set_status(trace.StatusCode.ERROR, str(failure))
    span.set_attribute("error.type", failure.type)
    details = {"type": failure.type, "message": failure.message, "stacktrace": failure.traceback}
    span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})
