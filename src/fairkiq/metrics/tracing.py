"""OpenTelemetry spans, by its conventions for messaging. The context travels in `custom`."""

import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from fairkiq.job.errors import ArgumentError
from fairkiq.job.job import Job
from fairkiq.job.retry import Retry
from fairkiq.job.util.version import __version__
from fairkiq.metrics.meter import Meter, is_failure


class Tracing:
    def __init__(self, meter: Meter, provider: Any, same_trace: bool) -> None:
        self._meter = meter
        self._tracer = trace.get_tracer("fairkiq", __version__, provider)
        self._same_trace = same_trace

    def trace_enqueue(self, job: Job) -> Generator[None, Any]:
        span = self._tracer.start_span(f"send {job.queue}", kind=SpanKind.PRODUCER)
        with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
            propagate.inject(job.custom)
            try:
                if not (ref := (yield)).enqueued:
                    span.set_attribute("fairkiq.refused", ref.reason)
            except Exception as error:
                _record(span, error)
                raise
            finally:  # by now the other layers have had their say
                span.update_name(f"send {job.queue}")
                span.set_attributes(self._attributes(job, "send"))

    def trace_run(self, job: Job) -> Iterator[None]:
        sent = propagate.extract({k: v for k, v in job.custom.items() if isinstance(v, str)})
        origin = trace.get_current_span(sent).get_span_context()
        parent = sent if self._same_trace else trace.set_span_in_context(trace.INVALID_SPAN, sent)
        span = self._tracer.start_span(
            f"process {job.queue}",
            parent,
            SpanKind.CONSUMER,
            self._attributes(job, "process") | {"fairkiq.attempt": job.attempt},
            [trace.Link(origin)] if origin.is_valid else [],
        )
        token = context.attach(trace.set_span_in_context(span, parent))  # with the baggage
        try:
            yield
        except BaseException as error:
            if is_failure(error) and not isinstance(error, Retry):
                _record(span, error)
            raise
        finally:
            context.detach(token)
            span.end()

    def trace_false_start(self, job: Job, error: BaseException) -> None:
        with suppress(Exception), contextmanager(self.trace_run)(job):  # a run must never raise
            _record(trace.get_current_span(), error)

    def _attributes(self, job: Job, operation: str) -> dict[str, Any]:
        tenant = {"fairkiq.tenant": job.tenant} if self._meter.tenant_tag and job.tenant else {}
        return {
            "messaging.system": "fairkiq",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": job.queue,
            "messaging.message.id": job.jid,
            "fairkiq.job": job.name,
            **tenant,
        }


def _record(span: trace.Span, error: BaseException) -> None:
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(StatusCode.ERROR)
    text = "".join(traceback.format_exception(error))
    if ArgumentError.__name__ not in text:  # whose message can quote an argument
        span.record_exception(error)
        return
    frames = "".join(traceback.format_tb(error.__traceback__))
    span.add_event(
        "exception", {"exception.type": type(error).__name__, "exception.stacktrace": frames}
    )
