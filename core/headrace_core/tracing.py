"""OpenTelemetry, for programs that use it. One that hasn't set up a tracer provider pays for a dict look-up."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

Carrier = dict[str, str]
"""A trace's context, as it travels with a run and its tasks."""
Attributes = Mapping[str, Any]


def is_on() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def begin(flow: str, run: str) -> Carrier:
    """Record the start of a run under the caller's span. The spans of its nodes go under this one."""
    from opentelemetry import propagate, trace

    carrier: Carrier = {}
    attributes = {"headrace.flow": flow, "headrace.run": run}
    with _tracer().start_as_current_span(f"start {flow}", kind=trace.SpanKind.PRODUCER, attributes=attributes):
        propagate.inject(carrier)
    return carrier


@contextmanager
def attempt(carrier: Carrier, name: str, attributes: Attributes) -> Iterator[Any]:
    """The current span while an action runs, so that the action's own spans nest in it."""
    from opentelemetry import context, propagate, trace

    token = context.attach(propagate.extract(carrier))
    try:
        with _tracer().start_as_current_span(name, kind=trace.SpanKind.CONSUMER, attributes=attributes) as span:
            yield span
    finally:
        context.detach(token)


def record(carrier: Carrier, name: str, attributes: Attributes, start: float, end: float, error: str | None) -> None:
    """A span for something that has already happened."""
    from opentelemetry import propagate

    span = _tracer().start_span(name, propagate.extract(carrier), attributes=attributes, start_time=int(start * 1e9))
    if error:
        mark_failed(span, error)
    span.end(int(end * 1e9))


def mark_failed(span: Any, error: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_status(StatusCode.ERROR, error)


def _tracer() -> Any:
    from opentelemetry import trace

    return trace.get_tracer("headrace")
